"""Which webhook answers, and where it listens."""

from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

from ctrlrt import GroupVersionKind
from ctrlrt.api.core.v1 import Service
from ctrlrt_karmada.api.config import ResourceInterpreterWebhookConfiguration, ServiceReference, Webhook, WebhookRule
from ctrlrt_karmada.interpreter.errors import InterpreterError


class Hook(NamedTuple):
    name: str
    """The names of the configuration and of the webhook, joined by a slash."""
    spec: Webhook


class Endpoint(NamedTuple):
    url: URL
    server_name: str | None = None
    """The name that the certificate must bear, if not the URL's host."""


def first_hook(
    configurations: Iterable[ResourceInterpreterWebhookConfiguration], gvk: GroupVersionKind, operation: str
) -> Hook | None:
    """The first webhook, by name, that has a matching rule."""
    hooks = (
        Hook(f"{configuration.metadata.name}/{webhook.name}", webhook)
        for configuration in configurations
        for webhook in configuration.webhooks
        if any(_matches(rule, gvk, operation) for rule in webhook.rules)
    )
    return min(hooks, key=lambda hook: hook.name, default=None)


def _matches(rule: WebhookRule, gvk: GroupVersionKind, operation: str) -> bool:
    pairs = zip((*gvk, operation), (rule.api_groups, rule.api_versions, rule.kinds, rule.operations), strict=True)
    return all(value in allowed or "*" in allowed for value, allowed in pairs)


def url_endpoint(text: str) -> Endpoint:
    """The error does not quote the URL, which may hold a credential."""
    try:
        url = URL(text)
        if url.scheme == "https" and url.host and "@" not in url.raw_authority:
            return Endpoint(url)
    except ValueError:
        pass
    raise InterpreterError("clientConfig needs a service, or a url such as https://host:port/path with no user in it")


def service_endpoint(reference: ServiceReference, service: Service | None) -> Endpoint:
    """Karmada's API server often lacks the Service, which then belongs to the cluster that we run in."""
    name = f"{reference.name}.{reference.namespace}.svc"
    host = name if service is None else _address(service, reference.port)
    try:
        url = URL.build(scheme="https", host=host, path=f"/{reference.path.lstrip('/')}")
        return Endpoint(url.with_port(reference.port), name)
    except ValueError:
        raise InterpreterError("clientConfig.service has an invalid name, namespace or port") from None


def _address(service: Service, port: int) -> str:
    spec, subject = service.spec, f"Service {service.metadata.namespace}/{service.metadata.name}"
    if spec.type == "ExternalName" and spec.external_name:
        return spec.external_name
    if not spec.cluster_ip or spec.cluster_ip == "None":
        raise InterpreterError(f"{subject} has no cluster IP")
    if all(each.port != port for each in spec.ports):
        raise InterpreterError(f"{subject} has no port {port}")
    return spec.cluster_ip
