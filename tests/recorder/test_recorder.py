import asyncio

import pytest
from structlog.testing import capture_logs

from ctrlrt import Config, Unstructured, WiringError
from ctrlrt._http.rest import Rest
from ctrlrt._recorder.sink import EventSink
from ctrlrt._telemetry.clock import Clock
from ctrlrt.testing import FaultProxy, ManualClock, eventually

SERIES = "events.k8s.io/v1"
both_apis = pytest.mark.parametrize("api", ["v1", SERIES])


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def proxy(control_plane):
    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
async def sink(proxy, clock):
    rest = Rest(Config.load(proxy.kubeconfig), clock=Clock())
    yield EventSink(rest, clock)
    await rest.aclose()


@pytest.fixture
async def running(sink):
    task = asyncio.create_task(sink.run())
    yield
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.fixture
def obj(namespace):
    return thing("web", namespace)


@pytest.fixture
def stored(control_plane, namespace):
    """Events of both APIs, as core/v1 shows them."""
    return lambda: control_plane.request("GET", f"/api/v1/namespaces/{namespace}/events")["items"]


def thing(name, namespace):
    metadata = {"name": name, "namespace": namespace, "uid": "u-1", "resourceVersion": "1"}
    return Unstructured(api_version="example.com/v1", kind="Thing", metadata=metadata)


def counts(events):
    return [event.get("series", event).get("count", 1) for event in events]


@both_apis
async def test_an_event_is_written_in_the_background(sink, running, obj, stored, namespace, api):
    sink.recorder("example.com/web", api=api).warning(obj, "Failed", "no", action="Sync", related=thing("b", namespace))
    [event] = await eventually(stored)
    assert (event["type"], event["reason"], event["message"], event["action"]) == ("Warning", "Failed", "no", "Sync")
    assert (event["reportingComponent"], event["related"]["name"]) == ("example.com/web", "b")
    assert event["involvedObject"] == {"apiVersion": "example.com/v1", "kind": "Thing"} | obj.metadata.to_dict()


@both_apis
@pytest.mark.parametrize("name", ["system:node:A_b", "x" * 253, "a.-.b-", "日本"])
async def test_any_name_and_any_text_is_accepted_by_the_server(sink, stored, namespace, api, name):
    sink.recorder("w" * 63, api=api).normal(thing(name, namespace), "R" * 500, "\ud800" + "é" * 50_000)
    await sink.flush()
    [event] = stored()
    assert event["involvedObject"]["name"] == name
    assert event["message"].endswith("é...")


@both_apis
async def test_an_event_about_a_cluster_scoped_object_goes_to_the_default_namespace(
    sink, control_plane, namespace, api
):
    sink.recorder("web", api=api).normal(thing(namespace, ""), "Synced", "fine")
    await sink.flush()
    path = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={namespace}"
    assert counts(control_plane.request("GET", path)["items"]) == [1]


@both_apis
async def test_repeats_are_counted_across_edits_and_after_the_server_expired_the_event(
    sink, obj, stored, control_plane, namespace, api
):
    for count in (1, 2, 3):
        obj.metadata.resource_version = str(count)
        sink.recorder("web", api=api).normal(obj, "Synced", "fine")
        await sink.flush()
        assert counts(stored()) == [count]
        if count == 2:
            control_plane.request("DELETE", f"/api/v1/namespaces/{namespace}/events")


async def test_the_tenth_similar_message_within_ten_minutes_starts_a_combined_event(sink, obj, stored, clock):
    for number in range(12):
        sink.recorder("web").normal(obj, "Scaled", str(number))
    await clock.advance(601)
    sink.recorder("web").normal(obj, "Scaled", "later")
    await sink.flush()
    assert [event["message"] for event in stored()] == [*"012345678", "(combined from similar events): 11", "later"]
    assert counts(stored())[9] == 3


async def test_spam_is_cut_to_25_and_then_one_in_five_minutes_but_still_counted(sink, obj, stored, clock):
    recorder = sink.recorder("web")
    for _ in range(25):
        recorder.normal(obj, "Synced", "fine")
    await sink.flush()
    await clock.advance(299)
    recorder.normal(obj, "Synced", "fine")
    recorder.warning(obj, "Failed", "has its own allowance")
    await sink.flush()
    assert counts(stored()) == [25, 1]
    await clock.advance(2)
    recorder.normal(obj, "Synced", "fine")
    await sink.flush()
    assert counts(stored()) == [27, 1]


