"""The Deployment that runs a manager, at the restricted pod security level."""

import math
from collections.abc import Mapping, Sequence

from ctrlrt._objects import Json
from ctrlrt._program.settings import StandardSettings
from ctrlrt._scaffold.rbac import Account
from ctrlrt._server.address import parse_address
from ctrlrt.errors import ConfigError

# After the reconciles have ended, Leases are released and Events flushed.
_SECONDS_TO_EXIT = 15
_LONGEST_SHUTDOWN = 3600
# Where the manager looks by default.
_CERTIFICATES = "/tmp/k8s-webhook-server/serving-certs"


def labels_of(account: Account) -> dict[str, str]:
    """The labels that select the manager's Pods."""
    return {"app.kubernetes.io/name": account.name}


def webhook_name(account: Account) -> str:
    """The name of the webhooks' Service, and of their certificate and its Secret."""
    return f"{account.name}-webhook"


def deployment(
    account: Account,
    image: str,
    replicas: int,
    flags: Sequence[str],
    settings: StandardSettings,
    *,
    webhooks: bool,
    environment: list[Json],
) -> Json:
    """The manager's Deployment. `settings` are what `flags` parse to. Raises `ConfigError` if it could not run."""
    elects = settings.leader_elect or settings.shards is not None
    if replicas > 1 and not elects:
        raise ConfigError("several replicas need leader election: leave out --leader-elect=false")
    grace = _LONGEST_SHUTDOWN if settings.graceful_shutdown_timeout < 0 else settings.graceful_shutdown_timeout
    certificate = {"name": "certificate", "secret": {"secretName": webhook_name(account)}}
    pod = {
        "serviceAccountName": account.name,
        # The variables of a Service whose name starts with `ctrlrt-` would be read as flags.
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": math.ceil(grace) + _SECONDS_TO_EXIT,
        # The image names the user. OpenShift assigns its own, and refuses a Pod that asks for another.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [_container(image, flags, settings, webhooks) | ({"env": environment} if environment else {})],
        "volumes": [
            {"name": "tmp", "emptyDir": {}},
            *([certificate] if webhooks and not settings.webhook_service else []),
        ],
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": account.name, "namespace": account.namespace, "labels": labels_of(account)},
        "spec": {
            "replicas": replicas,
            "strategy": _strategy(settings),
            "selector": {"matchLabels": labels_of(account)},
            "template": {"metadata": {"labels": labels_of(account)}, "spec": pod},
        },
    }


def _strategy(settings: StandardSettings) -> Json:
    """Leases keep any two versions apart. A replica that waits for the old ones is ready, so the roll-out goes on."""
    if settings.shards is not None:
        return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    if not settings.leader_elect:
        return {"type": "Recreate"}
    # The defaults. Unless we own them, a server-side apply cannot remove them, and so cannot change to Recreate.
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}


def _container(image: str, flags: Sequence[str], settings: StandardSettings, webhooks: bool) -> Json:
    addresses = {"health": settings.health_probe_bind_address, "metrics": settings.metrics_bind_address}
    mounts = [{"name": "tmp", "mountPath": "/tmp"}]
    if webhooks:
        addresses["webhook"] = settings.webhook_bind_address
    if webhooks and not settings.webhook_service:
        mounts.append({"name": "certificate", "mountPath": str(settings.webhook_cert_dir or _CERTIFICATES)})
    ports = _ports(addresses)
    if ports.get("webhook") == 0:
        raise ConfigError("the webhooks need a port: give --webhook-bind-address one, such as :9443")
    # The API server calls only Pods that are ready, so trouble with one watch must not take the webhooks down.
    ready = "/readyz?exclude=started&exclude=watches" if webhooks else "/readyz"
    probes = {
        # Importing and wiring can take a while on a busy node.
        "startupProbe": _probe("/healthz", period=2, failures=60),
        "livenessProbe": _probe("/healthz", period=20, failures=3),
        "readinessProbe": _probe(ready, period=5, failures=3),
    }
    return {
        "name": "manager",
        "image": image,
        "command": ["ctrlrt-manager"],
        # The kubelet expands $(NAME), and turns $$ into $.
        "args": [flag.replace("$", "$$") for flag in flags],
        "ports": [{"name": name, "containerPort": port} for name, port in ports.items() if port],
        **(probes if ports["health"] else {}),
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": mounts,
    }


def _ports(addresses: Mapping[str, str]) -> dict[str, int]:
    """0 for a server that is off. Refuses what would show only as a Pod that never gets ready."""
    ports: dict[str, int] = {}
    for name, text in addresses.items():
        host, port = parse_address(text, "a bind address") or ("", 0)
        if rivals := [other for other in ports if port and ports[other] == port]:
            raise ConfigError(f"the {rivals[0]} and {name} servers cannot both have port {port}: move one")
        # Metrics may be read by a sidecar.
        if name != "metrics" and (host in ("localhost", "::1") or host.startswith("127.")):
            raise ConfigError(f"nothing outside the Pod could reach the {name} server on {host}: write :{port}")
        ports[name] = port
    return ports


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "health"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }
