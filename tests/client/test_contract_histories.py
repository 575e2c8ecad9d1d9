"""Random histories of writes must go the same way on the real API server and on the fake."""

import random

import pytest

import ctrlrt
from ctrlrt.testing import NotImitated
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget

CHOICES = {
    "spec": {
        "color": ["red", "blue"],
        "replicas": [1, 2],
        "tags": [["x"], ["x", "y"]],
        "parts": [
            [{"name": "a"}],
            [{"name": "a", "size": 1}, {"name": "b"}],
            [{"name": "b", "size": 2}],
            [{"name": "c"}, {"name": "b"}, {"name": "a"}],
            [],
        ],
        "values": [{"k": 1}, {"k": 2, "j": {"deep": 1}}, {}],
    },
    "status": {"phase": ["New", "Ready"], "replicas": [1, 2]},
    "metadata": {"labels": [{"a": "1"}, {"a": "2", "b": "1"}], "finalizers": [["a.io/a"], ["a.io/a", "a.io/b"]]},
}
VERBS = ["create", "patch", "patch_status", "apply", "apply", "apply", "apply_status", "ensure", "delete"]


async def outcome(client, verb, obj, options):
    try:
        await getattr(client, verb)(obj.model_copy(deep=True), **options)
        refusal = None
    except ctrlrt.ApiError as error:
        refusal = type(error)
    stored = await client.find(Gadget, "a", namespace=obj.metadata.namespace)
    if stored is None:
        return refusal, None
    metadata = stored.metadata
    return (
        refusal,
        stored.spec,
        stored.status,
        metadata.labels,
        metadata.finalizers,
        {(each.manager, each.operation, each.subresource): each.fields_v1 for each in metadata.managed_fields},
        bool(metadata.deletion_timestamp),
    )


@pytest.mark.parametrize("seed", range(8))
async def test_the_fake_agrees_with_the_real_server(real, fake, new, seed):
    dice, history = random.Random(seed), []
    for _ in range(30):
        verb = dice.choice(VERBS)
        content = {
            part: {field: dice.choice(values) for field, values in fields.items() if dice.random() < 0.3}
            for part, fields in CHOICES.items()
        }
        content = {part: fields for part, fields in content.items() if fields}
        options = {} if verb == "delete" else {"field_manager": dice.choice(["one", "two"])}
        if verb.startswith("apply"):
            options["force"] = dice.random() < 0.5
        history.append(f"{verb} {content} {options}")
        step = verb, new(Gadget, **content), options
        try:
            imitated = await outcome(fake, *step)
        except NotImitated:
            history.pop()
        else:
            assert imitated == await outcome(real, *step), "\n".join(history)
    assert len(history) > 25
