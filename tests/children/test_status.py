"""What a pass reports on its parent."""

import asyncio
import uuid

import anyio
import pydantic
import pytest

import ctrlrt
from ctrlrt import Config, Manager
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Event, Secret
from ctrlrt.api.meta.v1 import Condition, ObjectMeta
from ctrlrt.testing import eventually, settled
from tests.children.reported import Shop, ShopSpec, ShopStatus, edit, read, ready, settings, shop, states

READY = {"Ready": "True"}
RECONCILING = {"Ready": "False", "Reconciling": "True"}
STALLED = {"Ready": "False", "Stalled": "True"}
PASSWORD = "hunter2"


@pytest.fixture(scope="module", autouse=True)
def shops(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Shop)])


@pytest.fixture
def reaches(client, namespace):
    async def reaches(wanted, generation=1):
        async def check():
            parent = await read(client, namespace)
            assert (states(parent), parent.status.observed_generation) == (wanted, generation)
            return parent

        return await eventually(check, timeout=10)

    return reaches


async def done(parent, children):
    await children.prune()


async def test_a_parent_that_was_never_reconciled_is_not_ready(control_plane, client, namespace):
    class Before(ctrlrt.Resource, api_version="status.example.com/v1", kind="Stall"):
        status: ctrlrt.Model = ctrlrt.Model()

    class Stall(ctrlrt.Resource, api_version="status.example.com/v1"):
        status: ShopStatus | None = None

    control_plane.install_crds([ctrlrt.crd_for(Before)])
    await client.create(Before(metadata=ObjectMeta(name="old", namespace=namespace)))
    await client.apply(ctrlrt.Unstructured.from_dict(ctrlrt.crd_for(Stall)), force=True)

    def is_defaulted(path):
        stored = control_plane.request("GET", f"/apis/status.example.com/v1/namespaces/{namespace}/{path}")
        return stored.get("status", {}).get("observedGeneration") == -1

    await eventually(lambda: is_defaulted("stalls/old"))
    assert not ctrlrt.health(await client.create(shop(namespace))).ready
    assert is_defaulted("shops/s")


def test_a_kind_without_columns_of_its_own_shows_ready():
    @ctrlrt.crd(columns=[ctrlrt.PrinterColumn("Size", ".spec.size")])
    class Own(Shop): ...

    def columns(kind):
        return [each["name"] for each in ctrlrt.crd_for(kind)["spec"]["versions"][0]["additionalPrinterColumns"]]

    assert (columns(Shop), columns(Own)) == (["Ready", "Status", "Age"], ["Size"])


async def test_each_ending_replaces_the_conditions_of_the_one_before(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        parent.status.bucket = parent.spec.region
        if parent.spec.region == "failing":
            raise RuntimeError("the bucket is down")
        if parent.spec.region == "unknown":
            raise ctrlrt.TerminalError(f"there is no region {parent.spec.region!r}")
        if parent.spec.region != "early":
            await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        await reaches(READY)
        endings = [
            ("failing", RECONCILING, "the bucket is down"),
            ("unknown", STALLED, "there is no region 'unknown'"),
            ("early", RECONCILING, "before children.prune()"),
            ("south", READY, "ready"),
        ]
        for generation, (region, wanted, text) in enumerate(endings, 2):
            await edit(client, namespace, region=region)
            parent = await reaches(wanted, generation)
            assert text in ready(parent).message
            assert (parent.status.bucket, ready(parent).observed_generation) == (region, generation)


async def test_a_child_that_runs_or_has_failed_is_named(manager, client, namespace, reaches):
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}

    async def reconcile(parent, children):
        await children.ensure(Job.from_dict({"metadata": {"name": "migrate"}, "spec": {"template": {"spec": pod}}}))
        await children.prune()

    manager.controller(Shop).owns(Job).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        assert "Job migrate" in ready(await reaches(RECONCILING)).message
        failed = [{"type": each, "status": "True"} for each in ("FailureTarget", "Failed")]
        job = await client.get(Job, "migrate", namespace=namespace)
        await client.patch_status(job, {"status": {"conditions": failed, "startTime": "2020-01-01T00:00:00Z"}})
        assert "Job migrate" in ready(await reaches(STALLED)).message


