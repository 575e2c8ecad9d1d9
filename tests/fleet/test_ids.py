import pytest

from ctrlrt_fleet.api import Options
from ctrlrt_fleet.bundle.gojson import encode, free_form, go_form
from ctrlrt_fleet.bundle.ids import manifest, manifest_id, options_hash
from tests.fleet.objects import bundle

CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: demo\n"


@pytest.mark.parametrize(
    ("files", "text", "expected"),
    [
        ({}, "{}", "s-ca3d163bab055381827226140568f3bef7eaac187cebd76878e0b63e9e442"),
        (
            {"cm.yaml": CONFIG_MAP},
            r'{"resources":[{"name":"cm.yaml",'
            r'"content":"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: demo\n"}]}',
            "s-08bcb45a5a848c44f283d7d7fab90614bffd8a2e176b63b5bcefefb2227fa",
        ),
    ],
)
def test_manifest_ids_are_those_of_go(files, text, expected):
    resources = bundle(files=files).spec.resources
    assert manifest(resources) == text.encode() + b"\n"
    assert manifest_id(resources) == expected


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({}, '{"ignore":{}}', "5d83331fc5be62aa4ec1c6613d606b86837361d3867d28342b402d5ec3d1bb25"),
        (
            {"helm": {"values": {"b": "<é>", "a": 1.0}}, "defaultNamespace": "one", "unknown": 1},
            r'{"defaultNamespace":"one","helm":{"values":{"a":1,"b":"\u003cé\u003e"}},"ignore":{}}',
            "750dee5745b67d9f2256be6a41cc56062f106f03a1a3a432b57dc9fece7cab6c",
        ),
    ],
)
def test_option_hashes_are_those_of_go(options, text, expected):
    encoded = encode(go_form(Options.from_dict(options)))
    assert encoded == text.encode()
    assert options_hash(encoded) == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (100, "100"),
        (-0.0, "-0"),
        (2.5, "2.5"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (1.5e300, "1.5e+300"),
        (1e-6, "0.000001"),
        (1e-7, "1e-7"),
        (-1.25e-10, "-1.25e-10"),
        (9007199254740993, "9007199254740992"),
        (12345678901234567890, "12345678901234567000"),
        ([True, None, "", {}], '[true,null,"",{}]'),
        ('&\u2028\u2029\x01\x1f\x7f\b\f\t"\\/😀', '"\\u0026\\u2028\\u2029\\u0001\\u001f\x7f\\b\\f\\t\\"\\\\/😀"'),
        ({"😀": 1, "\uff5e": 2, "a": 3, "B": 4}, '{"B":4,"a":3,"\uff5e":2,"😀":1}'),
    ],
)
def test_free_form_values(value, text):
    assert encode(free_form(value)).decode() == text


def test_empty_objects_stay_and_nulls_are_what_go_reads():
    options = {
        "namespaceLabels": {"a": None},
        "yaml": {"overlays": None},
        "kustomize": None,
        "namespace": None,
        "helm": {"valuesFrom": [{"secretKeyRef": {}}], "values": {}, "valuesFiles": [None]},
        "ignore": {"conditions": [{"z": "1", "a": "2"}]},
    }
    assert encode(go_form(Options.from_dict(options))) == (
        b'{"helm":{"values":{},"valuesFrom":[{"secretKeyRef":{"name":""}}],"valuesFiles":[""]},"yaml":{},'
        b'"ignore":{"conditions":[{"a":"2","z":"1"}]},"namespaceLabels":{"a":""}}'
    )