async def test_a_series_is_written_at_two_every_half_hour_and_when_it_goes_quiet(
    sink, running, obj, stored, clock, proxy
):
    recorder = sink.recorder("web", api=SERIES)

    async def written(*expected):
        await eventually(lambda: counts(stored()) == list(expected))
        await clock.wait_for_timer()

    for count in (1, 2):
        recorder.normal(obj, "Synced", f"the message {count} is not compared")
        await written(count)
    for _ in range(6):
        await clock.advance(299)
        recorder.normal(obj, "Synced", "fine")
    await clock.advance(36)
    await written(8)
    recorder.normal(obj, "Synced", "fine")
    await clock.advance(390)
    await eventually(lambda: counts(stored()) == [9])
    assert len(proxy.writes()) == 4
    recorder.normal(obj, "Synced", "fine")
    await written(9, 1)


@both_apis
async def test_a_lost_reply_makes_no_second_event(sink, running, obj, stored, clock, proxy, api):
    proxy.when("POST", times=1).drop_reply()
    recorder = sink.recorder("web", api=api)
    recorder.normal(obj, "Synced", "fine")
    pause = await clock.wait_for_timer()
    recorder.normal(obj, "Synced", "fine")
    await clock.advance(pause)
    await eventually(lambda: counts(stored()) == [2])
    assert [request.method for request in proxy.writes()] == ["POST", "POST", "PATCH"]


async def test_no_answer_gets_twelve_tries_about_ten_seconds_apart(sink, running, obj, stored, clock, proxy):
    proxy.when("POST", times=12).reset()
    sink.recorder("web").normal(obj, "Lost", "")
    sink.recorder("web").normal(obj, "Next", "")
    for _ in range(11):
        pause = await clock.wait_for_timer()
        assert 7.5 <= pause <= 12.5
        await clock.advance(pause)
    assert [event["reason"] for event in await eventually(stored)] == ["Next"]
    assert len(proxy.writes()) == 13


async def test_a_rejection_is_logged_and_not_retried(sink, obj, stored, proxy):
    proxy.when("POST", times=1).answer(403)
    sink.recorder("web").normal(obj, "Refused", "")
    sink.recorder("web").normal(thing("web", "no-such-namespace"), "Expected", "")
    sink.recorder("web").normal(obj, "Next", "")
    with capture_logs() as logs:
        await sink.flush()
    assert [event["reason"] for event in stored()] == ["Next"]
    assert [line["event"] for line in logs if line["log_level"] == "warning"] == ["an event was rejected"]


async def test_flushing_gives_up_at_the_first_silence_and_keeps_the_events(sink, obj, stored, proxy):
    for reason in "AB":
        sink.recorder("web").normal(obj, reason, "")
    with proxy.when().reset() as fault:
        await sink.flush()
    await sink.flush()
    assert (fault.hits, counts(stored())) == (1, [1, 1])


@both_apis
async def test_overflow_drops_events_with_one_warning_and_bounded_memory(sink, api):
    recorder, obj = sink.recorder("web", api=api), thing("", "default")
    with capture_logs() as logs:
        for number in range(4200):
            obj.metadata.name = str(number)
            recorder.normal(obj, "Synced", "fine")
    assert [line["limit"] for line in logs] == [len(sink._pending)] == [1000]
    assert len(sink._series) + len(sink._core._events) == 4096


async def test_recording_never_fails_a_reconcile(sink):
    with capture_logs() as logs:
        sink.recorder("web").normal(None, "Synced", "fine")
    assert [line["event"] for line in logs] == ["could not record an event"]


@pytest.mark.parametrize(("name", "api"), [("web", "v2"), ("two words", SERIES)])
async def test_a_recorder_that_the_server_would_refuse_is_a_wiring_error(sink, name, api):
    with pytest.raises(WiringError, match="recorder"):
        sink.recorder(name, api=api)
