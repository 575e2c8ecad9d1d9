"""Waits for one object by watching it, through passing faults."""

import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

import anyio

from ctrlrt._client.listing import Collection
from ctrlrt._client.live import LiveReads, Target, whole
from ctrlrt._client.watching import PACE_SECONDS, changes_since
from ctrlrt._health.rules import health, holds_condition
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import PartialObjectMetadata, R, decode
from ctrlrt.errors import (
    ClusterUnavailable,
    Gone,
    NotFound,
    ServerError,
    TooManyRequests,
    TransportError,
    Unhealthy,
    WaitTimeout,
)


async def wait_until(live: LiveReads, obj: R, condition: Callable[[R], object] | str | None, timeout: float) -> R:
    if not (condition is None or isinstance(condition, str) or callable(condition)):
        raise TypeError("condition must be a function of the object, or the type of a status condition")
    if not timeout > 0:
        raise ValueError("timeout must be a number of seconds above 0; math.inf waits for ever")
    seen: R | None = None
    problem = "the server has not answered"
    with anyio.move_on_after(timeout):
        target, uid = await live.target(obj), obj.metadata.uid
        if not target.name:
            raise ValueError(f"the {obj.kind} to wait for has no name")
        async with aclosing(_states(live, obj, target)) as states:
            async for state in states:
                if isinstance(state, Exception):
                    problem = f"it cannot be watched: {state}"
                    continue
                seen, problem = state, "it does not exist" if state is None else ""
                if uid and (seen is None or seen.metadata.uid != uid):
                    fate = "deleted" if seen is None else "replaced by another of that name"
                    raise NotFound(f"{_name(obj)} was {fate}", code=404, reason="NotFound")
                if seen is not None and _is_over(seen, condition, pinned=bool(uid)):
                    return seen
    goal = "ready" if condition is None else condition if isinstance(condition, str) else "as wanted"
    details = "; ".join(filter(None, (_last_health(seen), problem)))
    raise WaitTimeout(f"{_name(obj)} was not {goal} within {timeout:g} s{': ' if details else ''}{details}")


def _is_over(obj: R, condition: Callable[[R], object] | str | None, *, pinned: bool) -> bool:
    if isinstance(condition, str):
        return holds_condition(obj, condition)
    if condition is not None:
        answer = condition(obj)
        if inspect.iscoroutine(answer):
            answer.close()
            raise TypeError("condition must be a plain function, not an async one")
        return bool(answer)
    now = health(obj)
    # Without a UID the wait is for the name, which another object may yet take.
    if now.state == "Failed" or (now.state == "Terminating" and pinned):
        raise Unhealthy(f"{_name(obj)} is {now.state}: {now.message}".removesuffix(": "))
    return now.ready


async def _states(live: LiveReads, obj: R, target: Target) -> AsyncGenerator[R | Exception | None]:
    """Each state of the object: itself, None while it is absent, or a passing fault, after which it is read anew."""
    view = KindView(obj.gvk, type(obj))
    collection = Collection(live.rest, target.resource, metadata_only=view.metadata_only)
    collection = collection.only(target.namespace, target.name)
    while True:
        try:
            with live.served(target.resource):
                items, version = await collection.fetch(whole(view))
                yield decode(view.model, items[0], server=live.server) if items else None
                async with aclosing(changes_since(collection, view, version)) as changes:
                    async for change, changed in changes:
                        yield None if change == "DELETED" else changed
        except ClusterUnavailable:
            raise  # Waiting for a member that is away would keep the worker from the others.
        except (Gone, ServerError, TooManyRequests, TransportError) as fault:
            yield fault
            await anyio.sleep(max(PACE_SECONDS, getattr(fault, "retry_after", None) or 0))


def _last_health(obj: R | None) -> str:
    if obj is None or isinstance(obj, PartialObjectMetadata):
        return ""
    last = health(obj)
    return f"it was last {last.state}, {last.message}".removesuffix(", ")


def _name(obj: R) -> str:
    return f"{obj.kind} {obj.metadata.namespace}/{obj.metadata.name}".replace(" /", " ")
