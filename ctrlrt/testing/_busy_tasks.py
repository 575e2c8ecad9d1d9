"""Whether a controller's tasks are at rest. A task never finishes, so what counts is what it is waiting for."""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from ctrlrt._client.client import Client
from ctrlrt._client.reader import Reader
from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.overdue import awaiting
from ctrlrt._telemetry.clock import Clock

# The calls that end once the server has answered. The two others wait for somebody else to act.
_REQUESTS = frozenset(
    method.__code__
    for name, method in (vars(Reader) | vars(Client)).items()
    if hasattr(method, "__code__") and name not in ("wait_until", "watch")
)


def busy_task(controller: ControllerInternals[Any]) -> str:
    tasks = controller.workers.tasks
    for key in tasks.changing():
        return f"{controller.name} has a task for {key} that has yet to start or to end"
    for key, frame in _frames(controller):
        if frame.f_code in _REQUESTS:
            return f"{controller.name} has a task for {key} that is waiting for client.{frame.f_code.co_name}"
    return ""


def task_sleeps(controller: ControllerInternals[Any]) -> list[float]:
    """The whole length of each `clock.sleep` that a task is in, be it the task's own or its backoff."""
    return [frame.f_locals["seconds"] for _, frame in _frames(controller) if frame.f_code is Clock.sleep.__code__]


def _frames(controller: ControllerInternals[Any]) -> Iterator[tuple[object, FrameType]]:
    for key, (_, task) in controller.workers.tasks.active.items():
        for frame, _ in awaiting(task.get_coro()):
            yield key, frame
