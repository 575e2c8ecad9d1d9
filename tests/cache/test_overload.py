"""Watches while the server admits no new ones."""

import socket
import ssl
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

import ctrlrt
from ctrlrt._cache import follower
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import ControlPlane, eventually
from tests.calling import is_ready
from tests.clocks import FastClock
from tests.kinds import Spy, config_map

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


@pytest.fixture(scope="module")
def control_plane():
    """With so few seats that a level with one share has one."""
    with ControlPlane(api_server_flags=["--max-requests-inflight=40", "--max-mutating-requests-inflight=20"]) as plane:
        yield plane


@pytest.fixture(scope="module")
def gadgets():
    """None are needed here."""


@pytest.fixture
def saturated(control_plane, account, namespace):
    """Gives the account a priority level of its own. Within the block, uploads that never finish hold its seats."""
    account.grant(apiGroups=[""], resources=["configmaps"], verbs=["*"])
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    subject = {"kind": "ServiceAccount", "serviceAccount": {"name": "caller", "namespace": namespace}}
    rule = {"verbs": ["*"], "apiGroups": [""], "resources": ["configmaps"], "namespaces": ["*"]}
    schema = {
        "priorityLevelConfiguration": {"name": namespace},
        "matchingPrecedence": 500,
        "rules": [{"subjects": [subject], "resourceRules": [rule]}],
    }
    for plural, spec in (
        ("prioritylevelconfigurations", {"type": "Limited", "limited": limited}),
        ("flowschemas", schema),
    ):
        control_plane.request("POST", f"{FLOW_CONTROL}/{plural}", {"metadata": {"name": namespace}, "spec": spec})
    server, tls = urlsplit(control_plane.server), ssl.create_default_context(cafile=control_plane.ca_file)
    head = (
        f"POST /api/v1/namespaces/{namespace}/configmaps HTTP/1.1\r\nHost: {server.netloc}\r\n"
        f"Authorization: Bearer {account.token}\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n"
    )

    @contextmanager
    def saturate():
        with ExitStack() as stack:
            for _ in range(20):
                plain = socket.create_connection((server.hostname, server.port))
                stack.enter_context(tls.wrap_socket(plain, server_hostname=server.hostname)).sendall(head.encode())
            yield

    return saturate


@pytest.mark.parametrize(
    ("setting", "value"), [("QUIET_SECONDS", (0.3, 0.3)), ("WATCH_SECONDS", (14, 14))], ids=["probe", "successor"]
)
async def test_under_a_saturated_priority_level_every_change_arrives_once(
    observed, proxy, account, saturated, client, namespace, monkeypatch, setting, value
):
    monkeypatch.setattr(follower, setting, value)
    manager, spy = observed(proxy.kubeconfig_for(token=account.token), clock=(clock := FastClock())), Spy()
    spy.watch(manager, ConfigMap)

    def watches(status):
        return [each for each in proxy.seen(watch=True) if each.status == status]

    async def heard(name):
        await client.create(config_map(namespace, name))
        await eventually(lambda: name in spy.names)

    async with manager:
        await heard("before")
        proxy.requests.clear()
        with saturated():
            await eventually(lambda: watches(429))
            await heard("during")
            if setting == "QUIET_SECONDS":
                clock.skip(35)
                await eventually(lambda: is_ready(manager))
                clock.skip(40)
                assert not await is_ready(manager)
            proxy.requests.clear()
        await eventually(lambda: watches(200))
        await heard("after")
        assert await is_ready(manager)
    assert spy.history == [("create", name) for name in ("before", "during", "after")]


async def test_what_the_old_watch_brings_while_its_successor_waits_is_not_repeated(
    proxy, client, namespace, monkeypatch
):
    monkeypatch.setattr(follower, "WATCH_SECONDS", (10, 10))
    manager, spy = ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace]), Spy()
    spy.watch(manager, ConfigMap)
    async with manager:
        obj = await client.create(config_map(namespace, "a"))
        await eventually(lambda: spy.names)
        with proxy.when(watch=True).delay() as queued:
            await eventually(lambda: queued.hits)
            await client.patch(obj, {"data": {"color": "blue"}})
            await client.delete(obj)
            await eventually(lambda: len(spy.events) == 3)
            proxy.requests.clear()
        # The history is checked once the successor has taken over.
        await eventually(lambda: proxy.seen("GET", "*/configmaps", watch=False))
        await client.create(config_map(namespace, "b"))
        await eventually(lambda: "b" in spy.names)
    assert spy.history == [("create", "a"), ("update", "a"), ("delete", "a"), ("create", "b")]
