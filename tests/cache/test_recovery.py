"""Watches under faults. Each test leaves the manager to recover by itself."""

from itertools import pairwise

import anyio
import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt import predicates
from ctrlrt._cache import follower, reflector
from ctrlrt._client import listing
from ctrlrt._http import rest
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ManualClock, eventually, settled
from tests.calling import is_ready, probe
from tests.clocks import FastClock, Impatient
from tests.kinds import Gadget, Spy, StrictGadget, config_map, gadget, names

GADGETS = "*/gadgets"


@pytest.fixture
def early_probes(monkeypatch):
    monkeypatch.setattr(follower, "QUIET_SECONDS", (0.5, 0.5))
    monkeypatch.setattr(follower, "PROBE_SECONDS", 1)
    monkeypatch.setattr(follower, "_OPEN_SECONDS", 2)
    monkeypatch.setattr(reflector, "_PAUSE_SECONDS", 1)
    monkeypatch.setattr(listing, "WATCH_GRACE", 0.7)


def lists(proxy):
    whole = [each for each in proxy.seen("GET", GADGETS) if "fieldSelector" not in each.query]
    return [each for each in whole if not each.watch or "sendInitialEvents" in each.query]


@pytest.fixture
def heard(client, namespace):
    """Creates a Gadget, and waits until a spy has reconciled it."""

    async def create(spy, name):
        created = await client.create(gadget(namespace, name))
        await eventually(lambda: name in spy.names)
        return created

    return create


async def test_after_a_reset_a_watch_resumes_with_no_wait_and_no_list(observed, proxy, heard):
    manager, spy = observed(clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "first")
        await heard(spy, "second")
        proxy.requests.clear()
        manager.clock.sleeps.clear()
        for name in "abc":
            proxy.reset_connections()
            await heard(spy, name)
    # A reset may also hit the read that checks the history, which is repeated while the watch runs.
    waits = [seconds for seconds in manager.clock.sleeps if seconds != rest.RESET_DELAY]
    assert (waits, lists(proxy), len(proxy.seen(path=GADGETS, watch=True))) == ([], [], 3)


async def test_when_connections_go_silent_pooled_ones_too_a_change_is_reconciled_with_no_list(
    observed, proxy, client, namespace, early_probes
):
    manager = observed()

    async def reconcile(obj):
        obj.status.note = obj.spec.color
        await manager.client.patch_status(obj)

    async def noted(color):
        return (await client.get(Gadget, "g", namespace=namespace)).status.note == color

    manager.controller(Gadget).complete_with_object(reconcile)
    async with manager:
        obj = await client.create(gadget(namespace, color="red"))
        await eventually(lambda: noted("red"))
        await settled(manager)
        proxy.requests.clear()
        proxy.silence_connections()
        await client.patch(obj, {"spec": {"color": "blue"}}, guarded=False)
        # A write on a pooled connection would wait for longer than this.
        await eventually(lambda: noted("blue"), timeout=rest.DEFAULT_TIMEOUT - 5)
    assert lists(proxy) == []


async def test_watches_that_open_but_never_deliver_do_not_pass_for_working(
    observed, proxy, client, namespace, heard, early_probes
):
    manager, spy = observed(clock=FastClock(10)), Spy()
    spy.watch(manager, Gadget)

    async def names_the_kind():
        return f"{Gadget.gvk} is failing" in (await probe(manager))[1]

    async with manager:
        await heard(spy, "before")
        with proxy.when(watch=True).hold():
            await client.create(gadget(namespace, "held"))
            await eventually(names_the_kind)
        await eventually(lambda: "held" in spy.names)
        await eventually(lambda: is_ready(manager))


