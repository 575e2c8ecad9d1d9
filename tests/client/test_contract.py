"""The verbs, as both the real API server and the fake client must have them."""

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.testing import eventually
from tests.client.contract import *  # noqa: F403 (the fixtures)
from tests.client.contract import Gadget, Region, deployment, exists, meddle, read

HELD = {"finalizers": ["example.com/hold"]}


def names(objects):
    return [obj.metadata.name for obj in objects]


async def test_what_is_created_can_be_read_in_every_form(client, new, namespace):
    created = await client.create(new(data={"k": "v"}, metadata={"labels": {"l": "1"}}))
    assert created.metadata.uid and created.metadata.resource_version and created.metadata.creation_timestamp
    assert await client.get(ConfigMap, ctrlrt.Request(namespace=namespace, name="a")) == created
    loose = await client.get(ConfigMap.gvk, "a", namespace=namespace)
    assert (type(loose), loose["data"]) == (ctrlrt.Unstructured, {"k": "v"})
    bare = await client.get(ConfigMap, "a", namespace=namespace, metadata_only=True)
    assert (type(bare), bare.gvk) == (ctrlrt.PartialObjectMetadata, ConfigMap.gvk)
    assert (bare.metadata.uid, bare.metadata.labels) == (created.metadata.uid, {"l": "1"})
    assert "data" not in bare.to_dict()
    assert await client.list(ConfigMap, namespace=namespace) == [created]
    assert await client.list(ConfigMap.gvk, namespace=namespace) == [loose]
    assert await client.list(ConfigMap, namespace=namespace, metadata_only=True) == [bare]


@pytest.mark.parametrize("name", ["missing", "", "..", "a/status", "a?x=1", "a#", "%61"])
async def test_a_missing_object_is_not_found_whatever_its_name(client, new, namespace, name):
    await client.create(new(Gadget))
    assert await client.find(Gadget, name, namespace=namespace) is None
    with pytest.raises(ctrlrt.NotFound):
        await client.get(Gadget, name, namespace=namespace)
    with pytest.raises((ctrlrt.NotFound, ctrlrt.Invalid)):
        await client.delete(Gadget, name, namespace=namespace)
    assert names(await client.list(Gadget, namespace=namespace)) == ["a"]


async def test_scope(client, namespace):
    region = await client.create(Region(metadata={"name": namespace, "namespace": "ignored"}, details="text"))
    assert region.metadata.namespace == ""
    assert await client.get(Region, namespace, namespace="ignored") == region
    with pytest.raises(ValueError, match="no namespace was given"):
        await client.get(Gadget, "a")


async def test_an_unknown_kind_is_no_missing_object(client):
    with pytest.raises(ctrlrt.NoKindMatch):
        await client.find(ctrlrt.GroupVersionKind("contract.example.com", "v1", "Unheard"), "a", namespace="default")


async def test_a_name_can_be_generated(client, new):
    obj = new(name="", metadata={"generate_name": "web-"})
    await client.create(obj)
    assert obj.metadata.name.startswith("web-") and await exists(client, obj)


async def test_selectors(client, new, namespace):
    for name, color, labels in [("c", "red", {}), ("b", "red", {"tier": "db"}), ("a", "blue", {"tier": "web"})]:
        await client.create(new(Gadget, name, {"labels": labels}, spec={"color": color}))

    async def select(**options):
        return names(await client.list(Gadget, namespace=namespace, **options))

    assert await select() == ["a", "b", "c"]
    assert await select(labels={"tier": "db"}) == ["b"]
    assert await select(labels="tier in (web,db)") == ["a", "b"]
    assert await select(labels="tier!=db") == ["a", "c"]
    assert await select(labels="tier", fields={"spec.color": "red"}) == ["b"]
    assert await select(fields="metadata.name!=a") == ["b", "c"]
    assert await select(fields={"spec.color": "red,metadata.name=b&x"}) == []
    assert names(await client.list(Gadget, fields={"metadata.namespace": namespace})) == ["a", "b", "c"]
    with pytest.raises(TypeError):
        await select(labels=None)


