import anyio
import pytest
from aiohttp import web

import ctrlrt
from ctrlrt.api.core.v1 import Service
from ctrlrt.testing import ManualClock, eventually
from ctrlrt_karmada.api.config import ResourceInterpreterWebhookConfiguration, ServiceReference
from ctrlrt_karmada.interpreter import InterpreterError
from ctrlrt_karmada.interpreter.webhooks import Hook, Webhooks, first_hook
from ctrlrt_karmada.interpreter.webhooks.calls import REPLY_LIMIT
from ctrlrt_karmada.interpreter.webhooks.routing import service_endpoint
from tests.karmada.interpreter.reports import items, template
from tests.karmada.interpreter.server import WebhookServer, encoded, patching, rule, webhook

WIDGET = template("example.com/v1 Widget", {"old": 1})


@pytest.fixture
async def server():
    async with WebhookServer() as server:
        yield server


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def webhooks(clock):
    async with Webhooks(None, clock) as webhooks:
        yield webhooks


def hook(server, timeout=None, versions=("v1alpha1",), **client_config):
    fields = {"timeoutSeconds": timeout, "interpreterContextVersions": versions}
    return Hook("config/hook", webhook(clientConfig=server.client_config | client_config, **fields))


def configuration(name, *webhooks):
    return ResourceInterpreterWebhookConfiguration(metadata={"name": name}, webhooks=list(webhooks))


@pytest.mark.parametrize(
    ("rules", "matches"),
    [
        ([rule()], True),
        ([rule(kind="Service"), rule("", "v1", "Pod", "AggregateStatus")], True),
        ([], False),
        ([rule(group="core")], False),
        ([rule(version="v2")], False),
        ([rule(kind="pod")], False),
        ([rule(operation="InterpretDependency")], False),
    ],
)
def test_rules(rules, matches):
    found = first_hook(
        [configuration("c", webhook(rules=rules))], ctrlrt.GroupVersionKind("", "v1", "Pod"), "AggregateStatus"
    )
    assert (found is not None) == matches


def test_the_first_by_joined_name_wins():
    configurations = [configuration("a", webhook("a")), configuration("a-b", webhook("z"), webhook("y"))]
    assert first_hook(configurations, Service.gvk, "AggregateStatus").name == "a-b/y"


async def test_the_request_is_the_one_that_karmada_sends(server, webhooks):
    assert await webhooks.status(hook(server, timeout=3), WIDGET, items({"n": 1})) == {"old": 1}
    [(url, body)] = server.requests
    assert url.path_qs == "/interpret?timeout=3s"
    assert body["request"].pop("uid")
    assert body == {
        "apiVersion": "config.karmada.io/v1alpha1",
        "kind": "ResourceInterpreterContext",
        "request": {
            "kind": {"group": "example.com", "version": "v1", "kind": "Widget"},
            "namespace": "n",
            "name": "w",
            "operation": "AggregateStatus",
            "object": WIDGET,
            "replicas": 0,
            "aggregatedStatus": [{"clusterName": "a", "status": {"n": 1}}],
        },
    }


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (patching({"op": "add", "path": "/status/new", "value": {}}), {"old": 1, "new": {}}),
        (patching({"op": "remove", "path": "/status"}), None),
        (patching(), {"old": 1}),
        (patching() | {"patch": encoded(None)}, {"old": 1}),
    ],
)
async def test_patches(server, webhooks, answer, expected):
    server.answer = answer
    assert await webhooks.status(hook(server), WIDGET, None) == expected
    assert WIDGET["status"] == {"old": 1}


async def test_dependencies_keep_their_order(server, webhooks):
    assert (await webhooks.dependencies(hook(server), WIDGET)).annotation() == "null"
    assert server.requests[0][1]["request"]["operation"] == "InterpretDependency"
    server.answer = {"dependencies": [{"apiVersion": "v1", "kind": "Secret", "name": name} for name in "za"]}
    assert [each.name for each in await webhooks.dependencies(hook(server), WIDGET)] == ["z", "a"]
    server.answer["dependencies"].append({"apiVersion": "v1", "kind": "Secret"})
    with pytest.raises(InterpreterError, match=r"response.dependencies\[2\] needs a name"):
        await webhooks.dependencies(hook(server), WIDGET)


