"""Managers that run until a test ends."""

import asyncio
from collections.abc import Callable
from typing import Any

from ctrlrt._config.config import Config
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._program.plugins import Plugin
from ctrlrt.testing._roles import Role
from ctrlrt.testing._webhooks import register_webhooks


class Starter:
    """The `start` fixture."""

    def __init__(self, config: Config, namespace: str) -> None:
        self._defaults: dict[str, Any] = {"config": config, "namespaces": [namespace], "install_crds": True}
        self._namespace = namespace
        self._running: list[tuple[Manager, asyncio.Task[None]]] = []

    async def __call__(
        self, setup: Callable[..., object], settings: object = None, *, under_role: bool = False, **options: Any
    ) -> Manager:
        """`settings` default to the model's own defaults. `options` are arguments of `Manager`.

        `under_role` allows it only what `ctrlrt manifests` would, and any request beyond that fails the test.
        A `namespace_selector` takes the place of the test's namespace, and the role is bound in each that it selects.
        """
        if options.get("namespace_selector") is not None:
            options.setdefault("namespaces", [])
        options, role = self._defaults | options, None
        if under_role:
            role = Role(options["config"], self._namespace)
            options |= {"config": role.config, "install_crds": False}  # `grant` installs them.
        manager, model = Manager(**options), Plugin.of(setup).settings
        setup(manager, *([] if model is None else [model() if settings is None else settings]))
        register_webhooks(manager, self._defaults["config"], self._namespace)
        if role is not None:
            await role.grant(manager, options.get("leader_election"))
        entered, leave = asyncio.get_running_loop().create_future(), manager_internals(manager).lifecycle.stopping

        # pytest sets a fixture up and tears it down in different tasks, so no task group can span the test.
        async def run() -> None:
            async with manager:
                entered.set_result(None)
                await leave.wait()

        task = asyncio.create_task(run())
        await asyncio.wait([entered, task], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()
        self._running.append((manager, task))
        return manager

    async def aclose(self) -> None:
        """Stop them all. A manager that has failed fails the test."""
        for manager, _ in self._running:
            manager.stop()
        for outcome in await asyncio.gather(*(task for _, task in self._running), return_exceptions=True):
            if outcome is not None:
                raise outcome
