"""`ensure` against other writers: drift, edits that block an apply, and objects that somebody else made."""

from typing import Annotated

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._client.ensure.wanted import Wanted, body_of
from ctrlrt.api.core.v1 import ConfigMap, Secret, Service, ServiceAccount
from ctrlrt.api.networking.v1 import NetworkPolicy
from ctrlrt.testing import crash_after_each_write, eventually
from ctrlrt.testing._crashes import restarted
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, deployment, meddle, read


@pytest.fixture(params=["real", "cached"])
def client(request):
    return request.getfixturevalue(request.param)


class Source(ctrlrt.Model):
    git: str | None = None
    oci: str | None = None
    note: str | None = None


class FeedSpec(ctrlrt.Model):
    source: Annotated[Source | None, ctrlrt.CelRule("has(self.git) != has(self.oci)", message="give one")] = None
    tags: dict[str, str] = {}
    size: int = 0
    keep: int | None = None
    cap: int | None = None


class Feed(ctrlrt.Resource, api_version="repairs.example.com/v1"):
    spec: Annotated[FeedSpec, ctrlrt.CelRule("!has(self.keep) || !has(self.cap) || self.keep < self.cap", message="no")]


@pytest.fixture(scope="module", autouse=True)
def feeds(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Feed)])


@pytest.fixture
def assert_quiet(wire):
    async def check(client, wanted, **options):
        before = len(wire.writes())
        for each in (client, restarted(client)):
            await each.ensure(wanted, **options)
        assert len(wire.writes()) == before

    return check


def container(live):
    return live.spec.template.spec.containers[0]


def service(new, *ports):
    return new(Service, spec={"ports": list(ports)})


async def ensure_as_released(client, wanted, field_manager="ctrlrt"):
    """The first release sent the same body as a forced apply, and nothing else."""
    body = Wanted(body_of(wanted, None, True), field_manager).body
    await client.apply(type(wanted).from_dict(body), force=True, field_manager=field_manager)


@pytest.mark.parametrize("selector", [{}, {"match_labels": {"app": "web"}}])
@pytest.mark.parametrize("restart", [False, True])
async def test_a_key_added_to_an_atomic_map_is_drift(client, new, assert_quiet, selector, restart):
    wanted = new(NetworkPolicy, spec={"pod_selector": selector, "policy_types": ["Ingress"]})
    await client.ensure(wanted)
    await meddle(client, wanted, {"spec": {"podSelector": {"matchLabels": {"extra": "yes"}}}})
    live = await (restarted(client) if restart else client).ensure(wanted)
    assert live.spec.pod_selector.match_labels == selector.get("match_labels", {})
    await assert_quiet(client, wanted)


async def test_an_empty_value_that_the_server_drops_costs_no_write_and_is_still_kept(client, new, assert_quiet):
    wanted = new(NetworkPolicy, spec={"pod_selector": {}, "ingress": []})
    await client.ensure(wanted)
    await assert_quiet(client, wanted)
    await meddle(client, wanted, {"spec": {"ingress": [{}]}})
    assert (await restarted(client).ensure(wanted)).spec.ingress == []


async def test_a_map_that_is_merely_called_selector_keeps_others_keys_and_costs_no_write(client, new, assert_quiet):
    wanted = new(Gadget, spec={"values": {"selector": {"a": "1"}}})
    await client.ensure(wanted)
    await meddle(client, wanted, {"spec": {"values": {"selector": {"b": "2"}}}})
    await assert_quiet(client, wanted)


async def test_a_restart_asks_the_server_nothing_about_a_cached_child(cached, proxy, new):
    await cached.ensure(deployment(new))
    await eventually(lambda: proxy.seen(path="*/deployments", watch=True))
    before = len(proxy.requests)
    await restarted(cached).ensure(deployment(new))
    assert len(proxy.requests) == before


@pytest.mark.parametrize("edit", [{"port": 81}, {"protocol": "UDP"}])
async def test_a_port_with_an_edited_key_is_put_back_beside_a_strangers(client, new, assert_quiet, edit):
    wanted = service(new, {"name": "http", "port": 80})
    await client.ensure(wanted)
    await meddle(client, wanted, {"spec": {"ports": [{"name": "http", "port": 80} | edit, {"name": "m", "port": 9}]}})
    live = await client.ensure(wanted)
    assert {(port.name, port.port, port.protocol) for port in live.spec.ports} == {("http", 80, "TCP"), ("m", 9, "TCP")}
    assert {entry.manager for entry in live.metadata.managed_fields} == {"ctrlrt", "somebody"}
    await assert_quiet(client, wanted)


