"""Runs a reconciler that is given a parent and its `Children`."""

from collections.abc import Awaitable, Callable
from typing import Any

from ctrlrt._client.client import Client
from ctrlrt._controller.children.children import Children, outcome_of
from ctrlrt._controller.children.status import reporting
from ctrlrt._controller.result import Result
from ctrlrt._objects.resource import Resource


async def run_pass(
    client: Client, parent: Resource, children: Children, reconcile: Callable[[Any, Children], Awaitable[Result | None]]
) -> Result | None:
    async def run() -> Result | None:
        return await reconcile(parent, children)

    return await reporting(client, parent, outcome_of(children), run)
