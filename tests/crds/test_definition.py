"""CRDs made from models, installed on the real server."""

import enum
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field

from ctrlrt._crds.definition import crd_for, crds_for
from ctrlrt._crds.markers import CelRule, ListType, PrinterColumn, ScaleSubresource, crd
from ctrlrt._objects.durations import Duration
from ctrlrt._objects.model import Model, Wire
from ctrlrt._objects.quantity import Quantity
from ctrlrt._objects.resource import Resource, Unstructured
from ctrlrt.api.core.v1 import ConfigMap, Container, ContainerPort, PersistentVolumeClaim, PodTemplateSpec
from ctrlrt.api.meta.v1 import Condition, LabelSelector, ObjectMeta, Time
from ctrlrt.errors import ApiError, WiringError

GROUP = "definition.example.com"


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Port(Model):
    name: str | None = None
    number: int = Field(gt=0, lt=65536)


class Limits(Model):
    low: int = 1
    high: int = 3


class FleetSpec(Model):
    """What is wanted."""

    image: Annotated[str, Field(pattern="^[a-z]+$", max_length=20), CelRule("self == oldSelf", message="is fixed")]
    replicas: int = Field(default=2, ge=0, description="How many.")
    paused: bool = False
    """Stops rollouts."""
    colour: Colour = Colour.RED
    mode: Literal["only"] | None = None
    surge: Annotated[int, Field(ge=1)] | Literal["auto"] | None = None
    ratio: int | float | None = None
    limits: Annotated[Limits, CelRule("self.low <= self.high")] = Limits()
    zones: list[str] = ["a"]
    tags: set[str] = set()
    ports: Annotated[list[Port], ListType("map", "name")] = []
    storage: Quantity = Quantity("1Gi")
    timeout: Duration = 90.0
    key: bytes | None = None
    not_before: Time | None = None
    cluster_ip: Annotated[str | None, Wire("clusterIP")] = None
    values: dict[str, Any] = {}
    anything: Any = None
    things: list[Any] = []
    by_name: dict[str, Port] = {}
    selector: LabelSelector | None = None
    template: PodTemplateSpec = PodTemplateSpec()
    claims: list[PersistentVolumeClaim] = []
    manifest: Unstructured | None = None


class FleetStatus(Model):
    replicas: int = 0
    conditions: list[Condition] = []


@crd(
    short_names=["dfl"],
    categories=["definitions"],
    columns=[PrinterColumn("Wanted", ".spec.replicas", type="integer")],
    selectable_fields=[".spec.image"],
    rules=[CelRule("self.metadata.name != 'taboo'", message="that name is taboo")],
    scale=ScaleSubresource(),
)
class Fleet(Resource, api_version=f"{GROUP}/v1"):
    spec: FleetSpec
    status: FleetStatus = FleetStatus()


@crd(deprecation_warning="use v1")
class OldFleet(Fleet, api_version=f"{GROUP}/v1beta1", kind="Fleet"):
    pass


class GlimpseSpec(Model):
    count: int = 0
    policy: str = "Keep"
    ports: list[Port] = []
    by_name: dict[str, Port] = {}


@crd(partial=True, status_subresource=True)
class Glimpse(Resource, api_version=f"{GROUP}/v1", namespaced=False):
    spec: GlimpseSpec = GlimpseSpec()


@pytest.fixture(scope="module")
def plane(control_plane):
    control_plane.install_crds(crds_for([Fleet, Glimpse, OldFleet]))
    return control_plane


@pytest.fixture
def fleets(namespace):
    return f"/apis/{GROUP}/v1/namespaces/{namespace}/fleets"


def fleet(name="one", **spec):
    return {"apiVersion": f"{GROUP}/v1", "kind": "Fleet", "metadata": {"name": name}, "spec": {"image": "app", **spec}}


