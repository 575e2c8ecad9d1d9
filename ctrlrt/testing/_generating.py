"""Random values that fit a CRD's schema."""

import math
import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

from ctrlrt._crds.keywords import Schema

_TEXTS = ("", "a", "web", "db-1", "Ready", "two words", "ünï/ç:ødé", "7", "250m", "1Gi", "30s", "a.example.com")
_FORMATS = {
    "date-time": ("2024-02-29T23:59:59Z", "2001-01-01T00:00:00Z"),
    "date": ("2024-02-29", "2001-01-01"),
    "byte": ("", "YQ==", "AP8="),
    "duration": ("30s", "1h30m0s"),
    "uuid": ("3f2b8c1e-5d4a-4b6f-9a7e-0c1d2e3f4a5b",),
    "uri": ("https://example.com/a",),
    "ipv4": ("192.0.2.1",),
    "ipv6": ("2001:db8::1",),
}


class NoValue(Exception):
    """Its argument is the path of a field for which nothing that fits could be made."""


class Generator:
    """`values` has the choices for some fields, by a path such as `spec.ports[].name`."""

    def __init__(self, seed: int, values: Mapping[str, Sequence[Any]]) -> None:
        self._random, self._values = Random(seed), values

    def value(self, schema: Schema, path: str = "") -> Any:
        if choices := self._values.get(path) or schema.get("enum"):
            return self._random.choice(choices)
        match schema.get("type"):
            case "object":
                return self._object(schema, path)
            case "array":
                return self._array(schema, path)
            case "boolean":
                return self._random.random() < 0.5
            case "integer" | "number":
                return self._number(schema)
            case _:
                return self._string(schema, path)

    def _object(self, schema: Schema, path: str) -> dict[str, Any]:
        members = {}
        for name, member in schema.get("properties", {}).items():
            if not path and name in ("apiVersion", "kind", "metadata"):
                continue
            required = name in schema.get("required", ())
            try:
                if required or self._random.random() < 0.75:
                    members[name] = self.value(member, f"{path}.{name}".lstrip("."))
            except NoValue:
                if required:
                    raise
        if isinstance(member := schema.get("additionalProperties"), dict):
            for number in range(self._size(schema, "Properties")):
                members[f"key{number}"] = self.value(member, f"{path}[]")
        return members

    def _array(self, schema: Schema, path: str) -> list[Any]:
        items = [self.value(schema.get("items", {}), f"{path}[]") for _ in range(self._size(schema, "Items"))]
        if keys := schema.get("x-kubernetes-list-map-keys"):
            return list({repr([item.get(key) for key in keys]): item for item in items}.values())
        if schema.get("x-kubernetes-list-type") == "set":
            return list({repr(item): item for item in items}.values())
        return items

    def _size(self, schema: Schema, of: str) -> int:
        least = schema.get(f"min{of}", 0)
        return self._random.randint(least, min(least + 3, schema.get(f"max{of}", least + 3)))

    def _number(self, schema: Schema) -> float:
        low = schema.get("minimum", min(0, schema.get("maximum", 0) - 1))
        high = schema.get("maximum", low + 10_000)
        if schema["type"] == "number" and "multipleOf" not in schema:
            return self._random.uniform(low, high)
        step = schema.get("multipleOf", 1)
        first = math.floor(low / step) + 1 if schema.get("exclusiveMinimum") else math.ceil(low / step)
        last = math.ceil(high / step) - 1 if schema.get("exclusiveMaximum") else math.floor(high / step)
        usual = self._random.randint(max(first, min(0, last)), min(last, max(first, 0) + 100))
        number: float = step * self._random.choice([first, last, usual, usual, usual])
        return number

    def _string(self, schema: Schema, path: str) -> str:
        least, most = schema.get("minLength", 0), schema.get("maxLength", math.inf)
        texts = _FORMATS.get(schema.get("format", ""), (*_TEXTS, "x" * least, schema.get("default")))
        fitting = [text for text in texts if isinstance(text, str) and least <= len(text) <= most]
        try:
            return self._random.choice([text for text in fitting if re.search(schema.get("pattern", ""), text)])
        except (IndexError, re.error):
            raise NoValue(path) from None
