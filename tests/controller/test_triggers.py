import json
import subprocess
import sys
import tracemalloc

import pytest

import ctrlrt
from ctrlrt import Request, Trigger
from ctrlrt._controller import history
from ctrlrt._objects.differences import changed_paths
from ctrlrt._telemetry.reconciliation import FieldManager, Reconciliation
from ctrlrt.testing import eventually, settled
from tests.kinds import Gadget, gadget


async def test_a_reconciler_and_its_log_lines_know_its_triggers(manager, client, namespace, gadgets):
    seen, logged, outcomes = [], [], [OSError(), ctrlrt.Result(requeue_after=0.001), ctrlrt.Result(requeue_after=600)]

    async def reconcile(request):
        seen.append(ctrlrt.triggers())
        logged.append(ctrlrt.add_reconcile_fields(None, "", {})["triggers"])
        if isinstance(outcome := outcomes.pop(0) if outcomes else None, Exception):
            raise outcome
        return outcome

    manager.controller(Gadget).complete(reconcile)
    async with manager:
        obj = await client.create(gadget(namespace))
        await eventually(lambda: not outcomes)
        await client.patch(obj, {"spec": {"size": 1}})
        await settled(manager)
    about = Gadget.gvk, Request(namespace=namespace, name="g")
    assert seen == [
        [Trigger("create", *about)],
        [Trigger("retry")],
        [Trigger("timer")],
        [Trigger("update", *about, ("spec.size",))],
    ]
    assert (logged[-1], ctrlrt.triggers()) == ([f"update Gadget {namespace}/g"], [])


@pytest.mark.parametrize(
    ("old", "new", "paths"),
    [
        ({"a": {"b": 1, "c": 1}}, {"a": {"c": 1, "d": {"e": 1}}}, ["a.b", "a.d.e"]),
        ({"a": [{"b": 1}, {"b": 1}], "c": [1]}, {"a": [{"b": 1}, {"b": 2}], "c": []}, ["a[1].b", "c"]),
        ({"a": {"b": 1}}, {"a": None, "c": {}}, ["a", "c"]),
        ({"metadata": {"resourceVersion": "1", "managedFields": [1]}}, {"metadata": {"managedFields": [2]}}, []),
        ({}, {str(number): 0 for number in range(99)}, [str(number) for number in range(16)]),
    ],
)
def test_changed_paths(old, new, paths):
    assert list(changed_paths(json.dumps(old).encode(), json.dumps(new).encode())) == paths


def test_the_history_stays_under_its_cap_and_forgets_the_quietest_key(monkeypatch):
    monkeypatch.setattr(history, "MAX_BYTES", 200_000)
    past = history.History(ctrlrt.Clock())
    tracemalloc.start()
    for number in range(2000):
        for name in ("busy", str(number)):
            past.reconciled(
                Reconciliation("c", FieldManager("c"), {}, name, ["timer"]), 0, 0, history.Outcome("success")
            )
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 200_000
    assert [len(past.about(f"c/{name}")) for name in ("busy", "0", "1999")] == [10, 0, 1]


TRACED = """
import asyncio, json, sys, ctrlrt
from ctrlrt.api.core.v1 import Namespace
from ctrlrt.testing import settled
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, in_memory_span_exporter

provider, spans = TracerProvider(), in_memory_span_exporter.InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)

async def main():
    async def reconcile(request):
        await manager.api_reader.get(Namespace, request)
        raise ctrlrt.TerminalError("hunter" + "2")

    manager = ctrlrt.Manager(ctrlrt.Config.load(sys.argv[1]))
    manager.cache.configure(Namespace, fields="metadata.name=default")
    manager.controller(Namespace).complete(reconcile)
    async with manager:
        await settled(manager)

asyncio.run(main())
print(json.dumps([json.loads(span.to_json()) for span in spans.get_finished_spans()]))
"""


def test_a_reconcile_is_a_span_and_its_requests_are_children(control_plane):
    """In a process of its own, since a tracer provider can never be unset."""
    output = subprocess.run(
        [sys.executable, "-c", TRACED, control_plane.kubeconfig], capture_output=True, check=True
    ).stdout
    request, reconcile = json.loads(output)
    assert (reconcile["name"], reconcile["attributes"]["error.type"]) == ("reconcile namespace", "TerminalError")
    assert request["parent_id"] == reconcile["context"]["span_id"]
    assert request["attributes"]["url.path"] == "/api/v1/namespaces/default" and b"hunter2" not in output
