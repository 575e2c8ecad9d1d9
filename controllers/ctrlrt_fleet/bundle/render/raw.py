"""Plain manifests and their overlays."""

import posixpath
from collections.abc import Sequence
from typing import Any

import anyio

import ctrlrt
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.documents import documents, to_json
from ctrlrt_fleet.bundle.render.files import MAX_FILES_SIZE, Files, below
from ctrlrt_fleet.bundle.render.programs import MIB

_OVERLAYS = "overlays/"
_FLEET_FILES = ("fleet.yaml", "fleet.yml")


def manifests(files: Files, overlays: Sequence[str]) -> Files:
    """The files that hold this Bundle's objects, after its overlays. It runs in a worker thread."""
    files = _overlaid(files, overlays)
    # These folders are Bundles or charts of their own.
    foreign = tuple(
        f"{posixpath.dirname(name)}/"
        for name in files
        if "/" in name and posixpath.basename(name) in (*_FLEET_FILES, "Chart.yaml")
    )
    return {
        name: content
        for name, content in files.items()
        if name.endswith((".yaml", ".yml", ".json")) and name not in _FLEET_FILES and not name.startswith(foreign)
    }


def _overlaid(files: Files, overlays: Sequence[str]) -> Files:
    result = {name: content for name, content in files.items() if not name.startswith(_OVERLAYS)}
    room = MAX_FILES_SIZE
    for overlay in overlays:
        anyio.from_thread.check_cancelled()
        layer = below(files, _OVERLAYS + overlay)
        patches = {name: layer.pop(name) for name in sorted(layer) if "_patch." in posixpath.basename(name)}
        result |= layer
        for name, patch in patches.items():
            folder, base = posixpath.split(name)
            target = posixpath.join(folder, base.replace("_patch.", ".", 1))
            if target not in result:
                raise RenderError(f"failed to find base file {target} to patch")
            result[target] = _patched(_first(target, result[target]), _first(name, patch), target)
            room -= len(patch) + len(result[target])
            if room < 0:
                raise RenderError(f"the overlays patch more than their limit of {MAX_FILES_SIZE // MIB} MiB")
    return {name: content for name, content in result.items() if not name.startswith(_OVERLAYS)}


def _first(name: str, content: bytes) -> Any:
    """Like Fleet's agent, this drops the other documents of a file that it patches."""
    return next(documents(name, content), {})


def _patched(document: Any, patch: Any, name: str) -> bytes:
    if not isinstance(patch, dict | list):
        raise RenderError(f"failed to patch {name}: the patch is neither a map nor a list")
    try:
        if isinstance(patch, list):
            return to_json(ctrlrt.apply_json_patch(document, patch))
        return to_json(ctrlrt.apply_merge_patch(document, patch))
    except (ValueError, RecursionError) as error:
        raise RenderError(f"failed to patch {name}: {error}") from None