@pytest.mark.parametrize("client", ["real", "fake"], indirect=True)
async def test_the_server_selects_by_namespace_and_only_by_declared_fields(client, new, namespace):
    await client.create(new(Gadget))
    assert await client.list(Gadget, namespace=f"{namespace}-other") == []
    with pytest.raises(ctrlrt.BadRequest):
        await client.list(Gadget, fields="spec.replicas=1")


async def test_an_object_that_does_not_fit_shortens_a_list_only_on_request(client, new, namespace):
    class Spec(ctrlrt.Model):
        color: int = 0

    class Strict(Gadget):
        spec: Spec

    await client.create(new(Gadget, "bad", spec={"color": "hunter2"}))
    await client.create(new(Gadget, "good", spec={"replicas": 2}))
    with pytest.raises(ctrlrt.DecodeError, match=r"bad .* spec\.color") as caught:
        await client.list(Strict, namespace=namespace)
    assert "hunter2" not in str(caught.value)
    skipped = []
    assert names(await client.list(Strict, namespace=namespace, on_invalid=skipped.append)) == ["good"]
    assert [error.name for error in skipped] == ["bad"]


async def test_refusals_are_typed(client, new):
    await client.create(new(Gadget))
    with pytest.raises(ctrlrt.AlreadyExists):
        await client.create(new(Gadget))
    with pytest.raises(ctrlrt.Invalid) as caught:
        await client.patch(new(Gadget), {"spec": {"replicas": -1}})
    assert (caught.value.code, caught.value.causes[0].field) == (422, "spec.replicas")
    for patch in ({"spec": {"color": 5}}, {"spec": {"parts": [{"size": 1}]}}, {"metadata": {"labels": {"a": "b c"}}}):
        with pytest.raises(ctrlrt.Invalid):
            await client.patch(new(Gadget), patch)
    for name in ("Upper", ""):
        with pytest.raises(ctrlrt.Invalid):
            await client.create(new(name=name))
    for write in (client.update, client.patch, client.delete):
        with pytest.raises(ctrlrt.NotFound):
            await write(new(name="missing"))
    with pytest.raises(ctrlrt.BadRequest):
        await client.patch(new(Gadget), {"metadata": {"name": "b"}})
    frozen = await client.create(new(immutable=True))
    with pytest.raises(ctrlrt.Invalid):
        await client.patch(frozen, {"data": {"k": "v"}})


async def test_defaults_are_filled_in_and_unknown_fields_dropped_or_refused(client, namespace):
    for kind, content in [(Gadget, {"spec": {"colour": "red"}}), (ConfigMap, {"colour": "red"})]:
        metadata = {"name": "a", "namespace": namespace}
        obj = ctrlrt.Unstructured(api_version=kind.gvk.api_version, kind=kind.gvk.kind, metadata=metadata, **content)
        with pytest.raises(ctrlrt.BadRequest, match="colour"):
            await client.create(obj)
        created = await client.create(obj, field_validation="Warn")
        assert created.get("colour") is None
        assert created.get("spec") == ({"replicas": 1} if kind is Gadget else None)


@pytest.mark.parametrize("verb", ["update", "patch", "update_status", "patch_status"])
async def test_a_stale_write_conflicts_and_changes_nothing(client, new, verb):
    stale = await client.create(new(Gadget))
    current = await meddle(client, stale, {"spec": {"color": "red"}})
    if "status" in verb:
        current = await client.patch_status(current, {"status": {"phase": "Pending"}})
    stale.spec.color, stale.status.phase = "blue", "Ready"
    unsent = stale.model_copy(deep=True)
    with pytest.raises(ctrlrt.Conflict):
        await getattr(client, verb)(stale)
    assert (await read(client, stale), stale) == (current, unsent)


async def test_only_a_built_in_kind_may_be_replaced_blindly(client, new):
    for kind in (ConfigMap, Gadget):
        await client.create(new(kind))
    blind = new(data={"k": "v"})
    assert (await client.update(blind)).data == {"k": "v"}
    assert blind.metadata.resource_version == ""
    with pytest.raises(ctrlrt.Invalid):
        await client.update(new(Gadget))


