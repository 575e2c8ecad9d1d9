"""The annotations in which an object carries the fields of its other versions.

A mark's key ends in a digest of its value. So one that is applied from an old export, or copied from another object,
lands beside the current one and cannot overwrite it.
"""

import base64
import hashlib
import re
import zlib

import msgspec
import structlog

from ctrlrt._objects import Json
from ctrlrt.errors import Error

#: The API server's limit on an object's annotations, keys and values together.
MAX_ANNOTATION_BYTES = 256 * 2**10
_COMPRESS_ABOVE = 4 * 2**10
#: Well above two copies of the largest object that the server stores.
_MAX_UNPACKED_BYTES = 16 * 2**20
_KEY = re.compile(r"conversion\.ctrlrt\.dev/(stored|served)-([0-9a-f]{16})")

log = structlog.get_logger()


class Mark(msgspec.Struct):
    """The parts in which an object in `version` differed (`kept`) from what its converters brought back (`base`)."""

    version: str
    kind: str
    namespace: str
    name: str
    uid: str
    generation: int
    base: Json
    kept: Json


def encode_mark(version: str, document: Json, base: Json, kept: Json) -> str:
    metadata = document["metadata"]
    namespace, name, uid = (metadata.get(key) or "" for key in ("namespace", "name", "uid"))
    mark = Mark(version, _kind_of(document), namespace, name, uid, metadata.get("generation") or 0, base, kept)
    text = msgspec.json.encode(mark, order="sorted")
    return (base64.b64encode(zlib.compress(text)) if len(text) > _COMPRESS_ABOVE else text).decode()


def _key_for(value: str, *, stored: bool) -> str:
    return f"conversion.ctrlrt.dev/{'stored' if stored else 'served'}-{_digest(value)}"


def take_marks(document: Json, *, stored: bool) -> tuple[Json, dict[str, tuple[str, Mark]]]:
    """The document without any mark, and for each version the text and content of the newest mark that is its own.

    Raises `Error` if the only mark is a damaged one that a client sent back, since refusing that write saves the
    fields. A damaged one from storage is ignored: failing would make every list of the kind fail.
    """
    metadata = document.get("metadata", {})
    annotations = metadata.get("annotations") or {}
    keys = {key: match for key in annotations if (match := _KEY.fullmatch(key))}
    if not keys:
        return document, {}
    marks = {key: _read(annotations[key], match[2]) for key, match in keys.items()}
    own = [(key, mark) for key, mark in marks.items() if mark and _is_for(mark, document)]
    for key in (key for key, mark in marks.items() if mark is None):
        if not stored and keys[key][1] == "served" and not any(keys[other][1] == "served" for other, _ in own):
            raise Error(
                f"the annotation {key} of {_describe(document)} was changed. It holds the fields that "
                f"{document['apiVersion']} lacks: read the object again, and leave that annotation as it is"
            )
        log.warning("Ignoring a damaged conversion annotation", object=_describe(document), annotation=key)
    # Of two from one generation, the older is the one that a client wrote, so that it has a field manager.
    managed = msgspec.json.encode(metadata.get("managedFields")).decode() if len(own) > 1 else ""
    own.sort(key=lambda each: (each[1].uid == metadata.get("uid"), each[1].generation, each[0] not in managed, each[0]))
    others = {key: value for key, value in annotations.items() if key not in keys}
    newest = {mark.version: (annotations[key], mark) for key, mark in own}
    return {**document, "metadata": {**metadata, "annotations": others}}, newest


def add_marks(document: Json, marks: list[str], *, stored: bool) -> Json:
    """Raises `Error` if they do not fit."""
    if not marks:
        return document
    annotations = (document["metadata"].get("annotations") or {}) | {_key_for(m, stored=stored): m for m in marks}
    size = sum(len(key.encode()) + len(value.encode()) for key, value in annotations.items())
    if size > MAX_ANNOTATION_BYTES:
        raise Error(
            f"{_describe(document)} cannot be converted to {document['apiVersion']} without loss: with the fields that "
            f"this version lacks, its annotations would take {size} bytes, and the limit is {MAX_ANNOTATION_BYTES}"
        )
    return {**document, "metadata": {**document["metadata"], "annotations": annotations}}


def _read(value: str, digest: str) -> Mark | None:
    if _digest(value) != digest:
        return None
    try:
        if value.startswith("{"):
            return msgspec.json.decode(value, type=Mark)
        text = zlib.decompressobj().decompress(base64.b64decode(value), _MAX_UNPACKED_BYTES)
        return msgspec.json.decode(text, type=Mark)
    except (ValueError, RecursionError, zlib.error):
        return None


def _is_for(mark: Mark, document: Json) -> bool:
    """The UID may differ, as after a restore from a backup. During admission an object may have no name yet."""
    metadata = document.get("metadata", {})
    pairs = (mark.namespace, metadata.get("namespace")), (mark.name, metadata.get("name"))
    named = all(marked == actual or not (marked and actual) for marked, actual in pairs)
    # A child often has its parent's name, and a copy of its annotations.
    return named and mark.kind == _kind_of(document)


def _kind_of(document: Json) -> str:
    return f"{document['kind']}.{document['apiVersion'].partition('/')[0]}"


def _digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:16]


def _describe(document: Json) -> str:
    metadata = document.get("metadata", {})
    return f"{document['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata.get('name'))))}"
