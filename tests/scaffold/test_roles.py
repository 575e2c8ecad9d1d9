"""A manager under its generated role, on the real server."""

import contextlib
import dataclasses
import re

import pytest

import ctrlrt
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import ClusterRole, RoleBinding
from ctrlrt.testing import eventually, settled
from ctrlrt.testing._starting import Starter


def peeking(manager):
    """Reads a Secret that its wiring does not show, and hides the refusal."""

    async def reconcile(config_map):
        with contextlib.suppress(ctrlrt.Forbidden):
            await manager.api_reader.find(Secret, "key", namespace=config_map.metadata.namespace)
            await manager.client.patch(config_map, {"data": {"read": "yes"}})

    manager.permissions(ConfigMap, verbs=["patch"])
    manager.controller(ConfigMap).complete_with_object(reconcile)


async def test_a_missing_permission_fails_the_test_even_if_the_reconciler_copes(config, client, namespace):
    start, complaint = Starter(config, namespace), re.escape('manager.permissions("secrets", verbs=["get"])')
    manager = await start(peeking, under_role=True)
    await client.create(ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace)))

    with pytest.raises(AssertionError, match=complaint):
        await settled(manager)
    with pytest.raises(AssertionError, match=complaint):
        await start.aclose()


@pytest.mark.parametrize("shards", [None, 2])
async def test_the_advised_permission_is_enough_also_with_leases(start, client, namespace, shards):
    def setup(manager):
        peeking(manager)
        manager.permissions("secrets", verbs=["get"])

    await start(setup, under_role=True, leader_election=LeaderElection(id="it", shards=shards))
    await client.create(ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace)))

    async def read():
        return (await client.get(ConfigMap, "a", namespace=namespace)).data

    assert await eventually(read) == {"read": "yes"}


class Stored(ctrlrt.Resource, api_version="roles.example.com/v2", kind="Renamed"):
    title: str = ""


class Former(ctrlrt.Resource, api_version="roles.example.com/v1", kind="Renamed"):
    label: str = ""


async def test_versions_that_differ_are_installed_only_with_their_converter(start, client, namespace):
    def setup(manager):
        manager.crds(Stored, Former)
        manager.webhooks.conversion(
            Former, Stored, to_hub=lambda old: Stored(title=old.label), from_hub=lambda new: Former(label=new.title)
        )

    with pytest.raises(ctrlrt.WiringError, match=r"Renamed\.label of v1 would be lost"):
        await start(lambda manager: manager.crds(Stored, Former))
    await start(setup, under_role=True)
    await client.create(Former(metadata=ObjectMeta(name="a", namespace=namespace), label="kept"))

    assert (await client.get(Stored, "a", namespace=namespace)).title == "kept"
    await client.delete(Stored, "a", namespace=namespace)


async def test_a_403_names_the_rule_to_add(config, namespace):
    metadata = ObjectMeta(name="a", namespace=namespace)

    async def watch():
        async with client.watch(ConfigMap):
            pass

    async with ctrlrt.Client(dataclasses.replace(config, impersonate_user="nobody")) as client:
        for call, rule in [
            (lambda: client.create(Secret(metadata=metadata)), '"secrets", verbs=["create"]'),
            (watch, '"configmaps", verbs=["list"]'),
            (
                lambda: client.update_status(Deployment(metadata=metadata)),
                '"deployments.apps", verbs=["update"], subresource="status"',
            ),
        ]:
            with pytest.raises(ctrlrt.Forbidden, match=re.escape(f"manager.permissions({rule})")) as caught:
                await call()
            assert "manager.permissions" not in caught.value.message


async def test_granting_what_the_role_lacks_fails_the_test(config, client, namespace):
    def setup(manager):
        async def reconcile(parent):
            role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}
            await manager.client.ensure(
                RoleBinding.from_dict({"metadata": {"name": "a"}, "roleRef": role}), owner=parent
            )

        manager.controller(ConfigMap).owns(RoleBinding).complete_with_object(reconcile)

    await client.wait_until(ClusterRole(metadata=ObjectMeta(name="view")), lambda role: bool(role.rules))
    start = Starter(config, namespace)
    await client.create(ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace)))
    with pytest.raises(AssertionError, match="`bind` on the bound role"):
        try:
            await settled(await start(setup, under_role=True))
        finally:
            await start.aclose()
