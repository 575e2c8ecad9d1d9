"""Checks for lupa, which runs the scripts and comes with ctrlrt's extra `karmada`."""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
from typing import Any
from urllib.parse import unquote, urlsplit

from ctrlrt import ConfigError


async def require_lupa() -> None:
    """Raise `ConfigError`, with the command that installs the extra, if lupa is missing."""
    if importlib.util.find_spec("lupa") is None:
        record = importlib.metadata.distribution("ctrlrt").read_text("direct_url.json")
        command = shlex.join([sys.executable, "-m", "pip", "install", *pip_arguments(json.loads(record or "{}"))])
        raise ConfigError(
            "dependencies-distributor and binding-status run Lua scripts with lupa, which is not installed. "
            f"Install ctrlrt's extra `karmada`: {command}"
        )


def pip_arguments(record: dict[str, Any]) -> list[str]:
    """ctrlrt is not on PyPI, so these name the place that the installer recorded (PEP 610)."""
    if not record:  # It came from an index in the user's own configuration.
        return [f"ctrlrt[karmada]=={importlib.metadata.version('ctrlrt')}"]
    url = record["url"]
    if record.get("dir_info", {}).get("editable"):
        return ["--editable", f"{unquote(urlsplit(url).path)}[karmada]"]
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := record.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return [f"ctrlrt[karmada] @ {url}"]
