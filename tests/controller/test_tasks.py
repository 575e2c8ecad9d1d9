"""`complete_with_task`: when an object's task starts, starts afresh and ends."""

import asyncio
import gc
import weakref
from contextlib import suppress

import anyio
import pytest
import structlog.testing

import ctrlrt
from ctrlrt import predicates
from ctrlrt._controller.shards import shard_of
from ctrlrt._telemetry.reconciliation import current_reconciliation
from ctrlrt.api.coordination.v1 import Lease
from ctrlrt.api.core.v1 import ConfigMap, Event, Secret
from ctrlrt.testing import eventually, settled
from ctrlrt.workqueue import ExponentialBackoff
from tests.clocks import FastClock
from tests.clusters.conftest import DrivenProvider
from tests.kinds import Gadget, GadgetStatus, StrictGadget, config_map, gadget

pytestmark = pytest.mark.usefixtures("gadgets")


class Runs:
    """A task that notes its runs. Once cancelled, it ends only when `may_end` is set."""

    def __init__(self, body=lambda obj: anyio.sleep_forever()):
        self._body, self.started, self.active, self.overlaps, self.ending = body, [], [], [], 0
        self.may_end = asyncio.Event()
        self.may_end.set()

    async def __call__(self, obj):
        name = obj.metadata.name
        self.overlaps += [name] * (name in self.active)
        self.started.append(obj)
        self.active.append(name)
        try:
            await self._body(obj)
        except asyncio.CancelledError:
            self.ending += 1
            with anyio.CancelScope(shield=True):
                await self.may_end.wait()
            raise
        finally:
            self.active.remove(name)

    @property
    def sizes(self):
        return [obj.spec.size for obj in self.started]

    def setup(self, manager):
        manager.controller(Gadget).complete_with_task(self)


async def fail(obj):
    raise OSError("the device is away")


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as lines:
        yield lambda text: [line for line in lines if text in line["event"]]


@pytest.fixture
def election(namespace):
    """No Lease expires by itself during a test."""
    timings = {"lease_duration": 120, "renew_deadline": 100, "retry_period": 0.2}
    return lambda **options: ctrlrt.LeaderElection(id="tasks", namespace=namespace, **timings, **options)


@pytest.fixture
def holder(control_plane, namespace):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    return lambda name: control_plane.request("GET", f"{path}/{name}")["spec"].get("holderIdentity")


