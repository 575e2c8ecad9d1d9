"""The sharded replicas: a survivor, which lives through everything, and others that are stopped and killed."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from random import Random

from anyio.to_thread import run_sync

from ctrlrt.errors import Error
from ctrlrt.testing._processes import ProcessGroup, tail
from e2e.chaos.churn.journal import Journal
from e2e.chaos.churn.scopes import HOME, SELECTED, Faults
from e2e.chaos.replica import Replica
from e2e.chaos.run import election_flags, settle, stop
from e2e.chaos.workload import Unsettled
from e2e.cluster import Cluster, Json

SHARDS = 6
_LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{HOME}/leases"
_PLUGINS = ("examples.fleet_sync", "e2e.chaos.churn.controllers", "e2e.chaos.churn.census")


class Replicas:
    """The survivor is started at once. Lasting Leases are freed by hand when their holder has been killed."""

    def __init__(
        self, group: ProcessGroup, kubeconfig: Path, journal: Journal, hub: Cluster, lasting_lease: bool
    ) -> None:
        flags = [
            f"--controllers={','.join(f'{plugin}:setup' for plugin in _PLUGINS)}",
            f"--journal={journal.file}",
            f"--namespace-selector={SELECTED}",
            f"--shards={SHARDS}",
            *election_flags("churn", HOME, lasting=lasting_lease),
        ]
        self._lasting = lasting_lease
        self._launch, self._journal, self._hub = partial(Replica, group, kubeconfig, flags), journal, hub
        self.survivor = self._launch()
        self.everyone, self._others = [self.survivor], list[Replica]()
        self.faults: Faults = {name: partial(self._replaced, name) for name in ("SIGKILL", "SIGTERM")}

    def add(self) -> None:
        self._others.append(self._launch())
        self.everyone.append(self._others[-1])

    async def stop_others(self) -> None:
        leaving, self._others = self._others, []
        await stop(leaving)

    def survivors_share(self) -> set[int]:
        """Raises `Unsettled` unless every running replica has an even share."""
        running, leases, shares = [self.survivor, *self._others], self._leases(), []
        for replica in running:
            if not replica.alive:
                raise Error(f"a replica exited by itself with {replica.process.returncode}:\n{tail(replica.log)}")
            held = _held_by(replica, leases)
            shares.append({shard for shard in range(SHARDS) if f"churn-shard-{shard}" in held})
        if any(len(share) != SHARDS // len(running) for share in shares):
            raise Unsettled(f"the shards are not shared evenly: {shares}")
        return shares[0]

    async def shared_out(self) -> None:
        await settle("the shards", lambda: len(self.survivors_share()), self.everyone)

    @asynccontextmanager
    async def _replaced(self, how: str, random: Random) -> AsyncIterator[None]:
        """It is struck while it holds shards."""
        await self.shared_out()
        victim = self._others.pop(random.randrange(len(self._others)))
        if how == "SIGTERM":
            await stop([victim])
        else:
            victim.process.kill()
            await run_sync(victim.process.wait)
            self._journal.note("killed", pid=victim.process.pid)
            if self._lasting:
                await run_sync(self._free_leases, victim)
        self.add()
        yield

    def _leases(self) -> list[Json]:
        return list(self._hub.request("GET", _LEASES)["items"])

    def _free_leases(self, dead: Replica) -> None:
        for name in _held_by(dead, self._leases()):
            if name.startswith("churn-shard-"):
                self._hub.request("PATCH", f"{_LEASES}/{name}", {"spec": {"holderIdentity": ""}})
            else:
                self._hub.request("DELETE", f"{_LEASES}/{name}")


def _held_by(replica: Replica, leases: list[Json]) -> list[str]:
    holders = {lease["metadata"]["name"]: lease["spec"].get("holderIdentity") for lease in leases}
    ours = {holder for holder in set(holders.values()) if holder and replica.said(f'"holder": "{holder}"')}
    return [name for name, holder in holders.items() if holder in ours]
