"""YAML that kubectl reads as the same JSON."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

# Go's parser takes more plain words for booleans and numbers than PyYAML does: `y`, `1e3`, `0o17`, `08`.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?[.0-9][-+.\w]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else "'" if _AMBIGUOUS.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(documents: Iterable[Any]) -> str:
    """The documents as one YAML stream, with quotes round any string that Kubernetes would read as another type."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120)
