"""What each outcome of a reconcile does. Keys are enqueued by hand, and time moves only when a test moves it."""

import asyncio
import json

import anyio
import pytest
import structlog

import ctrlrt
import ctrlrt.workqueue
from ctrlrt import Request, Result
from ctrlrt._telemetry.logs import configure_logging
from ctrlrt.testing import ManualClock, eventually, settled
from tests.kinds import Gadget, Spy, gadget

KEY = Request(name="k")


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def manager(config, namespace, clock, gadgets):
    return ctrlrt.Manager(config, namespaces=[namespace], clock=clock)


def wire(manager, reconcile, **options):
    return manager.controller(None, name="test", **options).watches(ctrlrt.Channel()).complete(reconcile)


def metric(manager, name, **labels):
    return manager.metrics.get_sample_value(f"controller_runtime_{name}", {"controller": "test", **labels})


def raised_from(cause):
    error = RuntimeError("wrapper")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("outcome", "times", "label", "counters"),
    [
        (None, [0], "success", {}),
        (Result(), [0], "success", {}),
        (Result(requeue_after=3), [0, 3, 6, 9], "requeue_after", {}),
        (OSError("down"), [0, 1, 3, 7], "error", {"reconcile_errors_total": 4, "reconcile_panics_total": 0}),
        (KeyError("bug"), [0, 1, 3, 7], "error", {"reconcile_panics_total": 4}),
        (asyncio.CancelledError(), [0, 1, 3, 7], "error", {}),
        ("a wrong type", [0, 1, 3, 7], "error", {"reconcile_panics_total": 4}),
        (ctrlrt.TerminalError("no"), [0], "error", {"terminal_reconcile_errors_total": 1}),
        (raised_from(ctrlrt.TerminalError("no")), [0], "error", {"terminal_reconcile_errors_total": 1}),
        (ExceptionGroup("", [ctrlrt.TerminalError("no"), OSError()]), [0, 1, 3, 7], "error", {}),
    ],
)
async def test_each_outcome_has_its_schedule_and_its_metrics(manager, clock, outcome, times, label, counters):
    ran = []

    async def reconcile(key):
        ran.append(clock.monotonic())
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    controller = wire(manager, reconcile, rate_limiter=ctrlrt.workqueue.ExponentialBackoff(base=1))
    async with manager:
        controller.enqueue(KEY)
        await clock.advance(10)
    assert ran == times
    assert (
        metric(manager, "reconcile_total", result=label) == metric(manager, "reconcile_time_seconds_count") == len(ran)
    )
    assert {name: metric(manager, name) for name in counters} == counters


async def test_a_timeout_cancels_one_reconcile_and_it_is_retried(manager, clock):
    ran = []

    async def reconcile(key):
        ran.append(key)
        if len(ran) == 1:
            await anyio.sleep_forever()

    controller = wire(manager, reconcile, timeout=5)
    async with manager:
        controller.enqueue(KEY)
        await clock.advance(6)
    assert (len(ran), metric(manager, "reconcile_timeouts_total")) == (2, 1)


@pytest.mark.parametrize(("options", "retried"), [({}, True), ({"timeout": None}, False)])
async def test_a_hung_reconcile_has_its_stack_logged_and_times_out_by_default(manager, clock, options, retried):
    ran = []

    async def call_outside(password):
        await anyio.sleep_forever()

    async def reconcile(key):
        ran.append((key.name, clock.monotonic()))
        if len(ran) == 2:
            await call_outside("hunter" + "2")

    def stacks():
        return [(line["seconds"], line["name"]) for line in logs if "in call_outside" in line.get("stack", "")]

    controller = wire(manager, reconcile, **options)
    with structlog.testing.capture_logs() as logs:
        async with manager:
            controller.enqueue(Request(name="quick"))
            await clock.advance(30)
            controller.enqueue(KEY)
            await clock.advance(59)
            assert stacks() == []
            await clock.advance(540)
            assert (stacks(), len(ran)) == ([(60, "k")], 2)
            await clock.advance(2)
            assert (stacks()[1:], ran[2:]) == (([(600, "k")], [("k", 630.005)]) if retried else ([], []))
            controller._internals.workers.cancel(0)
    assert "hunter2" not in repr(logs)


async def test_each_of_several_hung_reconciles_gets_its_whole_timeout(manager, clock):
    ended = {}

    async def reconcile(key):
        if key.name not in ended:
            try:
                await anyio.sleep_forever()
            finally:
                ended[key.name] = clock.monotonic()

    controller = wire(manager, reconcile, timeout=5, workers=3)
    async with manager:
        for name in "abc":
            controller.enqueue(Request(name=name))
            await clock.advance(2)
        await clock.advance(5)
    assert ended == {"a": 5, "b": 7, "c": 9}


async def test_workers_run_keys_side_by_side_but_each_key_alone(manager, clock):
    running, peaks = [], []

    async def reconcile(key):
        running.append(key.name)
        peaks.append("".join(running))
        await clock.sleep(1)
        running.remove(key.name)

    controller = wire(manager, reconcile, workers=2)
    async with manager:
        for name in "aaabc":
            controller.enqueue(Request(name=name))
            await clock.advance(0)
        assert (peaks, metric(manager, "active_workers")) == (["a", "ab"], 2)
        await clock.advance(5)
    assert sorted(peak[-1] for peak in peaks) == ["a", "a", "b", "c"]


