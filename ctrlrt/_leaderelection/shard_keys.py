"""A digest by which replicas of two releases notice that they would put a key in different shards."""

import hashlib
import inspect
import json
import operator
from collections.abc import Iterable
from typing import Any

from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._objects.request import ClusterRequest, Request, cluster_of

# The library's key types and their default shard keys, which all releases agree on.
_OURS: dict[type[Any], object] = {Request: str, ClusterRequest: cluster_of}


def shard_keys_digest(controllers: Iterable[ControllerInternals[Any]]) -> str:
    """Empty if every controller has the default keys and shard key, which is also how a Lease without one is read."""
    unusual = sorted(
        (each.name, _definition(each.scheduler.shard_key), "" if each.key in _OURS else _definition(each.key))
        for each in controllers
        if (each.key, each.scheduler.shard_key) not in _OURS.items()
    )
    return hashlib.sha256(json.dumps(unusual).encode()).hexdigest()[:16] if unusual else ""


def _definition(code: Any) -> str:
    """Text that is the same in all replicas of a release. A needless difference only costs a pause in a roll-out."""
    if isinstance(code, operator.attrgetter | operator.itemgetter):
        return repr(code)
    try:
        return inspect.getsource(code)
    except (OSError, TypeError):
        return str(getattr(code, "__qualname__", type(code).__qualname__))