async def test_a_swapped_member_is_put_back_and_its_neighbours_stay(client, new, assert_quiet):
    wanted = deployment(new, liveness_probe={"http_get": {"port": 80}})
    live = await client.ensure(wanted)
    container(live).liveness_probe = {"tcp_socket": {"port": 80}, "initial_delay_seconds": 7}
    await client.patch(live, field_manager="somebody")
    preview = await client.ensure(wanted, dry_run=True)
    assert container(await read(client, wanted)).liveness_probe.tcp_socket
    with capture_logs() as logs:
        repaired = await client.ensure(wanted)
    for probe in (container(preview).liveness_probe, container(repaired).liveness_probe):
        assert (probe.http_get.port, probe.tcp_socket, probe.initial_delay_seconds) == (80, None, 7)
    assert [line["paths"] for line in logs] == [["spec.template.spec.containers.0.livenessProbe.tcpSocket"]]
    assert repaired.metadata.generation == live.metadata.generation + 1
    await assert_quiet(client, wanted)


async def test_a_custom_one_of_is_put_back(client, new, assert_quiet):
    wanted = new(Feed, spec={"source": {"git": "a"}})
    await client.ensure(wanted)
    await meddle(client, wanted, {"spec": {"source": {"git": None, "oci": "b", "note": "mine"}}})
    assert (await client.ensure(wanted)).spec.source.to_dict() == {"git": "a", "note": "mine"}
    await assert_quiet(client, wanted)


async def test_only_the_clashing_key_leaves_a_strangers_map(client, new):
    wanted = new(data={"a": "1"})
    await client.ensure(wanted)
    await meddle(client, wanted, {"data": None, "binaryData": {"a": "MQ==", "theirs": "Mg=="}})
    live = await client.ensure(wanted)
    assert (live.data, live.binary_data) == ({"a": "1"}, {"theirs": b"2"})


async def test_the_strategy_can_become_recreate_and_back(client, new, assert_quiet):
    wanted = deployment(new)
    await client.ensure(wanted)
    for strategy in ("Recreate", "RollingUpdate"):
        wanted.spec.strategy = {"type": strategy}
        assert (await client.ensure(wanted)).spec.strategy.type == strategy
        await assert_quiet(client, wanted)


@pytest.mark.parametrize("made_by", ["create", "apply"])
async def test_the_last_key_can_leave_a_map_that_another_writer_made(client, new, made_by):
    await getattr(client, made_by)(new(Feed, spec={"size": 1, "tags": {}}), field_manager="helm")
    await client.ensure(new(Feed, spec={"size": 1, "tags": {"a": "1"}}))
    assert (await client.ensure(new(Feed, spec={"size": 2}))).spec.tags == {}


async def test_a_probe_can_go_although_its_creator_owns_its_defaults(client, new):
    probed = {"liveness_probe": {"http_get": {"port": 80}}}
    await client.create(deployment(new, **probed))
    await client.ensure(deployment(new, **probed))
    assert container(await client.ensure(deployment(new))).liveness_probe is None


async def refused(client, wanted):
    before = await read(client, wanted)
    with pytest.raises(ctrlrt.Invalid):
        await client.ensure(wanted)
    assert await read(client, wanted) == before


async def test_a_bad_body_repairs_nothing(client, new):
    await client.ensure(service(new, {"name": "http", "port": 80}))
    await meddle(client, service(new), {"spec": {"ports": [{"name": "http", "port": 81}]}})
    await refused(client, service(new, {"name": "http", "port": 80, "app_protocol": "not valid"}))


async def test_a_strangers_port_is_not_removed_to_make_room_for_an_unnamed_one(client, new):
    await client.create(service(new, {"name": "theirs", "port": 9}), field_manager="somebody")
    await refused(client, service(new, {"port": 80}))


async def test_a_strangers_request_is_not_removed_to_fit_our_limit(client, new):
    await client.create(deployment(new, resources={"requests": {"cpu": "2"}}), field_manager="somebody")
    await refused(client, deployment(new, resources={"limits": {"cpu": "1"}}))


