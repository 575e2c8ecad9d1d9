"""A status write conflicts only with a change to the status, or with a new object of the same name."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import Service
from ctrlrt.testing import eventually
from tests.client.contract import *  # noqa: F403
from tests.client.contract import Gadget

EDIT = {"metadata": {"labels": {"by": "other"}}, "spec": {"color": "red"}}


@pytest.fixture(params=["patch_status", "update_status", "merge patch", "JSON patch"])
def set_phase(request, client):
    async def set_phase(obj, phase):
        if request.param == "merge patch":
            return await client.patch_status(obj, {"status": {"phase": phase}})
        if request.param == "JSON patch":
            return await client.patch_status(obj, [{"op": "add", "path": "/status", "value": {"phase": phase}}])
        obj.status.phase = phase
        return await getattr(client, request.param)(obj)

    return set_phase


async def test_an_edit_of_the_rest_is_no_conflict_and_stays_guarded(client, new, set_phase):
    obj = await client.create(new(Gadget))
    version = obj.metadata.resource_version
    await client.patch(obj, EDIT, guarded=False)
    obj.spec.tags = ["unsaved"]
    for phase in "One", "Two", "One":
        saved = await set_phase(obj, phase)
        assert (saved.status.phase, saved.spec.color, saved.metadata.labels) == (phase, "red", {"by": "other"})
        assert (obj.status.phase, obj.spec.color, obj.spec.tags) == (phase, None, ["unsaved"])
        assert (obj.metadata.resource_version, obj.metadata.generation) == (version, 1)
    for write in client.patch, client.update:
        with pytest.raises(ctrlrt.Conflict):
            await write(obj)


async def test_a_change_to_the_status_is_a_conflict(client, new, set_phase):
    obj = await client.create(new(Gadget))
    await client.patch(obj, EDIT, guarded=False)
    await set_phase(obj, "One")
    await client.patch_status(obj, {"status": {"replicas": 1}}, guarded=False)
    with pytest.raises(ctrlrt.Conflict):
        await set_phase(obj, "Two")


async def test_a_replaced_object_is_a_conflict(client, new, set_phase):
    obj = await client.create(new(Gadget))
    await client.delete(obj)
    await client.create(new(Gadget))
    with pytest.raises(ctrlrt.Conflict):
        await set_phase(obj, "One")


async def test_create_or_update_keeps_the_result_of_a_slow_mutate(client, new):
    await client.create(new(Gadget))

    async def mutate(obj):
        await client.patch(obj, EDIT, guarded=False)
        obj.status.phase = "Done"

    saved, outcome = await client.create_or_update(new(Gadget), mutate)
    assert (outcome, saved.status.phase, saved.spec.color) == ("updated", "Done", "red")


async def test_metadata_that_a_built_in_status_saves_is_not_undone(real, new):
    service = await real.create(new(Service, spec={"type": "LoadBalancer", "ports": [{"port": 80}]}))
    await real.patch(service, {"metadata": {"annotations": {"by": "other"}}}, guarded=False)
    with pytest.raises(ctrlrt.Conflict):
        await real.patch_status(service, {"metadata": {"annotations": None}})
    service.status = {"loadBalancer": {"ingress": [{"hostname": "example.com"}]}}
    saved = await real.update_status(service)
    assert (saved.metadata.annotations, len(saved.status.load_balancer.ingress)) == ({"by": "other"}, 1)


@pytest.mark.parametrize(("refused", "lands"), [("*/gadgets/a", True), ("*/gadgets/a*", False)])
async def test_get_on_the_status_is_enough(real, proxy, new, refused, lands):
    obj = await real.create(new(Gadget))
    await real.patch(obj, EDIT, guarded=False)
    proxy.when("GET", refused).answer(403)
    obj.status.phase = "Done"
    if lands:
        assert (await real.patch_status(obj)).status.phase == "Done"
    else:
        with pytest.raises(ctrlrt.Conflict):
            await real.patch_status(obj)


async def test_the_other_edit_is_not_taken_for_an_echo(start, real, new):
    seen = []

    def setup(manager):
        async def reconcile(obj):
            seen.append((obj.spec.color, obj.status.phase))
            if len(seen) == 1:
                await real.patch(obj, EDIT, guarded=False)
                obj.status.phase = "Failed"
                await manager.client.patch_status(obj)
                raise ctrlrt.TerminalError("nothing but an edit brings this key back")

        manager.controller(Gadget).complete_with_object(reconcile)

    await start(setup)
    await real.create(new(Gadget))
    await eventually(lambda: ("red", "Failed") in seen)
