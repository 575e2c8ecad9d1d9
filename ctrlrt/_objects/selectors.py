"""Label and field selectors, with the server's syntax and meaning."""

import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from ctrlrt._objects.meta import LabelSelector

_Operator = Literal["in", "notin", "exists", "!", ">", "<"]

_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"(?!-)[-a-z0-9]+(?<!-)")
_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_BLANKS = " \t\r\n"
_WORD = rf"[^{_BLANKS}=!(),<>]"
_GAP = rf"[{_BLANKS}]*+"
_REQUIREMENT = re.compile(
    rf"""{_GAP} (?:
        ! {_GAP} (?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++) {_GAP} (?:
            (?P<comparison>==|=|!=|>|<) {_GAP} (?P<value>{_WORD}*+)
          | (?P<membership>in|notin) {_GAP} \( (?P<values>[^()]*+) \)
        )?
    ) {_GAP} (?:,(?!\Z)|\Z)""",
    re.VERBOSE,
)
_TEXT_OPERATORS: dict[str, _Operator] = {
    "=": "in",
    "==": "in",
    "in": "in",
    "!=": "notin",
    "notin": "notin",
    ">": ">",
    "<": "<",
}
_MODEL_OPERATORS: dict[str, _Operator] = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}

_FIELD_PATH = re.compile(r"[-A-Za-z0-9_./]+")
_FIELD_TERM = re.compile(r"([^=!,]*+)(!=|==|=)((?:[^\\,=]|\\[\\,=])*+)(?:,++|\Z)")


class _Requirement(NamedTuple):
    key: str
    operator: _Operator
    values: tuple[str, ...]

    def matches(self, labels: Mapping[str, str]) -> bool:
        key, operator, values = self
        if operator == "in":
            return labels.get(key) in values
        if operator == "notin":
            return labels.get(key) not in values
        if operator in ("exists", "!"):
            return (key in labels) == (operator == "exists")
        number = _int64(labels.get(key, ""))
        return number is not None and (number > int(values[0]) if operator == ">" else number < int(values[0]))

    def __str__(self) -> str:
        key, operator, values = self
        if not values:
            return key if operator == "exists" else f"!{key}"
        if len(values) > 1:
            return f"{key} {operator} ({','.join(values)})"
        symbol = {"in": "=", "notin": "!="}.get(operator, operator)
        return f"{key}{symbol}{values[0]}"


class Selector:
    """An immutable label selector, from text (`app=web,tier in (a,b)`), a mapping or a `LabelSelector`.

    Raises `ValueError` for bad syntax, or a key or value that no label can have, so those of a mapping or a model are
    never read as syntax. Raises `TypeError` for None, which would match everything.
    """

    __slots__ = ("_requirements",)
    _requirements: tuple[_Requirement, ...]

    def __init__(self, value: "Labels") -> None:
        requirements: Iterable[_Requirement]
        if isinstance(value, Selector):
            requirements = value._requirements  # noqa: SLF001 - another Selector
        elif isinstance(value, str):
            requirements = _parse_requirements(value)
        elif isinstance(value, LabelSelector):
            requirements = _model_requirements(value)
        elif isinstance(value, Mapping):
            requirements = _equalities(value)
        else:
            raise _wrong_type(value, "a label selector is a string, a mapping or a LabelSelector")
        self._requirements = tuple(sorted(set(requirements)))

    @property
    def empty(self) -> bool:
        """Whether it requires nothing, and so matches everything."""
        return not self._requirements

    def matches(self, labels: Mapping[str, str]) -> bool:
        """Whether these labels meet every requirement."""
        return all(requirement.matches(labels) for requirement in self._requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self._requirements))

    def __repr__(self) -> str:
        return f"Selector({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Selector) and self._requirements == other._requirements

    def __hash__(self) -> int:
        return hash(self._requirements)


class FieldSelector:
    """An immutable field selector, from text (`status.phase!=Failed`) or a mapping, whose values are escaped.

    Raises `ValueError` for bad syntax, and `TypeError` for None, which would match everything.
    """

    __slots__ = ("_terms",)
    _terms: tuple[tuple[str, bool, str], ...]

    def __init__(self, value: "Fields") -> None:
        terms: Iterable[tuple[str, bool, str]]
        if isinstance(value, FieldSelector):
            terms = value.terms
        elif isinstance(value, str):
            terms = _parse_terms(value)
        elif isinstance(value, Mapping):
            terms = (_term(path, True, wanted) for path, wanted in value.items())
        else:
            raise _wrong_type(value, "a field selector is a string or a mapping")
        self._terms = tuple(sorted(set(terms)))

    @property
    def terms(self) -> tuple[tuple[str, bool, str], ...]:
        """Each is a dotted path, whether the field must equal the value or differ from it, and the value."""
        return self._terms

    @property
    def empty(self) -> bool:
        """Whether it requires nothing, and so matches everything."""
        return not self._terms

    def matches(self, document: Mapping[str, Any]) -> bool:
        """Whether an object's JSON meets every term. An absent field is empty, unless the server has a default."""
        return all((_field_text(document, path) == value) == equal for path, equal, value in self._terms)

    def __str__(self) -> str:
        return ",".join(
            path + ("=" if equal else "!=") + re.sub(r"[\\,=]", r"\\\g<0>", value) for path, equal, value in self._terms
        )

    def __repr__(self) -> str:
        return f"FieldSelector({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FieldSelector) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(self._terms)