async def test_retry_on_conflict(client, new):
    obj, attempts = await client.create(new(data={"n": "0"})), []

    async def increment():
        current = await read(client, obj)
        if not attempts:
            await meddle(client, obj, {"data": {"n": "10"}})
        attempts.append(current.data["n"])
        current.data["n"] = str(int(current.data["n"]) + 1)
        return await client.update(current)

    assert (await ctrlrt.retry_on_conflict(increment)).data == {"n": "11"}
    assert attempts == ["0", "10"]


async def test_a_write_that_changes_nothing_keeps_the_resource_version(client, new):
    obj = await client.create(new(Gadget, spec={"color": "red"}))
    version = obj.metadata.resource_version
    assert (await client.update(obj)).metadata.resource_version == version
    assert (await client.patch(obj, {"spec": {"color": "red"}})).metadata.resource_version == version


async def test_generation_counts_changes_outside_metadata_and_status(client, new):
    for obj in (new(Gadget, spec={"replicas": 1}), deployment(new)):
        await client.create(obj)
        seen = [obj.metadata.generation]
        await client.patch(obj, {"metadata": {"labels": {"a": "b"}}})
        await client.patch_status(obj, {"status": {"replicas": 1}})
        seen.append(obj.metadata.generation)
        await client.patch(obj, {"spec": {"replicas": 3}})
        assert [*seen, obj.metadata.generation] == [1, 1, 2]
    plain = await client.create(new())
    assert (await client.patch(plain, {"data": {"k": "v"}})).metadata.generation == 0


@pytest.mark.parametrize("verb", ["update", "patch", "apply"])
async def test_status_and_the_rest_are_written_apart(client, new, verb):
    created = await client.create(new(Gadget, spec={"color": "red"}, status={"phase": "Dropped"}))
    assert created.status.phase is None

    async def write(method, color, phase):
        obj = new(Gadget) if verb == "apply" else await read(client, created)
        obj.spec.color, obj.status.phase = color, phase
        saved = await getattr(client, method)(obj, **({"force": True} if verb == "apply" else {}))
        return saved.spec.color, saved.status.phase

    assert await write(f"{verb}_status", "green", "Ready") == ("red", "Ready")
    assert await write(verb, "blue", "Failed") == ("blue", "Ready")
    with pytest.raises(ctrlrt.WiringError, match="no status subresource"):
        await getattr(client, f"{verb}_status")(new())


async def test_explicit_patches(client, new):
    obj = await client.create(new(data={"a": "1", "b": "2"}))
    stale = obj.model_copy(deep=True)
    assert (await client.patch(obj, {"data": {"a": None, "c": "3"}})).data == {"b": "2", "c": "3"}
    move = [{"op": "move", "from": "/data/b", "path": "/data/d"}]
    for patch in ({"data": {"x": "y"}}, move):
        with pytest.raises(ctrlrt.Conflict):
            await client.patch(stale, patch)
    assert (await client.patch(obj, move)).data == {"c": "3", "d": "2"}
    with pytest.raises(ctrlrt.Invalid):
        await client.patch(obj, [{"op": "test", "path": "/data/c", "value": "4"}])


async def test_apply_shares_an_object_between_field_managers(client, new):
    async def apply(manager, force=False, **spec):
        return (await client.apply(new(Gadget, spec=spec), field_manager=manager, force=force)).to_dict()["spec"]

    await apply("one", color="red", tags=["x"], parts=[{"name": "a"}], values={"k": 1})
    assert await apply("two", color="red", parts=[{"name": "b"}], values={"j": 2}) == {
        "color": "red",
        "replicas": 1,
        "tags": ["x"],
        "parts": [{"name": "a"}, {"name": "b"}],
        "values": {"k": 1, "j": 2},
    }
    with pytest.raises(ctrlrt.Conflict, match="one"):
        await apply("two", tags=["y"])
    assert await apply("two", force=True, color="red", tags=["y"]) == {
        "color": "red",
        "replicas": 1,
        "tags": ["y"],
        "parts": [{"name": "a"}],
        "values": {"k": 1},
    }
    assert await apply("one", replicas=2) == {"color": "red", "replicas": 2, "tags": ["y"]}


