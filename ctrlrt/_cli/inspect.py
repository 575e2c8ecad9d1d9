"""Show a running manager's queues, informers, member clusters and Leases."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from ctrlrt._cli.debug_client import add_common_arguments, ask, seconds, table

_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser)
    parser.add_argument("--watch", action="store_true", help="refresh every second; with --json, one line each time")


def run(options: argparse.Namespace) -> int:
    while True:
        page = ask(options.address, "/inspect", "controllers")
        if options.json:
            print(json.dumps(page, indent=None if options.watch else 2), flush=True)
        else:
            redraw = options.watch and sys.stdout.isatty()
            print(_CLEAR_SCREEN * redraw + "\n\n".join(_tables(page)) + "\n" * options.watch, flush=True)
        if not options.watch:
            return 0
        time.sleep(1)


def _tables(page: dict[str, Any]) -> Iterator[str]:
    controllers = page["controllers"]
    yield table(
        ("CONTROLLER", "WORKERS", "RUNNING", "READY", "DELAYED", "FAILING", "RECONCILES"),
        [
            (c["name"], c["workers"], len(c["running"]), c["ready"], c["delayed"], c["failingCount"], c["reconciles"])
            for c in controllers
        ],
    )
    if running := [(c["name"], run["key"], seconds(run["seconds"])) for c in controllers for run in c["running"]]:
        yield table(("CONTROLLER", "RUNNING KEY", "FOR"), running)
    if failing := [
        (c["name"], each["key"], each["failures"], seconds(each["retryIn"] or 0), each["error"])
        for c in controllers
        for each in c["failing"]
    ]:
        yield table(("CONTROLLER", "FAILING KEY", "FAILURES", "RETRY IN", "ERROR"), failing)
    # An older manager sends neither tasks nor members.
    if counts := [(c["name"], c["tasks"]) for c in controllers if c.get("tasks")]:
        yield table(("CONTROLLER", "RUNNING TASKS"), counts)
    if tasks := [(c["name"], each["key"], each["error"]) for c in controllers for each in c.get("failingTasks", ())]:
        yield table(("CONTROLLER", "FAILING TASK", "ERROR"), tasks)
    yield table(
        ("INFORMER", "SYNCED", "OBJECTS", "UNDECODABLE", "AGE", "LAST ERROR"), list(map(_informer, page["informers"]))
    )
    if members := list(map(_member, page.get("members", ()))):
        yield table(("MEMBER", "STATE", "PROBLEM"), members)
    if forbidden := page.get("forbiddenNamespaces"):
        problem = "the operator's role is not bound in it; see its NamespaceForbidden Event"
        yield table(("FORBIDDEN NAMESPACE", "PROBLEM"), [(name, problem) for name in forbidden])
    if leases := [
        (each["lease"], each["shard"], seconds(each["heldSeconds"]), seconds(each["remainingSeconds"]))
        for each in page["leases"]
    ]:
        yield table(("LEASE", "SHARD", "HELD FOR", "GOOD FOR"), leases)


def _member(member: dict[str, Any]) -> tuple[object, ...]:
    if member["problem"]:
        return member["name"], "unavailable", member["problem"]
    kinds = "; ".join(f"{kind}: {problem}" for kind, problem in member["kinds"].items())
    return member["name"], "failing" if kinds else "available" if member["inUse"] else "not in use", kinds or "-"


def _informer(informer: dict[str, Any]) -> tuple[object, ...]:
    name = informer["kind"] + " (metadata)" * informer["metadataOnly"]
    name += f" in cluster {informer['cluster']}" if informer["cluster"] else ""
    error = informer["error"] or (f"(over) {informer['lastError']}" if informer["lastError"] else "-")
    synced = "yes" if informer["synced"] else "no"
    return name, synced, informer["objects"], informer["undecodable"], seconds(informer["ageSeconds"]), error
