"""The CRDs in a file, however it was saved: YAML or JSON, several documents or a List, other kinds mixed in."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from ctrlrt._objects.yaml_reader import YamlReader
from ctrlrt.errors import Error, YamlError

MAX_MIB = 32
MAX_DEPTH = 150
MAX_VALUES = 2_000_000

# Where a key or a value would start. Elsewhere, braces may be a description's.
_TEMPLATE_ACTION = re.compile(r"^[ \t]*(- +)?([\w./-]+: +)?\{\{", re.MULTILINE)


def read_crds(file: BinaryIO) -> list[dict[str, Any]]:
    """The CRDs in the file. Raises `Error`, saying why, if the file is malformed or past a limit."""
    data = file.read((MAX_MIB << 20) + 1)
    if len(data) > MAX_MIB << 20:
        raise Error(f"it is larger than {MAX_MIB} MiB")
    try:
        documents = [document for _, document in YamlReader(data, max_depth=MAX_DEPTH, max_values=MAX_VALUES)]
    except YamlError:
        if _TEMPLATE_ACTION.search(data.decode(json.detect_encoding(data), errors="replace")):
            raise helm_error() from None
        raise
    return list(_crds_in(documents))


def helm_error() -> Error:
    """The error for a file that still holds Helm's template actions."""
    return Error("it looks like a Helm template; render it first: helm template CHART --include-crds | ctrlrt models -")


def _crds_in(document: Any) -> Iterator[dict[str, Any]]:
    match document:
        case list():
            for item in document:
                yield from _crds_in(item)
        case {"kind": "CustomResourceDefinition"}:
            yield document
        case {"kind": "CustomResourceDefinitionList", "items": list(items)}:
            # The server leaves the kind off the items of a typed list.
            yield from (item for item in items if isinstance(item, dict))
        case {"kind": "List", "items": items}:
            yield from _crds_in(items)
