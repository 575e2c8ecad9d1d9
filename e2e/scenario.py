"""Plays one scenario file against a cluster. README.md describes the steps."""

import json
import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml

from ctrlrt.errors import ApiError, Error, NotFound
from e2e.cluster import Cluster, Json
from e2e.manager import ManagerProcess
from e2e.matching import MISSING, mismatch

PATIENCE = 15.0

_VARIABLE = re.compile(r"\$\((\w+)\)")
_STEP_KEYS = ("about", "fields", "for", "from", "has", "namespace", "path", "policy", "selector", "with", "within")
_POLL_INTERVAL = 0.15


class StepFailed(Error):
    """What a step expected did not happen."""


class Scenario:
    """One playing of a file, in a namespace of its own. An expectation may take `patience` seconds by default."""

    def __init__(
        self, file: Path, cluster: Cluster, manager: ManagerProcess, *, namespace: str = "", patience: float = PATIENCE
    ) -> None:
        document = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._steps: list[Json] = document["steps"]
        self.about: str = document["about"]
        self.alone = bool(document.get("alone")) or any("stop" in step for step in self._steps)
        self.namespace = namespace or f"s{secrets.token_hex(4)}"
        self._cluster, self._manager, self._patience = cluster, manager, patience
        self._values: dict[str, Any] = {"ns": self.namespace}

    def play(self) -> None:
        """Raises `StepFailed` at the first step that does."""
        self._cluster.create_namespace(self.namespace)
        for number, written in enumerate(self._steps, 1):
            step = self._filled(written)
            verb = next(iter(step))
            try:
                if not hasattr(self, f"_do_{verb}"):
                    raise StepFailed("there is no such step")
                # A misspelt `has` would otherwise expect nothing.
                if unknown := step.keys() - {verb, *_STEP_KEYS}:
                    raise StepFailed(f"a step has no key {unknown.pop()}")
                getattr(self, f"_do_{verb}")(step[verb], step)
            except (StepFailed, ApiError) as error:
                raise StepFailed(f"step {number} ({verb} {step[verb]!r:.90}) in {self.namespace}: {error}") from None

    def _filled(self, node: Any) -> Any:
        if isinstance(node, dict):
            return {self._filled(key): self._filled(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self._filled(item) for item in node]
        if not isinstance(node, str):
            return node
        if whole := _VARIABLE.fullmatch(node):
            return self._values.get(whole[1], node)
        return _VARIABLE.sub(lambda found: str(self._values.get(found[1], found[0])), node)

    def _path(self, reference: str) -> str:
        api_version, kind, name = reference.split()
        namespace, _, name = name.rpartition("/")
        return self._cluster.path(api_version, kind, namespace or self.namespace, name)

    def _get(self, reference: str) -> Any:
        return self._cluster.request("GET", self._path(reference))

    def _find(self, reference: str) -> Any:
        try:
            return self._get(reference)
        except NotFound:
            return MISSING

    def _eventually(self, problem: Callable[[], str | None], step: Json) -> None:
        deadline = time.monotonic() + step.get("within", self._patience)
        while found := problem():
            self._manager.check_running()
            if time.monotonic() > deadline:
                raise StepFailed(found)
            time.sleep(_POLL_INTERVAL)
        deadline = time.monotonic() + step.get("for", 0)
        while time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)
            if found := problem():
                raise StepFailed(f"held at first, then {found}")

    def _expect_items(self, path: str, query: dict[str, str], want: Any, step: Json) -> None:
        path = f"{path}?{urlencode(query)}"
        self._eventually(lambda: mismatch(want, self._cluster.request("GET", path)["items"]), step)

    def _do_create(self, objects: Json | list[Json], step: Json) -> None:
        for obj in objects if isinstance(objects, list) else [objects]:
            self._cluster.create(obj, self.namespace)

    def _do_patch(self, reference: str, step: Json) -> None:
        self._cluster.request("PATCH", self._path(reference), step["with"])

    def _do_status(self, reference: str, step: Json) -> None:
        self._cluster.request("PATCH", self._path(reference) + "/status", {"status": step["with"]})

    def _do_delete(self, reference: str, step: Json) -> None:
        self._cluster.request("DELETE", self._path(reference), {"propagationPolicy": step.get("policy", "Background")})

    def _do_expect(self, reference: str, step: Json) -> None:
        def problem() -> str | None:
            obj = self._find(reference)
            return "it does not exist" if obj is MISSING else mismatch(step.get("has", {}), obj)

        self._eventually(problem, step)

    def _do_absent(self, reference: str, step: Json) -> None:
        self._eventually(lambda: None if self._find(reference) is MISSING else "it exists", step)

    def _do_list(self, reference: str, step: Json) -> None:
        namespace = step.get("namespace", self.namespace)
        api_version, kind = reference.split()
        path = self._cluster.path(api_version, kind, None if namespace == "*" else namespace)
        self._expect_items(path, {"labelSelector": step.get("selector", "")}, step["has"], step)

    def _do_event(self, reason: str, step: Json) -> None:
        kind, name = step["about"].split()
        fields = f"reason={reason},involvedObject.kind={kind},involvedObject.name={name}"
        path = self._cluster.path("v1", "Event", step.get("namespace", self.namespace))
        self._expect_items(path, {"fieldSelector": fields}, {"$contains": [step.get("has", {})]}, step)

    def _do_quiet(self, reference: str, step: Json) -> None:
        before = self._get(reference)
        time.sleep(step["for"])
        after = self._get(reference)
        if before["metadata"]["resourceVersion"] != after["metadata"]["resourceVersion"]:
            raise StepFailed(f"it was written again: {json.dumps(after):.600}")

    def _do_let(self, variable: str, step: Json) -> None:
        self._values[variable] = _field(self._get(step["from"]), step["path"])

    def _do_wait(self, seconds: float, step: Json) -> None:
        time.sleep(seconds)

    def _do_stop(self, _: str, step: Json) -> None:
        self._manager.stop()

    def _do_start(self, _: str, step: Json) -> None:
        self._manager.start()

    def _do_say(self, text: str, step: Json) -> None:
        print(f"  {text}", flush=True)

    def _do_show(self, reference: str, step: Json) -> None:
        self._do_expect(reference, step)
        obj = self._get(reference)
        values = {label: _field(obj, path) for label, path in step.get("fields", {}).items()}
        shown = ", ".join(f"{label}={json.dumps(value, ensure_ascii=False)}" for label, value in values.items())
        print(f"    -> {obj['kind']} {obj['metadata']['name']}: {shown or 'exists'}", flush=True)


def _field(value: Any, path: str | list[str | int]) -> Any:
    try:
        for key in path.split(".") if isinstance(path, str) else path:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except LookupError:
        raise StepFailed(f"it has no {path}") from None
    return value
