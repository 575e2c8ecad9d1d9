"""Checks a manager's converters on generated objects."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from ctrlrt._crds.keywords import Schema
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._objects import Json
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import DecodeError, WiringError
from ctrlrt.testing._generating import Generator, NoValue
from ctrlrt.webhook._conversion import Conversions
from ctrlrt.webhook._marks import take_marks
from ctrlrt.webhook._schemas import body_of, member_schema, pruned, version_schema

_TRIES = 100
_Path = tuple[str | int, ...]


async def check_round_trips(
    manager: Manager, *, values: Mapping[str, Sequence[Any]] | None = None, count: int = 100, seed: int = 0
) -> dict[str, set[str]]:
    """Convert `count` generated objects of each version to each other version and back, without a server.

    `values` has the choices for fields whose rules the generator cannot follow, by a path of wire names such as
    `spec.ports[].name`. Returns the paths that only the annotation saved, under keys such as `"Schedule v2 in v1"`.

    Raises `AssertionError`, with the object, if a converter raises, makes an object that does not fit its model,
    leaves out a field that both versions have, or if the object comes back changed. Raises `WiringError` if the
    manager has no converters, or no object can be generated.
    """
    conversions = manager_internals(manager).webhook_server.registry.conversions
    if not conversions.kinds:
        raise WiringError("the manager has no converters: call your setup function on it first")
    generator, kept = Generator(seed, values or {}), dict[str, set[str]]()
    for kind in conversions.kinds.values():
        for source, target in itertools.permutations([kind.hub, *(step.source for step in kind.spokes.values())], 2):
            trip = f"{source.gvk.kind} {source.gvk.version} in {target.gvk.version}"
            for _ in range(count):
                document = _generate(generator, source)
                try:
                    paths = await _round_trip(conversions, document, source, target)
                except Exception as error:
                    shown = json.dumps(body_of(document), ensure_ascii=False)
                    raise AssertionError(f"{trip}: {type(error).__name__}: {error}\nThe object: {shown}") from error
                if paths:
                    kept.setdefault(trip, set()).update(paths)
    return kept


def _generate(generator: Generator, model: type[Resource]) -> Json:
    head = {"apiVersion": model.gvk.api_version, "kind": model.gvk.kind, "metadata": {"name": "generated"}}
    if not (schema := version_schema(model)):
        raise WiringError(f"no {model.__name__} can be generated, as ctrlrt.crd_for cannot make its schema")
    for _ in range(_TRIES):
        try:
            return model.from_dict(head | generator.value(schema)).to_dict()
        except (NoValue, DecodeError) as error:
            reason = str(error)
    raise WiringError(f"no {model.__name__} could be generated ({reason}): give that field's choices in values=")


async def _round_trip(
    conversions: Conversions, document: Json, source: type[Resource], target: type[Resource]
) -> set[str]:
    async def convert(obj: Json, model: type[Resource]) -> Json:
        converted = await conversions.convert(msgspec.json.encode(obj), model.gvk.api_version)
        model.from_dict(converted)
        return converted

    there = await convert(document, target)
    body, schema = pruned(body_of(document), version_schema(source)), version_schema(source)
    for path, _ in _lost(body, body_of(await convert(there, source)), schema):
        raise AssertionError(f"{_name(path)} came back changed")
    lost = list(_lost(body, body_of(await convert(take_marks(there, stored=True)[0], source)), schema))
    for path, member in lost:
        other, value = version_schema(target), body_of(there)
        for step in path:
            other = other.get("items", {}) if isinstance(step, int) else member_schema(other, step)
            value = _member(value, step)
        hidden_item = isinstance(path[-1], int)
        if value is None and other and other.get("type") == member.get("type") and not hidden_item:
            raise AssertionError(f"both versions have {_name(path)}, but a converter does not copy it")
    return {_name(path) for path, _ in lost}


def _lost(before: Any, after: Any, schema: Schema, path: _Path = ()) -> Iterator[tuple[_Path, Schema]]:
    """The path and schema of each value in `before` that `after` does not have."""
    if isinstance(before, dict):
        for key, value in before.items():
            yield from _lost(value, _member(after, key), member_schema(schema, key), (*path, key))
    elif isinstance(before, list) and isinstance(after, list):
        for index, item in enumerate(before):
            if index < len(after):
                yield from _lost(item, after[index], schema.get("items", {}), (*path, index))
            else:
                yield (*path, index), schema.get("items", {})
    elif before != after and not (after is None and (not before or before == schema.get("default"))):
        yield path, schema


def _member(value: Any, step: str | int) -> Any:
    if isinstance(step, int):
        return value[step] if isinstance(value, list) and step < len(value) else None
    return value.get(step) if isinstance(value, dict) else None


def _name(path: _Path) -> str:
    return "".join("[]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
