"""A member that cannot be used says so at once, harms nobody, and comes back."""

import asyncio
import dataclasses
import json
import time
from contextlib import asynccontextmanager

import pytest
import structlog
from structlog.testing import capture_logs

from ctrlrt import (
    ApiError,
    ClusterUnavailable,
    Config,
    ConfigError,
    Forbidden,
    LeaderElection,
    Manager,
    MemberConfig,
    NoKindMatch,
    OutOfView,
    TransportError,
    crd_for,
)
from ctrlrt._cache.reflector import Reflector
from ctrlrt._cli import inspect
from ctrlrt._clusters.clusters import RESTART_SECONDS, clusters_internals
from ctrlrt._clusters.connection import PROBE_SECONDS
from ctrlrt._clusters.member import member_internals
from ctrlrt._config.plugins import IssuedCredential
from ctrlrt._manager.manager import manager_internals
from ctrlrt._objects.kind_view import view_of
from ctrlrt._server.serving import port_of
from ctrlrt.api.core.v1 import ConfigMap, Event, Secret
from ctrlrt.testing import eventually
from tests.calling import ANY_PORT, get, is_ready, value
from tests.kinds import Gadget, config_map, names


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("ctrlrt._clusters.connection.HANG_SECONDS", 0.1)
    monkeypatch.setattr("ctrlrt._clusters.availability.RETRY_SECONDS", (0.05, 0.1))
    monkeypatch.setattr("ctrlrt._clusters.clusters.REVIEW_SECONDS", 0.05)


@pytest.fixture
async def source(client, namespace):
    return await client.create(config_map(namespace, "source"))


@pytest.fixture
def hub(config, namespace):
    servers = dict.fromkeys(["health_probe_bind_address", "metrics_bind_address", "debug_bind_address"], ANY_PORT)
    return Manager(config, leader_election=LeaderElection(id="hub", namespace=namespace), **servers)


@pytest.fixture
def members(hub, provider, proxy, source, namespace):
    provider.given = {"a": MemberConfig(Config.load(proxy.kubeconfig), source=source)}
    return hub.clusters(provider, namespaces=[namespace])


@pytest.fixture
def events(client, namespace):
    async def events(reason):
        found = await client.list(Event, namespace=namespace)
        return [event.message for event in found if event.reason == reason and event.involved_object.name == "source"]

    return events


@pytest.fixture
def logs():
    with capture_logs([structlog.contextvars.merge_contextvars]) as lines:
        yield lines


async def inspected(manager):
    _, text = await get(port_of(manager._debug_server, ""), "/inspect")
    return "\n".join(inspect._tables(json.loads(text)))


def at_once(call):
    """The error of a call that fails without ever waiting."""
    with pytest.raises(ClusterUnavailable) as raised:
        call.send(None)
    return str(raised.value)


def answering(*answer):
    @asynccontextmanager
    async def fault(proxy):
        with proxy.when().answer(*answer):
            yield

    return fault


@asynccontextmanager
async def silent(proxy):
    with proxy.when().silence():
        yield


@asynccontextmanager
async def slow(proxy):
    with proxy.when().delay(30):
        yield


GATEWAY_404 = {"kind": "Status", "reason": "NotFound", "message": 'clusters.example.com "c-1" not found'}
FAULTS = {
    "down": (lambda proxy: proxy.refusing_connections(), "connection refused"),
    "silent": (silent, "timed out"),
    "slow": (slow, "timed out"),
    "401": (answering(401), "401 Unauthorized; renew"),
    "403": (answering(403), "403 Forbidden; renew"),
    "busy": (answering(429, None, {"Retry-After": "5"}), "429"),
    "503": (answering(503), "503"),
    "wrong path": (answering(404, "404 page not found"), "check the server's address"),
    "gateway": (answering(404, GATEWAY_404), "check the server's address"),
}