def test_the_server_keeps_every_field(plane, fleets):
    spec = FleetSpec(
        image="app",
        colour=Colour.BLUE,
        mode="only",
        surge="auto",
        ratio=0.5,
        tags={"x"},
        ports=[Port(name="http", number=80)],
        storage=Quantity("500Mi"),
        timeout=1.5,
        key=b"\xfb\xff",
        not_before=datetime(2030, 1, 2, tzinfo=UTC),
        cluster_ip="None",
        values={"deep": {"null": None, "empty": [], "list": [1, {"a": None}]}},
        anything=[{"a": 1}],
        things=[None, 1, {"b": {}}],
        by_name={"a": Port(number=1)},
        selector=LabelSelector(match_labels={"a": "b"}),
        claims=[PersistentVolumeClaim(metadata=ObjectMeta(name="data"))],
        manifest=Unstructured.from_dict(ConfigMap(metadata=ObjectMeta(name="c"), data={"a": "b"}).to_dict()),
    )
    spec.template.metadata.labels["app"] = "x"
    spec.template.spec.containers.append(Container(name="c", ports=[ContainerPort(container_port=80)]))
    spec.template.spec.containers[0].resources.limits["cpu"] = Quantity("100m")
    sent = Fleet(metadata=ObjectMeta(name="one"), spec=spec)

    stored = plane.request("POST", f"{fleets}?fieldValidation=Strict", sent.to_dict())

    assert Fleet.from_dict(stored).spec == spec


def test_the_server_fills_in_the_defaults_that_are_never_sent(plane, fleets):
    stored = plane.request("POST", fleets, fleet())

    assert stored["spec"] == {
        "image": "app",
        "replicas": 2,
        "paused": False,
        "colour": "red",
        "limits": {"low": 1, "high": 3},
        "zones": ["a"],
        "storage": "1Gi",
        "timeout": "1m30s",
    }
    assert "status" not in stored


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        (fleet(image=None), "spec.image: Required"),
        (fleet(image="UPPER"), "spec.image"),
        (fleet(image="a" * 21), "spec.image"),
        (fleet(replicas=-1), "spec.replicas"),
        (fleet(colour="green"), "spec.colour"),
        (fleet(mode="other"), "spec.mode"),
        (fleet(surge="manual"), "spec.surge"),
        (fleet(surge=0), "spec.surge"),
        (fleet(limits={"low": 4}), "self.low <= self.high"),
        (fleet(tags=["x", "x"]), "Duplicate"),
        (fleet(ports=[{"name": "a", "number": 0}]), "greater than 0"),
        (fleet(ports=[{"name": "a", "number": 65536}]), "less than 65536"),
        (fleet(ports=[{"name": "a", "number": 1}, {"name": "a", "number": 2}]), "Duplicate"),
        (fleet(storage="lots"), "spec.storage"),
        (fleet(notBefore="soon"), "spec.notBefore"),
        (fleet(key="not base64"), "spec.key"),
        (fleet(manifest={"data": {}}), "spec.manifest.kind"),
        (fleet(misspelt=1), "unknown field"),
        (fleet("taboo"), "that name is taboo"),
    ],
)
def test_the_server_refuses_what_the_model_forbids(plane, document, complaint):
    with pytest.raises(ApiError, match=complaint):
        plane.request("POST", f"/apis/{GROUP}/v1/namespaces/default/fleets?fieldValidation=Strict&dryRun=All", document)


def test_a_rule_sees_the_old_value(plane, fleets):
    plane.request("POST", fleets, fleet())
    with pytest.raises(ApiError, match="is fixed"):
        plane.request("PATCH", f"{fleets}/one", {"spec": {"image": "other"}})


def test_status_and_scale_are_subresources(plane, fleets):
    plane.request("POST", fleets, fleet())
    ready = {"type": "Ready", "status": "True"}

    plane.request("PATCH", f"{fleets}/one/status", {"status": {"replicas": 1, "conditions": [ready]}})
    scale = plane.request("PATCH", f"{fleets}/one/scale", {"spec": {"replicas": 5}})

    assert scale["status"]["replicas"] == 1
    stored = plane.request("GET", f"{fleets}/one")
    assert (stored["spec"]["replicas"], stored["status"]["conditions"]) == (5, [ready])
    with pytest.raises(ApiError, match="Duplicate"):
        plane.request("PATCH", f"{fleets}/one/status", {"status": {"conditions": [ready, ready]}})


