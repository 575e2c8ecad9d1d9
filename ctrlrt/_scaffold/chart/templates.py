"""Turns documents into Go templates in which only our own expressions are evaluated."""

import difflib
import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

from ctrlrt._objects import Json
from ctrlrt._scaffold.yaml_output import to_yaml

NAMESPACE = "release-namespace-7c1e90d4b2"
"""Stands for the release's namespace in the documents."""

# Helm evaluates the first, deletes the second from what it renders, and trims line breaks at a document's end.
_ALTERED_BY_HELM = re.compile(r"\{\{|<no value>|[\n\x85\u2028\u2029]")
_SLOT = "template-slot-7c1e90d4b2-"


class Expression(str):
    """A template's pipeline that gives one YAML value."""


class Items(str):
    """In a list, a template's pipeline that gives any number of its items."""


def to_template(documents: Sequence[Json]) -> str:
    """The documents as YAML, with their expressions and the release's namespace filled in by Helm."""
    slots: list[str] = []

    def mark(value: Any) -> Any:
        if isinstance(value, dict):
            return {mark(key): mark(each) for key, each in value.items()}
        if isinstance(value, list):
            return [mark(each) for each in value]
        if isinstance(value, Expression | Items) or (
            isinstance(value, str) and (NAMESPACE in value or _ALTERED_BY_HELM.search(value))
        ):
            slots.append(value)
            return f"{_SLOT}{len(slots) - 1}"
        return value

    def fill(match: re.Match[str]) -> str:
        dash, value = match[1] or "", slots[int(match[2])]
        if isinstance(value, Items):
            return f"{{{{- {value} | nindent {dash.index('-')} }}}}"
        return dash + (f"{{{{ {value} }}}}" if isinstance(value, Expression) else _quoted(value))

    return re.sub(rf"(^ *- )?{_SLOT}(\d+)", fill, to_yaml(map(mark, documents)), flags=re.MULTILINE)


def either(condition: str, if_true: str, if_false: str) -> str:
    """One template that renders as either of two. The lines that they share are written once."""
    first, second = if_true.splitlines(keepends=True), if_false.splitlines(keepends=True)
    lines = []
    for change, start, end, other_start, other_end in difflib.SequenceMatcher(None, first, second).get_opcodes():
        if change == "equal":
            lines += first[start:end]
        else:
            otherwise = ["{{- else }}\n", *second[other_start:other_end]] if other_start < other_end else []
            lines += [f"{{{{- if {condition} }}}}\n", *first[start:end], *otherwise, "{{- end }}\n"]
    return "".join(lines)


def _quoted(text: str) -> str:
    """YAML's own escapes hide the text from Helm. The quotes keep a namespace such as `123` a string."""
    quoted = yaml.safe_dump(text, default_style='"', width=math.inf).strip()
    hidden = re.sub(r"\{(?=\{)|<(?=no value>)", lambda match: f"\\x{ord(match[0]):x}", quoted)
    return hidden.replace(NAMESPACE, "{{ .Release.Namespace }}")
