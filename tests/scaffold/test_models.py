"""`ctrlrt models`."""

import codecs
import io
import json
import random
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt import Client, Config, Selector, set_condition
from ctrlrt._cli.tool import main
from ctrlrt._scaffold.crd_files import MAX_MIB, read_crds
from ctrlrt._scaffold.crd_models import models_source, served_versions
from ctrlrt.api.meta.v1 import Condition, LabelSelector, ObjectMeta
from ctrlrt.testing import FakeClient
from tests.api.samples import Sampler, untyped_fields

FILE = Path(__file__).with_name("gadgets.yaml")
TEXT = FILE.read_text()
[CRD] = read_crds(io.BytesIO(TEXT.encode()))
SOURCE = models_source(served_versions(CRD))
OTHER = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}
HEAD = {"apiVersion": "models.example.com/v1", "kind": "Gadget"}


def load(source):
    module = types.ModuleType("generated")
    with mock.patch.dict(sys.modules, generated=module):
        exec(source, vars(module))
    return module


def crd_with(schema, kind="Gadget", group="models.example.com"):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": "things"}
    return CRD | {"spec": {"group": group, "scope": "Cluster", "names": names, "versions": [version]}}


@pytest.fixture
def models(tmp_path, capsys):
    def run(content):
        file = tmp_path / "crds.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return main(["models", str(file)]), *capsys.readouterr()

    return run


def test_the_models_have_pythons_names_and_the_schemas_types():
    module = load(SOURCE)
    content = {"from": {"list": [True]}, "clusterIPs": ["a"], "caBundle": "+/8=", "max_size": 1, "maxSize": 2}

    spec = module.Gadget.from_dict({**HEAD, "spec": content | {"to": {"a": {"name": "b"}}}}).spec

    assert (spec.from_.list_, spec.cluster_ips, spec.ca_bundle) == ([True], ["a"], b"\xfb\xff")
    assert {spec.max_size, spec.max_size_} == {1, 2}
    assert (spec.replicas, spec.since, spec.zones) == (2, "2026-01-02", None)
    assert type(spec.to["a"]) is type(spec.from_) is module.GadgetSpecFrom
    assert '"""What to run."""' in SOURCE
    assert "One of '!=', '='." in SOURCE


def test_the_stored_version_has_the_kinds_name_and_unserved_ones_are_left_out():
    module = load(SOURCE)

    assert (module.Gadget.gvk.version, module.GadgetV1beta1.gvk) == ("v1", ("models.example.com", "v1beta1", "Gadget"))
    assert "v1alpha1" not in SOURCE


def test_conditions_and_selectors_are_the_librarys_own():
    gadget = load(SOURCE).Gadget.from_dict({**HEAD, "spec": {"selector": {"matchLabels": {"a": "b"}}}})

    set_condition(gadget.status.conditions, "Ready", True, "Done")

    assert type(gadget.spec.selector) is LabelSelector
    assert str(Selector(gadget.spec.selector)) == "a=b"
    assert type(type(gadget).from_dict(gadget.to_dict()).status.conditions[0]) is Condition


async def test_a_crd_made_from_a_model_keeps_what_the_real_one_would():
    free = {"type": "object", "properties": {"a": {"type": "string"}}, "x-kubernetes-preserve-unknown-fields": True}
    crd = crd_with({"type": "object", "properties": {"spec": free, "status": free}})
    model = load(models_source(served_versions(crd))).Gadget
    document = {**HEAD, "metadata": {"name": "a"}, "spec": {"b": 1}, "status": {"a": "no subresource"}}

    created = (await FakeClient(kinds=[model]).create(model.from_dict(document))).to_dict()

    assert (created["spec"], created["status"]) == (document["spec"], document["status"])


def test_random_objects_round_trip():
    model, schema = load(SOURCE).Gadget, CRD["spec"]["versions"][2]["schema"]["openAPIV3Schema"]
    for seed in range(100):
        document = Sampler(random.Random(seed), 0.7).sample(schema) | HEAD | {"metadata": {"name": "a"}}

        gadget = model.from_dict(document)

        assert (gadget.to_dict(), untyped_fields(gadget)) == (document, [])


AWKWARD = ['"""', "'''", "\\", '\\"', '"', "\n", "\r", "\0", "\u2028", "#", "{x}", "print(1)", " ", "_", "-", "é", "1"]
NAMES = ["a", "A", "class", "None", "Model", "Any", "str", "self", "copy", "model_config", "model_fields", "gvk"]
awkward_text = st.lists(st.sampled_from(AWKWARD + NAMES), max_size=4).map("".join)


@settings(max_examples=150)
@given(st.dictionaries(awkward_text, awkward_text, min_size=1, max_size=4), st.sampled_from(NAMES), awkward_text)
def test_text_from_a_schema_stays_text(fields, kind, description):
    leaves = {name: {"type": "string", "default": text, "description": text} for name, text in fields.items()}
    branches = {name: {"type": "object", "properties": leaves, "description": text} for name, text in fields.items()}
    crd = crd_with({"type": "object", "properties": branches, "description": description}, kind)

    module = load(models_source(served_versions(crd)))

    [model] = [value for value in vars(module).values() if getattr(value, "__names__", None)]
    document = {**HEAD, "kind": kind, **dict.fromkeys(fields, dict.fromkeys(fields, "set"))}
    assert (model.from_dict(document).to_dict(), untyped_fields(model.from_dict(document))) == (document, [])
    blank = model.from_dict({name: {} for name in fields})
    leaf = next(value for name, value in vars(blank).items() if name not in ("api_version", "kind", "metadata"))
    assert list(vars(leaf).values()) == [fields[name] for name in sorted(fields)]