async def test_bad_answers(server, webhooks):
    doubling = [{"op": "copy", "from": "", "path": f"/{number}"} for number in range(60)]
    for server.answer, message in [
        ({"uid": "another"}, "response.uid is not the request's"),
        ({"successful": False}, "response.status is required"),
        ({"successful": False, "status": {"code": 400, "message": "no"}}, "failed with code 400: no"),
        ({"successful": "yes"}, "response.successful must be true or false"),
        ({"patch": encoded([])}, "response.patchType must be JSONPatch"),
        (patching() | {"patchType": "MergePatch"}, "response.patchType must be JSONPatch"),
        ({"patchType": "JSONPatch"}, "response.patch is not the JSON"),
        (patching() | {"patch": "abc"}, "response.patch cannot be applied"),
        (patching() | {"patch": encoded({})}, "response.patch is not the JSON"),
        (patching({"op": "remove", "path": "/nothing"}), "response.patch cannot be applied"),
        (patching(*doubling), "copies more than"),
        (patching({"op": "replace", "path": "", "value": 1}), "must leave the object its kind"),
        (web.json_response({}), "response is required"),
        (web.Response(text="<html>"), "the answer is not the JSON"),
        (web.Response(text='{"a":' * 100_000), "the answer is not the JSON"),
        (web.Response(body=b" " * (REPLY_LIMIT + 1)), "larger than 4 MiB"),
        (web.Response(status=503), "HTTP status 503"),
        (web.Response(status=307, headers={"Location": "/elsewhere"}), "HTTP status 307"),
    ]:
        with pytest.raises(InterpreterError, match=f"^webhook config/hook: .*{message}"):
            await webhooks.status(hook(server), WIDGET, None)
    assert {url.path for url, _ in server.requests} == {"/interpret"}


async def test_nothing_is_sent_to_a_server_that_is_not_trusted_or_badly_described(server, webhooks):
    address = f"127.0.0.1:{server.port}"
    for broken, message in [
        (hook(server, caBundle=WebhookServer().ca_bundle), "certificate verify failed"),
        (hook(server, caBundle=""), "certificate verify failed"),
        (hook(server, url=f"https://localhost:{server.port}/hunter2"), "certificate verify failed"),
        (hook(server, caBundle=encoded(b"not PEM")), "caBundle is not"),
        (hook(server, caBundle="a"), "caBundle is not"),
        (hook(server, url=f"http://{address}"), "needs a service, or a url"),
        (hook(server, url=f"https://me:hunter2@{address}"), "needs a service, or a url"),
        (hook(server, url="https://["), "needs a service, or a url"),
        (hook(server, url=""), "needs a service, or a url"),
        (hook(server, versions=["v2"]), "must include v1alpha1"),
    ]:
        with pytest.raises(InterpreterError, match=message) as caught:
            await webhooks.dependencies(broken, WIDGET)
        assert "hunter2" not in str(caught.value)
    assert not server.requests


@pytest.mark.parametrize(("timeout", "seconds"), [(2, 2), (None, 10)])
async def test_timeouts(server, webhooks, clock, timeout, seconds):
    async def let_time_run_out():
        await eventually(lambda: server.requests)
        await clock.advance(seconds)

    server.gate = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(let_time_run_out)
        with pytest.raises(InterpreterError, match=f"no answer within {seconds} s"):
            await webhooks.dependencies(hook(server, timeout), WIDGET)


def endpoint(spec, **reference):
    service = spec and Service.from_dict({"metadata": {"namespace": "n", "name": "s"}, "spec": spec})
    return service_endpoint(ServiceReference(namespace="n", name="s", **reference), service)


@pytest.mark.parametrize(
    ("spec", "reference", "url"),
    [
        (None, {}, "https://s.n.svc/"),
        (None, {"port": 8443, "path": "/a b?c"}, "https://s.n.svc:8443/a%20b%3Fc"),
        ({"clusterIP": "2001:db8::1", "ports": [{"port": 443}]}, {"path": "x"}, "https://[2001:db8::1]/x"),
        ({"type": "ExternalName", "externalName": "h.example.com"}, {"port": 1}, "https://h.example.com:1/"),
    ],
)
def test_service_addresses(spec, reference, url):
    found = endpoint(spec, **reference)
    assert (str(found.url), found.server_name) == (url, "s.n.svc")


@pytest.mark.parametrize(
    ("spec", "reference", "message"),
    [
        ({"clusterIP": "None"}, {}, "Service n/s has no cluster IP"),
        ({"clusterIP": "192.0.2.1", "ports": [{"port": 80}]}, {}, "Service n/s has no port 443"),
        (None, {"port": 70000}, "invalid name, namespace or port"),
    ],
)
def test_services_that_cannot_be_called(spec, reference, message):
    with pytest.raises(InterpreterError, match=message):
        endpoint(spec, **reference)
