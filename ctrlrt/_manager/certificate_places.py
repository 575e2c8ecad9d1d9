"""The objects through which a manager keeps its own webhook certificate. Its role names exactly these."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource, names_of
from ctrlrt.errors import ConfigError
from ctrlrt.webhook._registry import Registry

_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"


class Place(NamedTuple):
    """One object, which may not exist."""

    gvk: GroupVersionKind
    plural: str
    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.gvk.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


@dataclass(frozen=True)
class WebhookService:
    """The Service through which the API server calls the webhooks, and the name of their configurations."""

    namespace: str
    name: str
    configuration: str

    @classmethod
    def parse(cls, service: str, configuration: str) -> Self:
        if not (match := re.fullmatch(f"({_LABEL})/({_LABEL})", service)):
            raise ConfigError("--webhook-service takes the NAMESPACE/NAME of the webhooks' Service")
        if not re.fullmatch(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?", configuration):
            raise ConfigError("--webhook-service needs --webhook-configuration, the name of the webhook configurations")
        return cls(match[1], match[2], configuration)

    @property
    def host(self) -> str:
        """The name that the API server expects in the certificate."""
        return f"{self.name}.{self.namespace}.svc"

    @property
    def secret(self) -> Place:
        """Not the Service's own name, which the Secret from cert-manager has."""
        return Place(GroupVersionKind("", "v1", "Secret"), "secrets", f"{self.name}-certificate", self.namespace)

    def bundle_holders(self, webhooks: Registry, crds: Iterable[type[Resource]]) -> list[Place]:
        """The configurations and CRDs that have a `caBundle` for these webhooks."""
        sorts = {"Mutating" if hook.defaulting else "Validating" for hook in webhooks.hooks.values()}
        admission = [
            GroupVersionKind("admissionregistration.k8s.io", "v1", f"{sort}WebhookConfiguration")
            for sort in sorted(sorts)
        ]
        converted = {
            f"{names_of(model).plural}.{model.gvk.group}"
            for model in crds
            if (model.gvk.group, model.gvk.kind) in webhooks.conversions.kinds
        }
        definition = GroupVersionKind("apiextensions.k8s.io", "v1", "CustomResourceDefinition")
        return [
            *(Place(gvk, f"{gvk.kind.lower()}s", self.configuration) for gvk in admission),
            *(Place(definition, "customresourcedefinitions", name) for name in sorted(converted)),
        ]
