"""Reading the small files that a connection is made from."""

from os import PathLike
from pathlib import Path

from ctrlrt.errors import ConfigError

FilePath = str | PathLike[str]

MAX_FILE_MIB = 4


def read_file(path: FilePath, what: str) -> bytes:
    name = str(path)
    if not name.isprintable() or len(name) > 256 or "-----BEGIN" in name:
        name = "(not shown, as it looks like contents rather than a path)"
    try:
        with Path(path).open("rb") as file:
            data = file.read((MAX_FILE_MIB << 20) + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not a valid path"
        raise ConfigError(f"cannot read the {what} {name}: {cause}; check the path and its permissions") from None
    if len(data) > MAX_FILE_MIB << 20:
        raise ConfigError(f"the {what} {name} is larger than {MAX_FILE_MIB} MiB; check that it is the right file")
    return data