async def test_a_strangers_container_is_not_removed_for_needing_our_volume(client, new):
    wanted = deployment(new)
    wanted.spec.template.spec.volumes = [{"name": "v", "empty_dir": {}}]
    live = await client.ensure(wanted)
    sidecar = {"name": "side", "image": "i", "volume_mounts": [{"name": "v", "mount_path": "/v"}]}
    live.spec.template.spec.init_containers = [sidecar]
    await client.patch(live, field_manager="somebody")
    await refused(client, deployment(new))


async def test_a_repair_survives_a_crash_after_any_write(real, new):
    async def arrange():
        await real.delete(service(new), missing_ok=True)
        await real.ensure(service(new, {"name": "http", "port": 80}))
        await meddle(real, service(new), {"spec": {"ports": [{"name": "http", "port": 81}]}})
        return real

    async def check(client):
        live = await client.ensure(service(new, {"name": "other", "port": 82}))
        assert [port.port for port in live.spec.ports] == [82]

    await crash_after_each_write(arrange, lambda each: each.ensure(service(new, {"name": "http", "port": 80})), check)


@pytest.mark.parametrize("first", ["ensured", "ensured by the first release"])
async def test_a_named_key_goes_and_a_never_named_one_stays(client, new, assert_quiet, first):
    def secret(*keys):
        return new(Secret, data=dict.fromkeys(keys, b"x"))

    await client.create(secret("keep", "revoked", "never-named"), field_manager="kopf")
    both = secret("keep", "revoked")
    await (client.ensure(both) if first == "ensured" else ensure_as_released(client, both))
    assert set((await client.ensure(secret("keep"), dry_run=True)).data) == {"keep", "never-named"}
    assert set((await restarted(client).ensure(secret("keep"))).data) == {"keep", "never-named"}
    await assert_quiet(client, secret("keep"))


async def test_a_key_that_was_edited_and_put_back_by_hand_still_goes(client, new):
    wanted = new(data={"a": "1", "b": "2"})
    await client.ensure(wanted)
    for value in ("edited", "2"):
        await meddle(client, wanted, {"data": {"b": value}})
    await client.ensure(wanted)
    assert (await client.ensure(new(data={"a": "1"}))).data == {"a": "1"}


async def test_another_applier_keeps_its_share(client, new):
    await client.apply(new(data={"shared": "1"}), field_manager="flux")
    await client.ensure(new(data={"shared": "1"}))
    assert (await client.ensure(new())).data == {"shared": "1"}


@pytest.mark.parametrize("made_by", ["create", "apply", "ensure"])
async def test_replaces_hands_over_all_of_one_managers_fields(client, new, assert_quiet, made_by):
    await getattr(client, made_by)(new(data={"a": "1", "old": "2"}), field_manager="old")
    await meddle(client, new(), {"data": {"theirs": "3"}})
    wanted = new(data={"a": "1"})
    assert "old" in (await client.ensure(wanted)).data
    live = await client.ensure(wanted, replaces=["old"])
    assert live.data == {"a": "1", "theirs": "3"}
    assert list(live.metadata.annotations) == ["ensure.ctrlrt.dev/ctrlrt"]
    await assert_quiet(client, wanted, replaces=["old"])


async def test_replaces_is_not_one_string(client, new):
    with pytest.raises(TypeError, match="list of the names"):
        await client.ensure(new(), replaces="old")


async def test_leftovers_of_an_earlier_operator_are_pointed_out_once(client, new):
    with capture_logs() as logs:
        await client.create(new(ConfigMap, "ours", data={"a": "1", "made-once": "2"}))
        await client.create(new(ConfigMap, "all-named", data={"a": "1"}), field_manager="helm")
        for name in ("one", "two"):
            await client.create(new(ConfigMap, name, data={"a": "1", "old": "2"}), field_manager="kopf")
        for name in ("ours", "all-named", "one", "two", "one"):
            await client.ensure(new(ConfigMap, name, data={"a": "1"}))
    assert [(line["object"], "replaces=['kopf']" in line["event"]) for line in logs] == [("ConfigMap one", True)]


