"""The Leases in the pod's namespace, which a replica holds as well as those in its kubeconfig's."""

from collections.abc import Sequence

from ctrlrt._leaderelection.lock import Lock
from ctrlrt._leaderelection.observer import Observer
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.term import Term


class Twins:
    """One for each shard. Only the holder of a shard's first Lease asks for its twin."""

    def __init__(self, store: Store, locks: Sequence[Lock], observer: Observer) -> None:
        self.store, self.locks, self.observer = store, locks, observer

    async def acquire(self, shard: int, first: Term) -> Term:
        """Wait for the twin. Its term is over when the `first` is."""
        lock, observer = self.locks[shard], self.observer
        while True:
            wanted = first.holds() and observer.available(lock.name)
            if wanted and (term := await lock.acquire(observer.lease(lock.name), first)):
                return term
            await observer.wait()