@pytest.mark.parametrize("synced", [False, True], ids=["first contact", "later"])
@pytest.mark.parametrize("name", FAULTS)
async def test_an_outage_is_raised_at_once_and_then_ends(
    hub, members, proxy, client, namespace, monkeypatch, name, synced
):
    (fault, reason), told = FAULTS[name], []
    clusters_internals(members).on_change.append(lambda member: told.append(member.problem is not None))
    async with hub:
        member = members["a"]
        if synced:
            assert names(await member.client.list(ConfigMap)) == ["source"]
        with monkeypatch.context() as patch:
            patch.setattr("ctrlrt._clusters.connection.PROBE_SECONDS", 0.5)
            async with fault(proxy):
                calls = member.client.list(Secret), member.api_reader.find(ConfigMap, "source", namespace=namespace)
                outcomes = await asyncio.gather(*calls, return_exceptions=True)
                assert [type(outcome) for outcome in outcomes] == [ClusterUnavailable] * 2
                await eventually(lambda: reason in str(member.problem))
                assert "the cluster a is unavailable" in at_once(member.client.list(ConfigMap))
                at_once(member.client.find(ConfigMap, "none", namespace=namespace))
                await client.create(config_map(namespace, "meanwhile"))
                for call in member.client.create(config_map(namespace)), member.api_reader.list(ConfigMap):
                    with pytest.raises(ClusterUnavailable):
                        await call
        await eventually(lambda: member.problem is None)
        assert names(await member.client.list(ConfigMap)) == ["meanwhile", "source"]
        assert await member.client.list(Secret) == []
        assert told == [True, False]


async def test_an_outage_is_reported_once_and_watches_resume(hub, members, proxy, client, namespace, events, logs):
    async with hub:
        member, heard = members["a"], []
        await member.client.list(ConfigMap)
        (informer,) = member_internals(member).informers
        informer.subscribers.append(lambda old, new, listed: heard.append((old.name, new)))
        with proxy.when().answer(503) as fault:
            proxy.reset_connections()
            await eventually(lambda: member.problem)
            assert await eventually(lambda: events("ClusterUnavailable")) == [str(member.problem)]
            assert await value(hub, "ctrlrt_member_unavailable", cluster="a") == 1
            assert f"unavailable  {member.problem}" in await inspected(hub)
            await client.delete(config_map(namespace, "source"))
            before = len(proxy.requests)
            await eventually(lambda: fault.hits > 10)
            assert {request.path for request in proxy.requests[before:]} == {"/api"}
            assert await is_ready(hub)
        await eventually(lambda: heard == [("source", None)])
        await eventually(lambda: events("ClusterAvailable"))
        assert await value(hub, "ctrlrt_member_unavailable", cluster="a") == 0
        assert await value(hub, "ctrlrt_informer_objects", cluster="a", kind="ConfigMap") == 0
    warnings = [(line["event"], line["cluster"]) for line in logs if line["log_level"] == "warning"]
    assert warnings == [("A member cluster is unavailable", "a")]


async def test_a_silent_member_holds_up_neither_start_nor_lease_nor_stop(hub, members, proxy, monkeypatch):
    monkeypatch.setattr("ctrlrt._clusters.connection.PROBE_SECONDS", 3600)
    silence = proxy.when().silence()
    async with hub:
        reading = asyncio.create_task(members["a"].client.list(ConfigMap))
        await eventually(lambda: silence.hits)
        await eventually(lambda: is_ready(hub))
        await eventually(lambda: 0 in manager_internals(hub).runtime.shards.held)
    with pytest.raises(OutOfView):
        await reading


async def test_a_blocked_event_loop_is_not_blamed_on_the_member(hub, members, proxy):
    async with hub:
        with proxy.when().delay() as fault:
            reading = asyncio.create_task(members["a"].api_reader.list(ConfigMap, namespace="none"))
            await eventually(lambda: fault.hits > 1)
            time.sleep(PROBE_SECONDS + 0.1)
            await asyncio.sleep(0.05)
        assert await reading == []


async def test_a_slow_login_holds_up_no_caller_and_may_finish(hub, provider, config, namespace, monkeypatch):
    done = asyncio.Event()

    class Login:
        async def issue(self, clock, *, rejected):
            await done.wait()
            return IssuedCredential(authorization=f"Bearer {config.token}")

    provider.given = {"a": dataclasses.replace(config, token=None, plugin=Login())}
    members = hub.clusters(provider, namespaces=[namespace])
    async with hub:
        with monkeypatch.context() as patch:
            patch.setattr("ctrlrt._clusters.connection.PROBE_SECONDS", 0.1)
            with pytest.raises(ClusterUnavailable, match="logging in takes too long"):
                await members["a"].client.list(ConfigMap)
        done.set()
        await eventually(lambda: members["a"].problem is None)
        assert await members["a"].client.list(ConfigMap) == []


