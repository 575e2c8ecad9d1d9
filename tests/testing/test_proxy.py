import asyncio
import json
import ssl

import aiohttp
import anyio
import pytest

from ctrlrt.testing import FaultProxy, eventually, program_path


@pytest.fixture
async def proxy(control_plane):
    async with FaultProxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
async def http(proxy, control_plane):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=control_plane.ca_file))
    headers = {"Authorization": f"Bearer {control_plane.token}"}
    async with aiohttp.ClientSession(proxy.server, connector=connector, headers=headers, read_bufsize=2**20) as session:
        yield session


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def stored(control_plane, maps):
    return lambda: [item["metadata"]["name"] for item in control_plane.request("GET", maps)["items"]]


@pytest.fixture
async def watch(http, maps):
    async with http.get(maps, params={"watch": "true", "resourceVersion": "0"}) as reply:
        yield reply.content


@pytest.fixture
def create(http, maps):
    async def create(name, **fields):
        async with http.post(maps, json={"metadata": {"name": name}, **fields}) as reply:
            await reply.read()
            return reply.status

    return create


async def next_name(watch):
    return json.loads(await watch.readline())["object"]["metadata"]["name"]


async def test_requests_and_long_events_are_relayed_and_recorded(proxy, watch, create, maps):
    assert await create("a", data={"big": "x" * 900_000}) == 201
    assert await create("a") == 409
    assert await next_name(watch) == "a"
    first, second = proxy.writes("*/configmaps")
    assert (first.method, first.path, first.content_type, first.status) == ("POST", maps, "application/json", 201)
    assert second.json() == {"metadata": {"name": "a"}}
    assert [request.query["resourceVersion"] for request in proxy.seen(watch=True)] == ["0"]
    assert "Bearer" not in repr(proxy.requests)


async def test_the_callers_own_token_reaches_the_server(proxy):
    async def kubectl(kubeconfig):
        command = [program_path("kubectl"), "--kubeconfig", kubeconfig, "get", "--raw", "/api"]
        return await anyio.run_process(command, check=False)

    assert b"APIVersions" in (await kubectl(proxy.kubeconfig)).stdout
    assert b"Unauthorized" in (await kubectl(proxy.kubeconfig_for(token="wrong"))).stderr


async def test_faults_strike_only_what_was_chosen_and_oldest_first(proxy, http, create, maps, stored):
    first = proxy.when("POST", "*/configmaps", times=2).answer(429)
    proxy.when("post", times=1).answer(500)
    others = [proxy.when(path="*/secrets").reset(), proxy.when(watch=True).reset()]
    assert (await http.get(maps)).status == 200
    assert [await create(name) for name in "abcd"] == [429, 429, 500, 201]
    assert stored() == ["d"]
    assert [fault.hits for fault in (first, *others)] == [2, 0, 0]


async def test_an_answer_can_have_any_body_and_headers(proxy, http, maps):
    with proxy.when().answer(502, "<html>", {"content-type": "text/html", "Retry-After": "3"}):
        reply = await http.get(maps)
        assert (reply.status, reply.content_type, reply.headers["Retry-After"]) == (502, "text/html", "3")
        assert await reply.text() == "<html>"
    with proxy.when().answer(403):
        assert (await (await http.get(maps)).json())["reason"] == "Forbidden"
    assert (await http.get(maps)).status == 200


async def test_a_header_may_be_a_number(proxy, http, maps):
    proxy.when().answer(429, headers={"Retry-After": 3})
    async with http.get(maps) as reply:
        assert (reply.status, reply.headers["Retry-After"]) == (429, "3")


@pytest.mark.parametrize("status", [204, 304])
async def test_a_status_that_has_no_body_leaves_the_connection_usable(proxy, http, maps, status):
    proxy.when(times=1).answer(status)
    assert [(await http.get(maps)).status for _ in range(2)] == [status, 200]


@pytest.mark.parametrize("method", ["*/configmaps", "*", ""])
async def test_a_path_in_place_of_the_method_is_refused_rather_than_never_matched(proxy, method):
    with pytest.raises(ValueError, match="path="):
        proxy.when(method)


async def test_a_reset_write_does_not_land_but_one_whose_reply_is_dropped_does(proxy, create, stored):
    with proxy.when("POST").reset(), pytest.raises(aiohttp.ClientOSError, match="reset"):
        await create("a")
    with proxy.when("POST").drop_reply(), pytest.raises(aiohttp.ClientOSError, match="reset"):
        await create("b")
    assert stored() == ["b"]


