"""Large replies over links that are slow, that cut them short, or that are busy with our own requests."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

import ctrlrt
from ctrlrt import Config, TransportError
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._client.listing import Progress
from ctrlrt._http import compression, connection, rest
from ctrlrt._http import pools as http
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ManualClock, eventually
from tests.http.servers import serve


@pytest.fixture
def maps(control_plane, namespace):
    """Eight ConfigMaps of 20 kB, which is enough for the server to compress their list."""
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for number in range(8):
        control_plane.request("POST", path, {"metadata": {"name": f"m{number}"}, "data": {"text": "x" * 20_000}})
    return path


def limits(proxy):
    return [int(request.query["limit"]) for request in proxy.seen("GET", "*/configmaps")]


async def test_a_reply_that_keeps_coming_outlasts_the_timeout_except_for_a_lease(proxied_rest, proxy, maps):
    proxy.when().throttle(80_000)
    reply = await proxied_rest.request("GET", maps, timeout=1)
    assert len(json.loads(reply.body)["items"]) == 8
    with pytest.raises(TransportError, match="timed out after 1 s"):
        await proxied_rest.request("GET", maps, timeout=1, pool="leases")


async def test_a_reply_that_stalls_half_way_times_out(connect):
    async def stall(request):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"half")
        await asyncio.Event().wait()

    async with serve(stall) as server:
        with pytest.raises(TransportError, match=r"timed out after 0\.2 s"):
            await connect(server=server).request("GET", "/", timeout=0.2)


async def test_waiting_for_a_slot_is_no_timeout(proxied_rest, proxy, monkeypatch):
    monkeypatch.setattr(http, "MAX_REQUESTS", 1)
    proxy.when(times=1).delay(1.5)
    first = asyncio.create_task(proxied_rest.request("GET", "/version"))
    await eventually(lambda: proxy.requests)
    assert (await proxied_rest.request("GET", "/version", timeout=1)).status == (await first).status == 200


@pytest.mark.parametrize(("disabled", "encoding"), [(False, "gzip"), (True, None)])
async def test_a_large_list_is_compressed_unless_that_is_disabled(connect, control_plane, maps, disabled, encoding):
    own = {"server": control_plane.server, "ca_file": control_plane.ca_file, "token": control_plane.token}
    reply = await connect(**own, disable_compression=disabled).request("GET", maps)
    assert (reply.headers.get("Content-Encoding"), len(json.loads(reply.body)["items"])) == (encoding, 8)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (gzip.compress(b"x" * 100)[:-4], "damaged or ended early"),
        (b"plain", "damaged or ended early"),
        (gzip.compress(b"x" * 2000), "over the limit"),
        (b"x" * 2000, "over the limit"),
    ],
    ids=["cut", "not gzip", "too large inflated", "too large as sent"],
)
async def test_a_damaged_or_oversized_reply_is_refused(connect, monkeypatch, body, problem):
    async def answer(request):
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    for module in (compression, connection):
        monkeypatch.setattr(module, "MAX_BODY_BYTES", 1000)
    async with serve(answer) as server:
        with pytest.raises(TransportError, match=problem):
            await connect(server=server).request("POST", "/")


async def test_other_tasks_run_while_a_reply_is_inflated():
    task, turns = asyncio.create_task(compression.inflate(gzip.compress(bytes(8 << 20)))), 0
    while not task.done():
        turns += 1
        await asyncio.sleep(0)
    assert turns >= 8
    assert task.result() == bytes(8 << 20)


async def test_a_page_that_is_cut_is_asked_for_again_smaller(proxy, maps, namespace, monkeypatch):
    monkeypatch.setattr(rest, "RESET_DELAY", rest.DEFAULT_TIMEOUT)
    proxy.when("GET", maps, times=3).cut()
    async with ctrlrt.Client(Config.load(proxy.kubeconfig)) as client:
        listed = await client.list(ConfigMap, namespace=namespace)
    assert [each.metadata.name for each in listed] == [f"m{number}" for number in range(8)]
    assert limits(proxy) == [500, 125, 31, 7, 7]


async def test_after_a_failed_list_the_next_has_smaller_pages_which_grow_again(proxy, maps, namespace):
    proxy.when("GET", maps, times=1).answer(504)
    async with ctrlrt.Client(Config.load(proxy.kubeconfig)) as client:
        with pytest.raises(ctrlrt.ServerError):
            await client.list(ConfigMap, namespace=namespace)
        for _ in range(4):
            assert len(await client.list(ConfigMap, namespace=namespace)) == 8
    assert limits(proxy) == [500, 125, 250, 500, 500]


async def test_a_first_sync_that_makes_progress_outlasts_the_sync_timeout(proxy, maps, namespace):
    clock, reconciled = ManualClock(), []
    manager = ctrlrt.Manager(Config.load(proxy.kubeconfig), namespaces=[namespace], clock=clock, cache_sync_timeout=3)

    async def reconcile(obj):
        reconciled.append(obj)

    def progress():
        return [
            part.collection.progress.at
            for informer in cluster_internals(manager.cluster).informers
            for part in informer.partitions
        ]

    manager.controller(ConfigMap).complete(reconcile)
    slow = proxy.when("GET", maps, watch=False).throttle(1000)
    proxy.when("GET", maps, watch=True, times=1).answer(422)
    running = asyncio.create_task(manager.run())
    try:
        for _ in range(5):
            await eventually(lambda: progress() == [clock.monotonic()])
            await clock.advance(2)
        slow.end()
        await eventually(lambda: len(reconciled) == 8)
    finally:
        manager._lifecycle.stop()
        await running


def test_a_list_that_fails_where_the_last_did_has_made_no_progress():
    progress = Progress()
    for now in (1, 2):
        progress.note("bytes", 100, now)
        assert progress.at == now
        progress.end()
    assert progress.at == 1
