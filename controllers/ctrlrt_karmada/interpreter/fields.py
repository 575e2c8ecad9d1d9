"""Reads JSON that nobody has validated, naming the field when a value is of the wrong type."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

from ctrlrt_karmada.interpreter.errors import InterpreterError

Json: TypeAlias = dict[str, Any]

_TYPE_NAMES = {dict: "an object", list: "a list", str: "a string", int: "a whole number", bool: "true or false"}


class Field(NamedTuple):
    """A value, None if it is absent or null, and the path that leads to it."""

    value: Any
    path: str = ""

    def get(self, path: str) -> "Field":
        """The field at a dotted path."""
        field = self
        for key in path.split("."):
            field = field._member(key)
        return field

    def find(self, path: str) -> Iterator["Field"]:
        """The fields that are present at a dotted path, in which `[]` stands for every element of a list."""
        head, is_list, rest = path.partition("[]")
        field = self.get(head)
        if is_list:
            for element in field.elements():
                yield from element.find(rest.removeprefix(".")) if rest else [element]
        elif field.value is not None:
            yield field

    def elements(self) -> list["Field"]:
        values = self._checked(list) or []
        return [Field(value, f"{self.path}[{index}]") for index, value in enumerate(values) if value is not None]

    def members(self) -> dict[str, "Field"]:
        return {key: self._member(key) for key, value in (self._checked(dict) or {}).items() if value is not None}

    def text(self) -> str:
        return self._checked(str) or ""

    def number(self) -> int:
        return self._checked(int) or 0

    def flag(self) -> bool:
        return self._checked(bool) or False

    def time(self) -> str | None:
        """As Kubernetes writes a time: in UTC and whole seconds, so that the texts sort as the times do."""
        if self.value is None:
            return None
        try:
            moment = datetime.fromisoformat(self.text())
            if moment.tzinfo:
                return timestamp(moment)
        except (ValueError, OverflowError):
            pass
        raise self.error("must be an RFC 3339 time")

    def required(self) -> "Field":
        if self.value is None:
            raise self.error("is required")
        return self

    def error(self, problem: str) -> InterpreterError:
        return InterpreterError(f"{self.path} {problem}")

    def _member(self, key: str) -> "Field":
        return Field((self._checked(dict) or {}).get(key), f"{self.path}.{key}" if self.path else key)

    def _checked(self, expected: type) -> Any:
        if self.value is not None and type(self.value) is not expected:
            raise self.error(f"must be {_TYPE_NAMES[expected]}")
        return self.value


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"


def without_empty(fields: Json) -> Json:
    """Leave out zero values, as Go's `omitempty` does."""
    return {key: value for key, value in fields.items() if value}


def without_nulls(value: Any) -> Any:
    """Leave out every null, closing up lists."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    return value


def without_empty_tables(value: Any) -> Any:
    """Leave out nested empty objects and lists. One pass only: what this makes empty stays."""
    if isinstance(value, dict):
        return {key: without_empty_tables(item) for key, item in value.items() if item not in ({}, [])}
    if isinstance(value, list):
        return [without_empty_tables(item) for item in value if item not in ({}, [])]
    return value
