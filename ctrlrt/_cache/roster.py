"""The one mechanism for things that come and go: namespaces, member clusters and shards.

Leaving is not deletion. Whoever follows a roster drops what it holds for the one that left, and tells nobody else.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

T = TypeVar("T", bound=Hashable)

Job = Callable[[], Awaitable[object]]


class Roster(Generic[T]):
    """What is in view now. Followers hear of a change before `join` or `leave` returns, so none acts on an old view."""

    def __init__(self, present: Iterable[T] = ()) -> None:
        self._present = dict.fromkeys(present)
        self._followers: list[tuple[Callable[[T], object], Callable[[T], object]]] = []

    def __contains__(self, item: object) -> bool:
        return item in self._present

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._present))

    def join(self, item: T) -> None:
        if item not in self._present:
            self._present[item] = None
            for joined, _ in self._followers.copy():
                joined(item)

    def leave(self, item: T) -> None:
        if item in self._present:
            del self._present[item]
            for _, left in self._followers[::-1]:
                left(item)

    @contextmanager
    def followed(self, joined: Callable[[T], object], left: Callable[[T], object]) -> Iterator[None]:
        """Call `joined` for all that are present, and then either function at each change, until the block ends."""
        for item in self:
            joined(item)
        self._followers.append(follower := (joined, left))
        try:
            yield
        finally:
            self._followers.remove(follower)

    async def run_each(self, run: Callable[[T], Awaitable[object]]) -> None:
        """Run `run(item)` from each one's joining to its leaving, for ever. An error ends them all."""
        stays = Stays[T]()
        async with stays.running():
            with self.followed(lambda item: stays.begin(item, partial(run, item)), stays.end):
                await anyio.sleep_forever()


class Stays(Generic[T]):
    """A task for each item. Two tasks of one item never overlap: the later one waits until the earlier has ended."""

    def __init__(self) -> None:
        self._latest: dict[T, tuple[anyio.CancelScope, asyncio.Event]] = {}
        self._tasks: TaskGroup | None = None

    def __iter__(self) -> Iterator[T]:
        """The items that have a task, even a cancelled one that has yet to end."""
        return iter(list(self._latest))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Tasks can begin within this block. Its end cancels them, and waits for them."""
        async with anyio.create_task_group() as self._tasks:
            try:
                yield
            finally:
                self._tasks.cancel_scope.cancel()

    def begin(self, item: T, job: Job) -> None:
        """Cancel the item's task, if it has one, and run `job` in the caller's context once that has ended."""
        assert self._tasks is not None
        self.end(item)
        earlier = self._latest[item][1] if item in self._latest else None
        self._latest[item] = scope, ended = anyio.CancelScope(), asyncio.Event()
        self._tasks.start_soon(self._stay, item, job, scope, earlier, ended)

    def end(self, item: T) -> None:
        if item in self._latest:
            self._latest[item][0].cancel()

    async def ended(self, item: T) -> None:
        while item in self._latest:
            await self._latest[item][1].wait()

    async def _stay(
        self, item: T, job: Job, scope: anyio.CancelScope, earlier: asyncio.Event | None, ended: asyncio.Event
    ) -> None:
        try:
            if earlier is not None:
                # Even if all are cancelled, this one's end must imply that of the earlier one.
                with anyio.CancelScope(shield=True):
                    await earlier.wait()
            with scope:
                await anyio.lowlevel.checkpoint_if_cancelled()
                await job()
        finally:
            if self._latest.get(item) == (scope, ended):
                del self._latest[item]
            ended.set()
