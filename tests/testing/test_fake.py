"""What the fake client has beyond the contract that it shares with the real server."""

from typing import Annotated, Literal

import pytest
from pydantic import Base64Str, Field, WithJsonSchema

import ctrlrt
from ctrlrt.api.authentication.v1 import TokenReview
from ctrlrt.api.autoscaling import v1, v2
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Pod, Service
from ctrlrt.testing import FakeClient, NotImitated
from tests.client.contract import Gadget, exists, read
from tests.client.hand_edits import CASES, Pipeline


def new(kind=ConfigMap, name="a", metadata=None, **fields):
    return kind(metadata={"name": name, "namespace": "default", **(metadata or {})}, **fields)


async def test_it_starts_with_copies_of_the_objects_as_they_are():
    given = new(Gadget, metadata={"generation": 7, "uid": "u"}, status={"phase": "Ready"})
    client = FakeClient(given, new(), Namespace(metadata={"name": "default"}))
    stored = await read(client, given)
    assert (stored.metadata.generation, stored.metadata.uid, stored.status.phase) == (7, "u", "Ready")
    assert stored.metadata.resource_version and not given.metadata.resource_version
    assert await exists(client, new()) and not await exists(FakeClient(), new())
    assert (await client.patch_status(await client.get(Namespace, "default"), {"status": {"phase": "x"}})).status.phase
    assert isinstance(client, ctrlrt.Client)


async def test_mistakes_in_setting_it_up_are_named():
    with pytest.raises(TypeError, match="kinds="):
        FakeClient(Gadget)
    with pytest.raises(ValueError, match="has no namespace"):
        FakeClient(ConfigMap(metadata={"name": "a"}))
    with pytest.raises(ctrlrt.AlreadyExists):
        FakeClient(new(), new())
    with pytest.raises(ctrlrt.NoKindMatch, match="kinds="):
        FakeClient(ctrlrt.Unstructured.from_dict(new(Gadget).to_dict()))
    with pytest.raises(ctrlrt.NoKindMatch, match="kinds="):
        await FakeClient().list(Gadget)
    with pytest.raises(TypeError, match="class of an error"):
        FakeClient().fail(ctrlrt.Conflict("an instance"))


@pytest.mark.parametrize("error", [ctrlrt.Conflict, ctrlrt.NotFound, ctrlrt.ServerError, ctrlrt.TransportError])
@pytest.mark.parametrize("landed", [False, True])
async def test_an_injected_error_strikes_the_chosen_requests_so_many_times(error, landed):
    client = FakeClient(new(Gadget))
    client.fail(error, "PATCH", "*/status", times=2, landed=landed)
    await client.patch(new(Gadget, spec={"color": "red"}))
    for _ in range(2):
        with pytest.raises(error):
            await client.patch_status(new(Gadget, status={"phase": "Lost"}))
    assert (await read(client, new(Gadget))).status.phase == ("Lost" if landed else None)
    assert (await client.patch_status(new(Gadget, status={"phase": "Ready"}))).status.phase == "Ready"
    assert len(client.writes("*/status")) == 3


async def test_an_injected_error_can_last():
    client = FakeClient()
    client.fail(ctrlrt.Forbidden, times=None)
    for _ in range(3):
        with pytest.raises(ctrlrt.Forbidden):
            await client.list(ConfigMap)
    assert [request.status for request in client.requests] == [403] * 3


async def test_an_index_serves_every_form_of_its_kind():
    client = FakeClient(new(Gadget, spec={"tags": ["x", "y"]}), new(Gadget, "b", spec={"tags": ["y"]}))
    client.add_index(Gadget, "tag", lambda gadget: gadget.spec.tags)
    for kind in (Gadget, Gadget.gvk):
        found = {tag: [obj.metadata.name for obj in await client.list(kind, index=("tag", tag))] for tag in "xyz"}
        assert found == {"x": ["a"], "y": ["a", "b"], "z": []}
    with pytest.raises(ctrlrt.WiringError, match="no index 'color'"):
        await client.list(Gadget, index=("color", "red"))


async def test_owners_that_own_each_other_are_collected():
    def owned(name, by):
        owner = {"api_version": "v1", "kind": "ConfigMap", "name": by, "uid": by}
        return new(name=name, metadata={"uid": name, "owner_references": [owner]})

    client = FakeClient(owned("a", "c"), owned("b", "a"), owned("c", "b"))
    await client.delete_all(ConfigMap, namespace="default", everything=True)
    assert await client.list(ConfigMap) == []


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.patch(new(), {"data": {}}, strategic=True),
        lambda client: client.delete(new(), propagation="Foreground"),
        lambda client: client.delete(Namespace, "default"),
        lambda client: client.delete(new(Pod)),
        lambda client: client.get_subresource(new(Gadget), "scale", v1.Scale),
        lambda client: client.list(Pod, fields="spec.nodeName=n"),
        lambda client: client.list(v1.HorizontalPodAutoscaler),
        lambda client: client.create(TokenReview(metadata={"namespace": "default"})),
        lambda client: client.ensure(new(Service, spec={"ports": [{"port": 81}]})),
        lambda client: client.discovery.server_version(),
        lambda client: client.discovery.preferred("apps", "Deployment"),
        lambda client: client.api_client(),
    ],
)
async def test_what_it_cannot_imitate_raises(call):
    others = [new(Pod, spec={"node_name": "n"}), new(Service, spec={"ports": [{"port": 80}]})]
    client = FakeClient(new(), new(Namespace, "default"), new(v2.HorizontalPodAutoscaler), *others, kinds=[Gadget])
    with pytest.raises(NotImitated, match="control_plane"):
        await call(client)


