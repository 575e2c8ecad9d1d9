import base64
import gzip
import hashlib
import io
import json
import socket
import tarfile

import pytest

import ctrlrt
from ctrlrt.testing import FakeClient
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.chart import release_name
from ctrlrt_fleet.bundle.render.keys import Renderer, resource_keys
from tests.fleet.objects import bundle

CHART = "apiVersion: v2\nname: app\nversion: 1.0.0"


def manifest(name):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"


def encoded(name, content, encoding="base64"):
    content = gzip.compress(content, 1) if encoding.endswith("gz") else content
    return {"name": name, "content": base64.b64encode(content).decode(), "encoding": encoding}


@pytest.fixture
def names(programs):
    async def render(files, *resources, **options):
        plain = [{"name": name, "content": content} for name, content in files.items()]
        obj = bundle(resources=[*plain, *resources], **options)
        return sorted(key.name for key in await Renderer(obj, programs).objects(obj.spec))

    return render


@pytest.fixture
def url():
    """The address of a listener of ours, which nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/org/repo"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


async def test_which_plain_files_are_read(names):
    files = {
        "a.yml": f"---\n# nothing\n---\n{manifest('a')}---\n{{}}",
        "b.json": json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": {"name": "b"}}]}),
        "mixed.yaml": manifest("dropped") + "---\nno: kind",
        "versionless.yaml": "kind: Pod\nmetadata: {name: dropped}",
        "fleet.yml": manifest("dropped"),
        "chart/Chart.yaml": CHART,
        "chart/deep/x.yaml": manifest("dropped"),
        "charts.yaml": manifest("c"),
        "kustomization.yml": "resources: [a.yml]",
        "templates/t.yaml": manifest("{{ .Release.Name }}-{{ .Values.v }}"),
    }
    found = await names(files, {"content": manifest("nameless")}, helm={"values": {"v": 1}})
    assert found == ["a", "app-1", "b", "c", "nameless"]


async def test_overlays_apply_in_turn(names):
    files = {
        "": manifest("nameless"),
        "d/a.yaml": manifest("a"),
        "overlays/one/new.yaml": manifest("new"),
        "overlays/one/d/a_patch.yaml": "metadata: {name: one}",
        "overlays/two/d/a_patch.yaml": "- {op: test, path: /metadata/name, value: one}\n"
        "- {op: replace, path: /metadata/name, value: two}",
        "overlays/two/manifests/file000.yaml": manifest("replaced"),
    }
    assert await names(files, yaml={"overlays": ["one", "absent", "two"]}) == ["new", "replaced", "two"]
    with pytest.raises(RenderError, match=r"failed to patch d/a\.yaml"):
        await names(files, yaml={"overlays": ["two"]})
    with pytest.raises(RenderError, match="neither a map nor a list"):
        await names(files | {"overlays/one/d/a_patch.yaml": "name:x"}, yaml={"overlays": ["one"]})


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + manifest("a").replace("\n", "\r\n")).encode(),
        b'{\n\t"apiVersion": "v1",\n\t"kind": "Pod",\n\t"metadata": {"name": "a"}, "x": "\\ud83d\\ude00\\/"\n}',
        b"x: &m {name: a}\napiVersion: v1\nkind: Pod\nmetadata: {<<: *m}",
    ],
)
async def test_files_as_editors_save_them(names, content):
    assert await names({}, encoded("a.yaml", content)) == ["a"]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        ({"name": "../a.yaml"}, "leads outside"),
        ({"name": "a/../../a.yaml"}, "leads outside"),
        ({"name": "/a.yaml"}, "leads outside"),
        ({"name": "a\0.yaml"}, "no file name"),
        ({"name": "a.yaml", "content": "!", "encoding": "base64"}, "not valid base64"),
        ({"name": "a.yaml", "content": "aGk=", "encoding": "base64+gz"}, "not valid base64"),
        (
            {"name": "a.yaml", "content": "password: [hunter2"},
            r"a\.yaml: line \d: invalid YAML: did not find expected ',' or '\]'$",
        ),
        ({"name": "a.yaml", "content": BOMB}, "expands to more than"),
        ({"name": "a.yaml", "content": "[" * 500 + "]" * 500}, "nested more than 100 levels deep"),
        (encoded("a.bin", bytes(33 * 2**20), "base64+gz"), "limit of 32 MiB"),
    ],
)
async def test_bad_files_are_refused(names, resource, message):
    with pytest.raises(RenderError, match=message):
        await names({}, resource)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("app", "app"),
        ("a--b", "a-b"),
        ("a.b", "a-b-" + hashlib.md5(b"a.b").hexdigest()[:8]),
        ("x" * 60, "x" * 47 + "-" + hashlib.md5(b"x" * 60).hexdigest()[:5]),
    ],
)
def test_release_names(name, expected):
    assert release_name(name) == expected


async def test_a_downloaded_chart_sees_no_cluster_and_no_dns(names):
    folder = f".chart/{hashlib.sha256(b'app:repo:1').hexdigest()}/app"
    name = '{{ .Release.Namespace }}-{{ getHostByName "localhost" }}-{{ lookup "v1" "Secret" "" "" | len }}'
    files = {
        f"{folder}/Chart.yaml": CHART + "\nkubeVersion: '>=1.30'",
        f"{folder}/.helmignore": "templates",
        f"{folder}/templates/a.yaml": manifest(name),
    }
    helm = {"chart": "app", "repo": "repo", "version": "1"}
    assert await names(files, helm=helm, namespace="forced", defaultNamespace="other") == ["forced--0"]


async def test_a_release_name_is_never_a_flag(names):
    with pytest.raises(RenderError, match="release name"):
        await names({"Chart.yaml": CHART}, helm={"releaseName": "--help"})


async def test_values_are_checked_against_a_local_schema(names):
    schema = {"$ref": "#/definitions/all", "definitions": {"all": {"required": ["v"]}}}
    files = {"Chart.yaml": CHART, "templates/a.yaml": manifest("a"), "values.schema.json": json.dumps(schema)}
    with pytest.raises(RenderError, match="schema"):
        await names(files)
    assert await names(files, helm={"skipSchemaValidation": True}) == ["a"]


async def test_no_schema_is_fetched(names, url):
    files = {"Chart.yaml": CHART, "templates/a.yaml": manifest("a")}
    remote = json.dumps({"$ref": url})
    with pytest.raises(RenderError, match="refers to a schema elsewhere"):
        await names(files | {"values.schema.json": remote})
    assert await names(files | {"values.schema.json": json.dumps({"$schema": url})}) == ["a"]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, content in {"Chart.yaml": CHART.replace("app", "sub"), "values.schema.json": remote}.items():
            entry = tarfile.TarInfo(f"sub/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content.encode()))
    assert await names(files, encoded("charts/sub.tgz", packed.getvalue())) == ["a"]


async def test_a_kustomization_may_use_all_that_is_local(names):
    suffix = "apiVersion: builtin\nkind: SuffixTransformer\nmetadata: {name: s}\nsuffix: -s\n"
    kustomization = {
        "resources": ["../base"],
        "components": ["../part"],
        "patchesStrategicMerge": [manifest("a") + "data: {link: 'https://example.com'}"],
        "transformers": ["suffix.yaml"],
        "configMapGenerator": [{"name": "g", "files": ["k=f.txt"], "options": {"disableNameSuffixHash": True}}],
    }
    files = {
        "prod/kustomization.yaml": json.dumps(kustomization),
        "prod/suffix.yaml": suffix + "fieldSpecs: [{path: metadata/name}]",
        "prod/f.txt": "text",
        "base/kustomization.yml": "resources: [a.yaml]",
        "base/a.yaml": manifest("a"),
        "part/Kustomization": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nnamePrefix: p-",
        "unused/kustomization.yaml": "resources: [../..]",
    }
    assert await names(files, kustomize={"dir": "./prod/"}) == ["p-a-s", "p-g-s"]


@pytest.mark.parametrize(
    "kustomization",
    [
        "resources: [PLACE]",
        "Resources: [PLACE]",
        "reſources: [PLACE]",  # noqa: RUF001
        "<<: {bases: [PLACE]}",
        "components: [PLACE]",
        "crds: [PLACE]",
        "configurations: [PLACE]",
        "openapi: {path: PLACE}",
        "patches: [{path: PLACE}]",
        "patchesJson6902: [{path: PLACE}]",
        "patchesStrategicMerge: [PLACE]",
        "replacements: [{path: PLACE}]",
        "configMapGenerator: [{name: a, files: [key=PLACE]}]",
        "secretGenerator: [{name: a, envs: [PLACE]}]",
        "generators: [PLACE]",
        "transformers: ['{apiVersion: builtin, kind: PatchTransformer, metadata: {name: a}, path: PLACE}']",
    ],
)
async def test_no_kustomization_leads_out_of_the_bundle(names, url, tmp_path, kustomization):
    for place in (url, f"git::{url}", f"file://{tmp_path}", str(tmp_path), "../../outside"):
        files = {
            "kustomization.yaml": "resources: [base]",
            "base/kustomization.yaml": kustomization.replace("PLACE", place),
        }
        with pytest.raises(RenderError, match=r"does not fetch|leads outside"):
            await names(files)


@pytest.mark.parametrize(
    ("kustomization", "message"),
    [
        ("generators: ['{apiVersion: example.com/v1, kind: Exec, metadata: {name: a}}']", "is a plugin"),
        ("generators: ['{apiVersion: builtin, kind: HelmChartInflationGenerator}']", "is a plugin"),
        ("helmCharts: [{name: a}]", "must specify --enable-helm"),
    ],
)
async def test_no_plugin_runs(names, kustomization, message):
    with pytest.raises(RenderError, match=message):
        await names({"kustomization.yaml": kustomization})


async def test_a_target_with_too_many_objects_is_left_out(programs, monkeypatch):
    monkeypatch.setattr("ctrlrt_fleet.bundle.render.keys.MAX_KEYS", 1)
    targets = [{"namespace": "large", "yaml": {"overlays": ["more"]}}, {"namespace": "small"}]
    obj = bundle(files={"a.yaml": manifest("a"), "overlays/more/b.yaml": manifest("b")}, targets=targets)
    keys = await resource_keys(obj, programs, FakeClient().discovery, ctrlrt.Clock())
    assert [(key.namespace, key.name) for key in keys] == [("small", "a")]


async def test_a_target_whose_keys_would_not_fit_into_a_status_is_left_out(programs):
    files = {"a.yaml": manifest("a"), "b.yaml": manifest("b")}
    obj = bundle(files=files, targets=[{"namespace": "x" * 600_000}, {"namespace": "small"}])
    keys = await resource_keys(obj, programs, FakeClient().discovery, ctrlrt.Clock())
    assert [(key.namespace[:9], key.name) for key in keys] == [("small", "a"), ("small", "b")]


async def test_file_names_cannot_fill_the_disk_with_folders(names):
    files = {f"{index}/{'d/' * 100}f": "" for index in range(101)}
    with pytest.raises(RenderError, match="more than 10000 folders"):
        await names(files | {"kustomization.yaml": "resources: []"})
