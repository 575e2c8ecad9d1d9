"""The members that one provider names."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskStatus

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.roster import Roster, Stays
from ctrlrt._clusters.member import Member, MemberConfig, MemberInternals, member_internals
from ctrlrt._config.config import Config
from ctrlrt._objects.selectors import Labels, Selector
from ctrlrt.errors import OutOfView

Snapshot = Mapping[str, Config | MemberConfig]


class ClustersInternals:
    def __init__(self, template: Cluster, snapshots: Callable[[], AsyncIterator[Snapshot]]) -> None:
        #: It never connects. Wiring and cache settings for all members, present and future, are noted on it.
        self.template = template
        #: A member joins once it can be used. With new credentials the old `Member` leaves, and a new one joins.
        self.roster = Roster[Member]()
        self.by_name: dict[str, Member] = {}
        #: Told of a member whose labels or `problem` have changed.
        self.on_change: list[Callable[[Member], object]] = []
        self._snapshots, self._stays = snapshots, Stays[Member]()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entered once the provider's first members have joined. It waits for no member's answer."""
        async with self._stays.running(), anyio.create_task_group() as tasks:
            await tasks.start(self._follow)
            yield
            tasks.cancel_scope.cancel()

    async def _follow(self, *, task_status: TaskStatus[None]) -> None:
        started = False
        async for snapshot in self._snapshots():
            for name in self.by_name.keys() - snapshot.keys():
                self._leave(self.by_name.pop(name))
            for name, given in snapshot.items():
                await self._update(name, MemberConfig(given) if isinstance(given, Config) else given)
            if not started:
                started = True
                task_status.started()

    async def _update(self, name: str, given: MemberConfig) -> None:
        old = self.by_name.get(name)
        if old is not None and member_internals(old).given.config == given.config:
            relabelled, member_internals(old).given = old.labels != given.labels, given
            for tell in self.on_change if relabelled else ():
                tell(old)
            return
        member, usable = Member(MemberInternals(name, given, cluster_internals(self.template))), anyio.Event()
        self._stays.begin(member, partial(_run, member, usable))
        await usable.wait()
        self.by_name[name] = member
        if old is not None:
            self._leave(old)
        self.roster.join(member)

    def _leave(self, member: Member) -> None:
        self.roster.leave(member)
        self._stays.end(member)


async def _run(member: Member, usable: anyio.Event) -> None:
    async with member_internals(member).running():
        usable.set()
        await anyio.sleep_forever()


class Clusters:
    """Returned by `manager.clusters`. Iterating gives the present members, by name, whether or not they answer."""

    def __init__(self, internals: ClustersInternals) -> None:
        self._internals = internals
        #: Its settings and indexes hold for each member, present or future.
        self.cache = internals.template.cache

    def __getitem__(self, name: str) -> Member:
        """Raises `OutOfView` if there is no such member."""
        if name not in self:
            raise OutOfView(f"the cluster {name} is not a member")
        return self._internals.by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._internals.by_name

    def __iter__(self) -> Iterator[Member]:
        return iter([self._internals.by_name[name] for name in sorted(self._internals.by_name)])

    def __len__(self) -> int:
        return len(self._internals.by_name)

    def select(self, labels: Labels) -> list[Member]:
        """The members whose labels match, whether or not they answer."""
        selector = Selector(labels)
        return [member for member in self if selector.matches(member.labels)]


def clusters_internals(clusters: Clusters) -> ClustersInternals:
    return clusters._internals  # noqa: SLF001 - the library's one way into a Clusters
