"""`ctrlrt models`: the names of classes, and the library's own types in them."""

import itertools
from datetime import UTC, datetime

import pytest

from ctrlrt import Model, Quantity, Resource, crd_for, find_condition, remove_condition, set_condition
from ctrlrt._scaffold.crd_models import models_source, served_versions
from ctrlrt.api.meta.v1 import ObjectMeta
from tests.scaffold.test_models import crd_with, load

TEXT, EITHER = {"type": "string"}, {"x-kubernetes-int-or-string": True}
NUMBER = r"(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))"
QUANTITY = EITHER | {"pattern": rf"^{NUMBER}(([KMGTPE]i)|[numkMGTPE]|([eE]{NUMBER}))?$"}
EARLY, LATE = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 2, tzinfo=UTC)


def struct(**properties):
    return {"type": "object", "properties": properties}


def generate(*crds):
    return load(models_source(version for crd in crds for version in served_versions(crd)))


def fields_by_class(module):
    classes = {name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == "generated"}
    return {name: list(model.model_fields) for name, model in classes.items()}


def test_each_name_keeps_its_meaning_when_crds_are_added():
    first, second = struct(a=TEXT), struct(b=TEXT)
    crds = [
        crd_with(struct(spec=struct(foo=struct(bar=first), fooBar=second, other=first)), "Issuer"),
        crd_with(struct(spec=struct(foo=struct(bar=first), fooBar=second, other=first)), "ClusterIssuer"),
        crd_with(struct(spec=first, status=first), "Account"),
        crd_with(struct(spec=second), "Zone", "a.example"),
    ]
    for chosen in itertools.permutations(crds, 3):
        together = fields_by_class(generate(*chosen))
        assert together == {name: fields for crd in chosen for name, fields in fields_by_class(generate(crd)).items()}


def test_equal_schemas_share_a_class_under_each_name():
    schema = struct(spec=struct(a=TEXT), status=struct(a=TEXT))

    module = generate(crd_with(schema, "Issuer"), crd_with(schema, "ClusterIssuer"))

    assert module.IssuerSpec is module.IssuerStatus is module.ClusterIssuerSpec is type(module.Issuer().spec)


def test_a_repeated_schema_takes_no_name_from_a_first_use():
    module = generate(crd_with(struct(a=struct(x=TEXT), foo=struct(bar=struct(x=TEXT)), fooBar=struct(y=TEXT))))

    assert (list(module.GadgetFooBar.model_fields), module.GadgetFooBar2) == (["y"], module.GadgetA)


def test_quantities_are_the_librarys_own():
    limits = {"type": "object", "additionalProperties": QUANTITY}
    model = generate(crd_with(struct(cpu=QUANTITY, disk=QUANTITY | {"default": "1Gi"}, limits=limits))).Gadget

    written = model(cpu=Quantity("500m"), limits={"memory": "1Gi"}).to_dict()
    read = model.from_dict({"cpu": 2, "limits": {"memory": "1Ki"}})

    assert (written["cpu"], written["limits"], "disk" in written) == ("500m", {"memory": "1Gi"}, False)
    assert (read.cpu, read.disk, read.limits) == (Quantity("2000m"), Quantity("1024Mi"), {"memory": Quantity(1024)})


def test_a_quantity_survives_the_way_through_a_crd():
    class BoxSpec(Model):
        size: Quantity

    class Box(Resource, api_version="example.com/v1"):
        spec: BoxSpec

    assert generate(crd_for(Box)).BoxSpec.from_dict({"size": "1Ki"}).size == Quantity(1024)


def test_a_loosely_checked_quantity_may_hold_other_text():
    loose = EITHER | {"pattern": "^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$", "default": "1K"}
    requests = {"type": "object", "additionalProperties": EITHER}
    model = generate(crd_with(struct(size=loose, requests=requests, port=EITHER))).Gadget

    read = model.from_dict({"requests": {"cpu": "1", "gpu": "any"}, "port": "80"})

    assert (read.size, read.requests, read.port) == ("1K", {"cpu": Quantity(1), "gpu": "any"}, "80")
    assert model(size=Quantity("1Gi")).to_dict()["size"] == "1Gi"


FULL = {
    "type": "Ready",
    "status": "True",
    "reason": "Done",
    "message": "All is well",
    "observedGeneration": 3,
    "lastTransitionTime": "2030-01-02T00:00:00Z",
}
OPTIONAL = ("reason", "message", "observedGeneration", "lastTransitionTime")


def crd_with_conditions(names, kind="Gadget"):
    fields = {name: {"type": "integer"} if name == "observedGeneration" else TEXT for name in names}
    conditions = {"type": "array", "items": struct(type=TEXT, status=TEXT, severity=TEXT, **fields)}
    return crd_with(struct(status=struct(conditions=conditions)), kind, "conditions.example.com")


@pytest.mark.parametrize("stored", [[], [{"type": "Other"}], [{"type": "Ready", "status": "False", "severity": "Low"}]])
def test_conditions_get_only_the_fields_that_the_crd_has(stored):
    for names in (names for count in range(5) for names in itertools.combinations(OPTIONAL, count)):
        model = generate(crd_with_conditions(names)).Gadget
        gadget = model.from_dict({"status": {"conditions": stored}})
        arguments = ("Ready", True, "Done", "All is well")

        assert set_condition(gadget.status.conditions, *arguments, observed_generation=3, now=LATE)

        before = next((condition for condition in stored if condition["type"] == "Ready"), {})
        wanted = before | {name: FULL[name] for name in ("type", "status", *names)}
        assert gadget.to_dict()["status"]["conditions"][-1] == wanted
        conditions = model.from_dict(gadget.to_dict()).status.conditions
        assert not set_condition(conditions, *arguments, observed_generation=3, now=EARLY)
        assert find_condition(conditions, "Ready").status == "True"
        assert remove_condition(conditions, "Ready")


async def test_a_strict_server_takes_the_conditions(control_plane, client):
    crd = crd_with_conditions(["lastTransitionTime"]) | {"metadata": {"name": "things.conditions.example.com"}}
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    control_plane.install_crds([crd])
    gadget = await client.create(generate(crd).Gadget(metadata=ObjectMeta(generate_name="a")))

    for type, status in (("Ready", False), ("Synced", True), ("Ready", True)):
        set_condition(gadget.status.conditions, type, status, "Done", observed_generation=1, now=LATE)
        await client.patch_status(gadget, field_validation="Strict")

    stored = control_plane.request("GET", f"/apis/conditions.example.com/v1/things/{gadget.metadata.name}")
    common = {"status": "True", "lastTransitionTime": FULL["lastTransitionTime"]}
    assert stored["status"]["conditions"] == [{"type": "Ready", **common}, {"type": "Synced", **common}]


async def test_an_update_leaves_an_integer_quantity_as_it_is(control_plane, client):
    crd = crd_with(struct(spec=struct(cpu=QUANTITY)), group="quantities.example.com")
    control_plane.install_crds([crd | {"metadata": {"name": "things.quantities.example.com"}}])
    path, model = "/apis/quantities.example.com/v1/things", generate(crd).Gadget
    control_plane.request("POST", path, model(metadata=ObjectMeta(name="a")).to_dict() | {"spec": {"cpu": 2}})

    await client.update(await client.get(model, "a"))

    assert control_plane.request("GET", f"{path}/a")["spec"] == {"cpu": 2}
