"""Filters for events. A predicate is any function from an `Event` to a bool.

Those named for a change judge updates only: creations, deletions and generic events always pass them.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ctrlrt._controller.event import Event, Predicate
from ctrlrt._objects.selectors import Labels, Selector

__all__ = [
    "all_of",
    "annotations_changed",
    "any_of",
    "changed",
    "generation_changed",
    "labels_changed",
    "matching",
    "not_",
    "resource_version_changed",
]

# With no bound, mypy rejects each attribute that a lambda reads before it has worked out the kind.
T = TypeVar("T", bound=Any)


def generation_changed(event: Event[Any]) -> bool:
    """The spec changed, or deletion began. No update passes for a kind without generations, such as ConfigMap."""
    old = event.old_metadata
    return old is None or old.generation != event.metadata.generation


def labels_changed(event: Event[Any]) -> bool:
    old = event.old_metadata
    return old is None or old.labels != event.metadata.labels


def annotations_changed(event: Event[Any]) -> bool:
    old = event.old_metadata
    return old is None or old.annotations != event.metadata.annotations


def resource_version_changed(event: Event[Any]) -> bool:
    """Drops resyncs."""
    old = event.old_metadata
    return old is None or old.resource_version != event.metadata.resource_version


def changed(part: Callable[[T], object]) -> Predicate[T]:
    """What `part` picks from the object changed: `changed(lambda pod: pod.status.phase)`. It decodes both states."""

    def changed(event: Event[T]) -> bool:
        old = event.old
        return old is None or part(old) != part(event.object)

    return changed


def matching(labels: Labels) -> Predicate[Any]:
    """The object has these labels, or had them until this update, so that its leaving is noticed too."""
    selector = Selector(labels)

    def matching(event: Event[Any]) -> bool:
        if selector.matches(event.metadata.labels):
            return True
        old = event.old_metadata
        return old is not None and selector.matches(old.labels)

    return matching


def any_of(*predicates: Predicate[T]) -> Predicate[T]:
    def any_of(event: Event[T]) -> bool:
        return any(predicate(event) for predicate in predicates)

    return any_of


def all_of(*predicates: Predicate[T]) -> Predicate[T]:
    def all_of(event: Event[T]) -> bool:
        return all(predicate(event) for predicate in predicates)

    return all_of


def not_(predicate: Predicate[T]) -> Predicate[T]:
    def not_(event: Event[T]) -> bool:
        return not predicate(event)

    return not_
