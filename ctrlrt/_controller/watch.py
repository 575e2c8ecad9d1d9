"""A controller's hold on one source."""

from collections.abc import Callable

import anyio

from ctrlrt._controller.subscriptions import Subscription


class Watch:
    """Returned by `controller.watch`."""

    def __init__(self, subscription: Subscription, stopped: Callable[["Watch"], None]) -> None:
        self._subscription, self._stopped = subscription, stopped
        self._ended = False
        # A scope needs an event loop, and `setup` runs without one.
        self._scope: anyio.CancelScope | None = None

    @property
    def synced(self) -> bool:
        """Whether the handler has been given every object that was there when the watch began."""
        return self._subscription.synced.is_set() and not self._ended

    async def wait_synced(self) -> None:
        """Wait until it is `synced`, or has been stopped."""
        await self._subscription.synced.wait()

    def stop(self) -> None:
        """End the watch. A kind's informer ends with its last watch, and starts again if the kind is read."""
        if not self._ended:
            self._ended = True
            if self._scope is not None:
                self._scope.cancel()
            self._subscription.synced.set()
            self._subscription.detach()
            self._stopped(self)

    async def _run(self) -> None:
        if not self._ended:
            try:
                with anyio.CancelScope() as self._scope:
                    await self._subscription.run()
            finally:
                self.stop()
