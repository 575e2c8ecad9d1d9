"""A Bundle's files, decoded and with vetted names."""

import base64
import gzip
import io
import posixpath
import zlib
from collections.abc import Sequence
from typing import TypeAlias

from ctrlrt_fleet.api import BundleResource
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.programs import MIB

MAX_FILES_SIZE = 32 * MIB
MAX_NAME_LENGTH = 512

Files: TypeAlias = dict[str, bytes]


def unpack(resources: Sequence[BundleResource]) -> Files:
    files = {}
    room = MAX_FILES_SIZE
    for index, resource in enumerate(resources):
        name = resolve("", resource.name or f"manifests/file{index:03d}.yaml")
        try:
            files[name] = _decode(resource, room + 1)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise RenderError(f"{name} is not valid {resource.encoding}: {error}") from None
        room -= len(files[name])
        if room < 0:
            raise RenderError(f"the files hold more than their limit of {MAX_FILES_SIZE // MIB} MiB")
    return files


def resolve(folder: str, path: str) -> str:
    """Where `path` leads from `folder`, as a name within the Bundle. The root is `.`."""
    name = posixpath.normpath(posixpath.join(folder, path))
    if len(name) > MAX_NAME_LENGTH or "\0" in name:
        raise RenderError(f"{path[:80]!r} is no file name, or longer than {MAX_NAME_LENGTH} characters")
    if name.partition("/")[0] in ("", ".."):
        raise RenderError(f"{path!r} leads outside the Bundle")
    return name


def below(files: Files, folder: str) -> Files:
    """The files in `folder`, by their names from there."""
    prefix = f"{folder}/" if folder else ""
    return {name.removeprefix(prefix): content for name, content in files.items() if name.startswith(prefix)}


def _decode(resource: BundleResource, most: int) -> bytes:
    if resource.encoding.partition("+")[0] != "base64":
        return resource.content.encode()
    content = base64.b64decode(resource.content.replace("\r", "").replace("\n", ""), validate=True)
    if resource.encoding == "base64+gz":
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read(most)
    return content