@pytest.mark.parametrize("late_reply", [False, True], ids=["prompt reply", "reply after the new list"])
async def test_an_own_object_that_came_and_went_in_a_gap_of_the_watch_is_heard_of(
    observed, proxy, client, namespace, heard, late_reply
):
    manager, spy = observed(clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    async with manager, anyio.create_task_group() as tasks:
        await heard(spy, "before")
        with proxy.when("POST", GADGETS).hold() as reply, proxy.when(watch=True).hold() as lag:
            tasks.start_soon(manager.client.create, gadget(namespace, "brief"))
            await eventually(lambda: client.find(Gadget, "brief", namespace=namespace))
            if not late_reply:
                reply.end()
                await eventually(lambda: manager.client.find(Gadget, "brief", namespace=namespace))
            await client.delete(Gadget, "brief", namespace=namespace)
            proxy.requests.clear()
            proxy.when(watch=True, times=1).expire()
            await eventually(lambda: lists(proxy))
            lag.end()
            await heard(spy, "after")
        await eventually(lambda: ("delete", "brief") in spy.history)
    assert [kind for kind, name in spy.history if name == "brief"] == ["create", "delete"]


@pytest.mark.parametrize("clock", [FastClock, ManualClock], ids=["real time", "standing clock"])
async def test_an_idle_watch_is_probed_with_no_error_and_no_list(
    observed, proxy, heard, early_probes, monkeypatch, clock
):
    monkeypatch.setattr(listing, "WATCH_GRACE", 30)
    manager, spy = observed(clock=clock()), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "before")
        proxy.requests.clear()
        with capture_logs() as lines:
            await eventually(lambda: len(proxy.seen(path=GADGETS, watch=True)) >= 3)
            await heard(spy, "after")
    assert ([line for line in lines if "error" in line], lists(proxy)) == ([], [])


@pytest.mark.parametrize(("stall", "new_lists"), [(30, 0), (2, 1)], ids=["ran its time", "ended early"])
async def test_a_watch_whose_start_and_end_are_read_together_lists_again_only_if_it_ended_early(
    observed, proxy, heard, stall, new_lists
):
    manager, spy = observed(clock=(clock := Impatient())), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "first")
        await heard(spy, "second")
        proxy.requests.clear()
        with proxy.when("GET", GADGETS, watch=True).delay() as unread:
            proxy.reset_connections()
            await eventually(lambda: unread.hits)
            empty = proxy.when("GET", GADGETS, watch=True, times=1).answer(200, "")
            clock.skip(stall)
        await heard(spy, "after")
    assert (empty.hits, len(lists(proxy))) == (1, new_lists)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, None),
        (429, "slow down"),
        (500, b"\xff\x00"),
        (502, "<html><h1>Bad Gateway</h1></html>"),
        (503, ""),
        (503, {"kind": "Status", "code": "none", "details": [], "message": 7}),
        (503, {"kind": "Status", "reason": "NotFound"}),
        (504, {"metadata": {}, "items": []}),
    ],
)
async def test_ten_seconds_of_refusals_are_backed_off_from_and_made_up_for_within_thirty(
    observed, proxy, client, namespace, heard, status, body
):
    clock, spy = Impatient(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "kept")
        doomed = await heard(spy, "doomed")
        clock.sleeps.clear()
        with proxy.when().answer(status, body) as fault:
            clock.on_sleep = lambda: sum(clock.sleeps) >= 10 and fault.end()
            proxy.reset_connections()
            await client.delete(doomed)
            await heard(spy, "meanwhile")
            await eventually(lambda: ("delete", "doomed") in spy.history)
    assert 3 <= len(clock.sleeps) <= 5 and sum(clock.sleeps) < 10 + 30
    assert [name for kind, name in spy.history if kind == "delete"] == ["doomed"]


@pytest.mark.parametrize("watch", [True, False], ids=["watch", "list"])
async def test_resets_429_and_503_are_outlived_and_retry_after_is_honoured(observed, proxy, heard, watch):
    clock, spy = Impatient(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)
    faults = [
        proxy.when("GET", GADGETS, watch=watch, times=1).answer(429, headers={"Retry-After": "19"}),
        proxy.when("GET", GADGETS, watch=watch, times=2).reset(),
        proxy.when("GET", GADGETS, watch=watch, times=2).answer(503),
    ]
    async with manager:
        await eventually(lambda: [fault.hits for fault in faults] == [1, 2, 2])
        await heard(spy, "after")
        await eventually(lambda: is_ready(manager))
    assert clock.sleeps[0] == 19


async def test_refused_connections_are_retried_with_backoff_and_then_all_is_well(
    observed, proxy, client, namespace, heard
):
    clock, spy = Impatient(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)

    def attempts():
        labels = {"code": "<error>", "method": "GET", "host": proxy.server.removeprefix("https://")}
        return manager.metrics.get_sample_value("rest_client_requests_total", labels)

    async with manager:
        await heard(spy, "before")
        clock.sleeps.clear()
        async with proxy.refusing_connections():
            await client.create(gadget(namespace, "meanwhile"))
            await eventually(lambda: len(clock.sleeps) >= 8)
            assert attempts() <= len(clock.sleeps) + 1
            assert f"{Gadget.gvk} is failing" in (await probe(manager))[1]
        await eventually(lambda: "meanwhile" in spy.names)
        await eventually(lambda: is_ready(manager))
    assert all(
        1 <= wait / step <= 2
        for wait, step in zip(clock.sleeps, (0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30), strict=False)
    )