async def test_it_starts_afresh_for_a_new_generation_and_not_for_a_status_or_a_label(start, client, namespace):
    obj, runs = await client.create(gadget(namespace, size=1)), Runs()
    await settled(manager := await start(runs.setup))
    obj.status.note = "seen"
    await client.patch_status(obj)
    await client.patch(obj, {"metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}})
    await settled(manager)
    assert runs.sizes == [1]

    await client.patch(obj, {"spec": {"size": 2}})
    await settled(manager)
    assert (runs.sizes, runs.active, runs.overlaps) == ([1, 2], ["g"], [])
    assert manager.metrics.get_sample_value("ctrlrt_tasks", {"controller": "gadget"}) == 1


async def test_it_starts_afresh_for_a_new_object_whose_forerunners_deletion_was_never_reconciled(
    proxied, client, namespace
):
    old, runs = await client.create(gadget(namespace)), Runs()
    controller = proxied.controller(Gadget).complete_with_task(runs)
    async with proxied:
        await settled(proxied)
        controller._internals.scheduler.is_quiet = lambda key, cause: cause.type == "delete"
        await client.delete(old)
        new = await client.create(gadget(namespace))
        await settled(proxied)
    assert [obj.metadata.uid for obj in runs.started] == [old.metadata.uid, new.metadata.uid]


async def test_content_counts_for_a_kind_without_generations(manager, client, namespace):
    obj, runs = await client.create(config_map(namespace, a="1")), Runs()
    manager.controller(ConfigMap).complete_with_task(runs)
    async with manager:
        for patch in ({}, {"metadata": {"labels": {"a": "b"}}}, {"data": {"a": "2"}}):
            await manager.client.patch(obj, patch)
            await settled(manager)
    assert [obj.data for obj in runs.started] == [{"a": "1"}, {"a": "2"}]


async def test_a_status_that_is_no_subresource_starts_nothing(manager, client, control_plane, namespace):
    class Plain(Gadget, api_version="tasks.example.com/v1", kind="Plain"):
        pass

    crd = ctrlrt.crd_for(Plain)
    del crd["spec"]["versions"][0]["subresources"]
    control_plane.install_crds([crd])
    obj, runs = await client.create(Plain.from_dict({"metadata": {"name": "p", "namespace": namespace}})), Runs()
    manager.controller(Plain).complete_with_task(runs)
    async with manager:
        await settled(manager)
        for patch in ({"status": {"note": "seen"}}, {"spec": {"size": 2}}):
            await client.patch(obj, patch)
            await settled(manager)
    assert [obj.metadata.generation for obj in runs.started] == [1, 3]


async def test_one_that_raises_starts_again_with_backoff_and_the_current_object(start, client, namespace, clock, logs):
    obj, runs = await client.create(gadget(namespace)), Runs(fail)
    manager = await start(runs.setup, clock=clock)
    await eventually(lambda: logs("A task failed"))
    await manager.client.patch(obj, {"metadata": {"labels": {"a": "b"}}})
    with pytest.raises(AssertionError, match=r"keeps failing on .*/g: OSError: the device is away"):
        await settled(manager, timeout=0.3)

    delays = [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    for count, delay in enumerate(delays, 1):
        await clock.advance(delay - 0.1)
        assert len(runs.started) == count
        await clock.advance(0.1)
        await eventually(lambda: len(runs.started) == count + 1)  # noqa: B023
    assert runs.started[1].metadata.labels == {"a": "b"}
    assert manager.metrics.get_sample_value("ctrlrt_task_failures_total", {"controller": "gadget"}) == 10
    assert {event.reason for event in await eventually(lambda: client.list(Event, namespace=namespace))} == {
        "ReconcileFailed"
    }

    await client.patch(obj, {"spec": {"size": 2}})
    await eventually(lambda: len(runs.started) == 11)
    assert [line["retry_in"] for line in logs("A task failed")] == [*delays, 60, 0.5]


async def test_the_backoff_begins_again_after_a_long_run(start, client, namespace, clock, logs):
    async def body(obj):
        if len(runs.started) == 3:
            await clock.sleep(61)
        await fail(obj)

    await client.create(gadget(namespace))
    await start((runs := Runs(body)).setup, clock=clock)
    await eventually(lambda: runs.started)
    await clock.advance(0.5 + 1 + 61)
    assert [line["retry_in"] for line in logs("A task failed")] == [0.5, 1, 0.5]


@pytest.mark.parametrize("terminal", [False, True])
async def test_one_that_returns_or_gives_up_waits_for_the_next_generation(start, client, namespace, clock, terminal):
    async def body(obj):
        if terminal:
            raise ctrlrt.TerminalError("no such device")

    obj, runs = await client.create(gadget(namespace, size=1)), Runs(body)
    await settled(manager := await start(runs.setup, clock=clock))
    await client.patch(obj, {"metadata": {"labels": {"a": "b"}}})
    await clock.advance(120)
    await settled(manager)
    assert runs.sizes == [1]
    await client.patch(obj, {"spec": {"size": 2}})
    await settled(manager)
    assert runs.sizes == [1, 2]


async def test_one_that_asks_to_run_again_does_so_with_the_current_object(start, client, namespace, clock):
    async def once(obj):
        notes.append(obj.status.note)
        return ctrlrt.Result(requeue_after=30)

    obj, notes = await client.create(gadget(namespace)), []
    manager = await start(lambda manager: manager.controller(Gadget).complete_with_task(once), clock=clock)
    await client.patch_status(await eventually(lambda: notes and obj), {"status": {"note": "later"}})
    await settled(manager)
    assert len(notes) == 1
    await clock.advance(30)
    await eventually(lambda: notes[1:] == ["later"])


async def test_one_that_awaits_a_cancelled_task_has_failed(start, client, namespace, logs):
    async def body(obj):
        (other := asyncio.create_task(anyio.sleep_forever())).cancel()
        await other

    await client.create(gadget(namespace))
    await start(Runs(body).setup)
    assert "had been cancelled" in (await eventually(lambda: logs("A task failed")))[0]["error"]


@pytest.mark.parametrize("finalizers", [[], ["example.com/held"]])
async def test_it_is_cancelled_when_the_deletion_begins_and_nothing_of_it_is_kept(start, client, namespace, finalizers):
    obj, runs = await client.create(gadget(namespace, finalizers=finalizers)), Runs()
    await settled(manager := await start(runs.setup))
    assert runs.active == ["g"]
    given = weakref.ref(runs.started.pop())
    await client.delete(obj)
    await settled(manager)
    gc.collect()
    assert (runs.active, runs.started, given()) == ([], [], None)
    assert not manager._lifecycle.controllers[0].workers.tasks._wanted
    if finalizers:
        await client.patch(await client.get(Gadget, "g", namespace=namespace), {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("by", ["selector", "predicate"])
async def test_it_runs_while_its_object_is_chosen(manager, client, namespace, by):
    obj, runs, filters = await client.create(gadget(namespace)), Runs(), [predicates.generation_changed]
    if by == "selector":
        manager.cache.configure(Gadget, labels="on")
    else:
        filters.append(predicates.matching("on"))
    manager.controller(Gadget, predicates=filters).complete_with_task(runs)
    async with manager:
        for value, active in ((None, []), ("a", ["g"]), ("b", ["g"]), (None, []), ("c", ["g"])):
            await client.patch(obj, {"metadata": {"labels": {"on": value}}})
            await settled(manager)
            assert runs.active == active
    assert [obj.metadata.labels["on"] for obj in runs.started] == ["a", "c"]


async def test_a_predicate_that_fails_keeps_no_task_from_running(manager, client, namespace):
    await client.create(gadget(namespace))
    manager.controller(Gadget, predicates=[lambda event: event.metadata.labels["on"]]).complete_with_task(
        runs := Runs()
    )
    async with manager:
        await settled(manager)
        assert runs.active == ["g"]


async def test_it_runs_while_its_namespace_is_selected(config, control_plane, client, namespace):
    def label(value):
        control_plane.request("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"tasks": value}}})

    await client.create(gadget(namespace))
    manager, runs = ctrlrt.Manager(config, namespace_selector={"tasks": namespace}), Runs()
    runs.setup(manager)
    async with manager:
        for value, active in ((namespace, ["g"]), (None, []), (namespace, ["g"])):
            label(value)
            await eventually(lambda: runs.active == active)  # noqa: B023
    assert len(runs.started) == 2


async def test_in_a_member_it_starts_again_when_that_returns_and_ends_when_that_leaves(
    config, proxy, client, namespace, logs, monkeypatch
):
    async def body(obj):
        await outage.wait()
        await members["east"].api_reader.get(ConfigMap, "c", namespace=namespace)
        await anyio.sleep_forever()

    monkeypatch.setattr("ctrlrt._controller.object_tasks._FIRST_RESTART", 3600)
    monkeypatch.setattr("ctrlrt._controller.object_tasks._LAST_RESTART", 3600)
    await client.create(config_map(namespace))
    manager, provider, runs, outage = ctrlrt.Manager(config), DrivenProvider(), Runs(body), asyncio.Event()
    provider.given["east"], members = ctrlrt.Config.load(proxy.kubeconfig), manager.clusters(provider)
    members.cache.configure(ConfigMap, namespaces=[namespace])
    manager.controller(ConfigMap, cluster=members).complete_with_task(runs)
    async with manager:
        await eventually(lambda: runs.active)
        async with proxy.refusing_connections():
            outage.set()
            await eventually(lambda: not runs.active)
        await eventually(lambda: runs.active)
        await provider.remove("east")
        await eventually(lambda: not runs.active)
    assert len(runs.started) == 2
    assert {line["log_level"] for line in logs("A task failed")} <= {"debug"}


async def test_the_next_waits_for_one_that_is_slow_to_end_whose_stack_is_logged(start, client, namespace, clock, logs):
    obj, runs = await client.create(gadget(namespace, size=1)), Runs()
    await settled(manager := await start(runs.setup, clock=clock))
    runs.may_end.clear()
    try:
        for size in (2, 3):
            await client.patch(obj, {"spec": {"size": size}})
        await eventually(lambda: runs.ending)
        with pytest.raises(AssertionError, match="yet to start or to end"):
            await settled(manager, timeout=0.3)
        await clock.advance(10)
        assert runs.sizes == [1]
        assert ["may_end.wait()" in line["stack"] for line in logs("A cancelled task is still running")] == [True]
    finally:
        runs.may_end.set()
    await settled(manager)
    assert (runs.sizes, runs.overlaps) == ([1, 3], [])


async def test_one_that_swallows_its_cancellation_cannot_write_and_is_not_started_again(start, client, namespace, logs):
    async def body(obj):
        with suppress(asyncio.CancelledError):
            await anyio.sleep_forever()
        with suppress(asyncio.CancelledError):
            await manager.client.create(config_map(namespace))
        raise OSError("the connection did not close")

    obj, runs = await client.create(gadget(namespace)), Runs(body)
    await settled(manager := await start(runs.setup))
    await client.delete(obj)
    await settled(manager)
    assert (len(runs.started), runs.active) == (1, [])
    assert [line["event"] for line in logs("A task failed")] == ["A task failed while it was being cancelled"]
    assert await client.find(ConfigMap, "c", namespace=namespace) is None


async def test_content_that_changes_back_unreconciled_leaves_no_task_dead(proxy, client, namespace, clock):
    """The restart sees our own write, whose event is held back until the content is as it was."""
    manager = ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace], clock=clock)
    obj = await client.create(config_map(namespace, a="1"))
    runs = Runs(lambda obj: fail(obj) if len(runs.started) == 1 else anyio.sleep_forever())
    manager.controller(ConfigMap).complete_with_task(runs)
    async with manager:
        await eventually(lambda: runs.started)
        with proxy.when(watch=True).hold():
            await manager.client.patch(obj, {"data": {"a": "2"}})
            await clock.advance(0.5)
            await manager.client.patch(obj, {"data": {"a": "1"}})
            assert len(runs.started) == 1
        await settled(manager)
        assert (runs.active, runs.started[-1].data) == (["c"], {"a": "1"})


async def test_an_object_that_does_not_fit_its_model_gets_a_task_once_any_edit_mends_it(manager, client, namespace):
    class Counted(GadgetStatus):
        note: int = 0

    class Stricter(StrictGadget):
        status: Counted = Counted()

    obj, runs = await client.create(gadget(namespace)), Runs()
    await client.patch_status(obj, {"status": {"note": "many"}})
    await client.create(gadget(namespace, "fitting"))
    manager.controller(Stricter).complete_with_task(runs)
    async with manager:
        await settled(manager)
        assert runs.active == ["fitting"]
        events = await eventually(lambda: client.list(Event, namespace=namespace))
        assert [event.reason for event in events] == ["DecodeFailed"]
        await client.patch_status(obj, {"status": {"note": "3"}})
        await settled(manager)
        assert runs.active == ["fitting", "g"]


async def test_one_that_keeps_editing_its_own_object_is_slowed(start, client, namespace, logs, monkeypatch):
    async def body(obj):
        await manager.client.patch(obj, {"spec": {"size": obj.spec.size + 1}})

    monkeypatch.setattr("ctrlrt._controller.key_tasks._SPACING", 3600)
    manager = await start((runs := Runs(body)).setup)
    await client.create(gadget(namespace))
    await eventually(lambda: logs("Hot loop"))
    with pytest.raises(AssertionError, match="yet to start"):
        await settled(manager, timeout=0.3)
    assert len(runs.started) == 20


async def test_its_writes_and_logs_name_the_controller_and_no_record_of_them_piles_up(manager, client, namespace):
    async def run(obj):
        for number in range(20):
            await manager.client.ensure(config_map(namespace, count=str(number)))
            obj.status.note = str(number)
            await manager.client.patch_status(obj)
        attempt = current_reconciliation.get()
        seen.append((attempt.log_fields(), [*attempt.writes, *attempt.changes, *attempt.versions]))
        await anyio.sleep_forever()

    seen = []
    await client.create(gadget(namespace))
    manager.controller(Gadget, name="poller").complete_with_task(run)
    async with manager:
        await settled(manager)
    [(fields, kept)] = seen
    assert kept == []
    assert (fields["controller"], fields["namespace"], fields["name"]) == ("poller", namespace, "g")
    written = await client.get(ConfigMap, "c", namespace=namespace)
    assert [each.manager for each in written.metadata.managed_fields] == ["poller"]


async def test_a_lost_lease_refuses_its_writes_and_cancels_it(config, client, namespace, election):
    async def body(obj):
        clock.skip(101)
        try:
            await manager.client.create(config_map(namespace))
        except ctrlrt.LeaseLost:
            refusals.append(obj.metadata.name)
        await anyio.sleep_forever()

    clock, runs, refusals = FastClock(), Runs(body), []
    await client.create(gadget(namespace))
    manager = ctrlrt.Manager(config, namespaces=[namespace], clock=clock, leader_election=election())
    runs.setup(manager)
    with anyio.fail_after(30), pytest.raises(ctrlrt.LeaseLost):
        await manager.run()
    assert (refusals, runs.ending, runs.active) == (["g"], 1, [])
    assert await client.find(ConfigMap, "c", namespace=namespace) is None


async def test_a_lost_shard_cancels_it_and_it_starts_again_with_the_next_term(start, client, namespace, election):
    await client.create(gadget(namespace))
    clock, runs = FastClock(), Runs()
    await start(runs.setup, clock=clock, leader_election=election(shards=1))
    await eventually(lambda: runs.active)
    clock.skip(121)
    await eventually(lambda: runs.ending)
    await eventually(lambda: clock.skip(1) or len(runs.started) == 2)
    assert runs.overlaps == []


@pytest.mark.parametrize("and_stops", [False, True])
async def test_a_shard_is_released_only_once_its_tasks_have_ended(
    start, client, namespace, election, holder, and_stops
):
    def setup(manager):
        manager.cache.configure(Gadget, sharded=True)
        runs.setup(manager)

    name = next(name for name in map(str, range(64)) if shard_of(f"{namespace}/{name}", 2) == 1)
    obj, runs = await client.create(gadget(namespace, name, size=1)), Runs()
    first = await start(setup, leader_election=election(shards=2))
    await eventually(lambda: runs.active)
    identity, shards = holder("tasks-shard-1"), first._lifecycle._runtime.shards
    runs.may_end.clear()
    try:
        # So a second task is waiting for the first when the hand-over begins.
        await client.patch(obj, {"spec": {"size": 2}})
        await eventually(lambda: runs.ending)
        await start(setup, leader_election=election(shards=2))
        await eventually(lambda: 1 not in shards.guards)
        if and_stops:
            first.stop()
        renewals = set()

        async def was_renewed():
            lease = await client.get(Lease, "tasks-shard-1", namespace=namespace)
            renewals.add(lease.metadata.resource_version)
            return len(renewals) > 3

        await eventually(was_renewed)
        assert (holder("tasks-shard-1"), runs.sizes) == (identity, [1])
    finally:
        runs.may_end.set()
    await eventually(lambda: runs.sizes == [1, 2] and holder("tasks-shard-1") != identity)
    assert runs.overlaps == []


async def test_a_stop_cancels_it_and_releases_the_lease_after_its_clean_up(config, client, namespace, election, holder):
    async def run(obj):
        try:
            running.set()
            await anyio.sleep_forever()
        finally:
            with anyio.move_on_after(30, shield=True):
                await manager.client.create(config_map(namespace, holder=holder("tasks")))

    running = asyncio.Event()
    await client.create(gadget(namespace))
    manager = ctrlrt.Manager(config, namespaces=[namespace], leader_election=election())
    manager.controller(Gadget).complete_with_task(run)
    async with manager:
        await running.wait()
    assert (await client.get(ConfigMap, "c", namespace=namespace)).data["holder"]
    assert not holder("tasks")


async def test_explore_passes_a_task_that_is_safe_to_repeat_and_finds_one_that_is_not(explore):
    def setup_with(write, period):
        def setup(manager):
            async def run(obj):
                while True:
                    await write(manager.client, obj)
                    await manager.clock.sleep(period)

            manager.controller(Gadget).complete_with_task(run)

        return setup

    async def create(client, namespace):
        await client.create(gadget(namespace))

    def generated(obj):
        return ConfigMap.from_dict({"metadata": {"generateName": "made-", "namespace": obj.metadata.namespace}})

    await explore(setup_with(lambda client, obj: client.ensure(config_map(obj.metadata.namespace)), 30), create)
    with pytest.raises(AssertionError, match="configmaps/GENERATED"):
        await explore(setup_with(lambda client, obj: client.create(generated(obj)), 3600), create)


def plain(obj):
    pass


@pytest.mark.parametrize(
    ("builder", "run", "complaint"),
    [
        (lambda manager: manager.controller(Gadget), plain, "a task must be async"),
        (lambda manager: manager.controller(None, name="c").watches(Gadget), fail, "has no primary kind"),
        (lambda manager: manager.controller(Gadget, plannable=True), fail, "leave out plannable"),
        (lambda manager: manager.controller(Gadget, rate_limiter=ExponentialBackoff()), fail, "leave out rate_limiter"),
        (lambda manager: manager.controller(Gadget).watches(Secret), fail, "do nothing for gadget"),
        (lambda manager: manager.controller(Gadget).references(Secret, lambda _: []), fail, "do nothing for gadget"),
    ],
)
def test_wiring_that_would_have_no_effect_is_refused(manager, builder, run, complaint):
    with pytest.raises(ctrlrt.WiringError, match=complaint):
        builder(manager).complete_with_task(run)
