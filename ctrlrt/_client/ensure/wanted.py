"""The body that `ensure` applies."""

import hashlib
import re
from functools import lru_cache
from typing import Any

import msgspec

from ctrlrt._objects import Json
from ctrlrt._objects.edits import fold_string_data
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import AlreadyOwned

ANNOTATION_PREFIX = "ensure.ctrlrt.dev/"

_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Wanted:
    """The body to apply. Its annotation is a digest of the rest, which tells after a restart what was last applied."""

    def __init__(self, body: Json, field_manager: str) -> None:
        self.body, self.field_manager = body, field_manager
        #: Covers all of the body, so it stays in this process.
        self.digest = public = digest_of(self.body)
        if body["kind"] == "Secret" and body["apiVersion"] == "v1":
            # Anybody who may read a Secret's metadata could test guesses against a digest of its data.
            public = digest_of({key: value for key, value in self.body.items() if key != "data"})
        self._mark = public.hex()
        body["metadata"].setdefault("annotations", {})[annotation_of(field_manager)] = self._mark

    def __str__(self) -> str:
        return f"{self.body['kind']} {self.body['metadata']['name']}"

    def was_applied_by(self, field_manager: str, live: Json) -> bool | None:
        """Whether this body is the last that the field manager ensured, or None if it has ensured none."""
        mark = live["metadata"].get("annotations", {}).get(annotation_of(field_manager))
        return None if mark is None else bool(mark == self._mark)

    def check_owner(self, live: Json) -> None:
        ours, theirs = self.body["metadata"].get("ownerReferences", ()), live["metadata"].get("ownerReferences", ())
        if ours == theirs or (owner := next((each for each in ours if each.get("controller")), None)) is None:
            return
        for reference in theirs:
            if reference.get("controller") and _identity(reference) != _identity(owner):
                raise self.already_owned(f"{reference['kind']} {reference['name']}")

    def already_owned(self, by: str) -> AlreadyOwned:
        return AlreadyOwned(f"{self} is already controlled by {by}")


def body_of(obj: Resource, owner: Resource | None, namespaced: bool) -> Json:
    """The JSON of an object that has yet to be written, with `owner` as its controller. `obj` is left as it is."""
    if obj.metadata.uid or obj.metadata.resource_version:
        raise ValueError(
            f"ensure takes a new {obj.kind} with only the fields that you want; "
            "this one was read from the server, and applying it would claim every field"
        )
    body = obj.to_dict()
    metadata = body.setdefault("metadata", {})
    if not namespaced:
        metadata.pop("namespace", None)
    if owner is not None:
        _own(metadata, owner, namespaced)
    fold_string_data(body)
    return body


@lru_cache(maxsize=64)
def annotation_of(field_manager: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", field_manager, re.ASCII):
        return ANNOTATION_PREFIX + field_manager
    return ANNOTATION_PREFIX + digest_of(field_manager).hex()


def digest_of(value: Any) -> bytes:
    return hashlib.sha256(_encode_sorted(value)).digest()[:16]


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
