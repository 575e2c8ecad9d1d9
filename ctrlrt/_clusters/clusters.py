"""The members that one provider names."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import replace
from functools import partial

import anyio
import structlog

from ctrlrt._cache.cache import Cache
from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._cache.roster import Roster, Stays
from ctrlrt._clusters.member import Member, MemberConfig, MemberInternals, member_internals
from ctrlrt._clusters.settings import MembersCache
from ctrlrt._clusters.snapshots import Snapshot, Snapshots
from ctrlrt._config.config import Config
from ctrlrt._objects.selectors import Labels, Selector
from ctrlrt._recorder.sink import EventSink
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import ClusterUnavailable, ConfigError, OutOfView

#: How often the members are looked over for failing kinds and for idleness. That sends no request.
REVIEW_SECONDS = 2.0
#: How long a member is left alone after one of its tasks has crashed.
RESTART_SECONDS = 30.0

log = structlog.get_logger()


class ClustersInternals:
    def __init__(self, template: Cluster, snapshots: Callable[[], AsyncIterator[Snapshot]]) -> None:
        #: It never connects. Wiring and cache settings for all members, present and future, are noted on it.
        self.template = template
        #: With new credentials the old `Member` leaves and a new one joins, while `by_name` keeps the name.
        self.roster = Roster[Member]()
        self.by_name: dict[str, Member] = {}
        #: Told of a member whose labels have changed, or whose `problem` has appeared or gone.
        self.on_change: list[Callable[[Member], object]] = []
        #: Told only of the former.
        self.on_relabel: list[Callable[[Member], object]] = []
        #: Set once the provider's first members have joined, which waits for no member's answer.
        self.known = asyncio.Event()
        self.started = False
        self.cache = MembersCache(cluster_internals(template), self.roster)
        self._clock = cluster_internals(template).rest.clock
        self._snapshots, self._stays = Snapshots(snapshots, self._clock), Stays[Member]()
        self._applying = asyncio.Lock()
        self._crashed: dict[str, ConfigError] = {}

    @property
    def last_failure(self) -> str:
        """What the provider last raised, if anything."""
        return self._snapshots.last_failure

    @asynccontextmanager
    async def running(self, events: EventSink) -> AsyncIterator[None]:
        """`events` writes to the main cluster."""
        self.started, self._events, self._context = True, events, copy_context()
        async with self._stays.running(), anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._snapshots.follow, self._update)
            self._tasks.start_soon(self._review)
            try:
                yield
            finally:
                for member in self.roster:
                    member_internals(member).availability.leave()
            self._tasks.cancel_scope.cancel()

    def release_unwatched(self, _shard: int) -> None:
        """A shard has left, and with it perhaps the keys whose reconciles read these members."""
        for member in self.roster:
            member_internals(member).release()

    async def _review(self) -> None:
        while True:
            await anyio.sleep(REVIEW_SECONDS)
            _review_each(self.roster)

    async def _update(self) -> None:
        async with self._applying:
            latest = self._snapshots.latest or {}
            crashed = {
                name: replace(latest[name], config=self._crashed[name]) for name in self._crashed.keys() & latest
            }
            await self._apply(latest | crashed)

    async def _apply(self, snapshot: Mapping[str, MemberConfig]) -> None:
        """New members are started first, so that the whole snapshot takes effect in one step."""
        starting = {
            name: self._start(name, given)
            for name, given in snapshot.items()
            if name not in self.by_name or not _same(member_internals(self.by_name[name]).given.config, given.config)
        }
        for _, usable in starting.values():
            await usable.wait()
        gone = [member for name, member in self.by_name.items() if name not in snapshot or name in starting]
        relabelled = []
        for name, given in snapshot.items():
            if name in starting:
                news = "A member cluster was reconfigured" if name in self.by_name else "A member cluster has joined"
                log.info(news, cluster=name)
                self.by_name[name] = starting[name][0]
            else:
                member = self.by_name[name]
                if member.labels != given.labels:
                    relabelled.append(member)
                member_internals(member).given = given
        for name in self.by_name.keys() - snapshot.keys():
            log.info("A member cluster has left", cluster=name)
            del self.by_name[name]
        self.known.set()
        for member in gone:
            member_internals(member).availability.leave()
            self.roster.leave(member)
            self._stays.end(member)
        for member, _ in starting.values():
            self.roster.join(member)
        for member in relabelled:
            self._tell(member.name)
            for tell in self.on_relabel.copy():
                tell(member)

    def _start(self, name: str, given: MemberConfig) -> tuple[Member, anyio.Event]:
        internals = MemberInternals(
            name, given, cluster_internals(self.template), self._events, partial(self._tell, name)
        )
        member, usable = Member(internals), anyio.Event()
        member.cache = self.cache
        self._stays.begin(member, partial(self._run, member, usable))
        return member, usable

    def _tell(self, name: str) -> None:
        for tell in self.on_change.copy():
            tell(self.by_name[name])

    async def _run(self, member: Member, usable: anyio.Event) -> None:
        """Whatever a member's server sends, and whatever that trips over, must not stop the manager."""
        try:
            async with member_internals(member).running():
                usable.set()
                await anyio.sleep_forever()
        except Exception as error:
            log.exception("A member cluster's cache has crashed", cluster=member.name, retry_in=RESTART_SECONDS)
            if self.by_name.get(member.name) is member and not self._tasks.cancel_scope.cancel_called:
                cause = ConfigError(
                    f"its cache raised {type(sole(error)).__name__}, and will start afresh; see the log"
                )
                # Not in this task's context, which is the member's.
                self._context.run(self._tasks.start_soon, self._restart, member.name, cause)

    async def _restart(self, name: str, cause: ConfigError) -> None:
        self._crashed[name] = cause
        await self._update()
        await self._clock.sleep(RESTART_SECONDS)
        del self._crashed[name]
        await self._update()