@pytest.mark.parametrize("echo", ["before the failure", "after the failure"])
async def test_the_echo_of_a_failing_write_keeps_the_backoff_but_another_writer_ends_it(
    proxied, proxy, client, namespace, echo
):
    runs, heard = [], []

    async def reconcile(obj):
        runs.append(obj.spec.size)
        obj.status.note = f"failure {len(runs)}"
        if echo == "after the failure":
            held.append(proxy.when(watch=True).hold())
        await proxied.client.patch_status(obj)
        if echo == "before the failure":
            await eventually(lambda: obj.metadata.resource_version in heard)
        raise OSError("down")

    def note(event):
        heard.append(event.metadata.resource_version)
        return True

    held, slow = [], ctrlrt.workqueue.ExponentialBackoff(base=500)
    controller = proxied.controller(Gadget, predicates=[note], rate_limiter=slow).complete_with_object(reconcile)
    queue = controller._internals.scheduler.queue

    async def backing_off(failures, events):
        await eventually(lambda: queue.failures(Request(namespace=namespace, name="g")) == failures)
        while held:
            held.pop().end()
        await eventually(lambda: len(heard) >= events)
        assert queue.idle and len(runs) == failures

    async with proxied:
        obj = await client.create(gadget(namespace, size=1))
        await backing_off(1, 2)
        await client.patch(obj, {"spec": {"size": 2}}, guarded=False)
        await backing_off(2, 4)
    assert runs == [1, 2]


async def test_a_change_during_a_failing_reconcile_is_not_taken_for_its_echo(proxied, client, namespace):
    runs = []

    async def reconcile(obj):
        runs.append(obj.spec.size)
        if len(runs) == 1:
            await client.patch(obj, {"spec": {"size": 2}}, guarded=False)
            await proxied.client.patch(obj, {"spec": {"size": 2}}, guarded=False)
            raise OSError("down")

    slow = ctrlrt.workqueue.ExponentialBackoff(base=500)
    proxied.controller(Gadget, rate_limiter=slow).complete_with_object(reconcile)
    async with proxied:
        await client.create(gadget(namespace, size=1))
        await eventually(lambda: runs == [1, 2])


async def test_an_echo_that_a_new_list_merges_with_another_change_ends_the_backoff(proxied, proxy, client, namespace):
    runs = []

    async def reconcile(obj):
        runs.append(obj.spec.size)
        if len(runs) == 1:
            with proxy.when(watch=True).silence():
                obj.status.note = "failed"
                await proxied.client.patch_status(obj)
                await client.patch(obj, {"spec": {"size": 2}})
            proxy.when(watch=True, times=1).expire()
            proxy.reset_connections()
            raise OSError("down")

    slow, spy = ctrlrt.workqueue.ExponentialBackoff(base=500), Spy()
    proxied.controller(Gadget, rate_limiter=slow).complete_with_object(reconcile)
    spy.watch(proxied, Gadget)
    async with proxied:
        await client.create(gadget(namespace, size=1))
        await eventually(lambda: runs == [1, 2])
    assert spy.history == [("create", "g"), ("update", "g")]


async def test_log_lines_name_their_reconcile_and_show_no_local_variable(manager, client, namespace, capsys):
    async def reconcile(request):
        password = "hunter" + "2"
        structlog.get_logger().info("hello", length=len(password))
        raise ctrlrt.TerminalError from ValueError()

    configure_logging("json")
    manager.controller(Gadget).complete(reconcile)
    async with manager:
        await client.create(gadget(namespace))
        await settled(manager)
    text = capsys.readouterr().err
    hello, failed = [line for line in map(json.loads, text.splitlines()) if "reconcileID" in line]
    fields = {"controller": "gadget", "controllerGroup": "runtime.example.com", "controllerKind": "Gadget", "name": "g"}
    assert hello.items() >= {**fields, "namespace": namespace, "reconcileID": failed["reconcileID"]}.items()
    assert "hunter2" not in text


async def test_an_echo_does_not_wait_on_an_idle_queue(manager, client, namespace, monkeypatch):
    async def reconcile(obj):
        if len(obj.status.note) < 3:
            obj.status.note += "x"
            await manager.client.patch_status(obj)

    monkeypatch.setattr("ctrlrt._controller.scheduler._GATHER_SECONDS", 600)
    manager.controller(Gadget).complete_with_object(reconcile)
    async with manager:
        await client.create(gadget(namespace))
        await settled(manager)
    assert (await client.get(Gadget, "g", namespace=namespace)).status.note == "xxx"


async def test_echoes_wait_longer_behind_a_backlog_but_not_for_ever(manager, client, namespace, monkeypatch):
    release, heard = asyncio.Event(), []

    async def reconcile(obj):
        if obj.metadata.name != "writer":
            await release.wait()
        elif not obj.status.note:
            await client.create(gadget(namespace, "busy"))
            await client.create(gadget(namespace, "waiting"))
            await eventually(lambda: len(scheduler.queue) == 2)
            obj.status.note = "written"
            await manager.client.patch_status(obj)

    scheduler = manager.controller(Gadget).complete_with_object(reconcile)._internals.scheduler
    add_gathered = scheduler._add_gathered
    monkeypatch.setattr(scheduler, "_add_gathered", lambda turn=0: heard.append(turn) or add_gathered(turn))
    async with manager:
        await client.create(gadget(namespace, "writer"))
        await eventually(lambda: heard and not scheduler._gathered)
        assert heard == list(range(10))
        assert scheduler.queue.due(ctrlrt.Request(namespace=namespace, name="writer")) == 0
        release.set()
