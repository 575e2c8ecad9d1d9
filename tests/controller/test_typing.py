"""What mypy makes of wiring. Under --strict an ignore that is not needed is an error, so each one is a check."""

from pathlib import Path

from mypy import api

PROGRAM = """
import ctrlrt
from ctrlrt import ClusterRequest, Event, Request, handlers, predicates
from ctrlrt.api.core.v1 import ConfigMap, Secret

def is_opaque(event: Event[Secret]) -> bool: return True
def users(event: Event[Secret]) -> list[Request]: return []
async def of_secret(secret: Secret) -> None: ...

def setup(manager: ctrlrt.Manager) -> None:
    builder = manager.controller(ConfigMap, predicates=[predicates.changed(lambda each: each.data)])
    builder.owns(Secret, predicates=[is_opaque]).watches(Secret, users)
    builder.watches(Secret, handlers.map_object(lambda each: [Request(name=each.metadata.name)]))
    builder.watches(Secret.gvk, lambda event: [event.request], metadata_only=True)
    builder.owns(ConfigMap, predicates=[is_opaque])  # type: ignore[list-item]
    builder.watches(ConfigMap, users)  # type: ignore[arg-type]
    builder.watches(Secret, lambda event: [event.object.nope])  # type: ignore[attr-defined]
    builder.watches(Secret, handlers.map_object(lambda each: [each.nope]))  # type: ignore[attr-defined]
    builder.complete_with_object(of_secret)  # type: ignore[arg-type]

async def in_member(request: ClusterRequest) -> None: ...
async def of_text(key: str) -> None: ...

async def with_members(manager: ctrlrt.Manager, members: ctrlrt.Clusters) -> None:
    builder = manager.controller(Secret, cluster=members, shard_key=lambda key: key.cluster, predicates=[is_opaque])
    builder.watches(Secret, users, cluster=members).watches(Secret, handlers.for_owner(Secret), cluster=members)
    builder.watches(Secret, lambda event: [ClusterRequest(cluster="a", name=event.object.metadata.name)])
    builder.watches(Secret, users)  # type: ignore[arg-type]
    builder.owns(ConfigMap).complete_with_object(of_secret)
    builder.complete(of_text)  # type: ignore[arg-type]
    controller = builder.complete(in_member)
    controller.enqueue(Request(name="a"))  # type: ignore[arg-type]
    await controller.watch(Secret, users, cluster=members)
    manager.controller(None, name="c", cluster=members).watches(Secret, cluster=members).complete(in_member)
    manager.controller(Secret).owns(ConfigMap, cluster=members).complete(in_member)  # type: ignore[arg-type]
"""


def test_mypy_accepts_lambdas_and_refuses_functions_of_another_kind(monkeypatch, tmp_path):
    monkeypatch.setenv("MYPYPATH", str(Path(__file__).parents[2]))
    (file := tmp_path / "wiring.py").write_text(PROGRAM)
    report, _, status = api.run(["--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}/cache", str(file)])
    assert status == 0, report
