"""Whatever parts objects share, a write changes nothing but its argument, on the real API server and on the fake."""

import copy
import random

import pytest

import ctrlrt
from ctrlrt._objects.resource import origin_of
from ctrlrt.api.apps.v1 import Deployment
from ctrlrt.api.batch.v1 import Job
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.testing import FakeClient, NotImitated
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, deployment

FINALIZER = "example.com/ours"
MARK = "example.com/mark"
WRITES = {
    "dry run": lambda client, obj, n: client.patch(obj, dry_run=True),
    "update": lambda client, obj, n: client.update(obj),
    "patch": lambda client, obj, n: client.patch(obj),
    "given patch": lambda client, obj, n: client.patch(obj, {"metadata": {"labels": {"step": str(n)}}}),
    "unguarded patch": lambda client, obj, n: client.patch(obj, guarded=False),
    "update_status": lambda client, obj, n: client.update_status(obj),
    "patch_status": lambda client, obj, n: client.patch_status(obj),
    "add_finalizer": lambda client, obj, n: client.add_finalizer(obj, FINALIZER),
    "remove_finalizer": lambda client, obj, n: client.remove_finalizer(obj, FINALIZER),
    "apply": lambda client, obj, n: client.apply(obj, force=True),
    "create_or_update": lambda client, obj, n: client.create_or_update(obj, lambda it: edit(it, n)),
}
LEAVE_THE_ARGUMENT = ("dry run", "unguarded patch", "apply", "create_or_update")


def kinds(new, name):
    pod = {"spec": {"restart_policy": "Never", "containers": [{"name": "c", "image": "i"}]}}
    web = deployment(new)
    web.metadata.name = name
    return [
        new(ConfigMap, name, data={"k": "v"}),
        new(Secret, name, string_data={"k": "v"}),
        web,
        new(Job, name, spec={"template": pod}),
        new(Gadget, name, spec={"parts": [{"name": "a"}], "values": {"deep": {"k": [1]}}}),
        ctrlrt.Unstructured.from_dict(new(Gadget, name, spec={"parts": [{"name": "a"}]}).to_dict()),
    ]


def edit(obj, n):
    obj.metadata.annotations[MARK] = str(n)
    if isinstance(obj, Gadget | Deployment):
        obj.spec.replicas, obj.status.replicas = n, n


def share(dice, obj):
    """Another object, which holds some of the very parts of `obj`."""
    other = copy.deepcopy(obj)
    ours, theirs = obj, other
    while True:
        members = [each if isinstance(each, dict) else vars(each) | each.model_extra for each in (ours, theirs)]
        keys = [key for key, value in members[0].items() if isinstance(value, ctrlrt.Model | dict | list)]
        if not keys:
            return copy.copy(obj)
        key = dice.choice(keys)
        if isinstance(members[0][key], list) or dice.random() < 0.6:
            holder = theirs if isinstance(theirs, dict) else vars(theirs) if key in vars(theirs) else theirs.model_extra
            holder[key] = members[0][key]
            return other
        ours, theirs = members[0][key], members[1][key]


def state(obj):
    return obj.to_dict(), copy.deepcopy(obj), origin_of(obj)


def summary(obj):
    """What does not depend on the defaults of built-in kinds, which the fake does not fill in."""
    metadata, wire = obj.metadata, obj.to_dict()
    content = (wire.get("spec"), wire.get("status")) if obj.kind == "Gadget" else wire.get("data")
    return bool(metadata.uid), metadata.labels.get("step"), metadata.annotations.get(MARK), metadata.finalizers, content


async def reread(client, obj):
    kind = obj.gvk if isinstance(obj, ctrlrt.Unstructured) else type(obj)
    return await client.get(kind, obj.metadata.name, namespace=obj.metadata.namespace)


async def step(client, obj, write, n, seed):
    dice = random.Random(seed)
    if dice.random() < 0.7:
        edit(obj, n)
    others = [copy.copy(obj), *(share(dice, obj) for _ in range(4))]
    if write in LEAVE_THE_ARGUMENT:
        others.append(obj)
    before = [state(other) for other in others]
    try:
        await (client.create(obj) if write == "create" else WRITES[write](client, obj, n))
        refusal = None
    except (ctrlrt.ApiError, ctrlrt.WiringError) as error:
        refusal = type(error)
    assert [state(other) for other in others] == before, f"{write} of a {obj.kind} changed another object"
    stored = await reread(client, obj)
    return refusal, summary(obj), summary(stored)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", range(6), ids=["ConfigMap", "Secret", "Deployment", "Job", "Gadget", "Unstructured"])
async def test_a_write_changes_nothing_but_its_argument(real, fake, new, kind, seed):
    dice, history = random.Random(f"{kind} {seed}"), []
    on_real, on_fake = (kinds(new, "a")[kind] for _ in range(2))
    for n, write in enumerate(["create", *dice.sample(list(WRITES), len(WRITES))], 1):
        history.append(write)
        case = write, n, dice.random()
        try:
            imitated = await step(fake, on_fake, *case)
        except NotImitated:
            imitated = None
        happened = await step(real, on_real, *case)
        assert imitated in (happened, None), history
        if imitated is None or happened[0] is ctrlrt.Conflict or write in LEAVE_THE_ARGUMENT:
            # Both start afresh from the real object, so that later writes neither differ nor all conflict.
            on_real = await reread(real, on_real)
            fake = FakeClient(on_real, kinds=[Gadget])
            on_fake = await reread(fake, on_real)


async def test_jobs_made_from_one_template_leave_it_alone(real, new):
    template = kinds(new, "template")[3]
    for name in "first", "second":
        job = new(Job, name, spec=template.spec)
        await real.create(job)
        assert job.spec.template.metadata.labels["job-name"] == name
    assert template == kinds(new, "template")[3]
