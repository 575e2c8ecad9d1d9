"""Rewrites a run's record so that its namespace, UIDs, generated names and times read the same in every run."""

import base64
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple

from ctrlrt.testing._explore.comparing_texts import Pattern, pattern_of
from ctrlrt.testing._explore.comparing_values import ABSENT, STALE, TIME, pair_alike
from ctrlrt.testing._explore.observing import Address, Json, Life, Record

_NAMESPACE = "(namespace)"
_CLOCK = r"[0-2]\d:[0-5]\d:[0-6]\d"
_TIMES = re.compile(
    r"(?<![^\W_])(?:"
    r"20\d\d-?[01]\d-?[0-3]\d[Tt _-]?[0-2]\d[:.-]?[0-5]\d(?:[:.-]?[0-6]\d)?(?:[.,]\d+)?(?:[Zz]|[+-]\d\d:\d\d|\+\d{4})?"
    rf"|(?<!\w:){_CLOCK}(?:\.\d+)?(?!:\w)"
    r"|(?P<epoch>\d{10})(?:\d{3}){0,3}(?:\.\d+)?"
    r")(?![^\W_])"
)
# A number is taken for a Unix time if it is this many seconds from now at most, which covers a year's expiry.
_NEAR = 400 * 24 * 3600
_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_BOOKKEEPING_ANNOTATIONS = ("ensure.ctrlrt.dev/", "conversion.ctrlrt.dev/", "deployment.kubernetes.io/")
# Kubernetes' own controllers make these, at their own pace. They count only if the run created them itself.
_MADE_BY_KUBERNETES = {
    ("", "pods"),
    ("", "endpoints"),
    ("apps", "replicasets"),
    ("apps", "controllerrevisions"),
    ("discovery.k8s.io", "endpointslices"),
}
_REPLICA_SET = re.compile(r'(?:ReplicaSet|replica set) "[^"]*"')
# A shorter name would be found in texts that do not mean it.
_SHORTEST_NAME = 5


class Names:
    """The names that differ between two runs, as patterns."""

    def __init__(self, first: Record, second: Record) -> None:
        one, other = _names(first), _names(second)
        self._fixed = {kind: one[kind] & other[kind] for kind in one}
        self._patterns: dict[tuple[str, str], list[Pattern]] = defaultdict(list)
        for kind, fixed in self._fixed.items():
            pairs = pair_alike(sorted(one[kind] - fixed), sorted(other[kind] - fixed))
            patterns = [pattern_of(*pair) for pair in pairs if ABSENT not in pair]
            self._patterns[kind] = sorted(patterns, key=lambda each: (-len("".join(each.literals)), str(each)))

    def alias(self, kind: tuple[str, str], name: str) -> str:
        if name in self._fixed.get(kind, ()):
            return name
        return next((str(pattern) for pattern in self._patterns[kind] if pattern.match(name) is not None), name)


@dataclass
class Group:
    """The objects of one run that go by one masked address. Generated names put several in a group."""

    lives: list[Life] = field(default_factory=list)
    ends: list[Json] = field(default_factory=list)
    """Those that exist at the end, masked."""
    histories: list[list[Json]] = field(default_factory=list)
    """The masked versions of each UID."""

    @property
    def creates(self) -> int:
        return sum(len(life.created) for life in self.lives)

    @property
    def deletes(self) -> int:
        """It does not matter who deleted them, since the garbage collector races with the operator."""
        return sum(len(life.uids - {life.end["metadata"]["uid"] if life.end else ""}) for life in self.lives)


class Masked(NamedTuple):
    groups: dict[Address, Group]
    observed: Any


def mask(record: Record, names: Names) -> Masked:
    lives = _compared(record)
    aliases = {address: names.alias(address[:2], _base_name(address, life, record)) for address, life in lives.items()}
    masker = _Masker(_replacements(record, aliases))
    groups: dict[Address, Group] = defaultdict(Group)
    for address, life in lives.items():
        namespace = aliases.get(Address("", "namespaces", "", address.namespace)) or masker.text(address.namespace)
        group = groups[address._replace(namespace=namespace, name=aliases[address])]
        group.lives.append(life)
        if life.end:
            group.ends.append(masker.stored(life.end))
        for uid in life.uids:
            group.histories.append([masker.stored(each) for each in life.versions if each["metadata"]["uid"] == uid])
    return Masked(dict(groups), masker.value(record.observed))


