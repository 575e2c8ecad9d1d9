"""Fields that a version lacks survive its clients' writes, on the real API server."""

import pytest

import ctrlrt
from ctrlrt.webhook._marks import add_marks, encode_mark, take_marks
from tests.webhook import fleets

SHIPS = [{"host": "a", "port": 80, "weight": 1}, {"host": "b", "port": 80, "weight": 2}]
SPEC = {"seconds": 90, "owner": "me", "ships": SHIPS, "zones": ["x", "y"], "note": "n", "color": "red"}


@pytest.mark.parametrize("stored", [0, 1, 2], ids=["v1", "v2", "v3"])
async def test_no_write_loses_the_fields_of_another_version(manager, client, namespace, stored):
    v1, v2, v3 = fleets.setup(manager, f"{namespace}.example.com", stored)

    def fleet(model, name, annotations=None, **body):
        metadata = {"name": name, "namespace": namespace} | ({"annotations": annotations} if annotations else {})
        document = {"apiVersion": model.gvk.api_version, "kind": "Fleet", "metadata": metadata, **body}
        return ctrlrt.Unstructured.from_dict(document)

    async def read(model, name="f"):
        return await client.get(model, name, namespace=namespace)

    async def spec(name="f"):
        return (await read(v3, name)).to_dict()["spec"]

    async with manager:
        await client.create(fleet(v3, "f", spec=SPEC))
        await client.patch(await read(v1), {"metadata": {"labels": {"a": "b"}}})
        assert await spec() == SPEC

        await client.patch(await read(v1), {"spec": {"legacy": "old"}})
        await client.patch(await read(v2), {"spec": {"owner": "you"}})
        assert (await read(v1)).spec.legacy == "old" and await spec() == SPEC | {"owner": "you"}

        # Status writes, and a write that changes nothing.
        await client.patch_status(await read(v2), {"status": {"phase": "up", "ready": 2}})
        await client.patch_status(await read(v1), {"status": {"phase": "down"}})
        before = (await client.update(await read(v1))).metadata.resource_version
        assert (await client.update(await read(v1))).metadata.resource_version == before
        assert (await read(v3)).status.to_dict() == {"phase": "down", "ready": 2}

        exported = (await read(v1)).metadata.annotations
        old = await read(v1)
        old.spec.minutes, old.spec.zone = 5, "z"
        old.spec.ships = [fleets.OldShip(host="c"), old.spec.ships[1]][::-1]
        await client.update(old)
        await client.patch(await read(v3), {"spec": {"note": "newer", "color": "blue"}})
        ships = [SHIPS[1], {"host": "c", "port": 80}]
        edited = {"seconds": 300, "owner": "you", "ships": ships, "zones": ["z", "y"], "note": "newer", "color": "blue"}
        assert await spec() == edited

        # Stale and copied annotations.
        await client.patch(await read(v1), {"metadata": {"annotations": exported}})
        assert await spec() == edited
        await client.create(fleet(v1, "copy", exported, spec={"minutes": 1}))
        assert (await read(v3, "copy")).spec.note is None
        await client.patch(await read(v3, "copy"), {"spec": {"note": "own"}})
        await client.patch(await read(v1, "copy"), {"metadata": {"annotations": exported}})
        assert (await read(v3, "copy")).spec.note == "own"

        # Server-side apply: a part of the spec, a dropped annotation, and a manager that moves to another version.
        await client.create(fleet(v3, "s", spec=SPEC))
        for annotations, owner in (({"a": "b"}, "one"), ({"a": "b"}, "two"), (None, "three")):
            await client.apply(fleet(v1, "s", annotations, spec={"owner": owner}), field_manager="git", force=True)
            assert await spec("s") == SPEC | {"owner": owner}
        await client.apply(fleet(v1, "m", spec={"minutes": 1, "owner": "me"}), field_manager="git")
        await client.apply(fleet(v3, "m", spec={"color": "red"}), field_manager="other")
        await client.apply(fleet(v1, "m", spec={"minutes": 2, "owner": "me"}), field_manager="git")
        await client.apply(fleet(v1, "m", spec={"minutes": 2, "ships": [{"host": "a"}]}), field_manager="git")
        assert (await read(v3, "m")).spec.owner == ""
        await client.apply(fleet(v2, "m", spec={"seconds": 61, "note": "n"}), field_manager="git")
        moved = (await read(v3, "m")).spec
        assert (moved.seconds, moved.ships, moved.note, moved.color) == (61, [], "n", "red")

        old = await read(v1)
        broken = {"metadata": {"annotations": dict.fromkeys(old.metadata.annotations, "{")}}
        if stored == 0:
            await client.patch(old, broken)
            assert (await read(v3)).spec.seconds == 300
        else:
            with pytest.raises(ctrlrt.ApiError, match="leave that annotation as it is"):
                await client.patch(old, broken)
            assert await spec() == edited


def test_the_annotation_of_another_kind_with_the_same_name_is_ignored():
    parent = {"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "f"}}
    marked = add_marks(parent, [encode_mark("v2", parent, {}, {"spec": {"note": "n"}})], stored=True)
    assert list(take_marks(marked, stored=True)[1]) == ["v2"]
    for other in ({"kind": "Ship"}, {"apiVersion": "example.org/v1"}):
        assert take_marks(marked | other, stored=True)[1] == {}
