"""`kustomize build` on a Bundle's files.

Kustomize has no flag against URLs or against bases outside its folder. So every kustomization that a build can reach is
vetted, and kustomize gets it as JSON written from what was vetted: no trick of YAML can show it something else.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import anyio

from ctrlrt_fleet.api import Options
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.documents import documents, objects, to_json
from ctrlrt_fleet.bundle.render.files import MAX_FILES_SIZE, Files, resolve
from ctrlrt_fleet.bundle.render.programs import MIB, Program

CHART_OUTPUT = "fleet-manifests.yaml"
MAX_FOLDERS = 10_000

_FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_REMOTE = re.compile(r"\s*(https?:|git::|[a-z+]+://|github\.com[/:]|[a-z][a-z0-9-]*@)", re.IGNORECASE)
# Go matches field names without regard to case, so these are case-folded.
_BASES = ("resources", "components", "bases")
_PLUGINS = ("generators", "transformers", "validators")
_SOURCES = ("files", "envs", "env")
_FILES_OF_KUSTOMIZATION = (
    *("crds", "configurations", "openapi.path", "replacements.path"),
    *("patches.path", "patchesjson6902.path", "patchesstrategicmerge"),
    *(f"{generator}.{source}" for generator in ("configmapgenerator", "secretgenerator") for source in _SOURCES),
)
_FILES_OF_PLUGIN = ("path", "paths", "targetfilepath", "replacements.path", *_SOURCES)
_BUILTIN_KIND = re.compile(r"(ConfigMap|Secret|IAMPolicy)Generator|[A-Za-z0-9]+Transformer")


def find_kustomization(files: Files, options: Options) -> str | None:
    """The folder to build, if it has a kustomization.yaml."""
    folder = options.kustomize.dir if options.kustomize else ""
    name = posixpath.normpath(posixpath.join(folder, _FILE_NAMES[0])).lstrip("/")
    return resolve("", posixpath.dirname(name)) if name in files else None


async def build(program: Program, files: Files, folder: str, chart_output: bytes) -> bytes:
    vetted = await anyio.to_thread.run_sync(_vetted, files, folder, chart_output)
    return await program.run(["build", f"./{folder}"], vetted)


def _vetted(files: Files, root: str, chart_output: bytes) -> Files:
    """The files for the disk. Kustomizations that `root` does not lead to are left out, being unvetted."""
    _vet_folders(files)
    has_objects = any(objects("the chart's output", chart_output))
    files = files | {resolve(root, CHART_OUTPUT): chart_output}
    special = {name.casefold() for name in _FILE_NAMES}
    vetted = {name: content for name, content in files.items() if posixpath.basename(name).casefold() not in special}
    room = MAX_FILES_SIZE
    pending, seen = [root], {root}
    while pending:
        folder = pending.pop()
        for name in files.keys() & {resolve(folder, name) for name in _FILE_NAMES}:
            anyio.from_thread.check_cancelled()
            kustomization: Any = next(documents(name, files[name]), {})
            if not isinstance(kustomization, dict):
                raise RenderError(f"{name} is not a map")
            if folder == root and has_objects:
                _put_first(kustomization, CHART_OUTPUT)
            bases = _vet(kustomization, folder, files) - seen
            seen |= bases
            pending += bases
            vetted[name] = to_json(kustomization)
            room = _spend(room, vetted[name])
    return vetted


def _vet_folders(files: Files) -> None:
    """Limit the folders too: each costs only two characters of a path, but takes a block of the disk."""
    folders: set[str] = set()
    for path in files:
        while (path := posixpath.dirname(path)) and path not in folders:
            folders.add(path)
        if len(folders) > MAX_FOLDERS:
            raise RenderError(f"the files are in more than {MAX_FOLDERS} folders")


def _put_first(kustomization: dict[str, Any], resource: str) -> None:
    resources = list(_strings(kustomization.get("resources"), ""))
    if resource not in resources:
        kustomization["resources"] = [resource, *resources]


def _vet(kustomization: dict[str, Any], folder: str, files: Files) -> set[str]:
    """Refuse entries that lead out of the Bundle, inline the plugins' configurations, and return the bases."""
    _vet_files(kustomization, _FILES_OF_KUSTOMIZATION, folder)
    room = MAX_FILES_SIZE
    for key in [key for key in kustomization if key.casefold() in _PLUGINS]:
        entries, kustomization[key] = kustomization[key], []
        for entry in _strings(entries, ""):
            for configuration in _plugins(entry, folder, files):
                room = _spend(room, configuration)
                kustomization[key].append(configuration.decode())
    return {_local(folder, entry) for field in _BASES for entry in _strings(kustomization, field)}


def _plugins(entry: str, folder: str, files: Files) -> Iterator[bytes]:
    """The configurations in a file or in the entry itself. A folder could compute a URL, so it is refused."""
    anyio.from_thread.check_cancelled()
    if _is_inline(entry):
        name, content = "an inline plugin", entry.encode()
    elif (name := _local(folder, entry)) in files:
        content = files[name]
    else:
        raise RenderError(f"the generator, transformer or validator {entry!r} is not a file of the Bundle")
    for configuration in objects(name, content):
        if configuration.get("apiVersion") != "builtin" or not _BUILTIN_KIND.fullmatch(str(configuration.get("kind"))):
            raise RenderError(f"{name} is a plugin, and only kustomize's built-in generators and transformers may run")
        _vet_files(configuration, _FILES_OF_PLUGIN, folder)
        yield to_json(configuration)


def _vet_files(node: dict[str, Any], fields: tuple[str, ...], folder: str) -> None:
    for field in fields:
        for entry in _strings(node, field):
            path = entry.split("=", 1)[-1] if field.endswith("files") else entry
            # Kustomize itself keeps single files within the folder, should an inline patch be taken for a path.
            if _REMOTE.match(path) or not _is_inline(path):
                _local(folder, path)


def _is_inline(entry: str) -> bool:
    return "\n" in entry or entry.startswith("{")


def _local(folder: str, entry: str) -> str:
    if _REMOTE.match(entry):
        raise RenderError("a kustomization refers to a URL or repository, which the controller does not fetch")
    return resolve(folder, entry)


def _strings(node: Any, path: str) -> Iterator[str]:
    """The strings at a dotted path, looking through lists."""
    if isinstance(node, list):
        for item in node:
            yield from _strings(item, path)
    elif isinstance(node, dict) and path:
        first, _, rest = path.partition(".")
        for key, value in node.items():
            if key.casefold() == first:
                yield from _strings(value, rest)
    elif isinstance(node, str) and not path:
        yield node


def _spend(room: int, content: bytes) -> int:
    if len(content) > room:
        raise RenderError(f"the kustomizations expand to more than their limit of {MAX_FILES_SIZE // MIB} MiB")
    return room - len(content)
