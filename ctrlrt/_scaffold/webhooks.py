"""How the API server reaches a deployed manager's webhooks, with its own certificate or one from cert-manager."""

from functools import partial

from ctrlrt._objects import Json
from ctrlrt._scaffold.deployment import labels_of, webhook_name
from ctrlrt._scaffold.rbac import Account
from ctrlrt.webhook._configurations import configurations, conversion_of
from ctrlrt.webhook._registry import Registry

# The manager cannot start until these exist, so it cannot be asked about its own.
_NEEDED_TO_START = {("", "pods"), ("", "secrets"), ("apps", "deployments"), ("apps", "replicasets")}


def own_certificate_flags(account: Account) -> list[str]:
    """The flags with which the manager keeps its own certificate."""
    return [
        f"--webhook-service={account.namespace}/{webhook_name(account)}",
        f"--webhook-configuration={_configuration_name(account)}",
    ]


def webhook_documents(webhooks: Registry, account: Account, *, cert_manager: bool) -> list[Json]:
    """The Service, and the configurations that point at it."""
    ports = [{"port": 443, "targetPort": "webhook"}]
    service = _own("v1", "Service", account, {"selector": labels_of(account), "ports": ports})
    documents = configurations(webhooks, _configuration_name(account), partial(_client_config, account))
    for document in documents:
        if cert_manager:
            document["metadata"]["annotations"] = _injection(account)
        for webhook in document["webhooks"]:
            _spare_own_start(webhook, account)
    return [service, *documents]


def certificate_documents(account: Account) -> list[Json]:
    """The cert-manager objects that issue the webhooks' certificate."""
    name = webhook_name(account)
    certificate = {
        "dnsNames": [f"{name}.{account.namespace}.svc"],
        "issuerRef": {"kind": "Issuer", "name": name},
        "secretName": name,
    }
    return [
        _own("cert-manager.io/v1", "Issuer", account, {"selfSigned": {}}),
        _own("cert-manager.io/v1", "Certificate", account, certificate),
    ]


def with_conversion(crd: Json, webhooks: Registry, account: Account, *, cert_manager: bool) -> Json:
    if (conversion := conversion_of(webhooks, crd, partial(_client_config, account))) is None:
        return crd
    metadata = crd["metadata"] | ({"annotations": _injection(account)} if cert_manager else {})
    return crd | {"metadata": metadata, "spec": {"conversion": conversion} | crd["spec"]}


def _spare_own_start(webhook: Json, account: Account) -> None:
    kinds = {(group, name) for rule in webhook["rules"] for group in rule["apiGroups"] for name in rule["resources"]}
    if webhook["failurePolicy"] == "Fail" and kinds & _NEEDED_TO_START:
        elsewhere = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [account.namespace]}
        webhook.setdefault("namespaceSelector", {}).setdefault("matchExpressions", []).append(elsewhere)
    if webhook["failurePolicy"] == "Fail" and ("apiextensions.k8s.io", "customresourcedefinitions") in kinds:
        # The manager writes its CRDs before it is ready.
        others = f"request.userInfo.username != 'system:serviceaccount:{account.namespace}:{account.name}'"
        webhook["matchConditions"] = [{"name": "not-the-manager", "expression": others}]


def _configuration_name(account: Account) -> str:
    return f"{account.name}.{account.namespace}"


def _client_config(account: Account, path: str) -> Json:
    return {"service": {"namespace": account.namespace, "name": webhook_name(account), "path": path}}


def _injection(account: Account) -> dict[str, str]:
    return {"cert-manager.io/inject-ca-from": f"{account.namespace}/{webhook_name(account)}"}


def _own(api_version: str, kind: str, account: Account, spec: Json) -> Json:
    metadata = {"name": webhook_name(account), "namespace": account.namespace}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
