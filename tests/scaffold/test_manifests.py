"""`ctrlrt manifests`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ctrlrt._cli.tool import main
from ctrlrt._scaffold.yaml_output import to_yaml
from ctrlrt.testing import program_path

WEBAPP = f"{Path(__file__).parents[2]}/examples/webapp.py:setup"
BUNDLED = ["managed-resource", "dependencies-distributor", "binding-status", "policy-preemption", "bundle"]


@pytest.fixture
def manifests(capsys):
    def run(*arguments):
        assert main(["manifests", "--image=example.com/it:1", *arguments]) == 0
        return list(yaml.safe_load_all(capsys.readouterr().out))

    return run


def kubectl(plane, text, *arguments):
    command = [program_path("kubectl"), f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.ca_file.parent}"]
    result = subprocess.run([*command, *arguments, "--filename=-"], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def pod_of(documents):
    [deployment] = [document for document in documents if document["kind"] == "Deployment"]
    return deployment["spec"]["template"]["spec"]


def test_it_prints_every_part_in_an_order_that_applies(manifests):
    documents, role = manifests(WEBAPP), "ctrlrt:webapp-system:webapp"

    assert [(d["kind"], d["metadata"].get("namespace"), d["metadata"]["name"]) for d in documents] == [
        ("Namespace", None, "webapp-system"),
        ("CustomResourceDefinition", None, "webapps.example.com"),
        ("ServiceAccount", "webapp-system", "webapp"),
        ("ClusterRole", None, role),
        ("ClusterRoleBinding", None, role),
        ("Role", "webapp-system", role),
        ("RoleBinding", "webapp-system", role),
        ("Deployment", "webapp-system", "webapp"),
    ]
    assert "*" not in json.dumps(documents[2:])


def test_only_selects_parts_and_then_no_image_is_needed(capsys):
    assert main(["manifests", WEBAPP, "--only", "crds,namespace"]) == 0

    assert [d["kind"] for d in yaml.safe_load_all(capsys.readouterr().out)] == ["Namespace", "CustomResourceDefinition"]


def test_the_output_is_the_same_in_every_process_and_environment():
    command = [sys.executable, "-c", "from ctrlrt._cli.tool import main; main()", "manifests", "all", "--image=i"]
    environments = [{"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "CTRLRT_NAMESPACE": "a"}]

    first, second = (subprocess.run(command, env=os.environ | env, capture_output=True) for env in environments)

    assert first.stdout == second.stdout
    assert b"guesses" not in first.stderr
    assert f"--controllers={','.join(sorted(BUNDLED))}".encode() in first.stdout


def test_flags_reach_the_manager_and_shape_its_role_and_pod(manifests):
    flags = ["--cluster-id", "$(HOME)$$", "--graceful-shutdown-timeout=2m", "--target-kubeconfig=/etc/target"]

    documents = manifests("managed-resource", *flags, "--namespace=home", "--", "--namespace=garden")

    pod = pod_of(documents)
    assert pod["containers"][0]["args"][4:] == [flags[0], "$$(HOME)$$$$", *flags[2:], "--namespace=garden"]
    assert pod["terminationGracePeriodSeconds"] == 135
    assert [d["metadata"].get("namespace") for d in documents if "rules" in d] == ["garden", "home"]


def test_ports_and_probes_follow_the_addresses(manifests):
    flags = ["--metrics-bind-address=:9090", "--health-probe-bind-address=0"]

    [container] = pod_of(manifests(WEBAPP, *flags))["containers"]

    assert container["ports"] == [{"name": "metrics", "containerPort": 9090}]
    assert not [key for key in container if key.endswith("Probe")]


def test_without_an_election_two_managers_never_overlap(manifests):
    *others, deployment = manifests(WEBAPP, "--leader-elect=false")

    assert deployment["spec"]["strategy"] == {"type": "Recreate"}
    assert "leases" not in json.dumps(others)


def test_a_running_deployment_can_change_its_strategy(manifests, control_plane, namespace):
    def apply(*flags):
        text = json.dumps(*manifests(WEBAPP, "--only=deployment", f"--namespace={namespace}", *flags))
        return json.loads(kubectl(control_plane, text, "apply", "--server-side", "--output=json"))["spec"]["strategy"]

    assert apply()["type"] == "RollingUpdate"
    assert apply("--leader-elect=false") == {"type": "Recreate"}
    assert apply("--shards=4") == {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}


def test_other_peoples_namespaces_and_crds_are_spared(manifests, capsys):
    assert manifests(WEBAPP, "--only=namespace", "--namespace=kube-system") == []
    assert manifests(WEBAPP, "--only=namespace", "--namespace=shared")[0]["metadata"] == {"name": "shared"}
    assert main(["manifests", "managed-resource", "--only=crds"]) == 0
    assert "the CRDs of ManagedResource are stand-ins" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "name"), [("--name=kube-janitor", "kube-janitor-system"), ("--namespace=3rd-party", "3rd-party")]
)
def test_any_other_namespace_is_made(manifests, flag, name):
    assert [d["metadata"]["name"] for d in manifests(WEBAPP, "--only=namespace", flag)] == [name]


BARE = """
from ctrlrt import GroupVersionKind

