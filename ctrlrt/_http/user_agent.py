"""The User-Agent, by which an audit log tells one operator from another."""

import sys
from functools import cache
from urllib.parse import quote

from ctrlrt._telemetry.program import program_name


@cache
def user_agent(programs: tuple[str, ...]) -> str:
    """Such as `ctrlrt/0.1.0 (my_operator)`. Without `programs`, it names the one that Python was started with.

    The server takes what precedes the first slash as the field manager of a write that names none. That is stored
    in objects, so it must stay `ctrlrt`.
    """
    from importlib.metadata import PackageNotFoundError, version

    try:
        release = version("ctrlrt")
    except PackageNotFoundError:
        release = "unknown"
    names = programs or (program_name(vars(sys.modules["__main__"])),)
    return f"ctrlrt/{release} ({', '.join(map(quote, names))})"
