"""Rewrite all objects of a kind in its stored version, and trim the CRD's status.storedVersions.

No object's content changes, except that it gains that version's defaults. It is safe to interrupt, and to run again.
"""

import argparse
import json
import math
import sys
import time
from contextlib import aclosing

import anyio

from ctrlrt._client.listing import Collection
from ctrlrt._config.config import Config
from ctrlrt._crds.compatibility import served_versions, storage_version
from ctrlrt._http.rest import Rest
from ctrlrt._manager import crd_api
from ctrlrt._manager.migrating import Migration, Outcome
from ctrlrt._objects import Json
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import Error

_FAILURES_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", metavar="KIND", help="such as Widget, widgets or widgets.example.com")
    parser.add_argument("--kubeconfig", help="by default, as kubectl finds it")
    parser.add_argument("--context", help="by default, the current one")


def run(options: argparse.Namespace) -> int:
    return anyio.run(_migrate, Config.load(options.kubeconfig, options.context), options.kind)


async def _migrate(config: Config, kind: str) -> int:
    async with aclosing(Rest(config, clock=Clock())) as rest:
        crd = await _crd_of(rest, kind)
        name, storage = crd["metadata"]["name"], storage_version(crd)
        print(f"Migrating {name} to {storage}", file=sys.stderr)
        outcome = await Migration(rest, crd, _Progress()).run()
    if outcome.failed:
        for key, problem in sorted(outcome.failed.items())[:_FAILURES_SHOWN]:
            print(f"{key}: {problem}", file=sys.stderr)
        raise Error(
            f"{len(outcome.failed)} of {outcome.total} objects could not be rewritten, so status.storedVersions "
            "stays. Mend that, and run this again"
        )
    trimmed = f" Removed {', '.join(outcome.trimmed)} from status.storedVersions." if outcome.trimmed else ""
    print(f"All {name} are stored as {storage}; {outcome.total} rewritten.{trimmed}")
    for version in outcome.trimmed:
        if version in served_versions(crd):
            print(f"{version} is still served. Before you remove it, declare it served=False and run this again.")
    return 0


async def _crd_of(rest: Rest, kind: str) -> Json:
    name, _, group = kind.lower().partition(".")
    # The full name needs no right to list CRDs.
    if group and (crd := await crd_api.find_crd(rest, kind.lower())):
        return crd

    def is_meant(spec: Json) -> bool:
        names = spec["names"]
        known_as = names["kind"].lower(), names["plural"], names.get("singular"), *names.get("shortNames", ())
        return name in known_as and group in ("", spec["group"])

    listed, _ = await Collection(rest, crd_api.CRDS).fetch(
        lambda parts: spec if is_meant(spec := json.loads(bytes(parts["spec"]))) else None
    )
    found = sorted(f"{spec['names']['plural']}.{spec['group']}" for spec in listed if spec)
    if not found:
        raise Error(f"no CRD defines the kind {kind!r}; `kubectl get crds` lists those that there are")
    if len(found) > 1:
        raise Error(f"{kind!r} could be {' or '.join(found)}: give one of these names")
    return await crd_api.read(rest, crd_api.crd_path(found[0]))


class _Progress:
    """Prints a line at the start, at the end, and at most one a second in between."""

    def __init__(self) -> None:
        self._printed_at = -math.inf

    def __call__(self, outcome: Outcome) -> None:
        if outcome.total and (outcome.done == outcome.total or time.monotonic() - self._printed_at >= 1):
            self._printed_at = time.monotonic()
            failed = f", {len(outcome.failed)} failed" if outcome.failed else ""
            print(f"{outcome.done}/{outcome.total} objects{failed}", file=sys.stderr)
