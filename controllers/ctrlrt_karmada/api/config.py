"""config.karmada.io: what teaches the resource interpreter about more kinds."""

from ctrlrt import Model, Resource, crd


class CustomizationTarget(Model):
    api_version: str
    kind: str


class Script(Model):
    lua_script: str = ""


class CustomizationRules(Model):
    dependency_interpretation: Script | None = None
    status_aggregation: Script | None = None


class CustomizationSpec(Model):
    target: CustomizationTarget
    customizations: CustomizationRules


@crd(partial=True)
class ResourceInterpreterCustomization(Resource, api_version="config.karmada.io/v1alpha1", namespaced=False):
    spec: CustomizationSpec


class ServiceReference(Model):
    namespace: str
    name: str
    path: str = ""
    port: int = 443


class WebhookClientConfig(Model):
    # Left in base64 until a call needs it, so that a bad bundle fails only its own webhook.
    ca_bundle: str = ""
    service: ServiceReference | None = None
    url: str = ""


class WebhookRule(Model):
    operations: list[str]
    api_groups: list[str]
    api_versions: list[str]
    kinds: list[str]


class Webhook(Model):
    name: str
    client_config: WebhookClientConfig
    interpreter_context_versions: list[str]
    rules: list[WebhookRule] = []
    timeout_seconds: int | None = None


@crd(partial=True)
class ResourceInterpreterWebhookConfiguration(Resource, api_version="config.karmada.io/v1alpha1", namespaced=False):
    webhooks: list[Webhook]
