"""Streaming lists, against a script of what a real server cannot be made to send."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually
from tests.kinds import Spy, names

END = {"resourceVersion": "20", "annotations": {"k8s.io/initial-events-end": "true"}}


def event(kind, name, version, uid="u"):
    return kind, {"name": name, "namespace": "n", "uid": uid + name, "resourceVersion": version}


def error(code, reason):
    return "ERROR", {"kind": "Status", "code": code, "reason": reason, "message": reason}


class Script:
    """Each watch request plays the next list of events. A number refuses it, and the last stays open."""

    def __init__(self):
        self.watches, self.listed, self.queries = [], [], []

    async def config_maps(self, request):
        self.queries.append(dict(request.query))
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "30"}, "items": self.listed})
        events = self.watches.pop(0) if self.watches else []
        if isinstance(events, int):
            return web.Response(status=events)
        response = web.StreamResponse()
        await response.prepare(request)
        for kind, body in events:
            line = {"type": kind, "object": body if kind == "ERROR" else {"metadata": body}}
            await response.write(json.dumps(line).encode() + b"\n")
        if not self.watches:
            await asyncio.Event().wait()
        return response

    @property
    def steps(self):
        return [
            "stream"
            if "sendInitialEvents" in query
            else f"watch {query['resourceVersion']}"
            if "watch" in query
            else "list"
            for query in self.queries
            if "fieldSelector" not in query
        ]


class Hurried(ctrlrt.Clock):
    async def sleep(self, seconds):
        await super().sleep(0 if seconds < 100 else seconds)


@pytest.fixture
async def scripted():
    script, app = Script(), web.Application()

    def answer(body):
        async def handle(_):
            return web.json_response(body)

        return handle

    app.router.add_get("/version", answer({"gitVersion": "v1.34.0"}))
    app.router.add_get(
        "/api/v1", answer({"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": True}]})
    )
    app.router.add_get("/api/v1/configmaps", script.config_maps)
    async with TestServer(app) as server:
        manager, spy = ctrlrt.Manager(ctrlrt.Config(server=str(server.make_url(""))), clock=Hurried()), Spy()
        spy.watch(manager, ConfigMap)
        yield script, manager, spy


async def test_a_streaming_list_becomes_the_watch_and_resumes_from_its_last_event(scripted):
    script, manager, spy = scripted
    initial = [event("ADDED", "b", "19"), event("ADDED", "a", "3"), ("BOOKMARK", END)]
    script.watches = [[*initial, event("MODIFIED", "a", "21"), ("BOOKMARK", {"resourceVersion": "25"})], []]
    async with manager:
        await eventually(lambda: script.steps == ["stream", "watch 25"])
        assert names(await manager.client.list(ConfigMap)) == ["a", "b"]
    assert spy.history == [("create", "b"), ("create", "a"), ("update", "a")]
    assert [each.initial for each in spy.events] == [True, True, False]
    assert "resourceVersion" not in script.queries[0]


@pytest.mark.parametrize(
    "first",
    [[event("ADDED", "ghost", "3")], [event("ADDED", "ghost", "3"), error(500, "InternalError")], 422],
    ids=["no end bookmark", "an error event", "refused"],
)
async def test_a_server_that_cannot_stream_lists_is_asked_for_a_plain_one(scripted, first):
    script, manager, spy = scripted
    script.watches, script.listed = [first, []], [{"metadata": event("", "a", "5")[1]}]
    async with manager:
        await eventually(lambda: script.steps == ["stream", "list", "watch 30"])
    assert spy.history == [("create", "a")]


async def test_a_busy_server_is_asked_to_stream_again(scripted):
    script, manager, _ = scripted
    script.watches = [429, [("BOOKMARK", END)]]
    async with manager:
        assert await manager.client.list(ConfigMap) == []
    assert script.steps == ["stream", "stream"]


async def test_a_relist_announces_only_what_changed_and_a_new_uid_as_a_new_object(scripted):
    script, manager, spy = scripted
    before = [event("ADDED", name, "5") for name in ("same", "edited", "gone", "replaced")]
    after = [
        before[0],
        event("ADDED", "edited", "21"),
        event("ADDED", "replaced", "22", "new"),
        event("ADDED", "z", "23"),
    ]
    script.watches = [[*before, ("BOOKMARK", END), error(410, "Expired")], [*after, ("BOOKMARK", END)]]
    async with manager:
        await eventually(lambda: ("create", "z") in spy.history)
    assert script.steps == ["stream", "stream"]
    assert [(each.type, each.request.name, each.final_state_unknown, each.initial) for each in spy.events[4:]] == [
        ("delete", "gone", True, False),
        ("update", "edited", False, False),
        ("delete", "replaced", True, False),
        ("create", "replaced", False, False),
        ("create", "z", False, False),
    ]


@pytest.mark.parametrize("odd", [("ADDED", {"name": 5}), ("ADDED", {}), ("SURPRISE", {"name": "a"})])
async def test_an_event_that_cannot_be_read_is_got_past_by_a_new_list(scripted, odd):
    script, manager, spy = scripted
    script.watches = [[("BOOKMARK", END), odd], [event("ADDED", "a", "21"), ("BOOKMARK", END)]]
    async with manager:
        await eventually(lambda: spy.history == [("create", "a")])
    assert script.steps == ["stream", "stream"]
