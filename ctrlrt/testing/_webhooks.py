"""Has the real API server call a manager's webhooks, for as long as that manager runs."""

import base64
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from ctrlrt._client.client import Client
from ctrlrt._config.config import Config
from ctrlrt._crds.definition import crds_for
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Unstructured
from ctrlrt._server.address import Address
from ctrlrt.errors import ApiError, NoKindMatch, TooManyRequests
from ctrlrt.testing._waiting import eventually
from ctrlrt.webhook._configurations import ClientConfig, configurations, conversion_of

_SENTINEL = "sentinel.ctrlrt.dev"


def register_webhooks(manager: Manager, config: Config, namespace: str) -> None:
    """Admission is limited to `namespace`, except for cluster-scoped kinds. `config` must be an administrator's."""
    server, servers = manager_internals(manager).webhook_server, manager_internals(manager).lifecycle.servers
    server.address = Address("127.0.0.1", 0)

    @asynccontextmanager
    async def registered() -> AsyncIterator[None]:
        if not manager_internals(manager).webhook_server.registry.wanted:
            yield
            return
        async with AsyncExitStack() as stack:
            if server.cert_dir is None:
                server.cert_dir = _issue(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            await stack.enter_async_context(server.running())
            assert server.server is not None
            bundle = base64.b64encode(Path(server.cert_dir, "ca.crt").read_bytes()).decode()
            reach = partial(_client_config, server.server.port, bundle)
            client, undo = await stack.enter_async_context(Client(config)), AsyncExitStack()
            try:
                await _register_conversions(manager, client, reach, undo)
                await _register_admission(manager, client, reach, namespace, undo)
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


def _client_config(port: int | None, bundle: str, path: str) -> Json:
    return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": bundle}


async def _register_conversions(manager: Manager, client: Client, reach: ClientConfig, undo: AsyncExitStack) -> None:
    for crd in crds_for(manager_internals(manager).lifecycle.crds):
        if conversion := conversion_of(manager_internals(manager).webhook_server.registry, crd, reach):
            crd["spec"]["conversion"] = conversion
            applied = await client.apply(Unstructured.from_dict(crd), force=True)
            # The garbage collector would go on calling a server that has gone.
            off = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
            undo.push_async_callback(partial(client.patch, applied, off, guarded=False))
            for version in crd["spec"]["versions"]:
                gvk = GroupVersionKind(crd["spec"]["group"], version["name"], crd["spec"]["names"]["kind"])
                await eventually(partial(_is_served, client, gvk))


async def _is_served(client: Client, gvk: GroupVersionKind) -> bool:
    client.discovery.forget(gvk)
    try:
        await client.list(gvk, metadata_only=True)
    except (NoKindMatch, TooManyRequests):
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
