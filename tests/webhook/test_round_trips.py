"""How kept fields meet a client's edits, and the test kit's check of converters. No server is needed."""

import json
import random
from typing import Annotated

import pytest
from pydantic import Field

import ctrlrt
from ctrlrt.testing import check_round_trips
from examples import versions
from tests.webhook import fleets

A, B, C = ({"host": host, "port": 80} for host in "abc")


async def convert(document, version):
    manager = ctrlrt.Manager()
    fleets.setup(manager)
    conversions = manager._webhook_server.registry.conversions
    return await conversions.convert(json.dumps(document).encode(), f"example.com/{version}")


def fleet(**spec):
    metadata = {"name": "f", "namespace": "n", "uid": "1", "generation": 1}
    return {"apiVersion": "example.com/v2", "kind": "Fleet", "metadata": metadata, "spec": {"seconds": 60, **spec}}


async def edited_in_v1(spec, edit):
    old = await convert(fleet(**spec), "v1")
    old["spec"] = {key: value for key, value in (old["spec"] | edit).items() if value is not None}
    return (await convert(old, "v2"))["spec"]


@pytest.mark.parametrize(
    ("before", "after", "weights"),
    [
        ([A, B, C], [C, A, B], [2, 0, 1]),
        ([A, B, C], [B, C], [1, 2]),
        ([A, B], [C, B], [None, 1]),
        ([A, B], [B | {"port": 1}, A], [1, 0]),
        ([A, B | {"port": 1}], [B], [None]),
        ([A, A], [A, A, B], [0, 1, None]),
        ([A, A], [A], [None]),
        ([A, B], [], []),
    ],
)
async def test_kept_fields_follow_their_item_or_nobody(before, after, weights):
    ships = [ship | {"weight": number} for number, ship in enumerate(before)]
    result = (await edited_in_v1({"ships": ships}, {"ships": after}))["ships"]
    assert [ship.pop("weight", None) for ship in result] == weights and result == after


@pytest.mark.parametrize(("zone", "zones"), [("x", ["x", "y"]), ("z", ["z", "y"]), ("y", ["y"]), (None, [])])
async def test_hidden_items_stay_unless_they_would_undo_the_edit(zone, zones):
    spec = await edited_in_v1({"zones": ["x", "y"], "note": "n"}, {"zone": zone})
    assert (spec["zones"], spec["note"]) == (zones, "n")


async def test_an_export_restores_under_a_new_uid():
    old = await convert(fleet(note="n"), "v1")
    old["metadata"]["uid"] = "2"
    assert (await convert(old, "v2"))["spec"]["note"] == "n"


async def test_an_object_that_lacks_a_required_field_keeps_its_others():
    stored = fleet(note="n", owner="me")
    del stored["spec"]["seconds"]
    stored["metadata"]["annotations"] = None
    old = await convert(stored, "v1")
    assert "minutes" not in old["spec"] and old["spec"]["owner"] == "me"
    back = (await convert(old, "v2"))["spec"]
    assert "seconds" not in back and back.items() >= stored["spec"].items()


async def test_large_fields_are_compressed_or_refused():
    assert (await edited_in_v1({"note": "ab" * 400_000}, {}))["note"] == "ab" * 400_000
    with pytest.raises(ctrlrt.Error, match=r"Fleet n/f cannot be converted to example\.com/v1 without loss"):
        await convert(fleet(note=random.Random(0).randbytes(300_000).hex()), "v1")


async def test_the_check_names_what_only_the_annotation_saves():
    manager = ctrlrt.Manager()
    fleets.setup(manager)
    kept = await check_round_trips(manager, count=40)
    newer = {"spec.seconds", "spec.note", "spec.ships[].weight", "spec.zones[]", "status.ready"}
    assert kept == {
        "Fleet v1 in v2": {"spec.legacy"},
        "Fleet v1 in v3": {"spec.legacy"},
        "Fleet v2 in v1": newer,
        "Fleet v3 in v1": {*newer, "spec.color"},
        "Fleet v3 in v2": {"spec.color"},
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (lambda new: versions.OldSpec(minute_of_day=new.hour * 60 + new.minute), r"both versions have spec\.owner"),
        (
            lambda new: versions.OldSpec(minute_of_day=60 // new.hour, owner=new.owner),
            r"(?s)ZeroDivision.*The object: .",
        ),
    ],
)
async def test_the_check_finds_a_faulty_converter(spec, message):
    manager, old = ctrlrt.Manager(), versions.OldSchedule
    manager.webhooks.conversion(
        old, versions.Schedule, to_hub=versions.upgrade, from_hub=lambda new: old(spec=spec(new.spec))
    )
    with pytest.raises(AssertionError, match=message):
        await check_round_trips(manager)


async def test_the_check_asks_for_values_that_it_cannot_make():
    class Old(ctrlrt.Resource, api_version="example.com/v1", kind="Code"):
        code: Annotated[str, Field(pattern="^[A-Z]{3}-[0-9]$")]

    class Code(Old, api_version="example.com/v2", kind="Code"):
        pass

    manager = ctrlrt.Manager()
    with pytest.raises(ctrlrt.WiringError, match="no converters"):
        await check_round_trips(manager)
    manager.webhooks.conversion(Old, Code, to_hub=lambda x: Code(code=x.code), from_hub=lambda x: Old(code=x.code))
    with pytest.raises(ctrlrt.WiringError, match=r"\(code\): give"):
        await check_round_trips(manager)
    assert await check_round_trips(manager, values={"code": ["ABC-1"]}) == {}