async def test_after_a_long_outage_a_busy_server_and_a_lost_history_add_only_short_waits(observed, proxy, heard):
    clock, spy = Impatient(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "before")
        async with proxy.refusing_connections():
            await eventually(lambda: max(clock.sleeps, default=0) >= 30)
            proxy.when(watch=True, times=1).answer(429)
            expiry = proxy.when(watch=True, times=1).expire()
        await heard(spy, "after")
    assert expiry.hits == 1 and clock.sleeps[-3] >= 30 and sum(clock.sleeps[-2:]) < 7


@pytest.mark.parametrize("bookmark", [False, True], ids=["empty", "the same bookmark"])
async def test_a_watch_that_keeps_ending_at_once_is_no_hot_loop(observed, proxy, heard, bookmark):
    clock, spy = Impatient(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "first")
        version = (await heard(spy, "second")).metadata.resource_version
        body = f'{{"type":"BOOKMARK","object":{{"metadata":{{"resourceVersion":"{version}"}}}}}}\n' if bookmark else ""
        clock.sleeps.clear()
        with proxy.when(watch=True).answer(200, body) as fault:
            proxy.reset_connections()
            await eventually(lambda: len(clock.sleeps) >= 4)
            assert fault.hits <= 2 * len(clock.sleeps) + 1
        await heard(spy, "after")
    assert all(earlier <= later for earlier, later in pairwise(clock.sleeps[:4]))


