import asyncio
import itertools
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlrt import ApiError, Gone, TransportError
from ctrlrt._client.listing import EventStream, UnreadableEvent

events = st.fixed_dictionaries(
    {
        "type": st.sampled_from(["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]),
        "object": st.fixed_dictionaries({"metadata": st.just({"resourceVersion": "1"}), "text": st.text()}),
    }
)
cuts = st.lists(st.integers(0, 400), max_size=12)
GOOD = {"type": "ADDED", "object": {"metadata": {"name": "a"}}}


def line(event):
    return json.dumps(event, ensure_ascii=False).encode() + b"\n"


def read(data, at=()):
    """The events in `data` when it arrives cut at these places, and the fault that ended them."""

    async def chunks():
        for start, end in itertools.pairwise([0, *sorted(at), None]):
            yield data[start:end]

    async def collect():
        seen = []
        try:
            async for batch in EventStream(chunks()):
                seen += [
                    {"type": event.type, "object": json.loads(msgspec.json.encode(event.object))} for event in batch
                ]
        except (TransportError, ApiError) as error:
            return seen, error
        return seen, None

    return asyncio.run(collect())


@given(st.lists(events, max_size=5), cuts, st.sampled_from([b"\n", b"\r\n", b"\n\n"]))
def test_events_do_not_depend_on_how_the_stream_is_cut(sent, at, ending):
    assert read(b"".join(line(event)[:-1] + ending for event in sent), at) == (sent, None)


@given(st.lists(events, max_size=3), events, st.integers(1, 30), cuts)
def test_a_stream_cut_mid_line_gives_every_whole_event_and_then_a_fault_that_allows_resuming(sent, last, short, at):
    seen, fault = read(b"".join(map(line, [*sent, last]))[:-short], at)
    assert (seen, type(fault)) == (sent, TransportError)


@given(st.integers(0, 60), st.integers(0, 9), st.binary() | st.text('{}[]":,\\\n1a').map(str.encode), cuts)
def test_any_damage_gives_the_events_before_it_and_then_events_or_a_typed_fault(start, length, junk, at):
    damaged = line(GOOD)[:start] + junk + line(GOOD)[start + length :]
    seen, _ = read(line(GOOD) + damaged + line(GOOD), at)
    assert seen[0] == GOOD
    assert {event["type"] for event in seen} == {"ADDED"}


@pytest.mark.parametrize(
    "bad",
    [
        b"<html>",
        b"{}",
        b'{"type": "ADDED", "object": null}',
        b'{"type": "REMOVED", "object": {}}',
        b'{"type": "ADDED", "object": {"\xff": 1}}',
        pytest.param(b'{"type": "ADDED", "object": {"a": ' + b"[" * 100_000 + b"}}", id="deep"),
    ],
)
def test_a_line_that_is_no_event_ends_the_stream(bad):
    seen, fault = read(line(GOOD) + bad + b"\n" + line(GOOD))
    assert (seen, type(fault)) == ([GOOD], UnreadableEvent)


def test_an_error_event_is_raised_after_the_events_before_it():
    error = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"}}
    seen, fault = read(line(GOOD) + line(error) + line(GOOD))
    assert (seen, type(fault), str(fault)) == ([GOOD], Gone, "too old")


def test_a_large_event_is_read_and_an_endless_line_is_refused(monkeypatch):
    large = {"type": "ADDED", "object": {"data": "x" * (5 << 20)}}
    at = range(0, 5 << 20, 1 << 16)
    assert read(line(large), at) == ([large], None)
    monkeypatch.setattr("ctrlrt._client.listing.MAX_EVENT_BYTES", 1 << 20)
    assert "over the limit of 1 MiB" in str(read(line(large), at)[1])
