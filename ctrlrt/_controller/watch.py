"""Starting and stopping a controller's watch of one source."""

from collections.abc import Callable

import anyio

from ctrlrt._controller.subscriptions import Subscription


class WatchInternals:
    """Runs a subscription until it is stopped. `stopped` is then called, once."""

    def __init__(self, subscription: Subscription, stopped: Callable[["WatchInternals"], None]) -> None:
        self.subscription, self._stopped = subscription, stopped
        self._ended = False
        # A scope needs an event loop, and `setup` runs without one.
        self._scope: anyio.CancelScope | None = None

    @property
    def synced(self) -> bool:
        return self.subscription.synced.is_set() and not self._ended

    async def wait_synced(self) -> None:
        await self.subscription.synced.wait()

    def stop(self) -> None:
        if not self._ended:
            self._ended = True
            if self._scope is not None:
                self._scope.cancel()
            self.subscription.synced.set()
            self.subscription.detach()
            self._stopped(self)

    async def run(self) -> None:
        if not self._ended:
            try:
                with anyio.CancelScope() as self._scope:
                    await self.subscription.run()
            finally:
                self.stop()


class Watch:
    """Returned by `controller.watch`."""

    def __init__(self, internals: WatchInternals) -> None:
        self._internals = internals

    @property
    def synced(self) -> bool:
        """Whether the handler has been given every object that was there when the watch began."""
        return self._internals.synced

    async def wait_synced(self) -> None:
        """Wait until it is `synced`, or has been stopped."""
        await self._internals.wait_synced()

    def stop(self) -> None:
        """End the watch. A kind's informer ends with its last watch, and starts again if the kind is read."""
        self._internals.stop()
