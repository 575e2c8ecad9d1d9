"""A controller's hold on one source."""

from collections.abc import Callable

import anyio

from ctrlrt.controller.feeds import Feed


class Watch:
    """Returned by `controller.watch`."""

    def __init__(self, feed: Feed, stopped: Callable[["Watch"], None]) -> None:
        self._feed, self._stopped = feed, stopped
        self._ended = False
        # A scope needs an event loop, and `setup` runs without one.
        self._scope: anyio.CancelScope | None = None

    @property
    def synced(self) -> bool:
        """Whether the handler has been given every object that was there when the watch began."""
        return self._feed.synced.is_set() and not self._ended

    async def wait_synced(self) -> None:
        """Wait until it is `synced`, or has been stopped."""
        await self._feed.synced.wait()

    def stop(self) -> None:
        """End the watch. A kind's informer ends with its last watch, and starts again if the kind is read."""
        if not self._ended:
            self._ended = True
            if self._scope is not None:
                self._scope.cancel()
            self._feed.synced.set()
            self._feed.detach()
            self._stopped(self)

    async def _run(self) -> None:
        if not self._ended:
            try:
                with anyio.CancelScope() as self._scope:
                    await self._feed.run()
            finally:
                self.stop()