def only_terms(selector: FieldSelector, keep: Callable[[str, bool, str], bool]) -> FieldSelector:
    """A selector of the terms that `keep` accepts."""
    part = FieldSelector("")
    part._terms = tuple(term for term in selector.terms if keep(*term))  # noqa: SLF001 - already checked and sorted
    return part


Labels: TypeAlias = str | Mapping[str, str] | LabelSelector | Selector
Fields: TypeAlias = str | Mapping[str, str] | FieldSelector


def _wrong_type(value: object, expected: str) -> TypeError:
    if value is None:
        return TypeError("None is not a selector: it would match everything. If that is meant, pass an empty one")
    return TypeError(f"{expected}, not {type(value).__name__}")


def _scan(pattern: re.Pattern[str], text: str, expected: str) -> Iterator[re.Match[str]]:
    """Matches that together cover all of `text`."""
    start = 0
    while start < len(text):
        match = pattern.match(text, start)
        if match is None:
            raise ValueError(f"cannot read the selector at {reprlib.repr(text[start:])}: expected {expected}")
        yield match
        start = match.end()


def _parse_requirements(text: str) -> Iterator[_Requirement]:
    expected = "requirements such as key, !key, key=value, key!=value or key in (a,b), with commas between them"
    for match in _scan(_REQUIREMENT, text.strip(_BLANKS), expected):
        if match["absent"]:
            yield _requirement(match["absent"], "!", [])
        elif match["comparison"]:
            yield _requirement(match["key"], _TEXT_OPERATORS[match["comparison"]], [match["value"]])
        elif match["membership"]:
            values = [value.strip(_BLANKS) for value in match["values"].split(",")]
            yield _requirement(match["key"], _TEXT_OPERATORS[match["membership"]], values)
        else:
            yield _requirement(match["key"], "exists", [])


def _equalities(labels: Mapping[str, str]) -> Iterator[_Requirement]:
    return (_requirement(key, "in", [value]) for key, value in labels.items())


def _model_requirements(selector: LabelSelector) -> Iterator[_Requirement]:
    yield from _equalities(selector.match_labels or {})
    for expression in selector.match_expressions or ():
        operator = _MODEL_OPERATORS.get(expression.operator)
        if operator is None:
            known = ", ".join(_MODEL_OPERATORS)
            raise ValueError(f"{reprlib.repr(expression.operator)} is not a selector operator: use one of {known}")
        needs_values = operator in ("in", "notin")
        if bool(expression.values) != needs_values:
            rule = "needs at least one value" if needs_values else "takes no values"
            raise ValueError(f"the operator {expression.operator} on {reprlib.repr(expression.key)} {rule}")
        yield _requirement(expression.key, operator, expression.values or [])


def _requirement(key: str, operator: _Operator, values: list[str]) -> _Requirement:
    rule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
    if not (isinstance(key, str) and is_label_key(key)):
        raise ValueError(f"{reprlib.repr(key)} is not a label key: after an optional DNS name and '/', use {rule}")
    for value in values:
        if not (isinstance(value, str) and (not value or _NAME.fullmatch(value))):
            raise ValueError(f"the value for {key} is not a label value: use a string of {rule}")
    if operator in (">", "<") and _int64(values[0]) is None:
        raise ValueError(f"the operator {operator} on {key} needs a 64-bit integer")
    return _Requirement(key, operator, tuple(sorted(set(values))))


def is_label_key(key: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    if slash and not (len(prefix) <= 253 and all(map(_DNS_LABEL.fullmatch, prefix.split(".")))):
        return False
    return _NAME.fullmatch(name) is not None


def _int64(text: str) -> int | None:
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def _parse_terms(text: str) -> Iterator[tuple[str, bool, str]]:
    expected = r"path=value or path!=value, with a backslash before any of \ , = in the value"
    for match in _scan(_FIELD_TERM, text.lstrip(","), expected):
        path, operator, escaped = match.groups()
        yield _term(path, operator != "!=", re.sub(r"\\(.)", r"\1", escaped))


def _term(path: str, equal: bool, value: str) -> tuple[str, bool, str]:
    if not (isinstance(path, str) and _FIELD_PATH.fullmatch(path)):
        raise ValueError(f"{reprlib.repr(path)} is not a field path such as metadata.name")
    if not isinstance(value, str):
        raise ValueError(f"the value for {path} must be a string, not {type(value).__name__}")
    return path, equal, value


# Where the API server selects by another field than the one named, or gives an absent one a value.
_SERVER_FIELDS = {
    ("Event", "source"): ("source.component", ""),
    ("Job", "status.successful"): ("status.succeeded", "0"),
    ("Node", "spec.unschedulable"): ("spec.unschedulable", "false"),
    ("Pod", "spec.hostNetwork"): ("spec.hostNetwork", "false"),
}


def _field_text(document: Mapping[str, Any], path: str) -> str:
    value: Any = document
    path, absent = _SERVER_FIELDS.get((str(document.get("kind")), path), (path, ""))
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    if isinstance(value, bool):
        return "true" if value else "false"
    return absent if value is None else str(value)
