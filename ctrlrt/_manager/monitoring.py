"""How a manager shows its state: probes, metrics, and the watchdog of its event loop."""

import ssl
from pathlib import Path

from prometheus_client import ProcessCollector

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._controller.wiring import Permission, Runtime
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._manager.probes import Probes
from ctrlrt._manager.watch_health import InformerCollector, MemberCollector
from ctrlrt._server.address import parse_address
from ctrlrt._server.certificates import CertWatcher
from ctrlrt._server.scraping import REVIEWS, Gate, MetricsPage
from ctrlrt._server.serving import Server
from ctrlrt._telemetry.watchdog import Watchdog
from ctrlrt.errors import ConfigError

_PROBES_FLAG, _METRICS_FLAG = "--health-probe-bind-address", "--metrics-bind-address"


class Monitoring:
    def __init__(
        self,
        runtime: Runtime,
        lifecycle: Lifecycle,
        probe_address: str,
        metrics_address: str,
        secure: bool,
        cert_path: Path | str | None,
    ) -> None:
        if cert_path and not secure:
            raise ConfigError("--metrics-cert-path has no effect without --metrics-secure")
        self.probes = Probes(lifecycle)
        self.probe_server: Server | None = None
        self.metrics_server: Server | None = None
        ProcessCollector(registry=runtime.metrics)
        runtime.metrics.register(InformerCollector(lifecycle.clusters, lifecycle.members))
        runtime.metrics.register(MemberCollector(lifecycle.members))
        if address := parse_address(probe_address, _PROBES_FLAG):
            self.probe_server = Server("probes", _PROBES_FLAG, address, self.probes.handle)
        if address := parse_address(metrics_address, _METRICS_FLAG):
            gate = tls = None
            if secure:
                runtime.permissions += [Permission(review, ("create",), "", runtime.cluster) for review in REVIEWS]
                gate = Gate(cluster_internals(runtime.cluster).rest)
                files = CertWatcher(Path(cert_path), "--metrics-cert-path", runtime.metrics) if cert_path else None
                tls = files.context if files else _self_signed
            self.metrics_server = Server(
                "metrics", _METRICS_FLAG, address, MetricsPage(runtime.metrics, gate).handle, tls
            )
        lifecycle.servers += [server.running for server in (self.probe_server, self.metrics_server) if server]
        lifecycle.servers.append(Watchdog(runtime.metrics).running)


def _self_signed() -> ssl.SSLContext:
    from ctrlrt._server.key_pairs import for_localhost  # It imports cryptography, which is slow.

    return for_localhost()