async def test_the_generation_is_the_one_that_the_pass_saw(manager, client, namespace, reaches):
    finished = asyncio.Event()

    async def reconcile(parent, children):
        if parent.spec.size == 2:
            await finished.wait()
            return
        await edit(client, namespace, size=2)
        await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        assert (await reaches(READY, 1)).metadata.generation == 2
        finished.set()


async def test_a_refresh_in_place_does_not_move_the_generation(manager, client, namespace, reaches):
    finished = asyncio.Event()

    async def reconcile(parent, children):
        if parent.spec.size == 2:
            await finished.wait()
            return
        parent.spec.size = 2
        await manager.client.patch(parent)
        assert parent.metadata.generation == 2
        await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        await reaches(READY, 1)
        finished.set()


async def test_other_conditions_survive(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        if not parent.status.conditions:
            other = await read(client, namespace)
            ctrlrt.set_condition(other.status.conditions, "Audited", True, "Seen")
            await client.patch_status(other)
        if parent.spec.size == 1:
            parent.status = ShopStatus(bucket="b", conditions=[Condition(type="BackedUp", status="True")])
        else:
            ctrlrt.remove_condition(parent.status.conditions, "BackedUp")
        await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        await settled(manager)
        assert (await reaches(READY | {"Audited": "True", "BackedUp": "True"})).status.bucket == "b"
        await edit(client, namespace, size=2)
        await reaches(READY | {"Audited": "True"}, 2)


async def test_a_timeout_is_reported(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        parent.status.bucket = "made"
        await anyio.sleep_forever()

    manager.controller(Shop, timeout=0.2).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        parent = await reaches(RECONCILING)
    assert parent.status.bucket == "made"
    assert "timeout of 0.2 s" in ready(parent).message


@pytest.mark.parametrize("lease_lost", [False, True])
async def test_a_cancelled_pass_or_a_lost_lease_writes_nothing(proxied, proxy, client, namespace, lease_lost):
    began = asyncio.Event()

    async def reconcile(parent, children):
        parent.status.bucket = "made"
        if lease_lost and not began.is_set():
            began.set()
            raise ctrlrt.LeaseLost
        began.set()
        await anyio.sleep_forever()

    proxied.controller(Shop).complete_with_children(reconcile)
    with anyio.CancelScope() as scope:
        async with proxied:
            await client.create(shop(namespace))
            await began.wait()
            scope.cancel()
    assert not proxy.writes("*/status")


async def test_a_conflict_is_reported_only_if_it_lasts(manager, client, namespace, reaches):
    seen = []

    async def reconcile(parent, children):
        if parent.spec.size == 2:
            seen.append((states(parent), parent.status.observed_generation))
            raise ctrlrt.Conflict("changed", code=409)
        await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        await reaches(READY)
        await edit(client, namespace, size=2)
        await reaches(RECONCILING, 2)
    assert seen[:4] == [(READY, 1)] * 4


async def test_a_failed_save_does_not_hide_the_error_and_is_retried(proxied, proxy, client, namespace, reaches):
    async def reconcile(parent, children):
        raise ctrlrt.TerminalError("no such region")

    proxy.when("PATCH", "*/status", times=1).answer(403)
    proxied.controller(Shop).complete_with_children(reconcile)
    async with proxied:
        await client.create(shop(namespace))
        await reaches(STALLED)
        events = await eventually(lambda: client.list(Event, namespace=namespace))
    assert all("no such region" in each.message for each in events)


async def test_a_status_that_the_server_refuses_is_not_ready(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        parent.status.bucket = 7
        await children.prune()

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace))
        assert "status.bucket" in ready(await reaches(RECONCILING)).message


async def quoted_by_the_author(parent, children):
    secret = await children.ensure(Secret(metadata=ObjectMeta(name="p"), string_data={"p": PASSWORD}))
    raise RuntimeError(f"{parent.spec.region} refuses {secret.data['p'].decode()} in request {uuid.uuid4()}")


async def quoted_by_the_server(parent, children):
    await children.ensure(ConfigMap(metadata=ObjectMeta(name="c", labels={"a": f"{PASSWORD}!"})))


async def quoted_by_pydantic(parent, children):
    pydantic.TypeAdapter(ShopSpec).validate_python({"size": PASSWORD})


async def misused(parent, children):
    await children.ensure(settings(), keep=True, recreate=True)


async def with_an_address(parent, children):
    text = f"127.0.0.1:{uuid.uuid4().int % 65536} refused {PASSWORD}"
    raise ConnectionError(text)


@pytest.mark.parametrize(
    ("fail", "text"),
    [
        (quoted_by_the_author, "RuntimeError: north refuses {secret"),
        (quoted_by_the_server, "ConfigMap c: Invalid: metadata.labels: Invalid value"),
        (quoted_by_pydantic, "size (int_parsing)"),
        (misused, "/c cannot have both keep and recreate"),
        (with_an_address, "ConnectionError"),
    ],
)
async def test_a_message_is_safe_and_the_same_on_each_try(proxied, proxy, client, namespace, reaches, fail, text):
    tries = []

    async def reconcile(parent, children):
        tries.append(parent)
        await fail(parent, children)

    proxied.controller(Shop).owns(Secret).owns(ConfigMap).complete_with_children(reconcile)
    async with proxied:
        await client.create(shop(namespace))
        await eventually(lambda: len(tries) > 3)
        message = ready(await reaches(RECONCILING)).message
    assert text in message
    assert PASSWORD not in message
    assert len(proxy.writes("*/status")) == 1


async def test_a_long_message_is_cut(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        raise ctrlrt.TerminalError(f"no region {parent.spec.region}")

    manager.controller(Shop).complete_with_children(reconcile)
    async with manager:
        await client.create(shop(namespace, region="é" * 3000))
        assert len(ready(await reaches(STALLED)).message) == 1024


async def test_a_parent_that_cannot_be_decoded_is_stalled(manager, client, namespace, reaches):
    class SmallSpec(ShopSpec):
        size: int = pydantic.Field(1, le=5)

    class Small(Shop):
        spec: SmallSpec = SmallSpec()

    manager.controller(Small).complete_with_children(done)
    async with manager:
        await client.create(shop(namespace))
        await reaches(READY)
        await edit(client, namespace, size=9)
        assert "spec.size" in ready(await reaches(STALLED, 2)).message
        await edit(client, namespace, size=2)
        await reaches(READY, 3)


async def test_a_parent_that_is_being_deleted_says_what_it_waits_for(config, client, namespace, reaches):
    manager, name = Manager(config), f"{namespace}-held"

    async def reconcile(parent, children):
        if parent.metadata.namespace == namespace:
            await children.ensure(ConfigMap(metadata=ObjectMeta(name=name, namespace="default")))
            await children.prune()

    manager.controller(Shop).owns(ConfigMap).complete_with_children(reconcile)
    async with manager:
        parent = await client.create(shop(namespace))
        await reaches(READY)
        child = await client.add_finalizer(await client.get(ConfigMap, name, namespace="default"), "example.com/hold")
        await client.delete(parent)
        assert name in ready(await reaches(RECONCILING, 2)).message
        await client.remove_finalizer(child, "example.com/hold")

        async def is_gone():
            return not await client.list(Shop, namespace=namespace)

        await eventually(is_gone)


async def test_a_clean_up_that_waits_or_fails_is_reported(manager, client, namespace, reaches):
    async def cleanup(parent):
        if parent.spec.size == 1:
            return ctrlrt.Result(requeue_after=60)
        raise ctrlrt.TerminalError("the bucket is not empty")

    manager.controller(Shop).complete_with_children(done, finalizer=ctrlrt.Finalizer("example.com/bucket", cleanup))
    async with manager:
        parent = await client.create(shop(namespace))
        await reaches(READY)
        await client.delete(parent)
        assert "example.com/bucket" in ready(await reaches(RECONCILING, 2)).message
        await edit(client, namespace, size=2)
        assert "not empty" in ready(await reaches(STALLED, 3)).message


def test_a_status_without_conditions_says_what_to_write(manager):
    class BareStatus(ctrlrt.Model):
        bucket: str = ""

    class Bare(ctrlrt.Resource, api_version="status.example.com/v1"):
        status: BareStatus = BareStatus()

    with pytest.raises(ctrlrt.WiringError, match=r"class BareStatus\(ctrlrt.ReadyStatus\)"):
        manager.controller(Bare).complete_with_children(done)


@pytest.mark.parametrize("kind", [Shop.gvk, Job, Secret])
async def test_a_parent_of_another_sort_gets_no_conditions(proxied, proxy, client, namespace, kind):
    async def reconcile(parent, children):
        await children.ensure(settings())
        await children.prune()

    metadata = {"name": "s", "namespace": namespace}
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}
    job = Job.from_dict({"metadata": metadata, "spec": {"template": {"spec": pod}}})
    proxied.controller(kind).owns(ConfigMap).complete_with_children(reconcile)
    async with proxied:
        await client.create({Job: job, Secret: Secret(metadata=metadata)}.get(kind, shop(namespace)))
        await settled(proxied)
    assert [each.path.rpartition("/")[2] for each in proxy.writes()] == ["c"]


@pytest.mark.parametrize("one_process", [True, False])
async def test_two_controllers_agree_on_ready(proxied, proxy, client, namespace, one_process):
    async def slow(parent, children):
        if parent.spec.size == 2:
            await children.prune()

    other = proxied if one_process else Manager(Config.load(proxy.kubeconfig), namespaces=[namespace])
    proxied.controller(Shop, name="quick").complete_with_children(done)
    other.controller(Shop, name="slow").complete_with_children(slow)

    async def agree(status):
        parent = await read(client, namespace)
        shares = [each for each in parent.status.conditions if each.type.startswith("ready.ctrlrt.dev/")]
        assert [each.observed_generation for each in shares] == [parent.metadata.generation] * 2
        return ready(parent).status == status

    async def check():
        await client.create(shop(namespace))
        await eventually(lambda: agree("False"))
        await edit(client, namespace, size=2)
        await eventually(lambda: agree("True"))
        await settled(proxied)
        await settled(other)

    async with proxied:
        if one_process:
            await check()
        else:
            async with other:
                await check()
    assert len(proxy.writes("*/status")) < 30


async def test_a_slip_in_the_reconciler_is_named(manager, client, namespace, reaches):
    async def reconcile(parent, children):
        wanted = ConfigMap(metadata=ObjectMeta(name="fixed"), immutable=True, data={"a": "b"})
        await children.ensure(wanted, **({"owner": parent} if parent.spec.region == "owner" else {}))
        if parent.spec.region == "misspelt":
            print(parent.spec.regoin)
        if parent.spec.region == "computed":
            getattr(parent.spec, wanted.data["a"])
        if parent.spec.region == "twice":
            await children.ensure(ConfigMap(metadata=ObjectMeta(name="fixed")))
        if parent.spec.region == "immutable":
            await children.ensure(ConfigMap(metadata=ObjectMeta(name="old"), data={"a": "b"}), adopt=True)
        await children.prune()
        return parent.spec.region == "true" or None

    manager.controller(Shop).owns(ConfigMap).complete_with_children(reconcile)
    await client.create(ConfigMap(metadata=ObjectMeta(name="old", namespace=namespace), immutable=True))
    slips = {
        "true": "must return a Result",
        "owner": "unexpected keyword argument 'owner'",
        "misspelt": "has no attribute 'regoin'",
        "computed": "has no attribute {item}",
        "twice": "fixed with another body",
        "immutable": "recreate=True",
    }
    async with manager:
        await client.create(shop(namespace))
        for generation, (region, text) in enumerate(slips.items(), 2):
            await edit(client, namespace, region=region)
            assert text in ready(await reaches(RECONCILING, generation)).message