def _review_each(members: Roster[Member]) -> None:
    """A function of its own, so that no variable of a lasting task keeps the last member alive."""
    for member in members:
        member_internals(member).review()


def _same(old: Config | ConfigError, new: Config | ConfigError) -> bool:
    if isinstance(old, ConfigError) and isinstance(new, ConfigError):
        return str(old) == str(new)
    return old is new or old == new


class Clusters:
    """Returned by `manager.clusters`. Iterating gives the present members, by name, whether or not they answer.

    A webhook can be called before the provider has named any. Asking for members then raises `ClusterUnavailable`.
    """

    def __init__(self, internals: ClustersInternals) -> None:
        self._internals = internals
        #: Its settings and indexes hold for each member, present or future.
        self.cache: Cache = internals.cache

    def __getitem__(self, name: str) -> Member:
        """Raises `OutOfView` if there is no such member."""
        if name not in self:
            meant = sorted(each for each in self._present() if each.endswith(f"/{name}"))
            hint = f"; did you mean {' or '.join(meant[:3])}?" if meant else ""
            raise OutOfView(f"the cluster {name} is not a member{hint}")
        return self._present()[name]

    def __contains__(self, name: object) -> bool:
        return name in self._present()

    def __iter__(self) -> Iterator[Member]:
        return iter([member for _, member in sorted(self._present().items())])

    def __len__(self) -> int:
        return len(self._present())

    def select(self, labels: Labels) -> list[Member]:
        """The members whose labels match, whether or not they answer."""
        selector = Selector(labels)
        return [member for member in self if selector.matches(member.labels)]

    async def changes(self) -> AsyncIterator[str]:
        """The name of each present member, and then of each that joins, leaves or changes, for ever.

        A change is to its configuration, its labels, or whether it has a `problem`. Several that come before the name
        has been taken count as one.
        """
        fleet, pending, arrived = self._internals, dict[str, None](), asyncio.Event()

        def note(member: Member) -> None:
            pending[member.name] = None
            arrived.set()

        fleet.on_change.append(note)
        try:
            with fleet.roster.followed(note, note):
                while True:
                    await arrived.wait()
                    while pending:
                        del pending[name := next(iter(pending))]
                        yield name
                    arrived.clear()
        finally:
            fleet.on_change.remove(note)

    def _present(self) -> Mapping[str, Member]:
        if self._internals.started and not self._internals.known.is_set():
            raise ClusterUnavailable("the member clusters are not known yet, as their provider has named none")
        return self._internals.by_name


def clusters_internals(clusters: Clusters) -> ClustersInternals:
    return clusters._internals  # noqa: SLF001 - the library's one way into a Clusters
