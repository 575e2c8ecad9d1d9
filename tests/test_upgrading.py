"""Plays docs/upgrading.md on the real server: its code, and its commands in their order."""

import re
import shlex
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import anyio
import yaml

from ctrlrt import GroupVersionKind, Unstructured
from ctrlrt._program.plugins import load_plugins
from ctrlrt._program.program import Program
from ctrlrt.api.core.v1 import ConfigMap, Secret
from ctrlrt.testing import eventually, settled
from ctrlrt.testing._webhooks import register_lastingly
from tests.plan.truth import control_plane, truth  # noqa: F401

PAGE = (Path(__file__).parents[1] / "docs/upgrading.md").read_text()
V1, V2 = (GroupVersionKind("wikis.example.com", version, "Wiki") for version in ("v1", "v2"))
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/wikis.wikis.example.com"


def blocks(language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S))


async def test_nothing_is_lost(truth, control_plane, client, namespace, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "wiki.py").write_text(blocks("python"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    commands = (shlex.split(line.partition("|")[0], comments=True) for line in blocks("sh").splitlines() if line)
    running = AsyncExitStack()

    async def run(verb):
        _, *arguments = next(commands)
        assert arguments[0] == verb
        program = [sys.executable, "-c", "from ctrlrt._cli.tool import main; raise SystemExit(main())"]
        done = await anyio.run_process([*program, *arguments], check=False)
        assert done.returncode == 0, done.stderr.decode()
        return arguments[1], done.stdout

    async def deploy():
        """There is no kubelet, so the operator runs here, and its CRD names this process as the converter."""
        target, manifests = await run("manifests")
        (printed,) = (each for each in yaml.safe_load_all(manifests) if each["kind"] == "CustomResourceDefinition")
        await running.aclose()
        if "webhook" not in printed["spec"].get("conversion", {}):
            await client.apply(Unstructured.from_dict(printed), force=True)
        manager = Program(load_plugins(target), [f"--kubeconfig={control_plane.kubeconfig}"], {}).wire()
        register_lastingly(manager)
        await settled(await running.enter_async_context(manager), timeout=60)
        served = [
            {version["name"]: (version["served"], version["storage"]) for version in crd["spec"]["versions"]}
            for crd in (printed, await anyio.to_thread.run_sync(control_plane.request, "GET", CRD))
        ]
        assert served[0] == served[1]
        return manager

    async def children():
        found = [each for kind in (ConfigMap, Secret) for each in await client.list(kind, namespace=namespace)]
        return {(each.gvk.kind, each.metadata.name): each for each in found}

    async def upgrade():
        """Plan and deploy. Returns the planned changes to children, which must be the real ones."""
        _, verb, target = next(commands)
        assert verb == "plan"
        plan, before = await truth.plan(target), await children()
        assert plan.code in (0, 3), plan.stdout + plan.stderr
        await deploy()
        after = await children()
        real = {("create", *key) for key in after.keys() - before} | {("delete", *key) for key in before.keys() - after}
        real |= {("update", *key) for key in before.keys() & after if before[key].to_dict() != after[key].to_dict()}
        assert {action for action in plan.actions if action[1] in ("ConfigMap", "Secret")} == real
        return real

    async def edit(version, patch):
        edited = await client.patch(await client.get(version, "team", namespace=namespace), patch, guarded=False)
        return edited.to_dict()["spec"]

    async def shown():
        return next((each.data for (kind, _), each in (await children()).items() if kind == "ConfigMap"), None)

    async def becomes(data):
        async def check():
            return await shown() == data

        await eventually(check, timeout=60)

    async def theme_is_stored():
        return (await edit(V1, {"spec": {"theme": "dark"}})).get("theme") == "dark"

    async with running:
        await deploy()
        head = {"apiVersion": V1.api_version, "kind": "Wiki", "metadata": {"name": "team", "namespace": namespace}}
        wiki = await client.apply(Unstructured.from_dict(head | {"spec": {"text": "Hello"}}), field_manager="git")
        await becomes({"home": "Hello"})
        login = (await children())["Secret", "team"]

        assert await upgrade() == {("update", "ConfigMap", "team")}
        await eventually(theme_is_stored)
        await becomes({"home": "Hello", "theme": "dark"})

        assert await upgrade() == {("create", "ConfigMap", "team-pages"), ("delete", "ConfigMap", "team")}

        assert await upgrade() == set()
        await edit(V2, {"spec": {"pages": {"news": "None yet"}}})
        await edit(V1, {"metadata": {"labels": {"a": "b"}}, "spec": {"text": "Welcome"}})
        await becomes({"home": "Welcome", "theme": "dark"})

        assert await upgrade() == {("update", "ConfigMap", "team-pages"), ("update", "Secret", "team")}
        await run("migrate")
        assert await upgrade() == set()
        assert next(commands, None) is None

        pages = {"home": "Welcome", "news": "None yet"}
        moved = Unstructured.from_dict(head | {"apiVersion": V2.api_version, "spec": {"pages": {"home": "Welcome"}}})
        last = await client.apply(moved, field_manager="git")
        assert last.to_dict()["spec"] == {"pages": pages, "theme": "dark"}
        assert (last.metadata.uid, last.metadata.labels) == (wiki.metadata.uid, {"a": "b"})
        assert await shown() == pages | {"theme": "dark"}
        secret = (await children())["Secret", "team"]
        assert (secret.metadata.uid, secret.data) == (login.metadata.uid, login.data)
        assert [owner.api_version for owner in secret.metadata.owner_references] == [V2.api_version]
        assert control_plane.request("GET", CRD)["status"]["storedVersions"] == ["v2"]