async def test_what_a_replaced_manager_added_to_an_atomic_map_is_drift(real, new):
    wanted = new(NetworkPolicy, spec={"pod_selector": {"match_labels": {"app": "web"}}})

    async def arrange():
        await real.delete(wanted, missing_ok=True)
        await real.ensure(wanted)
        await meddle(real, wanted, {"spec": {"podSelector": {"matchLabels": {"extra": "yes"}}}})
        return real

    async def check(client):
        live = await client.ensure(wanted, replaces=["somebody"])
        assert live.spec.pod_selector.match_labels == {"app": "web"}

    await check(await arrange())
    await crash_after_each_write(arrange, lambda each: each.ensure(wanted, replaces=["somebody"]), check)


@pytest.mark.parametrize("ours_is_there", [True, False])
async def test_a_repair_leaves_a_strangers_port_of_another_protocol(client, new, ours_is_there):
    probed = {"liveness_probe": {"http_get": {"port": 80}}}
    wanted = deployment(new, ports=[{"container_port": 53}], **probed)
    live = await client.ensure(wanted if ours_is_there else deployment(new, **probed))
    container(live).ports = [{"container_port": 53, "protocol": "UDP"}, *container(live).ports]
    container(live).liveness_probe = {"tcp_socket": {"port": 80}}
    await client.patch(live, field_manager="somebody")
    assert {port.protocol for port in container(await client.ensure(wanted)).ports} == {"TCP", "UDP"}


async def test_a_strangers_bound_is_not_removed_to_fit_our_value(client, new):
    await client.ensure(new(Feed, spec={"tags": {"a": "1"}}))
    await meddle(client, new(Feed, spec={}), {"spec": {"cap": 3}})
    await refused(client, new(Feed, spec={"tags": {"a": "1"}, "keep": 5}))


async def test_a_new_default_field_manager_leaves_what_the_former_one_created_or_patched(client, start, new):
    once = {"finalizers": ["example.com/clean-up"]}
    await client.create(new(Secret, metadata=once, data={"generated": b"x"}), field_manager="configmap")
    await ensure_as_released(client, new(Secret, data={"kept": b"x", "dropped": b"x"}), "configmap")
    await client.create(new())
    results = []

    def setup(manager):
        async def reconcile(_):
            results.append(await manager.client.ensure(new(Secret, data={"kept": b"x"})))

        manager.controller(ConfigMap).complete_with_object(reconcile)

    with capture_logs() as logs:
        await start(setup)
        await eventually(lambda: results)
    assert (set(results[0].data), results[0].metadata.finalizers) == ({"generated", "kept"}, once["finalizers"])
    assert not [line for line in logs if "replaces=" in line["event"]]


async def test_a_quantity_that_the_server_respells_costs_no_write(client, new, assert_quiet):
    wanted = deployment(new, resources={"limits": {"cpu": "0.5", "memory": "1024Mi"}})
    await client.ensure(wanted)
    await assert_quiet(client, wanted)


async def test_text_that_reads_as_the_same_quantity_is_still_a_change(client, new):
    await client.ensure(new(data={"a": "1.0"}))
    await meddle(client, new(), {"data": {"a": "1"}})
    assert (await restarted(client).ensure(new(data={"a": "1.0"}))).data == {"a": "1.0"}
    for text in ("1000", "001k"):
        secret = Secret.from_dict(new(Secret).to_dict() | {"data": {"a": text}})
        assert (await restarted(client).ensure(secret)).data == secret.data


async def test_an_item_whose_key_was_removed_is_put_back(client, new, assert_quiet):
    wanted = new(ServiceAccount, secrets=[{"name": "ours"}])
    await client.ensure(wanted)
    await meddle(client, wanted, {"secrets": [{}, {"name": "theirs"}]})
    assert {each.name for each in (await client.ensure(wanted)).secrets} == {"ours", "theirs"}
    await assert_quiet(client, wanted)


async def test_reordered_ports_are_drift_although_they_leave_out_a_key(fake, new):
    ports = [{"name": "a", "port": 1}, {"name": "b", "port": 2}]
    await fake.ensure(service(new, *ports))
    await fake.apply(service(new, *reversed(ports)), field_manager="somebody")
    assert [port.port for port in (await fake.ensure(service(new, *ports))).spec.ports] == [1, 2]
