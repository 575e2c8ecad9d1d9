"""`ctrlrt manifests --helm`, with the real helm."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from ctrlrt._cli.tool import main
from ctrlrt.testing import program_path
from tests.leaderelection.processes import until

EXAMPLES = Path(__file__).parents[2] / "examples"
WEBAPP = f"{EXAMPLES}/webapp.py:setup"
AWKWARD = 'Say {{ .Values.image }} or {{{ "<no value>" }}, é 😀 \\ $(HOME)\n---\nand end with a line break\n'
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
OPERATOR = """
from pydantic import BaseModel, Field, SecretStr

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Pod

class Spec(ctrlrt.Model):
    text: str = Field(default="", description={awkward!r})
    {field}

class New(ctrlrt.Resource, api_version="{group}/v2", kind="Charted"):
    spec: Spec

class Old(ctrlrt.Resource, api_version="{group}/v1", kind="Charted"): ...

class Settings(BaseModel):
    token: SecretStr
    greeting: str = Field(default="", description="Not {{{{ this }}}}.\\nNor: this")
    limit: int = 0
    loud: bool = False
    tags: list[str] = []
    labels: dict[str, str] = {{}}
    evict: bool = False
    backup_key: SecretStr | None = None
    passwords: dict[str, SecretStr] = {{}}

async def allow(admission): ...

def setup(manager, settings: Settings):
    manager.crds(New, Old)
    manager.controller(ConfigMap).complete(allow)
    manager.webhooks.defaulting(Pod, allow)
    manager.webhooks.conversion(Old, New, to_hub=lambda old: New(), from_hub=lambda new: Old())
    if settings.evict or settings.backup_key:
        manager.permissions(Pod, verbs=["delete"])