def setup(manager):
    manager.permissions(GroupVersionKind("", "v1", "Secret"), verbs=["watch"])
    manager.permissions(GroupVersionKind("bare.example.com", "v1", "Goose"), verbs=["watch"])
"""


def test_a_built_in_kind_needs_no_model_and_a_guess_is_owned_up_to(tmp_path):
    (tmp_path / "bare.py").write_text(BARE)
    # In a process that has not imported Secret.
    command = [sys.executable, "-c", "from ctrlrt._cli.tool import main; main()", "manifests", "bare.py:setup"]

    result = subprocess.run([*command, "--only=rbac", "--", "--namespace=a"], cwd=tmp_path, capture_output=True)

    roles = {d["metadata"].get("namespace"): d["rules"] for d in yaml.safe_load_all(result.stdout) if "rules" in d}
    assert [rule["resources"] for rule in roles["a"]] == [["secrets"]]
    assert b"guesses the plural of gooses.bare.example.com, and" in result.stderr


def test_versions_that_differ_need_a_converter(tmp_path, capsys):
    example = Path(WEBAPP).with_name("versions.py").read_text()
    (tmp_path / "forgetful.py").write_text(example.replace("manager.webhooks.conversion", "# "))

    assert main(["manifests", f"{tmp_path}/forgetful.py:setup", "--only=crds"]) == 1

    assert "Schedule.spec.minuteOfDay of v1 would be lost" in capsys.readouterr().err


def test_what_the_operator_prints_stays_out_of_the_yaml(manifests, tmp_path):
    (tmp_path / "Chatty_One.py").write_text("print('loading')\ndef setup(manager): print('wiring')\n")

    [namespace] = manifests(f"{tmp_path}/Chatty_One.py:setup", "--only=namespace")

    assert namespace["metadata"]["name"] == "chatty-one-system"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([WEBAPP], "needs --image"),
        ([WEBAPP, "--image=a b"], "needs --image"),
        (["nonesuch", "--image=i"], "no controller is named 'nonesuch'"),
        ([WEBAPP, "--image=i", "--name=My.App"], "give --name"),
        ([WEBAPP, "--image=i", "--namespace=a/b"], "give --namespace"),
        ([WEBAPP, "--image=i", "--sync-period=1s"], "unknown flag --sync-period"),
        ([WEBAPP, "--image=i", "--metrics-bind-address=:8081"], "cannot both have port 8081"),
        ([WEBAPP, "--image=i", "--health-probe-bind-address=127.0.0.1:8081"], "nothing outside the Pod"),
        ([WEBAPP, "--image=i", "--replicas=-1"], "negative"),
        ([WEBAPP, "--image=i", "--replicas=2", "--leader-elect=false"], "need leader election"),
    ],
)
def test_a_mistake_prints_its_cause_and_no_yaml(capsys, arguments, complaint):
    assert main(["manifests", *arguments]) == 1

    out, err = capsys.readouterr()
    assert (out, complaint in err) == ("", True), err


def test_the_server_takes_the_manifests_of_each_bundled_controller(manifests, control_plane, namespace):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    control_plane.request("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}})
    documents = [document for name in BUNDLED for document in manifests(name, f"--namespace={namespace}")]
    text = to_yaml(document for document in documents if document["kind"] != "Namespace")

    flags = ["--server-side", "--force-conflicts", "--validate=strict", "--dry-run=server"]
    applied = kubectl(control_plane, text, "apply", *flags)

    assert all(f"deployment.apps/{name} " in applied for name in BUNDLED)


HOOKED = """
import ctrlrt
from ctrlrt.api.core.v1 import Pod

class New(ctrlrt.Resource, api_version="manifests.example.com/v2", kind="Hooked"): ...
class Old(ctrlrt.Resource, api_version="manifests.example.com/v1", kind="Hooked"): ...

async def allow(admission): ...

