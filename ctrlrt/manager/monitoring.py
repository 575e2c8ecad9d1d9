"""How a manager shows its state: probes, metrics, and the watchdog of its event loop."""

from pathlib import Path

from prometheus_client import ProcessCollector

from ctrlrt.controller.wiring import Host, Permission
from ctrlrt.errors import ConfigError
from ctrlrt.manager.address import parse_address
from ctrlrt.manager.certificates import CertWatcher, self_signed
from ctrlrt.manager.lifecycle import Lifecycle
from ctrlrt.manager.probes import Probes
from ctrlrt.manager.scraping import REVIEWS, Gate, MetricsPage
from ctrlrt.manager.serving import Server
from ctrlrt.manager.watch_health import InformerCollector
from ctrlrt.telemetry.watchdog import Watchdog

_PROBES_FLAG, _METRICS_FLAG = "--health-probe-bind-address", "--metrics-bind-address"


class Monitoring:
    def __init__(
        self,
        host: Host,
        lifecycle: Lifecycle,
        probe_address: str,
        metrics_address: str,
        secure: bool,
        cert_path: Path | str | None,
    ) -> None:
        if cert_path and not secure:
            raise ConfigError("--metrics-cert-path is of no use without --metrics-secure")
        self.probes = Probes(lifecycle)
        self.probe_server: Server | None = None
        self.metrics_server: Server | None = None
        ProcessCollector(registry=host.metrics)
        host.metrics.register(InformerCollector(lifecycle.clusters))
        if address := parse_address(probe_address, _PROBES_FLAG):
            self.probe_server = Server("probes", _PROBES_FLAG, address, self.probes.handle)
        if address := parse_address(metrics_address, _METRICS_FLAG):
            gate = tls = None
            if secure:
                host.permissions += [Permission(review, ("create",), "", host.cluster) for review in REVIEWS]
                gate = Gate(host.cluster._rest)
                files = CertWatcher(Path(cert_path), "--metrics-cert-path", host.metrics) if cert_path else None
                tls = files.context if files else self_signed
            self.metrics_server = Server("metrics", _METRICS_FLAG, address, MetricsPage(host.metrics, gate).handle, tls)
        lifecycle.servers += [server.running for server in (self.probe_server, self.metrics_server) if server]
        lifecycle.servers.append(Watchdog(host.metrics).running)