"""
TOKEN = {"secretSettings": {"token": {"name": "mine", "key": "1.10"}}}


def operator(folder, group="chart.example.com", field=""):
    path = folder / f"operator{len(field)}.py"
    path.write_text(OPERATOR.format(awkward=AWKWARD, group=group, field=field))
    return f"{path}:setup"


def write(folder, target, *flags):
    return main(["manifests", target, "--image=example.com/it:1", "--name=it", f"--helm={folder}", *flags])


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return operator(tmp_path_factory.mktemp("operator"))


@pytest.fixture(scope="module")
def chart(tmp_path_factory, target):
    folder = tmp_path_factory.mktemp("chart")
    assert write(folder, target, "--greeting", AWKWARD, "--shards=4", "--tags=a", "--tags=b") == 0
    return folder


@pytest.fixture
def helm(control_plane, namespace, tmp_path):
    def run(*arguments, values=TOKEN, fails=False):
        command = [program_path("helm"), f"--kubeconfig={control_plane.kubeconfig}", f"--namespace={namespace}"]
        if arguments[0] != "uninstall":
            (tmp_path / "given.yaml").write_text(values if isinstance(values, str) else yaml.safe_dump(values))
            command.append(f"--values={tmp_path}/given.yaml")
        result = subprocess.run([*command, *arguments], capture_output=True, text=True, env={"HOME": str(tmp_path)})
        assert bool(result.returncode) == fails, result.stdout + result.stderr
        return result.stderr if fails else result.stdout

    return run


def by_kind(text):
    return {document["kind"]: document for document in yaml.safe_load_all(text) if document}


def container(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("cert_manager", [False, True])
def test_it_renders_what_the_plain_manifests_hold(helm, chart, target, namespace, capsys, cert_manager):
    flags = ["--greeting=" + AWKWARD, "--shards=4", "--tags=a,b", "--token=x", *["--cert-manager"] * cert_manager]
    assert main(["manifests", target, "--image=example.com/it:1", "--name=it", f"--namespace={namespace}", *flags]) == 0
    plain = by_kind(capsys.readouterr().out)
    values = TOKEN | {"certManager": cert_manager}

    helm("lint", "--strict", chart, values=values)
    rendered = by_kind(helm("template", chart, values=values).replace(":home", ""))

    del plain["Namespace"]
    plain["CustomResourceDefinition"]["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    ours, theirs = container(rendered["Deployment"]), container(plain["Deployment"])
    assert ours.pop("env") == [{"name": "CTRLRT_TOKEN", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "1.10"}}}]
    assert sorted([*ours.pop("args"), "--token=x"]) == sorted(theirs.pop("args"))
    assert rendered == plain
    assert json.dumps(AWKWARD) in json.dumps(rendered["CustomResourceDefinition"])


def test_values_reach_the_manager_as_they_were_written(helm, chart):
    values = """
    image: example.com/it:1.10
    replicas: 3
    resources: {limits: {memory: 1Gi}}
    secretSettings: {token: {name: a, key: b}, tags: {name: a, key: c}}
    settings: {greeting: "1.10", limit: 1000000, loud: false, shards: 12, labels: {a: "no", b: $(X)}}
    """

    deployment = by_kind(helm("template", chart, values=values))["Deployment"]

    manager = container(deployment)
    expected = ["--greeting=1.10", "--labels=a=no,b=$$(X)", "--limit=1000000", "--loud=false", "--shards=12"]
    assert manager["args"][-5:] == expected
    assert [variable["name"] for variable in manager["env"]] == ["CTRLRT_TAGS", "CTRLRT_TOKEN"]
    assert (deployment["spec"]["replicas"], manager["image"]) == (3, "example.com/it:1.10")
    assert manager["resources"]["limits"] == {"memory": "1Gi"}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"settings": {"greeting": 1.10}}, "settings.greeting must be text"),
        ({"settings": {"greeting": True}}, "settings.greeting must be text"),
        ({"settings": {"limit": 2**53 + 1}}, "settings.limit must be text"),
        ({"settings": {"greeting": ["a"]}}, "where one value belongs"),
        ({"settings": {"tags": ["a,b"]}}, "holds a comma"),
        ({"settings": {"namespace": "a"}}, "pass --namespace to `ctrlrt manifests --helm`"),
        ({"settings": {"metrics-bind-address": ":80"}}, "shapes the roles"),
        ({"settings": {"evict": True}}, "shapes the roles"),
        ({"secretSettings": {"backup-key": {"name": "a", "key": "b"}}}, "shapes the roles"),
        ({"settings": {"logLevel": "debug"}}, "there is no setting logLevel"),
        ({"settings": {"token": "hunter2"}}, "token is secret"),
        ({"secretSettings": {}}, "token is required: give it in secretSettings"),
        ({"secretSettings": {"token": "hunter2"}}, "takes a Secret's name and key"),
        ({"replicaCount": 2}, "there is no value replicaCount"),
        ({"replicas": "two"}, "whole number"),
        ({"certManager": "false"}, "certManager must be a bool"),
        ({"image": {"tag": "2"}}, "image must be a string"),
    ],
)
def test_a_value_that_would_not_work_is_refused(helm, chart, values, complaint):
    error = helm("template", chart, values=TOKEN | values, fails=True)

    assert complaint in error
    assert "hunter2" not in error


def test_a_secret_that_was_given_shapes_the_role_and_is_not_kept(helm, target, tmp_path):
    assert write(tmp_path / "chart", target, "--backup-key=hunter2", "--passwords=a=hunter2") == 0

    assert not [path for path in (tmp_path / "chart").rglob("*.*") if "hunter2" in path.read_text()]
    assert "- delete" in (tmp_path / "chart/templates/rbac.yaml").read_text()
    assert "backup-key is required" in helm("template", tmp_path / "chart", fails=True)


def test_crds_are_upgraded_kept_and_taken_back(helm, control_plane, namespace, tmp_path):
    group, folder, request = f"{namespace}.example.com", tmp_path / "chart", control_plane.request
    crd, objects = f"{CRDS}/charteds.{group}", f"/apis/{group}/v2/namespaces/{namespace}/charteds"
    hooks = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/it.{namespace}"
    deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"

    def release(verb, field, *flags):
        # The manager also works in the release's namespace, so two Roles are there.
        assert write(folder, operator(tmp_path, group, field), "--", f"--namespace={namespace}") == 0
        helm(verb, "it", folder, *flags)
        [newest] = [each for each in request("GET", crd)["spec"]["versions"] if each["name"] == "v2"]
        return set(newest["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])

    assert release("install", "") == {"text"}
    try:
        # As the manager does with its own certificate.
        bundle = {"caBundle": base64.b64encode(control_plane.ca_file.read_bytes()).decode()}
        request("PATCH", crd, {"spec": {"conversion": {"webhook": {"clientConfig": bundle}}}})
        configuration = request("GET", hooks)
        configuration["webhooks"][0]["clientConfig"] |= bundle
        request("PUT", hooks, configuration)
        until(
            lambda: (
                "True"
                in [
                    c["status"] for c in request("GET", crd)["status"]["conditions"] or () if c["type"] == "Established"
                ]
            )
        )
        kept = request(
            "POST",
            objects,
            {"apiVersion": f"{group}/v2", "kind": "Charted", "metadata": {"name": "a"}, "spec": {"text": "mine"}},
        )

        assert release("upgrade", "size: int = 1", "--set=replicas=2") == {"text", "size"}
        assert request("GET", f"{deployments}/it")["spec"]["replicas"] == 2
        assert request("GET", hooks)["webhooks"][0]["clientConfig"].items() >= bundle.items()
    finally:
        helm("uninstall", "it")
    try:
        assert request("GET", deployments)["items"] == []
        assert request("GET", f"{objects}/a")["spec"]["text"] == "mine"

        assert release("install", "size: int = 1; colour: str = ''") == {"text", "size", "colour"}
        helm("uninstall", "it")
        assert request("GET", crd)["spec"]["conversion"]["webhook"]["clientConfig"].items() >= bundle.items()
        assert request("GET", f"{objects}/a")["metadata"]["uid"] == kept["metadata"]["uid"]
    finally:
        request("DELETE", crd)


def test_a_stand_in_never_replaces_the_real_crd(helm, control_plane, namespace, tmp_path, capsys):
    (tmp_path / "borrower.py").write_text(
        "import ctrlrt\n@ctrlrt.crd(partial=True)\n"
        f"class Lent(ctrlrt.Resource, api_version='{namespace}.example.com/v1'): ...\n"
        "def setup(manager): manager.crds(Lent)\n"
    )
    folder, crd = tmp_path / "chart", f"{CRDS}/lents.{namespace}.example.com"
    assert write(folder, f"{tmp_path}/borrower.py:setup") == 0
    assert "the CRDs of Lent are stand-ins" in capsys.readouterr().err
    helm("install", "it", folder, values={})
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    real = control_plane.request("PATCH", crd, {"spec": {"versions": [version]}})["spec"]

    helm("upgrade", "it", folder, values={})
    helm("uninstall", "it")
    helm("install", "it", folder, "--take-ownership", values={})
    helm("uninstall", "it")

    assert control_plane.request("DELETE", crd)["spec"] == real


def test_the_bundled_controllers_make_a_chart(helm, tmp_path):
    assert write(tmp_path / "chart", "all") == 0

    helm("lint", "--strict", tmp_path / "chart", values={})
    rendered = by_kind(helm("template", tmp_path / "chart", "--namespace=123", values={"settings": {"sync-period": 5}}))

    assert "CustomResourceDefinition" not in rendered
    assert rendered["Deployment"]["metadata"]["namespace"] == "123"
    for setting in ("shards", "target-kubeconfig"):
        assert "shapes the roles" in helm(
            "template", tmp_path / "chart", values={"settings": {setting: "4"}}, fails=True
        )


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_writing_again_removes_stale_files_and_spares_other_peoples(tmp_path, target):
    folder = tmp_path / "chart"
    assert write(tmp_path / "fresh", WEBAPP) == write(folder, target) == 0
    others = {"README.md": b"\xff", "templates/copy.yaml": (folder / "templates/webhooks.yaml").read_bytes()}
    for name, data in others.items():
        (folder / name).write_bytes(data)
    # As Git checks it out on Windows.
    (folder / "values.yaml").write_bytes((folder / "values.yaml").read_bytes().replace(b"\n", b"\r\n"))

    assert write(folder, WEBAPP) == 0

    assert contents(folder) == contents(tmp_path / "fresh") | others


def test_a_file_that_is_edited_or_not_ours_stops_the_command(tmp_path, target, capsys):
    assert write(tmp_path, WEBAPP) == 0
    (tmp_path / "values.yaml").write_text((tmp_path / "values.yaml").read_text().replace("replicas: 1", "replicas: 2"))
    (tmp_path / "templates/webhooks.yaml").write_text("mine")
    before = contents(tmp_path)

    assert write(tmp_path, target) == 1

    assert "templates/webhooks.yaml, values.yaml in" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("flag", "complaint"), [("--only=rbac", "every part"), ("--namespace=a", "release's namespace")]
)
def test_options_that_a_chart_cannot_follow_are_refused(tmp_path, capsys, flag, complaint):
    assert write(tmp_path, WEBAPP, flag) == 1

    assert (complaint in capsys.readouterr().err, contents(tmp_path)) == (True, {})


def test_a_release_can_change_the_namespace_selector_but_not_drop_it(helm, chart, tmp_path, namespace):
    selecting = tmp_path / "chart"
    assert write(selecting, WEBAPP, "--namespace-selector=team in (a,b)") == 0

    def render(selector, fails=False):
        return helm("template", selecting, values={"settings": {"namespace-selector": selector}}, fails=fails)

    text = render("team=c,!paused")
    documents, role = [*filter(None, yaml.safe_load_all(text))], f"ctrlrt:{namespace}:it:selected"
    assert "--namespace-selector=team=c,!paused" in container(by_kind(text)["Deployment"])["args"]
    [selected] = (each for each in documents if each["metadata"]["name"] == role)
    assert f"--clusterrole={role} --serviceaccount={namespace}:it" in str(selected["metadata"]["annotations"])
    assert role not in [each["roleRef"]["name"] for each in documents if "roleRef" in each]
    assert "namespace-selector is required" in render(None, fails=True)
    added = TOKEN | {"settings": {"namespace-selector": "a"}}
    assert "shapes the roles" in helm("template", chart, values=added, fails=True)


@pytest.mark.parametrize(("sharded", "flag"), [(True, "--shards=4"), (True, "--leader-elect"), (False, "--shards=4")])
def test_a_cache_that_shards_divide_gets_the_allocator_that_returns_memory(helm, tmp_path, capsys, sharded, flag):
    (tmp_path / "dividing.py").write_text(
        "from ctrlrt.api.core.v1 import ConfigMap\n"
        "async def reconcile(request): ...\n"
        "def setup(manager):\n"
        f"    manager.cache.configure(ConfigMap, sharded={sharded})\n"
        "    manager.controller(ConfigMap).complete(reconcile)\n"
    )
    target = f"{tmp_path}/dividing.py:setup"
    assert main(["manifests", target, "--image=example.com/it:1", flag]) == 0
    plain = capsys.readouterr().out
    assert write(tmp_path / "chart", target, flag) == 0

    expected = [{"name": "PYTHONMALLOC", "value": "malloc"}] if sharded and flag == "--shards=4" else []
    for text in (plain, helm("template", tmp_path / "chart", values={})):
        assert container(by_kind(text)["Deployment"]).get("env", []) == expected
