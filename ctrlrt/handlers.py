"""From events to keys. A handler is any function, plain or async, from an `Event` to a list of keys.

One that raises is tried again, with backoff. Handlers run on every replica, so they may read but must not write.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from ctrlrt._controller.event import Event, Handler
from ctrlrt._controller.owners import for_object, for_owner
from ctrlrt._objects.envelope import Metadata
from ctrlrt.errors import DecodeError

__all__ = ["for_object", "for_owner", "map_metadata", "map_object"]

# With no bound, mypy rejects each attribute that a lambda reads before it has worked out the kind.
T = TypeVar("T", bound=Any)
K = TypeVar("K")


def map_object(function: Callable[[T], Iterable[K] | Awaitable[Iterable[K]]]) -> Handler[T, K]:
    """Enqueue the keys that `function` returns for the object. On an update, it is called for the old object too.

    An object that does not fit its model is reported and skipped.
    """

    async def map_object(event: Event[T]) -> Iterable[K]:
        states = []
        with suppress(DecodeError):
            states.append(event.object)
        with suppress(DecodeError):
            if (old := event.old) is not None:
                states.append(old)
        return await _map(function, states)

    return map_object


def map_metadata(function: Callable[[Metadata], Iterable[K] | Awaitable[Iterable[K]]]) -> Handler[Any, K]:
    """Like `map_object`, but `function` gets only the `Metadata`, so the object need not be decoded."""

    async def map_metadata(event: Event[Any]) -> Iterable[K]:
        old = event.old_metadata
        return await _map(function, [event.metadata] if old is None else [event.metadata, old])

    return map_metadata


async def _map(function: Callable[[T], Iterable[K] | Awaitable[Iterable[K]]], states: list[T]) -> Iterable[K]:
    """The keys for all states. If `function` fails for one, the result yields the others' keys and then raises.

    Otherwise the update that repairs an object would be lost, since its old state is still broken.
    """
    keys: dict[K, None] = {}
    failure = None
    for state in states:
        try:
            found = function(state)
            keys.update(dict.fromkeys(await found if inspect.isawaitable(found) else found))
        except Exception as error:
            failure = failure or error
    return list(keys) if failure is None else _then_raise(keys, failure)


def _then_raise(keys: Iterable[K], failure: Exception) -> Iterator[K]:
    yield from keys
    raise failure
