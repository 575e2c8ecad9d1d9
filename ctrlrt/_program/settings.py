"""The standard flags."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._objects.durations import Duration
from ctrlrt._objects.selectors import Selector
from ctrlrt._server.address import parse_address
from ctrlrt._telemetry.logs import LogFormat, LogLevel
from ctrlrt.errors import ConfigError


class StandardSettings(BaseModel):
    kubeconfig: Path | None = Field(
        default=None, description="A kubeconfig file. Otherwise KUBECONFIG, the pod's service account, ~/.kube/config."
    )
    context: str | None = Field(default=None, description="The kubeconfig's context, if not its current one.")
    namespace: list[str] = Field(default=[], description="Cache only these namespaces of the first cluster.")
    namespace_selector: str | None = Field(
        default=None, description="Work only in the namespaces whose labels match, such as team=a, as they come and go."
    )
    install_crds: bool = Field(default=False, description="Create declared CRDs, or safely update our own.")
    leader_elect: bool = Field(default=False, description="Work only while holding a Lease.")
    shards: int | None = Field(default=None, description="Split the keys into this many shards among the replicas.")
    leader_election_id: str = Field(default="", description="The name of the Lease.")
    leader_election_namespace: str = Field(default="", description="Where the Lease is, if not in the pod's namespace.")
    leader_election_lease_duration: Duration = Field(
        default=15, description="How long others wait for a silent holder."
    )
    leader_election_renew_deadline: Duration = Field(default=10, description="How long one renewal allows work for.")
    leader_election_retry_period: Duration = Field(default=2, description="The time between renewals.")
    health_probe_bind_address: str = Field(default="0", description="Serve /healthz and /readyz here, such as :8081.")
    metrics_bind_address: str = Field(default="0", description="Serve /metrics here, such as :8080.")
    metrics_secure: bool = Field(default=False, description="Serve metrics over TLS, to callers that RBAC allows.")
    metrics_cert_path: Path | None = Field(
        default=None, description="The folder of tls.crt and tls.key for metrics. Otherwise they are self-signed."
    )
    webhook_bind_address: str = Field(default=":9443", description="Serve webhooks here, if there are any. 0: do not.")
    webhook_cert_dir: Path | None = Field(
        default=None, description="The folder of tls.crt and tls.key, if not $TMPDIR/k8s-webhook-server/serving-certs."
    )
    webhook_service: str = Field(
        default="", description="Make and renew the webhooks' certificate, for the Service NAMESPACE/NAME."
    )
    webhook_configuration: str = Field(
        default="", description="With --webhook-service: the name of the webhook configurations to keep current."
    )
    debug_bind_address: str = Field(default="0", description="Serve ctrlrt why and inspect here, on loopback only.")
    cache_sync_timeout: Duration = Field(default=120, gt=0, description="How long the first lists may stall.")
    graceful_shutdown_timeout: Duration = Field(
        default=30, description="How long running reconciles may take after SIGTERM. Negative: no limit."
    )
    log_format: LogFormat = Field(default="auto", description="auto is console on a terminal, and json elsewhere.")
    log_level: LogLevel = Field(default="info", description="The least level that is logged.")

    @field_validator("health_probe_bind_address", "metrics_bind_address", "webhook_bind_address", "debug_bind_address")
    @classmethod
    def _check_address(cls, text: str) -> str:
        try:
            parse_address(text, "it")
        except ConfigError as error:
            raise ValueError(str(error)) from None
        return text

    @field_validator("namespace_selector")
    @classmethod
    def _check_selector(cls, text: str | None) -> str | None:
        if text is not None and Selector(text).empty:
            raise ValueError("it is empty: give a selector such as team=a, or leave it out to work in all namespaces")
        return text

    @model_validator(mode="after")
    def _check_one_choice_of_namespaces(self) -> Self:
        if self.namespace and self.namespace_selector is not None:
            raise ValueError("give either --namespace or --namespace-selector, not both; their variables count too")
        return self

    def manager_arguments(self) -> dict[str, Any]:
        """All of `Manager`'s but the cluster's configuration."""
        if "namespace" in self.model_fields_set and not self.namespace:
            raise ConfigError("--namespace is empty: name a namespace, or leave it out to work in all of them")
        return {
            "namespaces": self.namespace,
            "namespace_selector": self.namespace_selector,
            "leader_election": self._leader_election(),
            "install_crds": self.install_crds,
            "health_probe_bind_address": self.health_probe_bind_address,
            "metrics_bind_address": self.metrics_bind_address,
            "webhook_bind_address": self.webhook_bind_address,
            "webhook_cert_dir": self.webhook_cert_dir,
            "webhook_service": self.webhook_service,
            "webhook_configuration": self.webhook_configuration,
            "debug_bind_address": self.debug_bind_address,
            "metrics_secure": self.metrics_secure,
            "metrics_cert_path": self.metrics_cert_path,
            "cache_sync_timeout": self.cache_sync_timeout,
            "graceful_shutdown_timeout": self.graceful_shutdown_timeout,
        }

    def _leader_election(self) -> LeaderElection | None:
        if self.shards is not None and "leader_elect" in self.model_fields_set and not self.leader_elect:
            raise ConfigError("--shards needs Leases, so it cannot go with --leader-elect=false")
        if not self.leader_elect and self.shards is None:
            return None
        return LeaderElection(
            id=self.leader_election_id,
            namespace=self.leader_election_namespace,
            lease_duration=self.leader_election_lease_duration,
            renew_deadline=self.leader_election_renew_deadline,
            retry_period=self.leader_election_retry_period,
            shards=self.shards,
        )