def setup(manager):
    manager.crds(New, Old)
    manager.webhooks.defaulting(Pod, allow)
    manager.webhooks.validating(New, allow)
    manager.webhooks.conversion(Old, New, to_hub=lambda old: New(), from_hub=lambda new: Old())
"""


def test_webhooks_are_reached_through_a_service_with_cert_managers_certificate(
    manifests, tmp_path, control_plane, namespace
):
    (tmp_path / "hooked.py").write_text(HOOKED)

    documents = manifests(
        f"{tmp_path}/hooked.py:setup", f"--namespace={namespace}", "--webhook-bind-address=:8443", "--cert-manager"
    )

    by_kind, pod = {document["kind"]: document for document in documents}, pod_of(documents)
    service, certificate, crd = by_kind["Service"], by_kind["Certificate"], by_kind["CustomResourceDefinition"]
    mutating, validating = by_kind["MutatingWebhookConfiguration"], by_kind["ValidatingWebhookConfiguration"]
    assert service["spec"]["selector"] == by_kind["Deployment"]["spec"]["template"]["metadata"]["labels"]
    [container] = pod["containers"]
    assert {"name": service["spec"]["ports"][0]["targetPort"], "containerPort": 8443} in container["ports"]
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz?exclude=started&exclude=watches"
    assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert pod["volumes"][1]["secret"]["secretName"] == certificate["spec"]["secretName"]
    assert container["volumeMounts"][1]["mountPath"] == "/tmp/k8s-webhook-server/serving-certs"
    assert certificate["spec"]["issuerRef"]["name"] == by_kind["Issuer"]["metadata"]["name"]
    assert certificate["spec"]["dnsNames"] == [f"{service['metadata']['name']}.{namespace}.svc"]
    for document in mutating, validating, crd:
        source = document["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        assert source == f"{namespace}/{certificate['metadata']['name']}"
    for webhook in *mutating["webhooks"], *validating["webhooks"], crd["spec"]["conversion"]["webhook"]:
        assert webhook["clientConfig"]["service"].items() >= service["metadata"].items()
    # A hook on Pods must not be asked about the Pod that serves it.
    assert mutating["webhooks"][0]["namespaceSelector"]["matchExpressions"][0]["values"] == [namespace]
    assert "namespaceSelector" not in validating["webhooks"][0]
    served = to_yaml([crd, by_kind["Deployment"], service, mutating, validating])
    kubectl(control_plane, served, "create", "--validate=strict", "--dry-run=server")


def test_by_default_the_manager_keeps_its_own_certificate_with_rights_by_name(manifests, tmp_path, control_plane):
    on_crds = "    from ctrlrt.api.apiextensions.v1 import CustomResourceDefinition as Crd\n"
    (tmp_path / "hooked.py").write_text(f"{HOOKED}{on_crds}    manager.webhooks.validating(Crd, allow)\n")

    documents = manifests(f"{tmp_path}/hooked.py:setup")

    pod = pod_of(documents)
    assert "cert-manager" not in json.dumps(documents)
    assert [volume["name"] for volume in pod["volumes"] + pod["containers"][0]["volumeMounts"]] == ["tmp", "tmp"]
    assert pod["containers"][0]["args"][-2:] == [
        "--webhook-service=hooked-system/hooked-webhook",
        "--webhook-configuration=hooked.hooked-system",
    ]
    rules = [rule for document in documents for rule in document.get("rules", ())]
    assert [rule["resources"] for rule in rules if "resourceNames" not in rule] == [["events"], ["leases"]]
    # A hook on CRDs must not be asked about the caBundle that its own replica needs to get ready.
    assert "hooked-system:hooked" in documents[-1]["webhooks"][0]["matchConditions"][0]["expression"]
    kubectl(control_plane, to_yaml(documents[-1:]), "create", "--validate=strict", "--dry-run=server")


def test_a_folder_for_the_certificate_is_mounted_from_cert_managers_secret(manifests, tmp_path):
    (tmp_path / "hooked.py").write_text(HOOKED)
    target, folder = f"{tmp_path}/hooked.py:setup", "--webhook-cert-dir=/certificates"

    assert manifests(target, folder) == manifests(target, folder, "--cert-manager")


def test_kubectl_reads_every_string_as_a_string(control_plane):
    texts = ["y", "N", "on", "~", "1e3", "0o17", "08", "1_000", ".5", "=", "<<", "1:20", "a\n  b \n", "é: #", "\u2028"]
    document = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {t: t for t in texts}}

    read = kubectl(control_plane, to_yaml([document]), "create", "--dry-run=client", "--output=json")

    assert json.loads(read)["data"] == document["data"]
