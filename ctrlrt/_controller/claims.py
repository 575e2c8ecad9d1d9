"""The annotation that says under which cache selectors a finalizer's work was done.

Instances of one operator may split a kind by selector and share a finalizer's name. The name alone then does not say
which of them owes the clean-up of an object that is outside an instance's selector.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from ctrlrt._cache.scope import Scope
from ctrlrt._client.ensure.wanted import digest_of
from ctrlrt._objects.selectors import FieldSelector, Selector


class Claim(msgspec.Struct, frozen=True, omit_defaults=True):
    """The selectors of one instance's cache, as text."""

    labels: str = ""
    fields: str = ""

    def selects(self, document: dict[str, Any]) -> bool:
        try:
            return Scope(labels=Selector(self.labels), fields=FieldSelector(self.fields)).selects(document)
        except ValueError:
            return False


class Claims:
    """Reads and extends one finalizer's annotation, for the instance whose cache has `scope`."""

    def __init__(self, finalizer: str, scope: Scope) -> None:
        self.annotation = f"finalizer.ctrlrt.dev/{digest_of(finalizer).hex()}"
        self.ours = Claim(str(scope.labels), str(scope.fields))

    def include_ours(self, annotations: Mapping[str, str]) -> bool:
        return self.ours in self._read(annotations)

    def with_ours(self, document: dict[str, Any]) -> dict[str, str]:
        """The annotation to save on an object, given all its fields.

        Claims whose selectors no longer match the object are dropped. Those that still match stay, or instances whose
        selectors overlap would overwrite each other for ever.
        """
        claims = self._read(document["metadata"].get("annotations") or {})
        others = [claim for claim in claims if claim != self.ours and claim.selects(document)]
        return {self.annotation: msgspec.json.encode([*others, self.ours]).decode()}

    def _read(self, annotations: Mapping[str, str]) -> list[Claim]:
        """A value that cannot be parsed, as after a hand edit, counts as no claims."""
        try:
            return msgspec.json.decode(annotations.get(self.annotation, "[]"), type=list[Claim])
        except (msgspec.DecodeError, RecursionError):
            return []
