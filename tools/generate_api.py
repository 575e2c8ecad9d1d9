"""Regenerates ctrlrt/api: `python -m tools.generate_api SWAGGER...`.

It starts from a local API server, since only a server's OpenAPI v3 tells the defaults. Each SWAGGER is the file
api/openapi-spec/swagger.json of a later release of Kubernetes, oldest first, and adds what is new in it.
docs/objects.md names the releases. Nothing is written if a class or a field would be lost or changed.
"""

import argparse
import functools
import json
import sys
from pathlib import Path
from typing import Any

import anyio

from ctrlrt.testing import ControlPlane, eventually
from tools.api_declarations import declarations
from tools.api_releases import Description, with_release
from tools.api_source import api_source

API_FOLDER = Path(__file__).parent.parent / "ctrlrt" / "api"
EVERY_API = ["--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"]


def served_api() -> Description:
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("swagger", nargs="+", type=Path)
    releases = [json.loads(file.read_bytes()) for file in parser.parse_args().swagger]
    files = api_source(*functools.reduce(with_release, releases, served_api()))
    if lost := declarations(present_files()) - declarations(files):
        sys.exit("\n".join([*sorted(lost), "These would be lost or changed: name the releases that they came from."]))
    for stale in present_files().keys() - files.keys():
        (API_FOLDER / stale).unlink()
    for path, source in files.items():
        (API_FOLDER / path).parent.mkdir(parents=True, exist_ok=True)
        (API_FOLDER / path).write_text(source)
    print(f"Wrote {len(files)} files under {API_FOLDER}")


if __name__ == "__main__":
    main()
