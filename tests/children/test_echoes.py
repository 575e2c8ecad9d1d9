"""The echoes of the children layer's own writes wake nobody, and every other event does."""

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt import Config, Manager
from ctrlrt._controller.children.echoes import _MAX_EXPECTED, Echoes
from ctrlrt._controller.event import EventSummary
from ctrlrt._telemetry.reconciliation import expect_echo
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually, settled
from tests.children.reported import Shop, ShopStatus, edit, read, settings, shop


@pytest.fixture(scope="module", autouse=True)
def shops(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Shop)])


def wire(manager, then=None, **options):
    """A Shop gets `size` ConfigMaps. Returns the parent of each pass."""
    passes = []

    async def reconcile(parent, children):
        passes.append(parent)
        parent.status = ShopStatus()
        for number in range(parent.spec.size):
            child = await children.ensure(settings(f"c{number}", region=parent.spec.region))
        await children.prune()
        if then is not None and len(passes) == 1:
            await then(child)

    manager.controller(Shop).owns(ConfigMap).complete_with_children(reconcile, **options)
    return passes


async def test_a_new_parent_costs_one_pass_and_two_writes_and_a_restart_no_write(proxied, proxy, client, namespace):
    passes = wire(proxied)
    async with proxied:
        await client.create(shop(namespace))
        await settled(proxied)
    assert (len(passes), len(proxy.writes())) == (1, 2)
    restarted = Manager(Config.load(proxy.kubeconfig), namespaces=[namespace])
    passes = wire(restarted)
    async with restarted:
        await settled(restarted)
    assert (len(passes), len(proxy.writes())) == (1, 2)


async def test_each_edit_costs_one_pass(manager, client, namespace):
    async def cleanup(parent): ...

    passes = wire(manager, finalizer=ctrlrt.Finalizer("example.com/bucket", cleanup))
    async with manager:
        await client.create(shop(namespace))
        await settled(manager)
        for spec in ({"region": "south"}, {"size": 110}, {"size": 1}):
            await edit(client, namespace, **spec)
            await settled(manager)
    assert [each.metadata.generation for each in passes] == [1, 2, 3, 4]


async def test_an_echo_may_come_before_its_reply(proxied, proxy, client, namespace):
    passes, heard = wire(proxied), []

    async def hear(request): ...

    def note(event):
        heard.append(event.gvk.kind)
        return False

    proxied.controller(None, name="other").watches(ConfigMap, predicates=[note]).watches(
        Shop, predicates=[note]
    ).complete(hear)
    child, status = proxy.when("PATCH", "*/configmaps/*").hold(), proxy.when("PATCH", "*/status").hold()
    async with proxied:
        await client.create(shop(namespace))
        await eventually(lambda: heard == ["Shop", "ConfigMap"])
        child.end()
        await eventually(lambda: heard == ["Shop", "ConfigMap", "Shop"])
        status.end()
        await settled(proxied)
    assert len(passes) == 1


@pytest.mark.parametrize("change", ["child", "deleted child", "spec", "status", "the reconciler's own"])
async def test_a_change_between_our_writes_is_not_dropped(manager, client, namespace, change):
    async def interfere(child):
        if change == "spec":
            await edit(client, namespace, region="south")
        elif change == "status":
            await client.patch_status(await read(client, namespace), {"status": {"bucket": "theirs"}})
        elif change == "deleted child":
            await client.delete(child)
        else:
            await (client if change == "child" else manager.client).patch(child, {"data": {"region": "wrong"}})

    # The test's client would otherwise write under the controller's field manager.
    client = client.with_options(field_manager="somebody")
    passes = wire(manager, interfere)
    async with manager:
        await client.create(shop(namespace))
        await settled(manager)
    parent, child = await read(client, namespace), await client.get(ConfigMap, "c0", namespace=namespace)
    assert len(passes) == 2
    assert child.data == {"region": parent.spec.region}
    assert ctrlrt.health(parent).ready


async def test_a_fight_over_a_child_is_still_reported(manager, client, namespace):
    async def undo(child):
        child.data["region"] = "theirs"
        await manager.client.patch(child)

    wire(manager)
    manager.controller(ConfigMap).complete_with_object(undo)
    with capture_logs() as logs:
        async with manager:
            await client.create(shop(namespace))
            await eventually(lambda: any("undoing" in each["event"] and each["controller"] == "shop" for each in logs))


def update(version):
    return EventSummary("update", Shop.gvk, "n", "s", "uid", "", str(version), ())


def expecting(count):
    echoes = Echoes()
    with echoes.of("key"):
        for version in range(count):
            expect_echo.get()("", "uid", str(version))
    return echoes


def test_an_echo_is_kept_only_from_its_writer_and_only_the_latest_are():
    echoes = expecting(_MAX_EXPECTED + 1)
    assert echoes.is_echo("key", update(1))
    assert not echoes.is_echo("another", update(1))
    assert not echoes.is_echo("key", update(0))


def test_a_write_in_one_member_hides_no_event_of_another():
    echoes = Echoes()
    with echoes.of("key"):
        expect_echo.get()("east", "uid", "1")
    assert echoes.is_echo("key", replace(update(1), cluster="east"))
    assert not echoes.is_echo("key", replace(update(1), cluster="west"))


async def test_a_change_that_a_list_merges_with_our_write_is_not_dropped(proxied, proxy, client, namespace):
    held = []

    async def interfere(child):
        held.append(proxy.when("GET", "*/shops", watch=True).hold())
        await edit(client, namespace, region="south")

    passes = wire(proxied, interfere)
    await client.create(shop(namespace))
    async with proxied:
        await eventually(lambda: any(each.status == 200 for each in proxy.writes("*/status")))
        proxy.reset_connections()
        expiry = proxy.when("GET", "*/shops", watch=True, times=2).expire()
        held[0].end()
        await eventually(lambda: passes[-1].spec.region == "south", timeout=10)
    assert expiry.hits
