"""The two operations, as a customization's script performs them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ctrlrt_karmada.interpreter.errors import InterpreterError, blaming
from ctrlrt_karmada.interpreter.fields import Field, Json
from ctrlrt_karmada.interpreter.lua import Sandbox
from ctrlrt_karmada.interpreter.references import Dependencies, Dependency


class Customization(NamedTuple):
    name: str
    script: str


async def dependencies(sandbox: Sandbox, customizations: Sequence[Customization], workload: Json) -> Dependencies:
    found: list[Dependency] = []
    for name, script in customizations:
        with blaming(f"customization {name}"):
            answer = await sandbox.call(script, "GetDependencies", workload)
            found += Dependencies.answered(Field(answer, "dependencies"))
    return Dependencies.united(found)


async def status(sandbox: Sandbox, customization: Customization, template: Json, items: Sequence[Json] | None) -> Any:
    with blaming(f"customization {customization.name}"):
        result = await sandbox.call(customization.script, "AggregateStatus", template, items)
        if not isinstance(result, dict) or result.get("kind") != template["kind"]:
            raise InterpreterError(f"AggregateStatus must return the whole object, with its kind {template['kind']}")
        return result.get("status")
