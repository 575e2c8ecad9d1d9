"""The generated models against the OpenAPI of a real server that has every API switched on."""

import importlib
import json
import random
import subprocess
import sys

import pytest

from ctrlrt import GroupVersionKind, Unstructured
from ctrlrt._crds.keywords import PRESERVE
from ctrlrt._crds.schema import _Generator
from ctrlrt._crds.structural import Structural
from ctrlrt._objects.resource import names_of
from ctrlrt.api.core.v1 import Service
from tests.api.samples import Sampler, untyped_fields
from tools.api_declarations import declarations
from tools.api_source import api_source
from tools.generate_api import present_files, served_api


@pytest.fixture(scope="module")
def api():
    return served_api()


@pytest.fixture(scope="module")
def kinds(api):
    """Each served resource, with its kind's model and schema."""
    schemas, resource_lists = api
    references = {
        GroupVersionKind(**gvk): reference
        for reference, schema in schemas.items()
        for gvk in schema.get("x-kubernetes-group-version-kind", ())
    }
    found = []
    for resource_list in resource_lists:
        for resource in resource_list["resources"]:
            gvk = GroupVersionKind.parse(resource_list["groupVersion"], resource["kind"])
            if "version" in resource:
                gvk = GroupVersionKind(resource["group"], resource["version"], resource["kind"])
            # The options of exec, attach and proxy are query parameters, not objects.
            if not gvk.kind.endswith("Options"):
                *_, group, version, name = references[gvk].split(".")
                model = getattr(importlib.import_module(f"ctrlrt.api.{group}.{version}"), name)
                found.append((gvk, resource, model, schemas[references[gvk]]))
    assert len(found) > 100
    return found


@pytest.mark.control_plane
def test_the_models_declare_all_that_the_server_describes(api):
    wanted = declarations(api_source(*api))

    assert "core.v1: ServicePort.protocol: str = 'TCP'" in wanted
    assert not wanted - declarations(present_files()), "run `python -m tools.generate_api`"


@pytest.mark.control_plane
def test_every_kind_has_the_names_that_the_server_gives_it(kinds):
    for gvk, resource, model, _ in kinds:
        assert model.gvk == gvk
        if "/" not in resource["name"]:
            assert names_of(model) == (gvk, resource["name"], resource["namespaced"])


@pytest.mark.parametrize(("seed", "density"), [(0, 1), (1, 0.7), (2, 0.5), (3, 0.5), (4, 0.2), (5, 0)])
@pytest.mark.control_plane
def test_every_kind_round_trips(api, kinds, seed, density):
    sampler = Sampler(random.Random(seed), density, api[0])
    for gvk, _, model, schema in kinds:
        document = sampler.sample(schema) | {"apiVersion": gvk.api_version, "kind": gvk.kind}
        newer = document | {"newer": {"a": None}}

        obj = model.from_dict(newer)

        assert untyped_fields(obj) == ["newer"], gvk
        # As text, since 0 == False and 1 == 1.0.
        for twin in obj, obj.model_copy(deep=True), Unstructured.from_dict(newer):
            assert json.dumps(twin.to_dict(), sort_keys=True) == json.dumps(newer, sort_keys=True), gvk


class _BuiltInGenerator(_Generator):
    def model_schema(self, schema):
        # The one built-in type that contains itself. It is found only in atomic lists.
        if schema["cls"].__name__ == "JSONSchemaProps":
            return {"type": "object", PRESERVE: True}
        return super().model_schema(schema)


def built_in_schema(model):
    """The structural schema of a model of `ctrlrt.api`, metadata included, with its list types and map types."""
    model.model_rebuild()
    root = _BuiltInGenerator(partial=False).generate(model.__pydantic_core_schema__)
    return Structural(root.pop("$defs", {}), partial=False).rewrite(root, model.__name__)


@pytest.mark.control_plane
def test_every_kind_has_a_structural_schema_with_its_merge_rules(kinds):
    schemas = {model: built_in_schema(model) for _, _, model, _ in kinds}

    spec = schemas[Service]["properties"]["spec"]["properties"]
    assert spec["ports"]["x-kubernetes-list-map-keys"] == ["port", "protocol"]
    assert spec["ports"]["items"]["properties"]["protocol"]["default"] == "TCP"
    assert spec["selector"]["x-kubernetes-map-type"] == "atomic"


@pytest.mark.control_plane
def test_a_blank_object_sends_only_its_kind(kinds):
    for gvk, _, model, _ in kinds:
        assert model().to_dict() == {"apiVersion": gvk.api_version, "kind": gvk.kind}


def test_acronyms_stay_whole():
    spec = Service.from_dict({"spec": {"clusterIP": "a", "clusterIPs": ["a"], "ipFamilies": ["IPv4"]}}).spec

    assert (spec.cluster_ip, spec.cluster_ips, spec.ip_families) == ("a", ["a"], ["IPv4"])


def test_a_config_map_does_not_load_the_pod():
    program = "import sys; from ctrlrt.api.core.v1 import ConfigMap; print(*sys.modules)"

    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert [name for name in modules if name.startswith("ctrlrt.api.core.v1.")] == ["ctrlrt.api.core.v1._config_map"]
