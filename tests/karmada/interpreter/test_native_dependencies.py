import pytest

from ctrlrt_karmada.interpreter import Dependencies, Dependency, InterpreterError
from ctrlrt_karmada.interpreter.fields import Field
from ctrlrt_karmada.interpreter.native.dependencies import dependencies


def workload(kind, spec):
    api_version, kind = kind.split()
    return {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "n", "name": "w"}, "spec": spec}


def names(found):
    assert all(each.namespace == "n" for each in found)
    return [f"{each.kind}/{each.name}" for each in found]


def container(name):
    return {
        "envFrom": [{"configMapRef": {"name": f"{name}1"}}, {"secretRef": {"name": f"{name}1", "optional": True}}],
        "env": [{"valueFrom": {key: {"name": f"{name}2"}}} for key in ("configMapKeyRef", "secretKeyRef")],
    }


def test_every_reference_of_a_pod_in_order_of_kind_and_name():
    drivers = ["cephfs", "cinder", "flexVolume", "iscsi", "rbd", "scaleIO", "storageos"]
    spec = {
        "serviceAccountName": "robot",
        "imagePullSecrets": [{"name": "pull"}, {"name": "pull"}, {"name": ""}, {}],
        "containers": [container("C")],
        "initContainers": [container("B")],
        "ephemeralContainers": [container("A")],
        "volumes": [
            {"persistentVolumeClaim": {"claimName": "data"}},
            {"configMap": {"name": "volume"}},
            {"secret": {"secretName": "volume"}},
            {"projected": {"sources": [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}]}},
            {"azureFile": {"secretName": "azure"}},
            {"csi": {"nodePublishSecretRef": {"name": "csi"}}},
            *({driver: {"secretRef": {"name": driver}}} for driver in drivers),
        ],
    }
    shared = ["A1", "A2", "B1", "B2", "C1", "C2", "projected", "volume"]
    assert names(dependencies(workload("v1 Pod", spec))) == [
        *(f"ConfigMap/{name}" for name in shared),
        *(f"Secret/{name}" for name in sorted([*shared, *drivers, "azure", "csi", "pull"])),
        "ServiceAccount/robot",
        "PersistentVolumeClaim/data",
    ]


CLAIMS = {"volumes": [{"persistentVolumeClaim": {"claimName": name}} for name in ("data", "data-0")]}
TEMPLATE = {"template": {"spec": CLAIMS}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
BOTH = ["PersistentVolumeClaim/data", "PersistentVolumeClaim/data-0"]


@pytest.mark.parametrize(
    ("kind", "spec", "expected"),
    [
        ("v1 Pod", {"serviceAccountName": "default"}, []),
        ("apps/v1 Deployment", TEMPLATE, BOTH),
        ("apps/v1 DaemonSet", TEMPLATE, BOTH),
        ("apps/v1 StatefulSet", TEMPLATE, BOTH[1:]),
        ("batch/v1 Job", TEMPLATE, BOTH),
        ("batch/v1 CronJob", {"jobTemplate": {"spec": TEMPLATE}}, BOTH),
        (
            "networking.k8s.io/v1 Ingress",
            {"tls": [{"secretName": "z"}, {"hosts": ["h"]}, {"secretName": "a"}]},
            ["Secret/z", "Secret/a"],
        ),
    ],
)
def test_kinds(kind, spec, expected):
    assert names(dependencies(workload(kind, spec))) == expected


def test_written_forms_are_those_of_go():
    found = dependencies(workload("multicluster.x-k8s.io/v1alpha1 ServiceImport", {}))
    assert found.annotation() == (
        '[{"apiVersion":"v1","kind":"Service","namespace":"n","name":"derived-w"},'
        '{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","namespace":"n",'
        '"labelSelector":{"matchLabels":{"kubernetes.io/service-name":"derived-w"}}}]'
    )
    assert Dependencies.parse(found.annotation()) == found
    assert found[0].describe() == "{APIVersion:v1 Kind:Service Namespace:n Name:derived-w LabelSelector:nil}"
    assert dependencies(workload("v1 Pod", {})).annotation() == "null"
    assert Dependencies.united([]).annotation() == "[]"
    assert "a\\u003cé" in Dependencies([Dependency("v1", "K", name="a<é")]).annotation()


def test_united_lists_merge_equal_selectors():
    def entry(**labels):
        return {"apiVersion": "v1", "kind": "Secret", "labelSelector": {"matchLabels": labels}, "unknown": 1}

    found = Dependencies.read(Field([entry(b="2", a="1"), entry(a="0"), entry(a="1", b="2")]))
    assert [each.label_selector["matchLabels"] for each in Dependencies.united(found)] == [
        {"a": "0"},
        {"a": "1", "b": "2"},
    ]


def test_keys_are_read_in_any_case():
    assert Dependencies.parse('[{"APIVersion": "v1", "Kind": "K", "NAME": "a"}]') == [Dependency("v1", "K", name="a")]


SECRET = '"apiVersion": "v1", "kind": "Secret"'


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        ("{}", "dependencies must be a list"),
        ("[1]", r"dependencies\[0\] must be an object"),
        ('[{"kind": "Secret", "name": "a"}]', r"\[0\].apiVersion is required"),
        ('[{"apiVersion": "v1", "name": "a"}]', r"\[0\].kind is required"),
        (f"[{{{SECRET}}}]", "needs a name or a labelSelector"),
        (f'[{{{SECRET}, "name": 1}}]', r"\[0\].name must be a string"),
        (f'[{{{SECRET}, "labelSelector": "a=b"}}]', "labelSelector must be an object"),
        (f'[{{{SECRET}, "labelSelector": {{"matchLabels": {{"a": 1}}}}}}]', "matchLabels.a must be a string"),
        (f'[{{{SECRET}, "labelSelector": {{"matchExpressions": [{{"key": "a"}}]}}}}]', "labelSelector is invalid"),
    ],
    ids=lambda value: value[:40],
)
def test_a_malformed_list_names_the_field(annotation, message):
    with pytest.raises(InterpreterError, match=message):
        Dependencies.parse(annotation)


def test_a_replica_set_needs_what_its_pods_need():
    spec = {"template": {"spec": {"imagePullSecrets": [{"name": "pull"}]}}}
    assert names(dependencies(workload("apps/v1 ReplicaSet", spec))) == ["Secret/pull"]