class _Masker:
    def __init__(self, replacements: dict[str, str]) -> None:
        self._replacements = replacements
        self._known = re.compile("|".join(map(re.escape, sorted(replacements, key=len, reverse=True))))

    def text(self, text: str) -> str:
        return _mask_times(self._known.sub(lambda match: self._replacements[match[0]], text))

    def value(self, value: Any) -> Any:
        """Masked JSON, also of the Python values that `observe` may give."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return TIME if _mask_times(str(value)) == TIME else value
        if isinstance(value, Mapping):
            entries = defaultdict(list)  # Several generated names may have one mask.
            for key, each in value.items():
                entries[self.text(str(key))].append(self.value(each))
            return {key: each[0] if len(each) == 1 else [{"value": x} for x in each] for key, each in entries.items()}
        if isinstance(value, list | tuple):
            return [self.value(each) for each in value]
        if isinstance(value, Set):
            return sorted(map(self.value, value), key=repr)
        if is_dataclass(value):
            return self.value({each.name: getattr(value, each.name) for each in fields(value)})
        if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):  # Its text is only an address.
            return self.value(vars(value))
        return self.text(str(value))

    def stored(self, obj: Json) -> Json:
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
        annotations = metadata.pop("annotations", None) or {}
        if kept := {key: text for key, text in annotations.items() if not key.startswith(_BOOKKEEPING_ANNOTATIONS)}:
            metadata["annotations"] = kept
        plain = obj | {"metadata": metadata}
        if (obj["apiVersion"], obj["kind"]) == ("v1", "Secret") and obj.get("data"):
            plain["data"] = {key: _decoded(text) for key, text in obj["data"].items()}
        if obj["apiVersion"] == "apps/v1" and obj.get("status"):
            plain["status"] = _without_revisions(obj["status"])
        masked: Json = self.value(plain)
        _mask_generations(masked, obj["metadata"].get("generation"))
        return masked


def _without_revisions(status: Json) -> Json:
    """A workload that is made again before its old revisions are collected gives its new ones other names."""
    status = {key: value for key, value in status.items() if key != "collisionCount"}
    newest = status.get("updateRevision")
    for key in status.keys() & {"currentRevision", "updateRevision"}:
        status[key] = "(the newest revision)" if status[key] == newest else "(an older revision)"
    if conditions := status.get("conditions"):
        status["conditions"] = [
            each | {"message": _REPLICA_SET.sub("(a ReplicaSet)", each.get("message", ""))} for each in conditions
        ]
    return status


def _mask_generations(value: Any, generation: int | None, path: tuple[str, ...] = ()) -> None:
    """A run that skips a version has lower generations, so only whether a status is up to date is compared."""
    if isinstance(value, list):
        for each in value:
            _mask_generations(each, generation, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            if key == "observedGeneration" and path in (("status",), ("status", "conditions")) and generation:
                value[key] = "(the current generation)" if each == generation else STALE
            elif key.lower().endswith("generation") and str(each).isdigit() and path != ("spec",):
                value[key] = "(a generation)"
            else:
                _mask_generations(each, generation, (*path, key))


def _replacements(record: Record, aliases: dict[Address, str]) -> dict[str, str]:
    """A name or UID of an object that is gone gets a mask of its own, so that a dangling reference is a difference."""
    present = {address.name for address in aliases if record.lives[address].end}
    names, uids = {}, {}
    for address, alias in sorted(aliases.items()):
        life = record.lives[address]
        if alias != address.name.replace(record.namespace, _NAMESPACE) and len(address.name) >= _SHORTEST_NAME:
            names[address.name] = alias if address.name in present else f"{alias}(deleted)"
        for uid in life.uids:
            exists = life.end is not None and life.end["metadata"]["uid"] == uid
            uids[uid] = f"(uid of {'' if exists else 'a deleted '}{life.kind or address.plural} {alias})"
    return names | uids | {record.namespace: _NAMESPACE}


def _compared(record: Record) -> dict[Address, Life]:
    lives = record.lives.items()
    return {address: life for address, life in lives if life.created or address[:2] not in _MADE_BY_KUBERNETES}


def _names(record: Record) -> dict[tuple[str, str], set[str]]:
    names = defaultdict(set)
    for address, life in _compared(record).items():
        names[address[:2]].add(_base_name(address, life, record))
    return names


def _base_name(address: Address, life: Life, record: Record) -> str:
    prefix = next((each["metadata"].get("generateName") for each in life.seen), None)
    name = f"{prefix}(generated)" if prefix and address.name != record.namespace else address.name
    return _mask_times(name.replace(record.namespace, _NAMESPACE))


def _mask_times(text: str) -> str:
    now = time.time()
    return _TIMES.sub(lambda match: match[0] if abs(int(match["epoch"] or now) - now) > _NEAR else TIME, text)


def _decoded(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(text).decode()
    return text
