"""What the API server must be told, so that it calls the webhooks."""

from collections.abc import Callable

from ctrlrt._objects import Json
from ctrlrt.webhook._registry import CONVERSION_PATH, Hook, Registry

#: From a path, to the `clientConfig` that reaches it.
ClientConfig = Callable[[str], Json]


def configurations(webhooks: Registry, name: str, client_config: ClientConfig) -> list[Json]:
    """The mutating and the validating configuration, of those that have a handler."""
    documents = []
    for defaulting, kind in ((True, "MutatingWebhookConfiguration"), (False, "ValidatingWebhookConfiguration")):
        hooks = [hook for _, hook in sorted(webhooks.hooks.items()) if hook.defaulting == defaulting]
        if hooks:
            head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}}
            documents.append({**head, "webhooks": [_entry(hook, client_config) for hook in hooks]})
    return documents


def conversion_of(webhooks: Registry, crd: Json, client_config: ClientConfig) -> Json | None:
    """The `spec.conversion` of a CRD, if its kind has converters."""
    if (crd["spec"]["group"], crd["spec"]["names"]["kind"]) not in webhooks.conversions.kinds:
        return None
    webhook = {"clientConfig": client_config(CONVERSION_PATH), "conversionReviewVersions": ["v1"]}
    return {"strategy": "Webhook", "webhook": webhook}


def _entry(hook: Hook, client_config: ClientConfig) -> Json:
    group, version, _ = hook.view.gvk
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [hook.plural]}
    selectors = {"namespaceSelector": hook.namespace_selector, "objectSelector": hook.object_selector}
    return {
        "name": f"{hook.path[1:]}.ctrlrt.dev",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config(hook.path),
        "rules": [{**rule, "operations": list(hook.operations)}],
        "failurePolicy": hook.failure_policy,
        # Handlers are also called for dry runs, and are told so.
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": hook.timeout,
        **{key: selector.to_dict() for key, selector in selectors.items() if selector is not None},
    }
