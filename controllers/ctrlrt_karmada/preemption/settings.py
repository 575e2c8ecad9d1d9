"""The controller's flags."""

import re

from pydantic import BaseModel, Field, field_validator

from ctrlrt_karmada.preemption.decision import Rules

_GATE = "PropagationPolicyPreemption"
# The other gates of Karmada 1.14 to 1.18. They are accepted and ignored; any further name is taken for a misspelling.
_OTHER_GATES = frozenset(
    {
        "AllAlpha",
        "AllBeta",
        "ContextualLogging",
        "ControllerPriorityQueue",
        "CustomizedClusterResourceModeling",
        "Failover",
        "FederatedQuotaEnforcement",
        "GracefulEviction",
        "LoggingAlphaOptions",
        "LoggingBetaOptions",
        "MultiClusterService",
        "MultiplePodTemplatesScheduling",
        "PriorityBasedScheduling",
        "PropagateDeps",
        "ResourceQuotaEstimate",
        "SchedulingOvercommitProtection",
        "StatefulFailoverInjection",
        "WorkloadAffinity",
    }
)


class Settings(BaseModel):
    feature_gates: dict[str, bool] = Field(default={}, description=f"{_GATE}=false turns preemption off.")
    skipped_propagating_namespaces: list[str] = Field(
        default=["kube-.*"], description="Regular expressions for whole names of namespaces that are left alone."
    )
    preemption_only: bool = Field(
        default=False, description="Only preempt. First claims, releases and finalizers are left to Karmada's detector."
    )

    @field_validator("feature_gates")
    @classmethod
    def _known(cls, gates: dict[str, bool]) -> dict[str, bool]:
        if unknown := sorted(gates.keys() - {_GATE, *_OTHER_GATES}):
            raise ValueError(f"unknown feature gate {', '.join(unknown)}: the one that matters here is {_GATE}")
        return gates

    @field_validator("skipped_propagating_namespaces")
    @classmethod
    def _compilable(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
        return patterns

    def rules(self) -> Rules:
        return Rules(preemption=self.feature_gates.get(_GATE, True), claiming=not self.preemption_only)
