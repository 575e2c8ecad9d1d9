"""Has the real API server call a manager's webhooks, for as long as that manager runs."""

import base64
import secrets
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from ctrlrt._client.client import Client
from ctrlrt._config.config import Config
from ctrlrt._crds.compatibility import schemas_of
from ctrlrt._crds.definition import crds_for
from ctrlrt._manager.crd_api import CRDS
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.webhook_server import WebhookServer
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Unstructured
from ctrlrt._server.address import Address
from ctrlrt.errors import ApiError, NoKindMatch, ServerError, TooManyRequests
from ctrlrt.testing._throwaway import require_own_control_plane
from ctrlrt.testing._waiting import eventually
from ctrlrt.webhook._configurations import ClientConfig, configurations, conversion_of

_SENTINEL = "sentinel.ctrlrt.dev"
_DEV = "ctrlrt-dev"

_Register = Callable[[Client, ClientConfig, AsyncExitStack], Awaitable[None]]


def register_webhooks(manager: Manager, config: Config, namespace: str) -> None:
    """Admission is limited to `namespace`, except for cluster-scoped kinds. `config` must be an administrator's."""

    async def register(client: Client, reach: ClientConfig, undo: AsyncExitStack) -> None:
        if manager_internals(manager).webhook_server.registry.wanted:
            require_own_control_plane(config, "A webhook or converter on this machine's loopback")
            await _register_conversions(manager, client, reach, undo)
            await _register_admission(manager, client, reach, namespace, undo)

    _when_serving(manager, config, register)


def register_lastingly(manager: Manager) -> None:
    """For a throwaway cluster that outlives the manager: the CRDs and webhooks replace those of its last run.

    Nothing is undone, so that between two runs a write fails rather than pass unchecked or unconverted.
    """
    internals = manager_internals(manager)
    registry = internals.webhook_server.registry

    async def register(client: Client, reach: ClientConfig, undo: AsyncExitStack) -> None:
        for crd in crds_for(internals.lifecycle.crds):
            crd["spec"]["conversion"] = conversion_of(registry, crd, reach) or {"strategy": "None"}
            crd["spec"]["versions"] += await _dropped_versions(client, crd)
            await _install(client, crd)
        documents = {document["kind"]: document for document in configurations(registry, _DEV, reach)}
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
            if document := documents.get(kind):
                label = {_SENTINEL: secrets.token_hex(8)}
                document["webhooks"].append(_sentinel(reach, label))
                await client.apply(Unstructured.from_dict(document), force=True)
                await eventually(partial(_sentinel_is, True, client, "default", label))
            else:
                await client.delete(GroupVersionKind("admissionregistration.k8s.io", "v1", kind), _DEV, missing_ok=True)

    _when_serving(manager, manager.config, register)


async def _dropped_versions(client: Client, crd: Json) -> list[Json]:
    """Those of an earlier run, unserved. The server refuses to remove a version that was ever the stored one."""
    live = await client.find(CRDS.gvk, crd["metadata"]["name"])
    versions = live.to_dict()["spec"]["versions"] if live else []
    return [each | {"served": False, "storage": False} for each in versions if each["name"] not in schemas_of(crd)]


def _when_serving(manager: Manager, config: Config, register: _Register) -> None:
    """Serve on loopback with a new certificate, and call `register` before the caches start."""
    server, servers = manager_internals(manager).webhook_server, manager_internals(manager).lifecycle.servers
    server.address = Address("127.0.0.1", 0)

    @asynccontextmanager
    async def registered() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            if server.registry.wanted and server.cert_dir is None:
                server.cert_dir = _issue(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            await stack.enter_async_context(server.running())
            client, undo = await stack.enter_async_context(Client(config)), AsyncExitStack()
            try:
                await register(client, partial(_client_config, server), undo)
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await undo.aclose()

    servers[servers.index(server.running)] = registered


def _issue(folder: Path) -> Path:
    import trustme

    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    leaf.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    leaf.private_key_pem.write_to_path(folder / "tls.key")
    return folder


def _client_config(server: WebhookServer, path: str) -> Json:
    assert server.server is not None and server.cert_dir is not None
    bundle = base64.b64encode(Path(server.cert_dir, "ca.crt").read_bytes()).decode()
    return {"url": f"https://127.0.0.1:{server.server.port}{path}", "caBundle": bundle}


async def _register_conversions(manager: Manager, client: Client, reach: ClientConfig, undo: AsyncExitStack) -> None:
    for crd in crds_for(manager_internals(manager).lifecycle.crds):
        if conversion := conversion_of(manager_internals(manager).webhook_server.registry, crd, reach):
            crd["spec"]["conversion"] = conversion
            # The garbage collector would go on calling a server that has gone.
            off = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            undo.push_async_callback(partial(client.patch, await _install(client, crd), off, guarded=False))


async def _install(client: Client, crd: Json) -> Unstructured:
    applied, spec = await client.apply(Unstructured.from_dict(crd), force=True), crd["spec"]
    for version in spec["versions"]:
        if version["served"]:
            gvk = GroupVersionKind(spec["group"], version["name"], spec["names"]["kind"])
            await eventually(partial(_is_served, client, gvk))
    return applied


async def _is_served(client: Client, gvk: GroupVersionKind) -> bool:
    client.discovery.forget(gvk)
    try:
        await client.list(gvk, metadata_only=True)
    except (NoKindMatch, TooManyRequests, ServerError):
        # For a moment the server still calls the converter of an earlier run.
        return False
    return True


async def _register_admission(
    manager: Manager, client: Client, reach: ClientConfig, namespace: str, undo: AsyncExitStack
) -> None:
    """A configuration takes effect all at once, after a delay. An extra webhook that always fails shows when."""
    only_here = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [namespace]}
    for document in configurations(manager_internals(manager).webhook_server.registry, "", reach):
        for hook in document["webhooks"]:
            hook.setdefault("namespaceSelector", {}).setdefault("matchExpressions", []).append(only_here)
        label = {_SENTINEL: f"{namespace[:30]}-{document['kind'][0]}{id(manager)}"}
        document["webhooks"].append(_sentinel(reach, label))
        document["metadata"] = {"generateName": f"{namespace}-"}
        created = await client.create(Unstructured.from_dict(document))
        undo.push_async_callback(eventually, partial(_sentinel_is, False, client, namespace, label))
        undo.push_async_callback(client.delete, created)
        await eventually(partial(_sentinel_is, True, client, namespace, label))


def _sentinel(reach: ClientConfig, label: dict[str, str]) -> Json:
    return {
        "name": _SENTINEL,
        "admissionReviewVersions": ["v1"],
        "clientConfig": reach("/"),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": label},
        "sideEffects": "None",
    }


async def _sentinel_is(active: bool, client: Client, namespace: str, label: dict[str, str]) -> bool:
    probe: dict[str, Any] = {"apiVersion": "v1", "kind": "PodTemplate"}
    probe["metadata"] = {"name": "sentinel", "namespace": namespace, "labels": label}
    probe["template"] = {"spec": {"containers": [{"name": "none", "image": "none"}]}}
    try:
        await client.create(Unstructured.from_dict(probe), dry_run=True)
    except ApiError as error:
        return (_SENTINEL in error.message) == active
    return not active
