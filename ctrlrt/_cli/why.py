"""Show a key's last reconciles in a running manager, the events that predicates dropped, and deleted children."""

import argparse
import json
from collections.abc import Iterator
from urllib.parse import quote

from ctrlrt._cli.debug_client import add_common_arguments, ask, plain, seconds
from ctrlrt._objects import Json
from ctrlrt.errors import ConfigError, Error

_TASKS = {
    "running": "has a task that is running",
    "changing": "has a task that is starting, or was cancelled and has yet to end",
    "failing": "has a task that failed and will start again; `ctrlrt inspect` has the error",
    "ended": "had a task, which has ended and starts again with the object's next generation",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        metavar="KIND/NAMESPACE/NAME",
        help="KIND/NAME if cluster-scoped, and KIND/CLUSTER:NAMESPACE/NAME in a member cluster; "
        "a controller's name works as KIND",
    )
    add_common_arguments(parser)


def run(options: argparse.Namespace) -> int:
    kind, _, key = options.subject.partition("/")
    if not (kind and key):
        raise ConfigError("name the object as KIND/NAMESPACE/NAME, or KIND/NAME if it is cluster-scoped")
    page = ask(options.address, f"/why?subject={quote(options.subject, safe='', errors='replace')}", "records")
    if not (page["records"] or page["now"]):
        raise Error(plain(f"no controller reconciles {kind}; there are {', '.join(page['kinds']) or 'none'}"))
    print(json.dumps(page, indent=2) if options.json else "\n".join(map(plain, _lines(page, key))))
    return 0


def _lines(page: Json, key: str) -> Iterator[str]:
    if not (page["records"] or all(each["state"] in ("noMember", "outOfView") for each in page["now"])):
        yield "Nothing is recorded: the key has not run here, or has been quiet for so long that it was forgotten."
        if "/" not in key:
            yield "If the object has a namespace, name it as KIND/NAMESPACE/NAME."
    for record in page["records"]:
        head = f"{record['time'][11:23].rstrip('Z')}  {record['controller']}"
        if "dropped" in record:
            yield f"{head}  {record['predicate']} dropped {_change(record['dropped']['type'], record['dropped'])}"
        elif deleted := record.get("deleted"):
            yield f"{head}  deleted {deleted['object']}, a child of {deleted['parent']}: {deleted['reason']}"
        else:
            yield from _reconcile(head, record)
    for state in page["now"]:
        yield f"now  {state['controller']}  {_state(state)}"
    # An older manager knows no members.
    for problem in page.get("away", ()):
        yield f"now  {problem}"


def _reconcile(head: str, record: Json) -> Iterator[str]:
    result = record["result"] + (f": {record['error']}" if record["error"] else "")
    yield f"{head}  {result}, waited {seconds(record['waited'])}, ran {seconds(record['ran'])}"
    for trigger in record["triggers"]:
        yield f"  because  {_change(trigger['type'], trigger)}"
    for write in record["writes"]:
        yield f"  wrote    {_change(write['verb'], write)}" + (f" (failed: {write['error']})" if write["error"] else "")
    if record["moreWrites"]:
        yield f"  wrote    {record['moreWrites']} more"
    if record["nextIn"] is not None:
        yield f"  next     {'retry' if record['error'] else 'timer'} after {seconds(record['nextIn'])}"
    if record["reconcileID"]:
        yield f"  logs     reconcileID={record['reconcileID']}"


def _change(what: str, change: Json) -> str:
    return f"{what} {change['object']}".rstrip() + (f": {', '.join(change['paths'])}" if change["paths"] else "")


def _state(state: Json) -> str:
    match state:
        case {"state": "queued", "dueIn": float(due) | int(due)} if due > 0:
            return f"runs next in {seconds(due)}"
        case {"state": "queued"}:
            return "is waiting for a worker"
        case {"state": "running"}:
            return "is running"
        case {"state": "elsewhere", "shard": shard}:
            return f"is another replica's: this one does not hold shard {shard}"
        case {"state": "noMember", "members": members}:
            present = ", ".join(members) or "none"
            return f"works in members, and this key names none: use KIND/CLUSTER:NAMESPACE/NAME. Members: {present}"
        case {"state": "away", "problem": problem}:
            return f"waits for its member: {problem}"
        case {"state": "outOfView", "namespace": namespace}:
            return f"does not watch the namespace {namespace}: it is not selected, or is forbidden"
        case {"state": "task", "task": str(task)}:
            return _TASKS[task]
    return "runs next when an event wakes it"