async def test_apply_status_claims_no_finalizer(client, new):
    obj = await client.apply(new(Gadget, metadata=HELD))
    obj.status.phase = "Ready"
    await client.apply_status(obj)
    assert (await client.apply(new(Gadget))).metadata.finalizers == []


async def test_apply_conflicts_with_an_update_and_creates_no_status(client, new):
    await client.create(new(data={"k": "1"}))
    with pytest.raises(ctrlrt.Conflict):
        await client.apply(new(data={"k": "2"}))
    with pytest.raises(ctrlrt.NotFound):
        await client.apply_status(new(Gadget, status={"phase": "Ready"}))


@pytest.mark.parametrize("verb", ["create", "apply", "ensure"])
async def test_text_stays_text(client, new, verb):
    data = {
        f"k{n}": f"a {character} b\\{character}"
        for n, character in enumerate("\0\x7f\x85\x9f\u2028\u2029\ufeff\ufffe\uffff😀\t\n")
    }
    data |= {"yes": "no", "n": "0777", "anchor": "*a", "slash": "\\/"}
    assert (await getattr(client, verb)(new(data=data))).data == data


async def test_a_secrets_string_data_becomes_data(client, new):
    secret = await client.create(new(Secret, data={"raw": b"\xfb\xff"}, string_data={"text": "é"}))
    assert (secret.data, secret.string_data) == ({"raw": b"\xfb\xff", "text": "é".encode()}, {})


@pytest.mark.parametrize("by_default", [False, True])
async def test_a_dry_run_answers_but_changes_nothing(client, new, namespace, by_default):
    dry, options = (client.with_options(dry_run=True), {}) if by_default else (client, {"dry_run": True})
    obj = await client.create(new(Gadget))
    stored = await client.list(Gadget, namespace=namespace)
    obj.spec.color, obj.status.phase = "red", "Ready"
    unsent = obj.model_copy(deep=True)
    for write in (dry.update, dry.patch):
        assert (await write(obj, **options)).spec.color == "red"
    for write in (dry.update_status, dry.patch_status):
        assert (await write(obj, **options)).status.phase == "Ready"
    for write in (dry.create, dry.apply, dry.ensure):
        assert (await write(new(Gadget, "b"), **options)).metadata.uid
    assert (await dry.create_or_update(new(Gadget, "b"), lambda _: None, **options))[1] == "created"
    await dry.delete(obj, **options)
    await dry.delete_all(Gadget, namespace=namespace, everything=True, **options)
    assert (await client.list(Gadget, namespace=namespace), obj) == (stored, unsent)


async def test_a_misspelt_option_sends_nothing(client, wire, new):
    for write in (client.create, client.apply, client.ensure, client.delete):
        with pytest.raises(TypeError, match="dryrun"):
            await write(new(), dryrun=True)
    with pytest.raises(TypeError, match="dryrun"):
        client.with_options(dryrun=True)
    assert wire.writes() == []


async def test_delete_spares_a_namesake_and_if_guarded_a_changed_object(client, new, namespace):
    first = await client.create(new())
    await client.delete(ConfigMap, "a", namespace=namespace)
    await client.delete(first, missing_ok=True)
    second = await client.create(new())
    with pytest.raises(ctrlrt.Conflict):
        await client.delete(first)
    await meddle(client, second, {"data": {"k": "v"}})
    with pytest.raises(ctrlrt.Conflict):
        await client.delete(second, guarded=True)
    with pytest.raises(TypeError, match="guarded"):
        await client.delete(ConfigMap, "a", namespace=namespace, guarded=True)
    await client.delete(second)
    assert not await exists(client, second)


async def test_an_object_may_have_a_field_that_a_status_has_too(client, namespace):
    region = await client.create(Region(metadata={"name": namespace, **HELD}, details="text"))
    await client.delete(region)
    assert (await read(client, region)).metadata.deletion_timestamp


