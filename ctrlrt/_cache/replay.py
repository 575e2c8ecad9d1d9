"""Finds what changed in a collection between two resourceVersions, at the cost of those changes alone."""

from collections.abc import Callable

import anyio
import msgspec

from ctrlrt._cache.entry import Entry, Key, as_number
from ctrlrt._client.listing import Collection
from ctrlrt._objects.envelope import Parts, identity_of
from ctrlrt.errors import Error, TooManyRequests

# The API server sends a bookmark two seconds before a watch's time is up, and otherwise only once a minute.
_WATCH_SECONDS = 3
# Real seconds, since the server counts those.
_SILENCE_SECONDS = _WATCH_SECONDS + 1


async def replay(
    collection: Collection, since: int, until: int, convert: Callable[[Parts], Entry | None]
) -> tuple[dict[Key, Entry | None], int] | None:
    """The last state of each key that changed after `since`, and the version reached, which is at least `until`.

    Only an event or a bookmark proves that nothing is missing: a lagging server's watch is silent too. So this gives
    None if a whole watch brings neither, as when etcd reports no progress to the API server, or if a watch fails.
    A 429 is raised, since a busy server should not be asked for more.
    """
    changes: dict[Key, Entry | None] = {}
    reached, started_at = since, None
    try:
        while reached != started_at:
            started_at = reached
            with anyio.move_on_after(_SILENCE_SECONDS) as silence:
                async with collection.watch(str(reached), _WATCH_SECONDS) as batches:
                    async for batch in batches:
                        silence.deadline = anyio.current_time() + _SILENCE_SECONDS
                        for event in batch:
                            identity = identity_of(event.object)
                            reached = as_number(identity.resource_version) or reached
                            if event.type != "BOOKMARK":
                                entry = None if event.type == "DELETED" else convert(event.object)
                                changes[identity.namespace, identity.name] = entry
                        if reached >= until:
                            return changes, reached
                        if batch[-1].type == "BOOKMARK" and reached > started_at:
                            break  # This watch will send no other.
    except TooManyRequests:
        raise
    except (Error, msgspec.MsgspecError):
        pass
    return None