async def test_a_crash_in_one_members_cache_restarts_only_that_member(config, provider, source, clock, monkeypatch):
    provider.given, seen = {"a": config, "b": config}, set()
    manager = Manager(config, clock=clock)
    members = manager.clusters(provider, namespaces=[source.metadata.namespace])
    run = Reflector.run

    async def crash(reflector):
        if reflector.partition.collection.rest.member == "a":
            raise OverflowError
        await run(reflector)

    async def reconcile(request):
        seen.add(request.cluster)

    async def restarted():
        await clock.advance(RESTART_SECONDS)
        return "a" in seen

    manager.controller(ConfigMap, cluster=members).complete(reconcile)
    monkeypatch.setattr(Reflector, "run", crash)
    async with manager:
        await eventually(lambda: seen == {"b"} and "OverflowError" in str(members["a"].problem))
        at_once(members["a"].client.list(ConfigMap))
        monkeypatch.setattr(Reflector, "run", run)
        await eventually(restarted)


async def test_silence_is_found_under_a_quiet_watch(hub, members, proxy, monkeypatch):
    monkeypatch.setattr("ctrlrt._cache.follower.QUIET_SECONDS", (0.2, 0.2))
    async with hub:
        await members["a"].client.list(ConfigMap)
        monkeypatch.setattr("ctrlrt._clusters.connection.PROBE_SECONDS", 0.2)
        proxy.when().silence()
        await eventually(lambda: members["a"].problem)


async def test_a_refused_configuration_is_reported_and_never_dialled(hub, provider, source, events):
    provider.given = {"a": MemberConfig(ConfigError("it runs a command"), source=source)}
    members = hub.clusters(provider)
    async with hub:
        assert "it runs a command" in at_once(members["a"].client.list(ConfigMap))
        with pytest.raises(ClusterUnavailable, match="it runs a command"):
            await members["a"].client.create(source)
        assert await eventually(lambda: events("ClusterUnavailable")) == ["it runs a command"]
        assert await value(hub, "ctrlrt_member_unavailable", cluster="a") == 1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda config: {"server": f"{config.server}/wrong"}, "check the server's address"),
        (lambda config: {"token": "expired"}, "401"),
        (lambda config: {"token": None}, "403"),
        (lambda config: {"ca_data": "nonsense"}, "not a PEM certificate"),
    ],
)
async def test_a_real_server_with_a_wrong_configuration_never_says_missing(manager, provider, config, change, reason):
    provider.given = {"a": dataclasses.replace(config, **change(config))}
    members = manager.clusters(provider)
    members.cache.configure(Gadget, optional=True)
    async with manager:
        with pytest.raises(ClusterUnavailable, match=reason):
            await members["a"].client.list(Gadget)


async def test_a_server_without_etcd_is_unavailable(hub, members, proxy):
    async with hub:
        proxy.when(path="*/configmaps").silence()
        proxy.when(path="/readyz").answer(500, "[+]ping ok\n[+]log ok\n[-]etcd failed: reason withheld\n")
        with pytest.raises(ClusterUnavailable, match="cannot reach etcd"):
            await members["a"].client.list(ConfigMap)


async def test_one_failed_request_is_no_outage_and_a_missing_object_costs_no_probe(
    hub, members, proxy, namespace, monkeypatch
):
    monkeypatch.setattr("ctrlrt._clusters.connection.HANG_SECONDS", 3600)
    async with hub:
        member = members["a"]
        assert await member.api_reader.find(ConfigMap, "none", namespace=namespace) is None
        assert "/api" not in [request.path for request in proxy.requests]
        proxy.when("POST", times=1).reset()
        proxy.when(path="/readyz").answer(500, "[+]etcd ok\n[-]kms-providers failed: reason withheld\n")
        with pytest.raises(TransportError) as raised:
            await member.client.create(config_map(namespace))
        assert not isinstance(raised.value, ClusterUnavailable) and member.problem is None


async def test_a_member_that_nobody_uses_is_not_probed(hub, members, proxy, events):
    async with hub:
        member, fault = members["a"], proxy.when().answer(503)
        async with member_internals(member).in_use():
            with pytest.raises(ClusterUnavailable):
                await member.client.list(ConfigMap)
        await eventually(lambda: member.problem is None and not proxy._http.connections)
        assert "not in use" in await inspected(hub)
        hits = fault.hits
        await eventually(lambda: events("ClusterUnavailable"))
        assert fault.hits == hits and not await events("ClusterAvailable")


async def test_readers_do_not_wait_long_for_a_first_list(hub, members, proxy, monkeypatch):
    async with hub:
        member = members["a"]
        assert await member.client.list(Secret) == []
        monkeypatch.setattr("ctrlrt._clusters.reads.FIRST_LIST_SECONDS", 0.1)
        with proxy.when(path="*/configmaps").delay():
            with pytest.raises(ClusterUnavailable, match="still sending its list of"):
                await member.client.list(ConfigMap)
            assert member.problem is None
        await eventually(lambda: all(informer.synced for informer in member_internals(member).informers))
        assert names(await member.client.list(ConfigMap)) == ["source"]


