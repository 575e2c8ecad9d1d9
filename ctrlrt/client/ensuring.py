"""The decisions behind `ensure`: what to apply, and whether an apply could change anything."""

import base64
import hashlib
import re
from functools import lru_cache
from typing import Any

import msgspec

from ctrlrt.errors import AlreadyOwned
from ctrlrt.objects.edits import Json
from ctrlrt.objects.envelope import identity_in
from ctrlrt.objects.patches import same
from ctrlrt.objects.resource import Resource

_ANNOTATION_PREFIX = "ensure.ctrlrt.dev/"
# The server treats these maps as one value, so a key that somebody adds to one is drift.
_ATOMIC_MAPS = frozenset({"selector", "nodeSelector"})
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Verdict(msgspec.Struct, gc=False):
    """An object was right at this version. `fields` is a digest of the wanted ones as an apply returned them."""

    body: bytes
    version: str
    fields: bytes | None


class Wanted:
    """The body to apply. Its annotation is a digest of the rest, which tells after a restart what was last applied."""

    def __init__(self, obj: Resource, owner: Resource | None, namespaced: bool, field_manager: str) -> None:
        if obj.metadata.uid or obj.metadata.resource_version:
            raise ValueError(
                f"ensure takes a new {obj.kind} with only the fields that you want; "
                "this one was read from the server, and applying it would claim every field"
            )
        self.body = obj.to_dict()
        metadata = self.body.setdefault("metadata", {})
        if not namespaced:
            metadata.pop("namespace", None)
        if owner is not None:
            _own(metadata, owner, namespaced)
        self._secret = obj.kind == "Secret" and obj.api_version == "v1"
        if self._secret:
            _fold_string_data(self.body)
        # Anybody who may read a Secret's metadata could test guesses against a digest of its data.
        self._digest = public = _digest(self.body)
        if self._secret:
            public = _digest({key: value for key, value in self.body.items() if key != "data"})
        metadata.setdefault("annotations", {})[_annotation(field_manager)] = public.hex()

    def _check_owner(self, live: Json) -> None:
        ours, theirs = self.body["metadata"].get("ownerReferences", ()), live["metadata"].get("ownerReferences", ())
        if ours == theirs or (owner := next((each for each in ours if each.get("controller")), None)) is None:
            return
        for reference in theirs:
            if reference.get("controller") and _identity(reference) != _identity(owner):
                raise self.already_owned(f"{reference['kind']} {reference['name']}")

    def already_owned(self, by: str) -> AlreadyOwned:
        return AlreadyOwned(f"{self.body['kind']} {self.body['metadata']['name']} is already controlled by {by}")

    def verdict_on(self, raw: bytes, known: dict[str, Verdict]) -> bool:
        """Whether the live object is right, which `known` then remembers. Raises `AlreadyOwned`."""
        metadata = identity_in(raw)
        earlier = known.get(metadata.uid)
        if earlier is not None and earlier.body == self._digest and earlier.version == metadata.resource_version != "":
            return True
        live = msgspec.json.decode(raw)
        self._check_owner(live)
        fields, named = earlier.fields if earlier else None, _project(live, self.body)
        right = (earlier is None or earlier.body == self._digest) and (
            self._plainly_held_by(live, named) if fields is None else fields == _digest(named)
        )
        if right:
            known[metadata.uid] = Verdict(self._digest, metadata.resource_version, fields)
        return right

    def note_reply(self, raw: bytes, known: dict[str, Verdict]) -> None:
        live = msgspec.json.decode(raw)
        version, fields = live["metadata"].get("resourceVersion", ""), _digest(_project(live, self.body))
        known[live["metadata"].get("uid", "")] = Verdict(self._digest, version, fields)

    def _plainly_held_by(self, live: Json, named: Json) -> bool:
        held = _encode_sorted(named) == _encode_sorted(self.body) or _holds(live, self.body)
        # The annotation does not cover a Secret's data, so a key that is no longer wanted would go unnoticed.
        return held and (not self._secret or live.get("data", {}) == self.body.get("data", {}))


def _own(metadata: Json, owner: Resource, namespaced: bool) -> None:
    if not owner.metadata.uid:
        raise ValueError(f"the owner, a {owner.kind}, has no UID: pass an object that was read from the server")
    if home := owner.metadata.namespace:
        if namespaced and not metadata.get("namespace"):
            metadata["namespace"] = home
        if metadata.get("namespace") != home:
            raise ValueError(f"{owner.kind} {home}/{owner.metadata.name} can own objects only in its own namespace")
    reference = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.metadata.name,
        "uid": owner.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    if others := metadata.get("ownerReferences", ()):
        others = [other for other in others if _identity(other) != _identity(reference)]
    metadata["ownerReferences"] = [*others, reference]


def _identity(reference: Json) -> tuple[str, str, str]:
    return reference["apiVersion"].rpartition("/")[0], reference["kind"], reference["name"]


def _fold_string_data(secret: Json) -> None:
    """The server never returns `stringData`, and apply cannot remove a key that came in through it."""
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()


@lru_cache(maxsize=64)
def _annotation(field_manager: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", field_manager, re.ASCII):
        return _ANNOTATION_PREFIX + field_manager
    return _ANNOTATION_PREFIX + _digest(field_manager).hex()


def _digest(value: Any) -> bytes:
    return hashlib.sha256(_encode_sorted(value)).digest()[:16]


def _project(live: Any, wanted: Any) -> Any:
    """The parts of `live` that `wanted` names. Lists count whole, since only the server knows how they merge."""
    if not (isinstance(wanted, dict) and isinstance(live, dict)):
        return live
    named = {}
    for key, value in wanted.items():
        if key in live:
            named[key] = held if (held := live[key]) == value or key in _ATOMIC_MAPS else _project(held, value)
    return named


def _holds(live: Any, wanted: Any) -> bool:
    if live == wanted:
        return type(live) is str or same(live, wanted)
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(
            key in live and (same if key in _ATOMIC_MAPS else _holds)(live[key], value) for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    return False
