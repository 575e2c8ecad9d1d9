import dataclasses

import pytest
from pydantic import Field, create_model

import ctrlrt
from ctrlrt._plan.engine import plan, planning_manager
from ctrlrt.api.meta.v1 import ObjectMeta


@pytest.fixture
def tank(namespace):
    def tank(version="v1", *, partial=False, **fields):
        @ctrlrt.crd(partial=partial)
        class Tank(ctrlrt.Resource, api_version=f"{namespace}.example.com/{version}"):
            spec: create_model("Spec", __base__=ctrlrt.Model, **fields)

        return Tank

    return tank


@pytest.fixture
def planned(config, namespace):
    async def planned(*kinds, config=config):
        manager = planning_manager(config, namespaces=[namespace])
        manager.crds(*kinds)
        return await plan(manager)

    return planned


async def test_a_plan_shows_a_crds_change_its_losses_and_the_objects_that_do_not_fit(
    tank, planned, control_plane, client, config, namespace
):
    old = tank(size=(int, 0))
    assert [(change.action, change.unverified) for change in (await planned(old)).changes] == [("create", "")]
    control_plane.install_crds([ctrlrt.crd_for(old)])
    for name, size in ("small", 1), ("large", 50):
        await client.create(old(metadata=ObjectMeta(name=name, namespace=namespace), spec={"size": size}))
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tanks.{namespace}.example.com"
    before = control_plane.request("GET", path)

    for same in old, tank(other=(int, 0), partial=True):
        result = await planned(same)
        assert (result.changes, result.failed, result.notes) == ([], [], [])

    bounded = {"size": (int, Field(0, le=9))}
    for kinds in [tank(**bounded)], [tank("v2", **bounded), old]:
        result = await planned(*kinds)
        [change], [problem] = result.changes, result.failed
        assert (change.action, change.before["spec"], change.unverified) == ("update", before["spec"], "")
        assert change.after["spec"]["versions"] == ctrlrt.crd_for(*kinds)["spec"]["versions"]
        assert problem.key == f"{namespace}/large"
        assert "spec.size" in problem.message
        assert "--install-crds would leave it alone" in result.notes[0]

    [problem] = (await planned(tank(volume=(int, 0)))).failed
    assert "Tank.spec.size would be dropped" in problem.message

    result = await planned(tank(), config=dataclasses.replace(config, impersonate_user="nobody"))
    assert (result.changes, result.failed) == ([], [])
    assert "this role cannot read it" in result.notes[0]
    assert control_plane.request("GET", path) == before


async def test_an_object_that_its_controller_cannot_read_is_named_once(tank, control_plane, client, config, namespace):
    async def reconcile(tank):
        pass

    old, new = tank(size=(int, 0)), tank(size=(int, Field(0, le=9)))
    control_plane.install_crds([ctrlrt.crd_for(old)])
    await client.create(old(metadata=ObjectMeta(name="large", namespace=namespace), spec={"size": 50}))
    manager = planning_manager(config, namespaces=[namespace])
    manager.crds(new)
    manager.controller(new, plannable=True).complete_with_object(reconcile)
    assert [problem.key for problem in (await plan(manager)).failed] == [f"{namespace}/large"]
