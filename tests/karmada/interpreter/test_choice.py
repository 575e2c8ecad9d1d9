"""Who answers, against a real API server."""

import anyio
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt.testing import eventually
from ctrlrt_karmada.api.config import ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration
from ctrlrt_karmada.interpreter import InterpreterBusy, interpreter_of
from tests.karmada.interpreter.reports import template
from tests.karmada.interpreter.server import WebhookServer, rule, webhook

BUCKET = template("source.toolkit.fluxcd.io/v1beta2 Bucket", spec={"secretRef": {"name": "builtin"}})


def customization(name, operation, script):
    target = {key: BUCKET[key] for key in ("apiVersion", "kind")}
    spec = {"target": target, "customizations": {operation: {"luaScript": script}}}
    return ResourceInterpreterCustomization(metadata={"name": name}, spec=spec)


def giving(name):
    return f"function GetDependencies() return {{{{apiVersion = 'v1', kind = 'Secret', name = '{name}'}}}} end"


async def test_scripts_outrank_webhooks_which_outrank_the_built_in_rules(control_plane, client, manager):
    kinds = ResourceInterpreterCustomization, ResourceInterpreterWebhookConfiguration
    control_plane.install_crds(map(ctrlrt.crd_for, kinds))
    interpreter = interpreter_of(manager)
    assert interpreter is interpreter_of(manager)

    async def names():
        while True:
            try:
                return [each.name for each in await interpreter.dependencies(BUCKET)]
            except InterpreterBusy as busy:
                await anyio.sleep(busy.retry_after)

    async def becomes(*expected):
        async def holds():
            return await names() == list(expected)

        await eventually(holds)

    async with WebhookServer() as server:
        server.answer = {"dependencies": [{"apiVersion": "v1", "kind": "Secret", "name": "hooked"}]}
        hook = webhook(clientConfig=server.client_config, rules=[rule(kind="Bucket", operation="InterpretDependency")])
        scripts = [customization(f"choice-{name}", "dependencyInterpretation", giving(name)) for name in "ba"]
        hooks = ResourceInterpreterWebhookConfiguration(metadata={"name": "choice"}, webhooks=[hook])
        beside_the_point = [
            customization("choice-blank", "dependencyInterpretation", ""),
            customization("choice-status", "statusAggregation", "error('not for dependencies')"),
        ]
        for obj in (*scripts, hooks, *beside_the_point):
            await client.create(obj)
        async with manager:
            assert await names() == ["a", "b"]
            assert await interpreter.dependencies(template("v1 ConfigMap")) is None
            assert await interpreter.aggregator(ctrlrt.GroupVersionKind("", "v1", "ConfigMap")) is None
            for obj in scripts:
                await client.delete(obj)
            await becomes("hooked")
            await client.delete(hooks)
            await becomes("builtin")
        for obj in beside_the_point:
            await client.delete(obj)


async def test_a_kind_without_an_interpreter_is_logged_once_for_each_operation(manager):
    interpreter = interpreter_of(manager)
    async with manager:
        with capture_logs() as logs:
            for kind in ("v1 Secret", "v1 Pod", "example.com/v1 Odd") * 2:
                await interpreter.dependencies(template(kind))
                await interpreter.aggregator(ctrlrt.GroupVersionKind.parse(*kind.split()))
    assert [(each["template_kind"], each["operation"]) for each in logs if "no interpreter" in each["event"]] == [
        (kind, operation)
        for kind in ("v1 Secret", "example.com/v1 Odd")
        for operation in ("InterpretDependency", "AggregateStatus")
    ]