def test_fields_are_selectable(plane, fleets):
    plane.request("POST", fleets, fleet("one"))
    plane.request("POST", fleets, fleet("two", image="other"))

    [found] = plane.request("GET", f"{fleets}?fieldSelector=spec.image%3Dother")["items"]

    assert found["metadata"]["name"] == "two"


def test_names_columns_and_versions(plane, fleets):
    plane.request("POST", fleets, fleet())

    spec = plane.request("GET", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/fleets.{GROUP}")["spec"]

    assert (spec["names"]["shortNames"], spec["names"]["categories"]) == (["dfl"], ["definitions"])
    current, old = spec["versions"]
    assert current["additionalPrinterColumns"] == [{"name": "Wanted", "type": "integer", "jsonPath": ".spec.replicas"}]
    assert (current["storage"], old["storage"], old["deprecationWarning"]) == (True, False, "use v1")
    assert OldFleet.from_dict(plane.request("GET", f"{fleets}/one".replace("/v1/", "/v1beta1/"))).spec.image == "app"


def test_descriptions_come_from_docstrings_and_fields():
    spec = crd_for(Fleet)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]

    assert spec["description"] == "What is wanted."
    assert spec["properties"]["replicas"]["description"] == "How many."
    assert spec["properties"]["paused"]["description"] == "Stops rollouts."


def test_a_partial_model_loses_nothing_and_adds_no_zero_values(plane, namespace):
    port = {"number": 1, "more": {"a": 1}}
    content = {"spec": {"other": [1], "ports": [port], "byName": {"a": port}}, "top": 1}
    head = {"apiVersion": f"{GROUP}/v1", "kind": "Glimpse", "metadata": {"name": namespace}}

    plane.request("POST", f"/apis/{GROUP}/v1/glimpses", head | content)
    stored = plane.request("PATCH", f"/apis/{GROUP}/v1/glimpses/{namespace}/status", {"status": {"ready": True}})

    assert (stored["spec"], stored["top"]) == (content["spec"] | {"policy": "Keep"}, 1)
    assert stored["status"] == {"ready": True}


def test_models_of_one_version_share_a_crd():
    class Wider(Fleet):
        extra: str | None = None

    class OtherGlimpse(Resource, api_version=f"{GROUP}/v1", kind="Glimpse", namespaced=False):
        pass

    assert crds_for([Glimpse, Fleet, Wider, Fleet, OtherGlimpse]) == [crd_for(Wider), crd_for(Glimpse)]
    with pytest.raises(WiringError, match="Glimpse has two models"):
        crds_for([OtherGlimpse, Glimpse])


def test_another_kind_inherits_all_but_short_names():
    class Armada(Fleet, api_version=f"{GROUP}/v1"):
        pass

    names = crd_for(Armada)["spec"]["names"]

    assert ("shortNames" in names, names["categories"]) == (False, ["definitions"])


def test_what_is_not_one_custom_kind_is_refused():
    class Dotless(Resource, api_version="example/v1"):
        pass

    class Shouting(Resource, api_version=f"{GROUP}/v1", plural="Shoutings"):
        pass

    class Eager(Resource, api_version=f"{GROUP}/v1"):
        status: FleetStatus

    for versions, complaint in [
        ((), "at least one"),
        ((Unstructured,), "has no api_version"),
        ((ConfigMap,), "domain of yours"),
        ((Dotless,), "domain of yours"),
        ((Shouting,), "'Shoutings' must be lower-case"),
        ((Fleet, Glimpse), "Glimpse is not a version of"),
        ((Fleet, Fleet), "given twice"),
        ((Eager,), "Eager.status needs a default"),
    ]:
        with pytest.raises(WiringError, match=complaint):
            crd_for(*versions)
