"""Runs a manager's plannable controllers until they are quiet, and stores nothing."""

from collections.abc import Callable, Collection
from typing import Any

from ctrlrt._config.config import Config
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._plan.result import Plan, Progress


def planning_manager(config: Config | Callable[[], Config] | None = None, **arguments: Any) -> Manager:
    """A manager to wire and then `plan`. It takes `Manager`'s arguments, so `Program.wire` can call it."""
    manager = Manager(config, **{name: arguments[name] for name in arguments.keys() & _HEEDED})
    manager_internals(manager).planning = True
    return manager


_HEEDED = {"namespaces", "cache_sync_timeout", "clock"}


async def plan(
    manager: Manager,
    *,
    keys: Collection[str] = (),
    namespaces: Collection[str] = (),
    progress: Callable[[Progress], object] = lambda progress: None,
) -> Plan:
    """Run a wired `planning_manager`, once. Raises `Error` if it cannot start, as `Manager.run` does.

    With `keys`, each as `str(key)` prints it (`NAMESPACE/NAME` or `NAME`), or with `namespaces`, the plan begins with
    those keys alone. The cache still holds all that the operator's would.
    """
    raise NotImplementedError
