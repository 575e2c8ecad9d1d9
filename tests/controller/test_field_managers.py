"""Which field manager a controller writes under, and bodies that would undo each other under one."""

import asyncio
import runpy

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._telemetry.program import program_name
from ctrlrt.api.core.v1 import ConfigMap, Secret, ServiceAccount
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import settled
from tests.client.test_ensure_repairs import ensure_as_released

LABELLER = """
from ctrlrt.api.core.v1 import ServiceAccount

def setup(manager):
    async def reconcile(account):
        metadata = {{"name": account.metadata.name, "namespace": account.metadata.namespace, "labels": {labels}}}
        await manager.client.{verb}(ServiceAccount(metadata=metadata))

    manager.controller(ServiceAccount).complete_with_object(reconcile)
"""


class Own(ctrlrt.Resource, api_version="managers.example.com/v1"):
    pass


@pytest.fixture
def labeller(tmp_path):
    def write(name, verb, **labels):
        (path := tmp_path / f"{name}.py").write_text(LABELLER.format(verb=verb, labels=labels))
        return runpy.run_path(str(path))["setup"]

    return write


@pytest.fixture
def named(namespace):
    return lambda name="a", **more: ObjectMeta(name=name, namespace=namespace, **more)


@pytest.fixture
def reconcile_once(start, client, named):
    async def run(function, **options):
        outcomes = []

        def setup(manager):
            async def reconcile(_):
                outcomes.extend(await asyncio.gather(function(manager.client), return_exceptions=True))

            manager.controller(ConfigMap, **options).complete_with_object(reconcile)

        await client.create(ConfigMap(metadata=named()))
        await settled(await start(setup))
        (outcome,) = outcomes
        return outcome

    return run


@pytest.mark.parametrize("verb", ["ensure", "apply"])
async def test_unrelated_operators_keep_each_others_labels(start, client, namespace, named, labeller, verb):
    await client.create(ServiceAccount(metadata=named()))
    for manager in [await start(labeller("billing", verb, cost="1")), await start(labeller("mesh", verb, proxy="on"))]:
        await settled(manager)
    live = await client.get(ServiceAccount, "a", namespace=namespace)
    assert live.metadata.labels == {"cost": "1", "proxy": "on"}
    assert {entry.manager for entry in live.metadata.managed_fields} == {
        "billing.serviceaccount",
        "mesh.serviceaccount",
    }


@pytest.mark.parametrize("verb", ["ensure", "apply"])
@pytest.mark.parametrize(
    ("released", "left"),
    [({"cost": "1"}, {}), ({"cost": "1", "old": "x"}, {}), ({"cost": "0", "old": "x"}, {}), ({"proxy": "on"},) * 2],
    ids=["same body", "fewer fields", "another value", "another operator's"],
)
async def test_what_the_first_release_applied_is_taken_over_if_ours(
    start, client, namespace, named, labeller, verb, released, left
):
    account = ServiceAccount(metadata=named(labels=released))
    if verb == "ensure":
        await ensure_as_released(client, account, "serviceaccount")
    else:
        await client.apply(account, field_manager="serviceaccount")
    await settled(await start(labeller("billing", verb, cost="1")))
    live = await client.get(ServiceAccount, "a", namespace=namespace)
    assert live.metadata.labels == {"cost": "1"} | left
    assert ("serviceaccount" in {entry.manager for entry in live.metadata.managed_fields}) == bool(left)


@pytest.mark.parametrize(("options", "expected"), [({}, "own"), ({"name": "chosen"}, "chosen")])
async def test_an_own_kind_or_a_name_decides_the_field_manager(start, client, namespace, named, options, expected):
    def setup(manager):
        async def reconcile(own):
            await manager.client.ensure(Secret(metadata=named()), owner=own)

        manager.controller(Own, **options).complete_with_object(reconcile)
        manager.crds(Own)

    manager = await start(setup)
    await client.create(Own(metadata=named()))
    await settled(manager)
    live = await client.get(Secret, "a", namespace=namespace)
    assert [entry.manager for entry in live.metadata.managed_fields] == [expected]


def test_a_program_is_named_after_its_top_package_or_its_file(tmp_path):
    (inner := tmp_path / "shop" / "controllers").mkdir(parents=True)
    for folder in (inner, inner.parent):
        (folder / "__init__.py").touch()
    files = [inner / "orders.py", inner.parent / "__main__.py", tmp_path / "my op.py", tmp_path / "app/__main__.py"]
    assert [program_name({"__file__": str(file)}) for file in files] == ["shop", "shop", "my-op", "app"]


async def test_a_controller_replaces_an_earlier_operator(reconcile_once, client, named):
    await client.create(Secret(metadata=named(), data={"old": b"1"}), field_manager="manager")
    live = await reconcile_once(
        lambda client: client.ensure(Secret(metadata=named(), data={"new": b"2"})), replaces=["manager"]
    )
    assert live.data == {"new": b"2"}


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_second_body_in_one_reconcile_raises(reconcile_once, client, namespace, named, at_once):
    async def both(client):
        calls = [client.ensure(Secret(metadata=named(), data={key: b"x"})) for key in ("user", "password")]
        if at_once:
            return next(
                each for each in await asyncio.gather(*calls, return_exceptions=True) if type(each) is ValueError
            )
        return [await call for call in calls]

    assert "already ensured Secret a with another body" in str(await reconcile_once(both))
    assert len((await client.get(Secret, "a", namespace=namespace)).data) == 1


async def test_a_second_body_that_undoes_nothing_is_fine(reconcile_once, named):
    async def several(client):
        def secret(key):
            return Secret(metadata=named(), data={key: b"x"})

        with pytest.raises(ctrlrt.Invalid):
            await client.ensure(secret("not a key"))
        await client.delete(await client.ensure(secret("deleted")))
        await client.ensure(secret("tried"), dry_run=True)
        await client.ensure(secret("a"))
        await client.ensure(secret("a"))
        return await client.ensure(secret("b"), field_manager="other")

    assert set((await reconcile_once(several)).data) == {"a", "b"}


@pytest.mark.parametrize(("undoing", "warnings"), [(True, 1), (False, 0)])
async def test_keys_that_keep_undoing_each_other_are_reported_once(start, client, named, undoing, warnings):
    def setup(manager):
        async def reconcile(parent):
            value = parent.metadata.name if undoing else parent.data["turn"]
            await manager.client.ensure(Secret(metadata=named(), string_data={"k": value}))

        manager.controller(ConfigMap).complete_with_object(reconcile)

    manager = await start(setup)
    with capture_logs() as logs:
        for turn in range(8):
            await client.apply(ConfigMap(metadata=named("ab"[turn % 2]), data={"turn": str(turn)}))
            await settled(manager)
    assert sum("keep undoing" in line["event"] for line in logs) == warnings


async def test_another_process_under_our_field_manager_is_reported(control_plane, client, named):
    async with ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig), field_manager="test") as other:
        with capture_logs() as logs:
            for _ in range(4):
                await client.ensure(ConfigMap(metadata=named(), data={"ours": "1"}))
                await other.ensure(ConfigMap(metadata=named(), data={"theirs": "1"}))
    assert [line["other"] for line in logs] == ["another process"] * 2
