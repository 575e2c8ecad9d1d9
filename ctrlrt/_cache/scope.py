"""Which objects of a kind an informer holds, and how much of each."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ctrlrt._cache.roster import Roster
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt.errors import Error, OutOfView, TerminalError, WiringError

Transform = Callable[[dict[str, Any]], dict[str, Any] | None]

DEFAULT_RESYNC = 10 * 3600.0


class NamespaceNotCached(WiringError, TerminalError):
    """The cached namespaces are fixed until a restart, so a reconcile that reads outside them is not retried."""


@dataclass(frozen=True)
class Scope:
    """Readers of one kind share an informer if their scopes are equal."""

    #: An empty set means all of them. A roster means those that it has now, which may be none.
    namespaces: frozenset[str] | Roster[str] = frozenset()
    labels: Selector = field(default_factory=lambda: Selector(""))
    fields: FieldSelector = field(default_factory=lambda: FieldSelector(""))
    transform: Transform | None = None
    managed_fields: bool = False
    resync: float = DEFAULT_RESYNC
    sharded: bool = False

    @property
    def everywhere(self) -> bool:
        return self.namespaces == frozenset()

    @property
    def selective(self) -> bool:
        return not (self.labels.empty and self.fields.empty)

    def covers(self, namespace: str) -> bool:
        """A cluster-scoped object, whose namespace is empty, is always covered."""
        return not namespace or namespace in self.namespaces or self.everywhere

    def refusal(self, kind: str, namespace: str) -> Error:
        """The error for a read in a namespace that it does not cover."""
        if isinstance(self.namespaces, Roster):
            return OutOfView(
                f"the namespace {namespace!r} does not match --namespace-selector, or the role is not bound in it, "
                f"so the cache holds no {kind} of it"
            )
        return NamespaceNotCached(
            f"the cache holds {kind} only in {', '.join(sorted(self.namespaces))}, not in {namespace!r}: "
            "widen it with --namespace or cache.configure, or read through api_reader"
        )

    def selects(self, document: dict[str, Any]) -> bool:
        """Whether an object's JSON matches both selectors."""
        return self.labels.matches(document["metadata"].get("labels") or {}) and self.fields.matches(document)

    def hides_part_of(self, other: "Scope") -> bool:
        ours, theirs = self.namespaces, other.namespaces
        listed = isinstance(ours, frozenset) and isinstance(theirs, frozenset) and bool(theirs) and ours >= theirs
        narrowed = self.selective or self.sharded or self.transform is not None
        return narrowed or not (self.everywhere or ours is theirs or listed)


def namespace_set(names: Iterable[str]) -> frozenset[str]:
    """An empty name would mean every namespace, so a variable that was not set must not get that far."""
    if isinstance(names, str):
        raise WiringError(f"namespaces is a list of names: write [{names!r}]")
    chosen = frozenset(names)
    for name in chosen:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise WiringError(f"{name[:80]!r} is not a namespace's name: use lower-case letters, digits and dashes")
    return chosen