class Bounds(ctrlrt.Model):
    mode: Literal["a", "b"] = "a"
    ratio: Annotated[float, Field(gt=0, le=1)] = 1
    word: Annotated[str, Field(pattern="^[a-z]+$", min_length=2, max_length=3)] = "ab"
    few: Annotated[list[int], Field(max_length=1)] = []
    port: int | str = 0
    size: Annotated[ctrlrt.Quantity, Field(gt=0)] | None = None
    text: Annotated[str, Field(max_length=1)] | Annotated[str, Field(pattern=r"^\D+$")] = ""
    note: Base64Str = ""


class Bounded(ctrlrt.Resource, api_version="bounded.example.com/v1"):
    spec: Bounds = Bounds()


async def test_it_judges_by_a_schema_as_the_real_server_does(control_plane, namespace):
    async def verdict(client, spec):
        document = new(Bounded, metadata={"namespace": namespace}).to_dict() | {"spec": spec}
        try:
            return (await client.create(ctrlrt.Unstructured.from_dict(document), dry_run=True))["spec"]
        except ctrlrt.Invalid as error:
            # The server names no field for a failed allOf, anyOf or not, but does in the message.
            return next(field for field in spec if f"spec.{field}" in str(error))

    tried = {
        "mode": ["b", "c", None],
        "ratio": [0, 0.5, 1, 1.5, "1", True],
        "word": ["a", "abc", "abcd", "A1"],
        "few": [[], [1], [1.0], [1.5], [1, 2], {}],
        "port": [1, "http", [], 1.5],
        "size": ["1Gi", "0", "-1"],
        "text": ["1", "ab", "12"],
        "note": ["aGk=", "aGk=\n", "/w=="],
    }
    control_plane.install_crds([ctrlrt.crd_for(Bounded)])
    fake = FakeClient(kinds=[Bounded])
    async with ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig)) as real:
        for spec in ({field: value} for field, values in tried.items() for value in values):
            assert await verdict(fake, spec) == await verdict(real, spec), spec


async def test_a_step_is_enforced_and_a_pattern_that_only_go_knows_is_not_imitated():
    class Shelf(ctrlrt.Resource, api_version="fake.example.com/v1"):
        width: int = Field(default=10, multiple_of=5)
        label: str | None = Field(default=None, pattern=r"^\p{L}+$")
        quoted: Annotated[str, WithJsonSchema({"type": "string", "pattern": r"\Q.\E"})] | None = None

    client = FakeClient(new(Shelf))
    assert (await client.patch(new(Shelf), {"width": 15})).width == 15
    with pytest.raises(ctrlrt.Invalid, match="multipleOf"):
        await client.patch(new(Shelf), {"width": 7})
    assert (await client.patch(new(Shelf), {"label": "é"})).label == "é"
    with pytest.raises(NotImitated, match="pattern"):
        await client.patch(new(Shelf), {"quoted": "."})


def entry(manager, operation, key, **more):
    head = {"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsType": "FieldsV1"}
    return head | {"fieldsV1": {"f:data": {f"f:{key}": {}}}} | more


@pytest.mark.parametrize(
    "entries",
    [
        [entry("applier", "Apply", "a")],
        [entry("applier", "Apply", "b"), entry("other", "Update", "a"), entry("idle", "Update", "a", fieldsV1={})],
        [entry("applier", "Apply", "a"), entry("other", "Neither", "b")],
        [{}],
        [],
        None,
    ],
)
async def test_it_honours_a_write_of_managed_fields_as_the_real_server_does(client, namespace, entries):
    def config_map(**data):
        return new(metadata={"namespace": namespace}, data=data)

    async def history(client):
        states = [
            await client.create(config_map(a="1", b="1"), field_manager="creator"),
            await client.apply(config_map(a="1"), field_manager="applier"),
            await client.patch(config_map(), {"metadata": {"managedFields": entries}}, field_manager="editor"),
            await client.patch(config_map(), {"data": {"c": "1"}}, field_manager="editor"),
            await client.apply(config_map(d="1"), field_manager="applier"),
        ]
        owners = [
            {(each.manager, each.operation, each.api_version): each.fields_v1 for each in obj.metadata.managed_fields}
            for obj in states
        ]
        versions = [obj.metadata.resource_version for obj in states]
        return owners, [obj.data for obj in states], [versions.index(version) for version in versions]

    assert await history(FakeClient()) == await history(client)


@pytest.mark.parametrize("name", CASES)
async def test_an_apply_owns_the_same_fields_as_on_the_real_server(control_plane, client, namespace, name):
    control_plane.install_crds([ctrlrt.crd_for(Pipeline)])
    case = CASES[name]
    body = case.kind.from_dict(
        case.body | {"metadata": {"name": "a", "namespace": namespace, "finalizers": ["a.io/a"]}}
    )
    imitated, real = [await each.apply(body, dry_run=True) for each in (FakeClient(kinds=[Pipeline]), client)]
    assert [entry.fields_v1 for entry in imitated.metadata.managed_fields] == [
        real.metadata.managed_fields[0].fields_v1
    ]


async def test_an_apply_that_would_fill_two_members_of_a_one_of_is_not_imitated():
    client = FakeClient(new(Pipeline, spec={"source": {"git": "g"}}))
    with pytest.raises(NotImitated, match=r"has\(self.git\)"):
        await client.apply(new(Pipeline, spec={"source": {"image": "i"}}))
    assert (await client.apply(new(Pipeline, spec={"source": {"note": "n"}}))).spec.source.git == "g"
