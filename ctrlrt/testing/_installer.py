"""Installs conda-forge packages: `python -m ctrlrt.testing._installer PREFIX SCRATCH_FOLDER SPEC...`."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

import rattler
import yaml

_CHANNEL = "conda-forge"


def channel() -> str:
    """The channel's name or, where conda or mamba is set to use a mirror, its address there."""
    settings: dict[str, Any] = {}
    files = [Path("/etc/conda/.condarc"), Path.home() / ".condarc", Path.home() / ".mambarc"]
    files += [Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if os.environ.get(name)]
    for file in filter(Path.is_file, files):
        settings.update(yaml.safe_load(file.read_bytes()) or {})
    if mirrors := (settings.get("mirrored_channels") or {}).get(_CHANNEL):
        return str(mirrors[0])
    base = (
        (settings.get("custom_channels") or {}).get(_CHANNEL)
        or os.environ.get("MAMBA_CHANNEL_ALIAS")
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or settings.get("channel_alias")
    )
    return f"{base.rstrip('/')}/{_CHANNEL}" if base else _CHANNEL


async def install(prefix: Path, scratch: Path, specs: list[str]) -> None:
    client = rattler.Client.default_client()
    gateway = rattler.Gateway(cache_dir=scratch / "index", client=client)
    records = await rattler.solve([channel()], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=scratch / "packages", client=client, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors have no common base.
        sys.exit(str(error))
