import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._http import pools as http
from ctrlrt._http.guard import write_guard
from ctrlrt._http.status import api_error
from ctrlrt.testing import eventually
from tests.http.servers import serve

BODY = b'{"metadata": {"name": "a"}}'
WRITES = ["POST", "PUT", "PATCH", "DELETE"]


@pytest.fixture
def maps(namespace):
    return f"/api/v1/namespaces/{namespace}/configmaps"


@pytest.fixture
def pauses(clock, monkeypatch):
    """The pauses between retries, which take no time."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)
        await clock.advance(seconds)

    monkeypatch.setattr(clock, "sleep", sleep)
    return taken


class Lease:
    held = True

    def check(self):
        if not self.held:
            raise ctrlrt.LeaseLost("the lease has run out")

    @contextlib.contextmanager
    def guarding(self):
        token = write_guard.set(self.check)
        try:
            yield
        finally:
            write_guard.reset(token)


@pytest.mark.parametrize("code", [429, 500, 503])
async def test_retry_after_is_honoured_whatever_the_verb_and_body(proxied_rest, proxy, pauses, maps, code):
    proxy.when(times=1).answer(code, "<html>busy</html>", {"Retry-After": "7"})
    proxy.when(times=2).answer(code, headers={"Retry-After": "2"})
    assert (await proxied_rest.request("POST", maps, BODY)).status == 201
    assert pauses == [7, 2, 2]


@pytest.mark.parametrize(("seconds", "requests"), [(0, 11), (10, 4), (3600, 1)])
async def test_retries_end_after_ten_or_at_the_timeout(proxied_rest, proxy, pauses, seconds, requests):
    proxy.when().answer(429, headers={"Retry-After": str(seconds)})
    with pytest.raises(ctrlrt.TooManyRequests) as caught:
        await proxied_rest.request("GET", "/version")
    assert (len(proxy.requests), caught.value.retry_after) == (requests, seconds)


@pytest.mark.parametrize(
    ("code", "retry_after"), [(429, ""), (500, ""), (503, "Fri, 31 Dec 2100 23:59:59 GMT"), (503, "-1"), (409, "1")]
)
async def test_nothing_else_is_retried(proxied_rest, proxy, pauses, code, retry_after):
    proxy.when().answer(code, headers={"Retry-After": retry_after} if retry_after else {})
    with pytest.raises(ctrlrt.ApiError) as caught:
        await proxied_rest.request("GET", "/version")
    assert (len(proxy.requests), caught.value.code) == (1, code)


async def test_a_read_is_repeated_a_second_after_a_reset_or_a_cut(proxied_rest, proxy, pauses):
    proxy.when(times=1).reset()
    proxy.when(times=1).cut()
    assert "gitVersion" in json.loads((await proxied_rest.request("GET", "/version")).body)
    assert (pauses, len(proxy.requests)) == ([1, 1], 3)


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize("fault", ["drop_reply", "cut"])
async def test_a_write_whose_outcome_is_unknown_is_never_resent(proxied_rest, proxy, pauses, maps, method, fault):
    # HTTP libraries tend to resend on a connection that it had used before.
    await proxied_rest.request("GET", "/version")
    getattr(proxy.when(method, times=1), fault)()
    with pytest.raises(ctrlrt.TransportError, match="reset or ended early"):
        await proxied_rest.request(method, f"{maps}/a", BODY)
    assert len(proxy.writes()) == 1


async def test_the_servers_refusals_are_typed(proxied_rest, maps):
    await proxied_rest.request("POST", maps, BODY)
    for kind, method, path, body in [
        (ctrlrt.AlreadyExists, "POST", maps, BODY),
        (ctrlrt.Conflict, "PUT", f"{maps}/a", b'{"metadata": {"name": "a", "resourceVersion": "1"}}'),
        (ctrlrt.NotFound, "GET", f"{maps}/b", None),
        (ctrlrt.BadRequest, "POST", maps, b"{"),
        (ctrlrt.Forbidden, "DELETE", "/api/v1/namespaces/default?dryRun=All", None),
        (ctrlrt.Invalid, "POST", maps, b'{"metadata": {"name": "A"}}'),
    ]:
        with pytest.raises(kind) as caught:
            await proxied_rest.request(method, path, body)
    assert caught.value.causes[0][:2] == ("FieldValueInvalid", "metadata.name")


statuses = st.recursive(
    st.none() | st.integers() | st.booleans() | st.text() | st.sampled_from(["Status", "Expired"]),
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(
            st.sampled_from(["kind", "code", "reason", "message", "details", "causes", "retryAfterSeconds"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.sampled_from([0, 410, 503]), st.binary() | statuses.map(lambda s: json.dumps(s).encode()), st.text())
def test_any_body_makes_an_error_with_a_message(code, body, retry_after):
    error = api_error(code, body, retry_after)
    assert str(error)
    assert error.code == code or not code
    assert error.retry_after is None or error.retry_after >= 0


async def test_each_warning_is_logged(connect, control_plane, maps):
    rest = connect(ctrlrt.Config.load(control_plane.kubeconfig))
    body = json.dumps({"metadata": {"name": "a"}} | {f"f{number}": 1 for number in range(90)}).encode()
    with capture_logs() as logs:
        await rest.request("POST", f"{maps}?fieldValidation=Warn", body)
    assert {line["warning"] for line in logs} == {f'unknown field "f{number}"' for number in range(90)}


async def test_a_watch_logs_its_warning_once(proxied_rest):
    with capture_logs() as logs:
        for _ in range(2):
            async with proxied_rest.stream("/api/v1/endpoints?watch=true&resourceVersion=0", read_timeout=30):
                pass
    assert ["deprecated" in line["warning"] for line in logs] == [True]


async def test_a_refused_watch_raises_with_its_retry_after(proxied_rest, proxy):
    proxy.when().answer(429, "slow down", {"Retry-After": "3"})
    with pytest.raises(ctrlrt.TooManyRequests, match="slow down") as caught:
        async with proxied_rest.stream("/api/v1/namespaces?watch=true", read_timeout=30):
            pass
    assert caught.value.retry_after == 3


async def test_requests_are_counted(connect, proxy, pauses):
    metrics = ctrlrt.Metrics()
    proxy.when(times=1).reset()
    await connect(ctrlrt.Config.load(proxy.kubeconfig), metrics).request("GET", "/version")
    labels = {"method": "GET", "host": proxy.server.removeprefix("https://")}
    for code in ("<error>", "200"):
        assert metrics.get_sample_value("rest_client_requests_total", labels | {"code": code}) == 1


async def test_a_lost_lease_stops_writes_but_not_reads_or_lease_requests(proxied_rest, proxy, maps):
    lease = Lease()
    with lease.guarding():
        await proxied_rest.request("POST", maps, BODY)
        lease.held = False
        for method in WRITES:
            with pytest.raises(ctrlrt.LeaseLost):
                await proxied_rest.request(method, f"{maps}/a", BODY)
        await proxied_rest.request("GET", f"{maps}/a")
        await proxied_rest.request("DELETE", f"{maps}/a", pool="leases")
    assert [request.method for request in proxy.requests] == ["POST", "GET", "DELETE"]


async def test_the_guard_is_checked_before_each_retry(proxied_rest, proxy, maps, clock):
    lease = Lease()
    proxy.when(times=1).answer(429, headers={"Retry-After": "5"})
    with lease.guarding():
        write = asyncio.create_task(proxied_rest.request("POST", maps, BODY))
    await clock.wait_for_timer()
    lease.held = False
    await clock.advance(5)
    with pytest.raises(ctrlrt.LeaseLost):
        await write
    assert len(proxy.requests) == 1


@pytest.mark.parametrize("body", [BODY, None])
async def test_the_guard_is_checked_again_after_waiting_for_a_connection(connect, clock, monkeypatch, body):
    monkeypatch.setattr(http, "MAX_REQUESTS", 1)
    methods, release, lease = [], asyncio.Event(), Lease()

    async def handle(request):
        methods.append(request.method)
        await release.wait()
        return web.Response()

    async with serve(handle) as server:
        rest = connect(server=server)
        read = asyncio.create_task(rest.request("GET", "/"))
        await eventually(lambda: methods)
        with lease.guarding():
            write = asyncio.create_task(rest.request("DELETE", "/", body))
        await clock.advance(0)
        lease.held = False
        release.set()
        await read
        with pytest.raises(ctrlrt.LeaseLost):
            await write
        await rest.request("GET", "/")
    assert methods == ["GET", "GET"]
