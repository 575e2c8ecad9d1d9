"""The `explore` fixture."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from ctrlrt._client.client import Client
from ctrlrt.testing._explore.report import Exploration


class Explorer:
    """The `explore` fixture."""

    async def __call__(
        self,
        setup: Callable[..., object],
        *steps: Callable[[Client, str], Awaitable[object]],
        observe: Callable[[str], object] | None = None,
        settings: object = None,
        budget: float = 60,
        keeps_history: bool = False,
        only: Collection[str] | None = None,
        **options: Any,
    ) -> Exploration:
        """Play `steps` undisturbed and disturbed, and raise `AssertionError` if the outcomes differ.

        `settings` may be a function of the run's namespace, and `options` are arguments of `Manager`.
        `budget` is in seconds. `only` has shell-style patterns for the names of runs, which start with their sort:
        `crash-before`, `crash-after`, `lost-reply`, `conflict`, `down`, `lag`, `time-travel`, `restart`, `delete`
        or `last-spec`.
        """
        raise NotImplementedError
