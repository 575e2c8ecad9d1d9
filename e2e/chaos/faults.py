"""What can strike: the network, the API server's answers, and the leader's process."""

import signal
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from random import Random

import anyio

from ctrlrt.testing import Fault, FaultProxy

#: It is in force for the length of the block.
NetworkFault = Callable[[FaultProxy, Random], AbstractAsyncContextManager[object]]


def _during(make: Callable[[FaultProxy, Random], Iterator[Fault]]) -> NetworkFault:
    @asynccontextmanager
    async def in_force(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
        with ExitStack() as stack:
            for fault in make(proxy, random):
                stack.enter_context(fault)
            yield

    return in_force


@_during
def _refusals(proxy: FaultProxy, random: Random) -> Iterator[Fault]:
    yield proxy.when().answer(random.choice([429, 500, 502, 503]), random.choice([None, "", "<html>"]))
    proxy.reset_connections()


@_during
def _lost_replies(proxy: FaultProxy, random: Random) -> Iterator[Fault]:
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        yield proxy.when(method).drop_reply()


@_during
def _cuts(proxy: FaultProxy, random: Random) -> Iterator[Fault]:
    yield proxy.when("GET").cut(cleanly=random.random() < 0.5)


@_during
def _lag(proxy: FaultProxy, random: Random) -> Iterator[Fault]:
    yield proxy.when(watch=True).hold()


@_during
def _slow_requests(proxy: FaultProxy, random: Random) -> Iterator[Fault]:
    yield proxy.when(watch=False).delay(random.uniform(0.05, 0.5))


@asynccontextmanager
async def _resets(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
    proxy.reset_connections()
    yield


@asynccontextmanager
async def _gap(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
    """The events of the block are never delivered, so only a new list can reveal them."""
    with proxy.when(watch=True).hold():
        yield
        proxy.when(watch=True).expire().end()


@asynccontextmanager
async def _slow_link(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
    """Every watch expires at the start, so the new lists must cross the link too."""
    with proxy.when().throttle(random.uniform(20_000, 100_000)):
        proxy.when(watch=True).expire().end()
        yield
        await anyio.sleep(3)  # The lists come after a backoff.


@asynccontextmanager
async def _brief_silence(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
    proxy.silence_connections()
    yield
    proxy.reset_connections()


@asynccontextmanager
async def _lasting_silence(proxy: FaultProxy, random: Random) -> AsyncIterator[None]:
    proxy.silence_connections()
    yield


NETWORK: dict[str, NetworkFault] = {
    "resets": _resets,
    "refused connections": lambda proxy, _: proxy.refusing_connections(),
    "429 and 5xx": _refusals,
    "lost replies": _lost_replies,
    "cut replies": _cuts,
    "lagging watches": _lag,
    "slow requests": _slow_requests,
    "slow link": _slow_link,
    "expired watches": _gap,
    "brief silence": _brief_silence,
    "lasting silence": _lasting_silence,
}
SIGNALS = {"SIGKILL": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "pause": signal.SIGSTOP}
#: Each of these costs many seconds of waiting.
SLOW = frozenset({"lasting silence", "pause"})
