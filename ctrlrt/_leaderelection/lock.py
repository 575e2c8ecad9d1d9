"""Taking, renewing and releasing one Lease, with the writes that client-go makes."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from prometheus_client import Counter

from ctrlrt._leaderelection.lease import Lease, Metadata, Spec
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.tasks import MIN_WAIT, Signal
from ctrlrt._leaderelection.term import Term
from ctrlrt._objects.times import format_micro_time
from ctrlrt.errors import AlreadyExists, Conflict, Error

_RELEASE_ATTEMPTS = 3


class Lock:
    """Every write is guarded by a resourceVersion, so acting on stale knowledge only ever fails."""

    def __init__(
        self,
        store: Store,
        name: str,
        slow_path: Counter,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self._store, self._slow_path = name, store, slow_path
        self._clock, self._options = store.clock, store.options
        self._labels, self._annotations = dict(labels or {}), dict(annotations or {})
        self._written: Lease | None = None
        self._sent = 0.0
        #: Also after a write that got no answer.
        self._may_be_ours = False
        self._renew_now = Signal(store.clock)

    async def acquire(self, seen: Lease | None, within: Term | None = None) -> Term | None:
        """Take the Lease, which the caller has seen to be missing, free, expired or ours."""
        was_ours, self._may_be_ours = self._may_be_ours, True
        try:
            deadline = await self._claim(seen)
        except (AlreadyExists, Conflict):
            self._may_be_ours = was_ours
            if seen is None:
                await self._restore_labels()
            return None
        except Error as error:
            self._store.warn("Could not acquire the Lease", error)
            return None
        term = Term(f"{self._store.namespace}/{self.name}", self._clock, deadline, within)
        return term if term.holds() else None

    async def keep(self, term: Term) -> None:
        """Renew until the term is over. However this ends, the term ends with it."""
        try:
            while term.holds():
                with self._clock.move_on_after(max(term.remaining(), MIN_WAIT)):
                    await self._renew_now.wait(self._sent + self._options.retry_period - self._clock.monotonic())
                    if term.holds():
                        await self._renew(term)
        finally:
            term.end("it was given up")

    def annotate(self, key: str, value: str) -> None:
        if self._annotations.get(key) != value:
            self._annotations[key] = value
            self._renew_now.set()

    async def release(self, *, delete: bool = False) -> None:
        """Free the Lease if it is still ours. If that fails it expires, so this neither raises nor takes long."""
        if not self._may_be_ours:
            return
        lease, self._written = self._written, None
        with self._clock.move_on_after(self._options.renew_deadline):
            for _ in range(_RELEASE_ATTEMPTS):
                try:
                    lease = lease or await self._store.find(self.name)
                    if lease and lease.holder == self._store.identity:
                        await (self._store.delete(lease) if delete else self._store.vacate(lease))
                except Error as error:
                    lease, failure = None, error
                else:
                    self._may_be_ours = False
                    return
            self._store.warn("Could not release the Lease, so it will expire", failure)

    async def _renew(self, term: Term) -> None:
        with suppress(Error):
            term.extend(await self._claim(self._written))
            return
        self._slow_path.inc()
        try:
            lease = await self._store.find(self.name)
            if lease and lease.holder != self._store.identity:
                term.end(f"it was taken by {lease.holder}" if lease.holder else "somebody else released it")
            elif term.holds():
                term.extend(await self._claim(lease))
        except Error as error:
            self._store.warn("Could not renew the Lease", error)

    async def _claim(self, old: Lease | None) -> float:
        """Write ourselves in as the holder, and give the time until which that lets us work."""
        identity, now = self._store.identity, format_micro_time(self._clock.now())
        if old and old.spec.renew_time == now:
            # Other replicas notice a renewal only if the Lease changes, even when the wall clock stands still.
            now = format_micro_time(self._clock.now() + timedelta(microseconds=1))
        acquired, transitions = now, 0
        if old and old.holder == identity:
            acquired, transitions = old.spec.acquire_time or now, old.spec.lease_transitions or 0
        elif old:
            transitions = (old.spec.lease_transitions or 0) + 1
        metadata = old.metadata if old else Metadata(self.name)
        metadata = replace(
            metadata, labels=metadata.labels | self._labels, annotations=metadata.annotations | self._annotations
        )
        spec = Spec(identity, self._store.own_duration, acquired, now, transitions)
        # Others start counting when they see the write, which cannot be before it is sent.
        self._sent = self._clock.monotonic()
        self._written = await self._store.write(metadata, spec)
        return self._sent + self._options.renew_deadline

    async def _restore_labels(self) -> None:
        """A Lease without its labels is missing from every replica's watch, and yet cannot be created."""
        with suppress(Error):
            lease = await self._store.find(self.name) if self._labels else None
            if lease and (labels := lease.metadata.labels | self._labels) != lease.metadata.labels:
                await self._store.write(replace(lease.metadata, labels=labels), lease.spec)