@pytest.mark.parametrize("synced", [False, True], ids=["first list", "later"])
async def test_a_forbidden_kind_fails_alone_and_is_retried(hub, members, proxy, namespace, events, logs, synced):
    async with hub:
        member = members["a"]
        if synced:
            assert await member.client.list(Secret) == []
        with proxy.when(path="*/secrets").answer(403):
            if synced:
                proxy.reset_connections()
            else:
                with pytest.raises(Forbidden):
                    await member.client.list(Secret)
            (message,) = await eventually(lambda: events("KindUnavailable"))
            assert "Secret" in message and "403 Forbidden" in message
            with pytest.raises(Forbidden):
                await member.client.find(Secret, "none", namespace=namespace)
            assert names(await member.client.list(ConfigMap)) == ["source"]
            assert await value(hub, "ctrlrt_member_kind_unavailable", cluster="a", kind="Secret") == 1
            assert "allow the member's credentials" in await inspected(hub)
            assert member.problem is None and await is_ready(hub)
        await eventually(lambda: not member_internals(member).reports.kinds)
        assert await member.client.list(Secret) == []
    assert {line.get("cluster") for line in logs if line["event"] == "A watch failed"} == {"a"}


async def test_a_kind_whose_watch_keeps_failing_is_not_served_stale(hub, members, proxy, monkeypatch, events):
    monkeypatch.setattr("ctrlrt._clusters.reads.MAX_STALENESS", 0.1)
    async with hub:
        await members["a"].client.list(Secret)
        proxy.when(path="*/secrets").answer(500)
        proxy.reset_connections()
        await eventually(lambda: events("KindUnavailable"))
        with pytest.raises(ClusterUnavailable, match=r"the watch of .*Secret"):
            await members["a"].client.list(Secret)


async def test_a_missing_crd_is_reported_and_found_later(hub, provider, second_plane, second_config, source, events):
    class Latecomer(Gadget, api_version="late.example.com/v1", kind="Latecomer"):
        pass

    provider.given = {"a": MemberConfig(second_config, source=source)}
    members = hub.clusters(provider)
    async with hub:
        member = members["a"]
        member_internals(member).informers.get(view_of(Latecomer)).subscribers.append(lambda *_: None)
        with pytest.raises(NoKindMatch):
            await member.client.list(Latecomer)
        assert "install its CRD" in (await eventually(lambda: events("KindUnavailable")))[0]
        await asyncio.to_thread(second_plane.install_crds, [crd_for(Latecomer)])
        await eventually(lambda: not member_internals(member).reports.kinds)
        await eventually(lambda: all(informer.synced for informer in member_internals(member).informers))
        assert await member.client.list(Latecomer) == []


async def test_an_echoed_token_reaches_no_error_log_or_event(
    hub, members, proxy, control_plane, namespace, events, logs
):
    token, shown = control_plane.token, []
    echo = f"you sent Bearer {token}, or x{token}x, or {token[:20]}" + " padding" * 10_000
    status = {"kind": "Status", "message": echo, "reason": echo, "details": {"causes": [{"message": echo}]}}
    async with hub:
        member = members["a"]
        proxy.when("POST").answer(400, status, {"Warning": f'299 - "{echo[:300]}"'})
        proxy.when(path="*/secrets").answer(403, echo)
        for call in member.client.create(config_map(namespace)), member.client.list(Secret):
            with pytest.raises(ApiError, match=r"you sent Bearer \(credential\)") as raised:
                await call
            shown += str(raised.value), raised.value.reason, str(raised.value.causes)
        shown += await eventually(lambda: events("KindUnavailable"))
        proxy.when(path="*/configmaps", watch=True).answer(200, json.dumps({"type": "ERROR", "object": status}) + "\n")
        await member.client.list(ConfigMap)
        await eventually(lambda: any("ConfigMap" in line.get("watch", "") and "error" in line for line in logs))
        proxy.when().answer(401, status)
        with pytest.raises(ClusterUnavailable):
            await member.api_reader.list(ConfigMap)
        shown += *await eventually(lambda: events("ClusterUnavailable")), await inspected(hub), *map(str, logs)
    assert any(line["event"] == "The API server sent a warning" and line["cluster"] == "a" for line in logs)
    assert not any(token[:12] in text or len(text) > 10_000 for text in shown)