async def test_delete_all_needs_a_selector_or_to_be_told(client, new, namespace):
    for name, tier in [("a", "web"), ("b", "db"), ("c", "db")]:
        await client.create(new(name=name, metadata={"labels": {"tier": tier}}))
    with pytest.raises(ValueError, match="everything=True"):
        await client.delete_all(ConfigMap, namespace=namespace, labels={})
    with pytest.raises(ValueError, match="no namespace"):
        await client.delete_all(ConfigMap, labels="tier=db")
    await client.delete_all(ConfigMap, namespace=namespace, labels="tier=db", fields="metadata.name!=c")
    assert names(await client.list(ConfigMap, namespace=namespace)) == ["a", "c"]
    await client.delete_all(ConfigMap, namespace=namespace, everything=True)
    assert await client.list(ConfigMap, namespace=namespace) == []


@pytest.mark.parametrize("propagation", ["Background", "Orphan"])
async def test_dependents_go_with_their_last_owner_unless_orphaned(client, new, propagation):
    owner, other = await client.create(new(name="owner")), await client.create(new(name="other"))
    child, shared = new(name="child"), new(name="shared")
    for dependent, its_owner in [(child, owner), (shared, owner), (shared, other)]:
        ctrlrt.set_owner_reference(dependent, its_owner)
    for dependent in (child, shared):
        await client.create(dependent)
    await client.delete(owner, propagation=propagation)
    wanted = {"other": [], "shared": ["other"]} | ({"child": []} if propagation == "Orphan" else {})

    async def collected():
        left = await client.list(ConfigMap, namespace=owner.metadata.namespace)
        assert {obj.metadata.name: [ref.name for ref in obj.metadata.owner_references] for obj in left} == wanted
        return True

    await eventually(collected, timeout=90)


async def test_a_finalizer_holds_a_deletion_up(client, new):
    obj = await client.create(new(Gadget, metadata=HELD))
    await client.delete(obj)
    obj = await read(client, obj)
    assert obj.metadata.deletion_timestamp and obj.metadata.generation == 2
    await client.delete(obj)
    assert await read(client, obj) == obj
    with pytest.raises(ctrlrt.Invalid, match="no new finalizers"):
        await client.add_finalizer(obj, "example.com/late")
    version = obj.metadata.resource_version
    assert (await client.patch(obj, {"metadata": {"finalizers": None}})).metadata.resource_version == version
    assert not await exists(client, obj)


async def test_the_finalizer_helpers_write_only_when_needed(client, wire, new):
    obj = await client.create(new())
    for _ in range(2):
        await client.add_finalizer(obj, "example.com/ours")
    assert obj.metadata.finalizers == ["example.com/ours"]
    for _ in range(2):
        await client.remove_finalizer(obj, "example.com/ours")
    assert (await read(client, obj)).metadata.finalizers == []
    assert [write.method for write in wire.writes()] == ["POST", "PATCH", "PATCH"]


async def test_the_finalizer_helpers_never_disturb_another_writers(client, new):
    stale = await client.create(new(metadata={"finalizers": ["example.com/gone"]}))
    await meddle(client, stale, {"metadata": {"finalizers": ["example.com/theirs"]}})
    added = await client.add_finalizer(stale, "example.com/ours")
    assert added.metadata.finalizers == ["example.com/theirs", "example.com/ours"]
    assert stale.metadata.finalizers == ["example.com/gone"]
    await meddle(client, stale, {"metadata": {"finalizers": ["example.com/new", "example.com/ours"]}})
    await client.remove_finalizer(added, "example.com/ours")
    assert (await read(client, stale)).metadata.finalizers == ["example.com/new"]
    await client.add_finalizer(new(), "example.com/unread")
    assert (await read(client, stale)).metadata.finalizers == ["example.com/new", "example.com/unread"]


async def test_the_finalizer_helpers_leave_a_namesake_alone(client, new):
    old = await client.create(new(metadata=HELD))
    await client.remove_finalizer(old.model_copy(deep=True), "example.com/hold")
    await client.delete(old)
    await client.remove_finalizer(old, "example.com/hold")
    namesake = await client.create(new(metadata=HELD))
    await client.remove_finalizer(old, "example.com/hold")
    with pytest.raises(ctrlrt.NotFound):
        await client.add_finalizer(old, "example.com/ours")
    assert await read(client, old) == namesake
