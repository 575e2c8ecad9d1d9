"""Regenerates ctrlrt/api from a local API server: `python -m tools.generate_api`."""

import json
from pathlib import Path
from typing import Any

import anyio

from ctrlrt.testing import ControlPlane, eventually
from tools.api_source import api_source

API_FOLDER = Path(__file__).parent.parent / "ctrlrt" / "api"
EVERY_API = ["--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"]


def served_api() -> tuple[dict[str, Any], list[Any]]:
    """The OpenAPI schemas and the resource lists of a server with every API switched on."""
    with ControlPlane(garbage_collector=False, api_server_flags=EVERY_API) as plane:
        groups = plane.request("GET", "/apis")["groups"]
        paths = ["api/v1", *(f"apis/{version['groupVersion']}" for group in groups for version in group["versions"])]
        # OpenAPI documents are published a moment after the server is ready.
        anyio.run(eventually, lambda: json.loads(plane.request("GET", "/openapi/v3"))["paths"].keys() >= set(paths))
        schemas: dict[str, Any] = {}
        for path in paths:
            schemas |= plane.request("GET", f"/openapi/v3/{path}")["components"]["schemas"]
        return schemas, [plane.request("GET", f"/{path}") for path in paths]


def present_files() -> dict[str, str]:
    """What ctrlrt/api holds now. Only the files at its top are written by hand."""
    return {file.relative_to(API_FOLDER).as_posix(): file.read_text() for file in API_FOLDER.glob("*/**/*.py")}


def main() -> None:
    files = api_source(*served_api())
    for stale in present_files().keys() - files.keys():
        (API_FOLDER / stale).unlink()
    for path, source in files.items():
        (API_FOLDER / path).parent.mkdir(parents=True, exist_ok=True)
        (API_FOLDER / path).write_text(source)
    print(f"Wrote {len(files)} files under {API_FOLDER}")


if __name__ == "__main__":
    main()
