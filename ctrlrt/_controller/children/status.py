"""Reports a pass on its parent."""

from collections.abc import Awaitable, Callable

from ctrlrt._client.client import Client
from ctrlrt._controller.children.outcome import PassOutcome
from ctrlrt._controller.result import Result
from ctrlrt._objects.resource import Resource


async def reporting(
    client: Client, parent: Resource, outcome: PassOutcome, run: Callable[[], Awaitable[Result | None]]
) -> Result | None:
    """Run the pass, which fills in `outcome`."""
    return await run()