def test_kinds_of_one_name_get_different_classes_whatever_their_order():
    crds = [crd_with({"type": "object"}, "Issuer", group) for group in ("a.example", "b.example", "a.example")]
    versions = [version for crd in crds for version in served_versions(crd)]

    module = load(source := models_source(versions))

    assert (module.AExampleIssuer.gvk.group, module.BExampleIssuer.gvk.group) == ("a.example", "b.example")
    assert not hasattr(module, "Issuer")
    assert models_source(reversed(versions)) == source


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        f"---\n# Nothing.\n---\n{json.dumps(OTHER)}\n---\njust text\n---\n\ufeff{TEXT}\n---\n{TEXT}...\n",
        json.dumps(CRD, indent="\t", sort_keys=True),
        json.dumps(OTHER) + "\n" + json.dumps(CRD),
        json.dumps([OTHER, CRD]),
        json.dumps({"kind": "List", "items": [OTHER, CRD]}),
        json.dumps({"kind": "CustomResourceDefinitionList", "items": [{"spec": CRD["spec"]}]}),
    ],
    ids=["plain", "windows", "powershell", "documents", "json", "json stream", "array", "list", "typed list"],
)
def test_files_work_as_people_save_them(models, content):
    assert models(content) == (0, SOURCE, "")


def test_a_dash_is_standard_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))

    assert (main(["models", "-"]), capsys.readouterr().out) == (0, SOURCE)


BOMB = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(30))
BAD_FILES = {
    "empty": ("", "found no CustomResourceDefinition"),
    "other kinds": (json.dumps(OTHER), "found no CustomResourceDefinition"),
    "helm block": ("{{- if .Values.crds }}\n" + TEXT + "{{- end }}\n", "Helm template; render it first"),
    "helm value": (TEXT.replace("scope: Namespaced", "scope: {{ .Values.scope }}"), "Helm template"),
    "helm string": (TEXT.replace("group: models.example.com", 'group: "{{ .Values.group }}"'), "Helm template"),
    "syntax": (TEXT.replace("  scope:", "\tscope:"), "crds.yaml: line 8: invalid YAML"),
    "latin-1": (TEXT.replace("What", "Qué").encode("latin-1"), "line 36: the text is not UTF-8"),
    "v1beta1": (TEXT.replace("k8s.io/v1", "k8s.io/v1beta1"), "v1beta1 CRD"),
    "no scope": (TEXT.replace("scope: Namespaced", ""), "missing required field `scope`"),
    "bad type": (TEXT.replace("type: number", "type: float"), "'float' - at `$.spec.versions[2].schema"),
    "two schemas": (f"{TEXT}---\n{TEXT.replace('ratio', 'rate')}", "given twice, with different schemas"),
    "deep yaml": ("- " * 100_000, "nested more than 150"),
    "deep json": ("[" * 100_000, "nested more than 150"),
    "loop": ("&a [*a]", "contains its own alias"),
    "aliases": (BOMB, "excessive aliasing"),
    "python": ("!!python/name:os.getcwd", "found no CustomResourceDefinition"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_gets_its_cause(models, case):
    content, complaint = BAD_FILES[case]

    code, out, err = models(content)

    assert (code, out) == (1, "")
    assert complaint in err


def test_a_missing_or_huge_file_is_named(models, tmp_path, capsys):
    assert main(["models", str(tmp_path / "missing.yaml")]) == 1
    assert "missing.yaml: No such file" in capsys.readouterr().err
    assert f"larger than {MAX_MIB} MiB" in models(b" " * ((MAX_MIB << 20) + 1))[2]


def test_models_from_a_cluster_are_those_from_the_file(control_plane, capsys):
    control_plane.install_crds([CRD])
    command = ["models", f"--kubeconfig={control_plane.kubeconfig}", "--from-cluster"]

    assert (main([*command, "gadgets.models.example.com"]), capsys.readouterr().out) == (0, SOURCE)
    assert main([*command, "gadgets"]) == 1
    assert "'gadgets' not found; give its full name" in capsys.readouterr().err


async def test_a_real_object_round_trips(control_plane, namespace):
    control_plane.install_crds([CRD])
    module = load(SOURCE)
    spec = module.GadgetSpec(image="app", port="http", values={"a": None}, field_3d=True)
    gadget = module.Gadget(metadata=ObjectMeta(name="one", namespace=namespace), spec=spec)

    async with Client(Config.load(control_plane.kubeconfig)) as client:
        created = await client.create(gadget)
        updated = await client.update(created)

    stored = control_plane.request("GET", f"/apis/models.example.com/v1/namespaces/{namespace}/gadgets/one")
    assert updated.to_dict() == stored
    assert (updated.metadata.generation, updated.spec.zones, stored["spec"]["3d"]) == (1, ["a"], True)
