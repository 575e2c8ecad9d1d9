"""Times the mirror example's recovery from each fault, at the default settings: `python -m e2e.bench.faults`.

Each row has new processes and a namespace of its own. It takes about four minutes, and exits 1 if a limit is missed.
"""

import contextlib
import secrets
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import anyio
import psutil
from anyio.to_thread import run_sync

import ctrlrt
from ctrlrt.testing import ControlPlane, FaultProxy, eventually
from ctrlrt.testing._processes import ProcessGroup
from e2e.chaos.replica import Replica
from e2e.chaos.run import MIRROR
from examples.mirror import Widget

_PATIENCE = 120
_WIDGETS, _MAPS = "*/widgets", "*/configmaps"


class Outcome(NamedTuple):
    measured: str
    met: bool


class Scene:
    """Each replica has a proxy of its own. The scene itself goes straight to the server."""

    def __init__(self, plane: ControlPlane, stack: contextlib.AsyncExitStack) -> None:
        self.plane, self._stack, self._group = plane, stack, stack.enter_context(ProcessGroup())
        self.namespace = f"faults-{secrets.token_hex(3)}"
        plane.request("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.widgets = f"/apis/{Widget.gvk.api_version}/namespaces/{self.namespace}/widgets"
        self.maps = f"/api/v1/namespaces/{self.namespace}/configmaps"

    async def start(self, *flags: str) -> tuple[Replica, FaultProxy]:
        """Returns once it has run for a moment, and the Widget `w` is mirrored."""
        proxy = await self._stack.enter_async_context(FaultProxy(self.plane))
        chosen = [f"--controllers={MIRROR}", f"--namespace={self.namespace}", *flags]
        replica = Replica(self._group, proxy.kubeconfig, chosen)
        await until(lambda: replica.started)
        await anyio.sleep(2)
        await self.shows(await self.change())
        proxy.requests.clear()
        return replica, proxy

    async def start_pair(self) -> tuple[Replica, FaultProxy]:
        """The leader, with a standby behind it."""
        flags = ("--leader-elect", "--leader-election-id=faults", f"--leader-election-namespace={self.namespace}")
        leader = await self.start(*flags)
        await self.start(*flags)
        return leader

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        return await run_sync(self.plane.request, method, path, body)

    async def change(self, name: str = "w", **spec: Any) -> str:
        """Give a Widget, new or not, a new message."""
        message = secrets.token_hex(4)
        body = {"apiVersion": Widget.gvk.api_version, "kind": "Widget", "metadata": {"name": name}}
        try:
            await self.call("PATCH", f"{self.widgets}/{name}", {"spec": {"message": message, **spec}})
        except ctrlrt.NotFound:
            await self.call("POST", self.widgets, body | {"spec": {"message": message, **spec}})
        return message

    async def shows(self, message: str, name: str = "w") -> None:
        async def mirrored() -> bool:
            found, widget = (
                await self.call("GET", f"{self.maps}/{name}"),
                await self.call("GET", f"{self.widgets}/{name}"),
            )
            observed = widget.get("status", {}).get("observedGeneration")
            return bool(found["data"]["message"] == message and observed == widget["metadata"]["generation"])

        await until(mirrored)

    async def poke(self, path: str, replica: Replica) -> None:
        """Cause a reconcile that has nothing to do, and wait for it."""
        name = "controller_runtime_reconcile_total"
        before = (await run_sync(replica.metrics))[name]
        await self.call("PATCH", path, {"metadata": {"labels": {"poked": secrets.token_hex(4)}}})

        async def reconciled() -> bool:
            return (await run_sync(replica.metrics))[name] > before

        await until(reconciled)


async def until(check: Callable[[], Any]) -> None:
    await eventually(check, timeout=_PATIENCE)


async def timed(waiting: Awaitable[object], since: float) -> float:
    await waiting
    return time.monotonic() - since


async def reset(scene: Scene) -> Outcome:
    _, proxy = await scene.start()
    began = time.monotonic()
    proxy.reset_connections()
    seconds = await timed(scene.shows(await scene.change()), began)
    return Outcome(f"{seconds:.1f} s", seconds <= 5)


async def silence(scene: Scene, *, watches_too: bool) -> Outcome:
    """Just after a change, so that connections are pooled and the read deadlines are as far away as they get."""
    _, proxy = await scene.start()
    began = time.monotonic()
    if watches_too:
        proxy.silence_connections()
    else:
        proxy.when("PATCH", times=1).silence()
    seconds = await timed(scene.shows(await scene.change()), began)
    # A write with an unknown outcome makes the cache read that one object, by a field selector.
    lists = proxy.seen("GET", _WIDGETS) + proxy.seen("GET", _MAPS)
    relists = sum("fieldSelector" not in each.query and "resourceVersion" not in each.query for each in lists)
    return Outcome(f"{seconds:.1f} s, {relists} relists", seconds <= 40 and not relists)


async def refusals(scene: Scene, *, status: int, body: str | None) -> Outcome:
    _, proxy = await scene.start()
    with proxy.when().answer(status, body) as fault:
        proxy.reset_connections()
        message = await scene.change()
        await anyio.sleep(10)
    seconds = await timed(scene.shows(message), time.monotonic())
    return Outcome(f"{seconds:.1f} s, after {fault.hits} requests", seconds <= 30 and 0 < fault.hits <= 10)


async def restart(scene: Scene, *, compact: bool) -> Outcome:
    """A change and a deletion are made just before, and their events are lost with the connections."""
    _, proxy = await scene.start()
    await scene.shows(kept := await scene.change("other"), "other")
    with proxy.when(watch=True).hold():
        message = await scene.change()
        await scene.call("DELETE", f"{scene.maps}/other")
        proxy.reset_connections()
        await run_sync(scene.plane.compact_history if compact else scene.plane.restart_api_server)
        proxy.reset_connections()
    began = time.monotonic()
    await scene.shows(message)
    return Outcome(f"none missed, {await timed(scene.shows(kept, 'other'), began):.1f} s after it was back", True)


async def terminate(scene: Scene) -> Outcome:
    leader, _ = await scene.start_pair()
    began = time.monotonic()
    leader.process.terminate()
    await until(lambda: leader.said("manager stopping"))
    seconds = await timed(scene.shows(await scene.change()), began)
    code = await run_sync(leader.process.wait, _PATIENCE)
    return Outcome(f"{seconds:.1f} s, exit code {code}", seconds <= 2 and code == 0)


async def kill(scene: Scene) -> Outcome:
    leader, _ = await scene.start_pair()
    began = time.monotonic()
    leader.process.kill()
    seconds = await timed(scene.shows(await scene.change()), began)
    return Outcome(f"{seconds:.1f} s", seconds <= 20)


async def pause(scene: Scene) -> Outcome:
    """It is stopped between the two writes of a reconcile, so it wakes with one still to make."""
    leader, proxy = await scene.start_pair()
    with proxy.when("PATCH", f"{_MAPS}/*").hold() as first_write:
        await scene.change()
        await until(lambda: first_write.hits)
        began = time.monotonic()
        leader.process.send_signal(signal.SIGSTOP)
    seconds = await timed(scene.shows(await scene.change()), began)
    proxy.requests.clear()
    leader.process.send_signal(signal.SIGCONT)
    code, writes = await run_sync(leader.process.wait, _PATIENCE), len(proxy.writes())
    return Outcome(f"{seconds:.1f} s, {writes} writes, exit code {code}", seconds <= 20 and not writes and code != 0)


async def lag(scene: Scene) -> Outcome:
    """Each of the two writes is followed by reconciles while its own watch is held back."""
    replica, proxy = await scene.start()
    with proxy.when(path=_MAPS, watch=True).hold():
        await scene.shows(await scene.change())
        for _ in range(3):
            await scene.poke(f"{scene.widgets}/w", replica)
    with proxy.when("PATCH", "*/status").delay() as status:
        message = await scene.change()
        await until(lambda: status.hits)
        held = proxy.when(path=_WIDGETS, watch=True).hold()
    with held:
        await scene.shows(message)
        for _ in range(3):
            await scene.poke(f"{scene.maps}/w", replica)
    statuses = [each.status for each in proxy.writes()]
    return Outcome(f"{len(statuses)} writes for 2 changes, {statuses.count(409)} conflicts", statuses == [200] * 4)


async def misfit(scene: Scene) -> Outcome:
    replica, _ = await scene.start()
    await scene.change("misfit", parts="not a list")
    began = time.monotonic()
    others = await timed(scene.shows(await scene.change()), began)

    async def reported() -> bool:
        events = await scene.call("GET", f"/api/v1/namespaces/{scene.namespace}/events")
        counted = (await run_sync(replica.metrics))["ctrlrt_informer_undecodable_objects"]
        return counted == 1 and any(event["reason"] == "DecodeFailed" for event in events["items"])

    await until(reported)
    began = time.monotonic()
    mended = await timed(scene.shows(await scene.change("misfit", parts=[]), "misfit"), began)
    return Outcome(f"others {others:.1f} s, reported, mended {mended:.1f} s", True)


async def idle(scene: Scene) -> Outcome:
    replica, _ = await scene.start()
    process = psutil.Process(replica.process.pid)
    before = sum(process.cpu_times()[:2])
    await anyio.sleep(30)
    share = (sum(process.cpu_times()[:2]) - before) / 30
    return Outcome(f"{share:.2%} of a core", share < 0.005)


ROWS: list[tuple[str, str, Callable[[Scene], Awaitable[Outcome]]]] = [
    ("Connections reset", "5 s", reset),
    ("All connections go silent", "40 s, no relist", partial(silence, watches_too=True)),
    ("A write's connection goes silent", "40 s, no relist", partial(silence, watches_too=False)),
    ("10 s of 429", "30 s, backing off", partial(refusals, status=429, body=None)),
    ("10 s of 503 with HTML", "30 s, backing off", partial(refusals, status=503, body="<html>")),
    ("The leader gets SIGTERM", "2 s, exit code 0", terminate),
    ("The leader is killed", "20 s", kill),
    ("The leader is paused", "20 s, no write on waking", pause),
    ("The watch lags", "no repeat or conflict", lag),
    ("An object does not fit", "others go on", misfit),
    ("No fault, and no work", "0.5% of a core", idle),
    ("The API server restarts", "nothing missed", partial(restart, compact=False)),
    ("History is compacted", "nothing missed", partial(restart, compact=True)),
]


async def measure(plane: ControlPlane) -> bool:
    all_met = True
    for fault, limit, play in ROWS:
        async with contextlib.AsyncExitStack() as stack:
            try:
                outcome = await play(Scene(plane, stack))
            except AssertionError as error:
                outcome = Outcome(str(error), False)
        all_met &= outcome.met
        print(f"{fault:<34}{limit:<26}{'met' if outcome.met else 'MISSED':<8}{outcome.measured}", flush=True)
    return all_met


def main() -> int:
    crd = ctrlrt.crd_for(Widget)
    # So that the server accepts a Widget that the model refuses.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
    }
    with ControlPlane() as plane:
        plane.install_crds([crd])
        return 0 if anyio.run(measure, plane) else 1


if __name__ == "__main__":
    sys.exit(main())
