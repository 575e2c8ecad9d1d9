"""Checks that a plan is true: it stores nothing, a real run changes what it printed, and the next plan is empty.

A test module imports both fixtures, so that `client`, `namespace` and `start` use the audited control plane too:

    from tests.plan.truth import control_plane, truth  # noqa: F401

    async def test_a_new_greeting(truth, namespace):  # noqa: F811
        ...  # Install the CRDs and create the objects.
        plan = await truth.check("examples/greeting.py:setup", f"--namespace={namespace}")
        assert plan.actions == {("create", "ConfigMap", "hello"), ("update", "Greeting", "hello")}
"""

import json
import os
import re
import secrets
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import anyio
import pytest
import yaml

from ctrlrt._program.plugins import load_plugins
from ctrlrt._program.program import Program
from ctrlrt.testing import ControlPlane, settled

ROOT = Path(__file__).parents[2]
POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Request", "verbs": ["delete", "deletecollection"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch"]},
    ],
}
NEVER_PLANNED = {"events", "leases"}
BOOKKEEPING = {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"}
# A dry run and a real write get different ones.
ALLOCATED = {"clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"}
UID_OR_TIME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+Z")
HIDDEN = re.compile(r"\(hidden[^)]*\)")


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """A control plane that records every write in the file `audit_log`."""
    folder = tmp_path_factory.mktemp("audit")
    (folder / "policy.json").write_text(json.dumps(POLICY))
    flags = [f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={folder / 'audit.log'}"]
    with ControlPlane(garbage_collector=True, api_server_flags=flags) as plane:
        plane.audit_log = folder / "audit.log"
        yield plane


@pytest.fixture
def truth(control_plane):
    return Truth(control_plane)


@dataclass
class Printed:
    """What one `ctrlrt plan` printed."""

    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def actions(self):
        return {(change["action"], change["kind"], change["name"]) for change in self.json["changes"]}

    def change(self, kind, name):
        (found,) = (change for change in self.json["changes"] if (change["kind"], change["name"]) == (kind, name))
        return found


class Truth:
    def __init__(self, plane):
        self._plane = plane

    async def plan(self, target, *flags, output="json", as_user=None, env=None):
        """Run the command, and prove by the audit log that it stored nothing. `as_user` is impersonated."""
        user = f"planner-{secrets.token_hex(4)}"
        kubeconfig = self._plane.kubeconfig_for(certificate=self._plane.client_certificate(user))
        if as_user:
            content = yaml.safe_load(kubeconfig.read_text())
            content["users"][0]["user"]["as"] = as_user
            kubeconfig.write_text(json.dumps(content))
        program = [sys.executable, "-c", "from ctrlrt._cli.tool import main; raise SystemExit(main())"]
        command = [*program, "plan", target, f"--kubeconfig={kubeconfig}", f"--output={output}", *flags]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        done = await anyio.run_process(command, check=False, env=os.environ | {"PYTHONPATH": path} | (env or {}))
        stored = [f"{w['verb']} {w['requestURI']}" for w in self._writes() if w["user"]["username"] == user]
        assert not stored, f"the plan sent writes that were no dry runs: {stored}"
        return Printed(done.returncode, done.stdout.decode(), done.stderr.decode())

    async def check(self, target, *flags, run=None, ignore=(), unordered=(), as_user=None):
        """Plan, run for real, compare, and plan again. Returns the first plan, which must have changes.

        `await run()` replaces the real run, which is otherwise a manager with the same flags, until it has settled.
        `ignore` names fields whose values differ from run to run. UIDs, times and allocated addresses always may.
        `unordered` names lists whose order does.
        """
        before = await anyio.to_thread.run_sync(self._snapshot)
        plan = await self.plan(target, *flags, as_user=as_user)
        assert plan.code == 3, f"exit {plan.code}\n{plan.stdout}\n{plan.stderr}"
        earlier = len(self._writes())
        await (run() if run else self.run(target, *flags))
        after = await anyio.to_thread.run_sync(self._snapshot)

        # What only the garbage collector or the server itself wrote is not the operator's doing.
        ours = [w["objectRef"] for w in self._writes()[earlier:] if not w.get("userAgent", "").startswith("kube-")]
        written = {(ref.get("apiGroup", ""), ref.get("name")) for ref in ours}
        real = {
            (action, *key)
            for key in before.keys() | after.keys()
            if {(key[0], key[3]), (key[0], None)} & written
            for action in _actions(before.get(key), after.get(key))
        }
        planned = {(change["action"], *_key(change)) for change in plan.json["changes"]}
        assert planned == real, f"only planned: {sorted(planned - real)}; only real: {sorted(real - planned)}"
        for change in plan.json["changes"]:
            stored = after.get(_key(change))
            if change["action"] != "delete" and not change["unverified"]:
                if stored["apiVersion"] != change["apiVersion"]:
                    path = stored["path"].replace(stored["apiVersion"], change["apiVersion"], 1)
                    stored = await anyio.to_thread.run_sync(self._plane.request, "GET", path)
                sides = (_sorted(side, unordered) for side in (change["after"], _content(stored)))
                wrong = list(_differences(*sides, ALLOCATED | set(ignore)))
                assert not wrong, f"{change['kind']} {change['name']} is not as planned: {wrong}"

        again = await self.plan(target, *flags, as_user=as_user)
        assert again.code == 0, f"the plan after the run is not empty:\n{again.stdout}\n{again.stderr}"
        assert again.json["changes"] == []
        return plan

    async def run(self, target, *flags):
        """Run the operator for real, in this process, until it has nothing left to do."""
        manager = Program(load_plugins(target), [f"--kubeconfig={self._plane.kubeconfig}", *flags], {}).wire()
        async with manager:
            await settled(manager, timeout=60)

    def _writes(self):
        """Every request so far that could have stored something, whether or not the server allowed it."""
        lines = self._plane.audit_log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if not _stores_nothing(event)]

    def _snapshot(self):
        request, found = self._plane.request, {}
        for version in [
            "v1",
            *(group["preferredVersion"]["groupVersion"] for group in request("GET", "/apis")["groups"]),
        ]:
            root = f"/apis/{version}" if "/" in version else "/api/v1"
            for resource in request("GET", root)["resources"]:
                if "watch" not in resource["verbs"] or resource["name"] in NEVER_PLANNED:
                    continue
                for obj in request("GET", f"{root}/{resource['name']}")["items"]:
                    namespace, name = obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
                    path = f"{root}{namespace and '/namespaces/'}{namespace}/{resource['name']}/{name}"
                    key = (version.rpartition("/")[0], resource["kind"], namespace, name)
                    found[key] = obj | {"apiVersion": version, "kind": resource["kind"], "path": path}
        return found


def _stores_nothing(event):
    if event.get("objectRef", {}).get("resource", "").endswith("reviews"):
        return True
    # The server ignores the query of a DELETE that has a body.
    options = event.get("requestObject") or parse_qs(urlsplit(event["requestURI"]).query)
    return options.get("dryRun") == ["All"]


def _key(change):
    return (change["apiVersion"].rpartition("/")[0], change["kind"], change["namespace"] or "", change["name"])


def _actions(before, after):
    if before is None:
        return ["create"]
    if after is None or ("deletionTimestamp" in after["metadata"] and "deletionTimestamp" not in before["metadata"]):
        return ["delete"]
    if before["metadata"]["uid"] != after["metadata"]["uid"]:
        return ["delete", "create"]
    return ["update"] if _content(before) != _content(after) else []


def _content(obj):
    metadata = {name: value for name, value in obj["metadata"].items() if name not in BOOKKEEPING}
    return {name: value for name, value in obj.items() if name != "path"} | {"metadata": metadata}


def _sorted(value, fields):
    if not isinstance(value, dict):
        return value
    return {
        name: sorted(each, key=partial(json.dumps, sort_keys=True)) if name in fields else _sorted(each, fields)
        for name, each in value.items()
    }


def _differences(planned, real, ignore, path=""):
    if isinstance(planned, dict) and isinstance(real, dict):
        for name in sorted((planned.keys() | real.keys()) - ignore):
            yield from _differences(planned.get(name), real.get(name), ignore, f"{path}.{name}")
    elif isinstance(planned, list) and isinstance(real, list) and len(planned) == len(real):
        for index, pair in enumerate(zip(planned, real, strict=True)):
            yield from _differences(*pair, ignore, f"{path}[{index}]")
    elif isinstance(planned, str) and isinstance(real, str):
        if not HIDDEN.search(planned) and UID_OR_TIME.sub("", planned) != UID_OR_TIME.sub("", real):
            yield f"{path}: planned {planned!r}, real {real!r}"
    elif planned != real:
        yield f"{path}: planned {planned!r}, real {real!r}"