@pytest.mark.parametrize(
    "line",
    [
        b"<html>",
        b'{"type":"ADDED","object":{"metadata":{"name":"\xff"}}}',
        b'{"type":"ADDED","object":{"metadata":{"name":7}}}',
        b'{"type":"DELETED","object":{}}',
        b'{"type":"ERROR","object":{}}',
    ],
)
async def test_nonsense_in_a_watch_or_a_list_loses_nothing(observed, proxy, heard, line):
    manager, spy = observed(clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "kept")
        proxy.when(watch=True, times=1).answer(200, line + b"\n")
        listed = proxy.when(watch=False, times=1).answer(200, line)
        proxy.reset_connections()
        await heard(spy, "after")
    assert listed.hits == 1 and spy.history == [("create", "kept"), ("create", "after")]


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_stream_cut_mid_line_resumes_from_the_last_whole_event(observed, proxy, heard, cleanly):
    manager, spy = observed(clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        await heard(spy, "first")
        whole = await heard(spy, "whole")
        proxy.requests.clear()
        proxy.when(watch=True, times=1).cut(cleanly=cleanly)
        await heard(spy, "cut")
    assert [each.query["resourceVersion"] for each in proxy.seen(watch=True)] == [whole.metadata.resource_version]
    assert spy.history == [("create", "first"), ("create", "whole"), ("create", "cut")]


async def test_a_server_that_ignores_send_initial_events_is_listed_when_it_falls_quiet(
    observed, proxy, client, namespace, heard, early_probes, monkeypatch
):
    watch, ignored = listing.Collection.watch, []

    def without_options(self, version, seconds, open_within, **options):
        ignored.extend(options)
        return watch(self, version, seconds)

    monkeypatch.setattr(listing.Collection, "watch", without_options)
    monkeypatch.setattr(listing, "WATCH_GRACE", 30)
    manager, spy = observed(), Spy()
    spy.watch(manager, Gadget)
    await client.create(gadget(namespace, "early"))
    async with manager:
        await heard(spy, "late")
    assert "sendInitialEvents" in ignored and len(lists(proxy)) == 1
    assert spy.history == [("create", "early"), ("create", "late")]


async def test_a_relist_of_several_pages_succeeds_also_when_a_token_expires(
    observed, proxy, client, namespace, heard, monkeypatch
):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    manager, spy = observed(clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    async with manager:
        objects = [await heard(spy, name) for name in "abcdefg"]
        for expiries in (0, 1):
            proxy.requests.clear()
            with proxy.when(watch=True).hold():
                await client.delete(gone := objects.pop())
                token = proxy.when(watch=False, times=expiries).expire()
                proxy.when(watch=True, times=1).expire()
                await eventually(lambda gone=gone: ("delete", gone.metadata.name) in spy.history)
            pages = [each.query for each in proxy.seen(path=GADGETS, watch=False)]
            assert token.hits == expiries and any("continue" in page for page in pages)
            assert not any("continue" in page and "resourceVersion" in page for page in pages)
            assert names(await manager.client.list(Gadget)) == names(objects)
            await eventually(lambda: proxy.requests[-1].watch and proxy.requests[-1].status == 200)


@pytest.mark.parametrize("in_a_gap", [False, True], ids=["live", "in a gap"])
async def test_an_object_made_again_passes_the_generation_filter(observed, proxy, client, namespace, in_a_gap):
    manager, uids = observed(clock=Impatient()), []

    async def reconcile(obj):
        uids.append(obj.metadata.uid)

    manager.controller(Gadget, predicates=[predicates.generation_changed]).complete_with_object(reconcile)
    async with manager:
        first = await client.create(gadget(namespace))
        await eventually(lambda: uids)
        with proxy.when(watch=True).hold():
            await client.delete(first)
            second = await client.create(gadget(namespace))
            if in_a_gap:
                proxy.when(watch=True, times=1).expire()
                await eventually(lambda: second.metadata.uid in uids)
        await eventually(lambda: second.metadata.uid in uids)


async def test_deleting_an_owned_object_wakes_its_owner_behind_any_change_predicate(
    manager, client, namespace, gadgets
):
    changes = [predicates.generation_changed, predicates.labels_changed, predicates.annotations_changed]
    changes += [predicates.resource_version_changed, predicates.changed(lambda obj: obj.data)]
    spies = [Spy() for _ in changes]
    for number, (predicate, spy) in enumerate(zip(changes, spies, strict=True)):
        manager.controller(Gadget, name=f"c{number}").owns(ConfigMap, predicates=[predicate]).complete(spy.reconcile)
    owned = await client.ensure(config_map(namespace), owner=await client.create(gadget(namespace)))
    async with manager:
        await settled(manager)
        for spy in spies:
            spy.keys.clear()
        await client.delete(owned)
        await settled(manager)
    assert [spy.names for spy in spies] == [["g"]] * len(spies)


async def test_objects_that_do_not_fit_in_the_list_and_the_watch_hold_up_no_other_and_recover(
    observed, client, namespace
):
    manager, done = observed(), set()

    async def reconcile(obj):
        done.add(obj.metadata.name)

    async def reported():
        events = await client.list(ctrlrt.GroupVersionKind("", "v1", "Event"), namespace=namespace)
        return {each["involvedObject"]["name"] for each in events if each["reason"] == "DecodeFailed"} == set(
            names(bad)
        )

    manager.controller(StrictGadget).complete_with_object(reconcile)
    bad = [await client.create(gadget(namespace, "bad-listed", size="large"))]
    await client.create(gadget(namespace, "listed"))
    async with manager:
        bad.append(await client.create(gadget(namespace, "bad-watched", size=[])))
        await client.create(gadget(namespace, "watched"))
        await eventually(lambda: done == {"listed", "watched"})
        await eventually(reported)
        assert await is_ready(manager)
        for obj in bad:
            obj.spec.size = 1
            await client.patch(obj)
        await eventually(lambda: len(done) == 4)


async def test_while_the_watch_lags_no_write_is_repeated_or_conflicts(observed, proxy, client, namespace):
    manager, runs = observed(), []

    async def reconcile(obj):
        await manager.client.ensure(config_map(namespace, color=obj.spec.color), owner=obj)
        obj.status.note = "done"
        await manager.client.patch_status(obj)
        runs.append(obj)
        return ctrlrt.Result(requeue_after=0.001) if len(runs) < 5 else None

    finalizer = ctrlrt.Finalizer("example.com/lag", Spy().reconcile)
    manager.controller(Gadget).owns(ConfigMap).complete_with_object(reconcile, finalizer=finalizer)
    await client.create(gadget(namespace, color="red"))
    lag = []

    async def hold_watches():
        lag.append(proxy.when(watch=True).hold())

    manager.on_start(hold_watches)
    async with manager:
        await eventually(lambda: len(runs) >= 5)
        lag[0].end()
        await settled(manager)
    assert lag[0].hits > 0
    assert [each.status for each in proxy.writes()] == [200, 201, 200]


async def test_a_cached_read_of_a_forbidden_kind_raises_at_once_with_the_verb_and_resource(observed, proxy, account):
    async with observed(proxy.kubeconfig_for(token=account.token), clock=ManualClock()) as manager:
        with pytest.raises(ctrlrt.Forbidden, match='cannot list resource "configmaps"'):
            await manager.client.list(ConfigMap)