@pytest.mark.parametrize("reset", [FaultProxy.reset_connections, lambda proxy: proxy.when(times=1).reset()])
async def test_a_reset_reaches_open_watches(proxy, watch, create, reset):
    reset(proxy)
    with pytest.raises(aiohttp.ClientPayloadError):
        await watch.readline()
    assert await create("a") == 201


@pytest.mark.parametrize("silence", [FaultProxy.silence_connections, lambda proxy: proxy.when(times=1).silence()])
async def test_a_silenced_watch_stays_open_and_tells_nothing(proxy, watch, http, create, maps, silence):
    silence(proxy)
    await create("a")
    async with http.get(maps, params={"watch": "true", "resourceVersion": "0"}) as fresh:
        assert await next_name(fresh.content) == "a"
    assert (watch.read_nowait(), watch.at_eof()) == (b"", False)


async def test_a_silenced_pooled_connection_swallows_the_next_request(proxy, create, stored):
    await create("a")
    proxy.silence_connections()
    swallowed = asyncio.create_task(create("b"))
    await eventually(lambda: len(proxy.writes()) == 2)
    assert await create("c") == 201
    assert stored() == ["a", "c"]
    assert swallowed.cancel()


async def test_connections_are_refused_until_the_block_is_left(proxy, create):
    async with proxy.refusing_connections():
        with pytest.raises(aiohttp.ClientConnectorError) as refusal:
            await create("a")
    assert isinstance(refusal.value.os_error, ConnectionRefusedError)
    assert await create("a") == 201


async def test_a_delayed_request_is_overtaken(proxy, create, stored):
    with proxy.when("POST", times=1).delay() as fault:
        slow = asyncio.create_task(create("a"))
        await eventually(lambda: fault.hits)
        await create("b")
        assert stored() == ["b"]
    assert await slow == 201
    with proxy.when().delay(0.01) as fault:
        assert (await create("c"), fault.hits) == (201, 1)


async def test_held_events_arrive_in_order_when_released(proxy, watch, create):
    with proxy.when(watch=True).hold() as fault:
        await create("a")
        await eventually(lambda: fault.hits)
        await create("b")
        assert watch.read_nowait() == b""
    assert [await next_name(watch), await next_name(watch)] == ["a", "b"]


async def test_a_cut_breaks_a_watch(proxy, watch, create):
    proxy.when(watch=True).cut()
    await create("a")
    with pytest.raises(aiohttp.ClientPayloadError):
        await watch.read()


async def test_a_clean_cut_ends_a_watch_in_the_middle_of_a_line(proxy, watch, create):
    proxy.when(watch=True).cut(cleanly=True)
    await create("a")
    half = await watch.read()
    assert half.startswith(b'{"type":"ADDED"')
    assert b"\n" not in half


async def test_expiry_reaches_open_watches_new_ones_and_next_pages(proxy, watch, http, maps):
    proxy.when().expire()
    for stream in (watch, (await http.get(maps, params={"watch": "1"})).content):
        event = json.loads(await stream.read())
        assert (event["type"], event["object"]["code"], event["object"]["reason"]) == ("ERROR", 410, "Expired")
    assert (await http.get(maps, params={"continue": "x"})).status == 410
    assert (await http.get(maps)).status == 200


async def test_a_repeated_header_is_relayed_each_time(http, maps):
    async with http.post(maps, json={"metadata": {"name": "a"}, "one": 1, "two": 2}) as reply:
        assert len(reply.headers.getall("Warning")) == 2


async def test_a_throttled_reply_trickles_and_comes_whole_once_the_fault_ends(proxy, http, maps, create):
    await create("large", data={"text": "x" * 100_000})
    with proxy.when().throttle(200):
        reply = await http.get(maps)
        first = await reply.content.readany()
    assert 0 < len(first) < 50_000
    assert json.loads(first + await reply.content.read())["items"][0]["data"] == {"text": "x" * 100_000}


async def test_a_fault_after_some_writes_spares_those_and_all_reads(proxy, http, maps):
    fault = proxy.after_writes(2).answer(503)
    statuses = [(await http.post(maps, json={"metadata": {"name": name}})).status for name in "abcd"]
    assert (statuses, fault.hits) == ([201, 201, 503, 503], 2)
    assert (await http.get(maps)).status == 200
