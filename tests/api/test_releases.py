"""What a later release of Kubernetes may add to the models, and what it may not change."""

import importlib

from ctrlrt import GroupVersionKind
from ctrlrt._crds.built_in import built_in_model
from tools.api_declarations import declarations
from tools.api_releases import with_release
from tools.api_source import api_source
from tools.generate_api import present_files

TEXT = {"type": "string"}


def release(kind, required, **properties):
    gvk = {"group": "toys.k8s.io", "version": "v1", "kind": kind}
    schema = {"x-kubernetes-group-version-kind": [gvk], "required": required, "properties": properties}
    paths = {
        f"/apis/toys.k8s.io/v1/namespaces/{{namespace}}/{kind.lower()}s": {
            "post": {"x-kubernetes-group-version-kind": gvk}
        },
        f"/apis/toys.k8s.io/v1/{kind.lower()}s": {"get": {"x-kubernetes-group-version-kind": gvk}},
    }
    return {"definitions": {f"io.k8s.api.toys.v1.{kind}": schema}, "paths": paths}


def test_a_later_release_only_adds():
    first = with_release(({}, []), release("Ball", ["color"], color=TEXT, dropped=TEXT, size=TEXT))
    second = with_release(first, release("Ball", ["size", "added"], color=TEXT, size=TEXT, added=TEXT))
    third = with_release(second, release("Kite", []))

    before, after = declarations(api_source(*first)), declarations(api_source(*third))

    assert before < after
    assert after - before == {
        "toys.v1: Ball.added: str | None = None",
        "toys.v1: class Kite(Resource, api_version='toys.k8s.io/v1', plural='kites', namespaced=True)",
        "toys.v1: exports Kite",
    }


def test_kinds_that_the_test_server_lacks_are_found_and_send_only_their_kind():
    exports = [line.split(": exports ") for line in declarations(present_files()) if ": exports " in line]
    values = [getattr(importlib.import_module(f"ctrlrt.api.{module}"), name) for module, name in exports]
    kinds = {value.gvk: value for value in values if getattr(value, "__names__", None)}

    assert GroupVersionKind("admissionregistration.k8s.io", "v1", "MutatingAdmissionPolicy") in kinds
    for gvk, model in kinds.items():
        assert model().to_dict() == {"apiVersion": gvk.api_version, "kind": gvk.kind}
        assert built_in_model(gvk) is model or gvk.group == "internal.apiserver.k8s.io"
