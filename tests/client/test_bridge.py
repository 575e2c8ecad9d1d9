import dataclasses

import aiohttp
import pytest
from aiohttp import web
from kubernetes_asyncio import client as k8s
from kubernetes_asyncio.config import load_kube_config
from kubernetes_asyncio.watch import Watch

from ctrlrt import Client, Config, ConfigError, LeaseLost
from ctrlrt._config.config import as_config
from ctrlrt._http.guard import write_guard
from ctrlrt.api.core.v1 import Namespace
from tests.http.servers import config_for, serve, whoami


async def test_api_client_writes_reads_and_watches(control_plane, namespace):
    config = Config.load(control_plane.kubeconfig_for(certificate=control_plane.client_certificate()))
    async with Client(config) as client, client.api_client() as api:
        core = k8s.CoreV1Api(api)
        await core.create_namespaced_config_map(namespace, {"metadata": {"name": "a"}, "data": {"k": "v"}})
        assert (await core.read_namespaced_config_map("a", namespace)).data == {"k": "v"}
        async with Watch().stream(core.list_namespaced_config_map, namespace) as events:
            assert (await anext(events))["object"].metadata.name == "a"
        with pytest.raises(k8s.ApiException) as caught:
            await core.read_namespaced_config_map("b", namespace)
        assert caught.value.status == 404


async def test_api_client_reads_but_neither_writes_nor_execs_once_the_lease_is_lost(control_plane, namespace):
    def lost():
        raise LeaseLost("gone")

    async with Client(Config.load(control_plane.kubeconfig)) as client, client.api_client() as api:
        core = k8s.CoreV1Api(api)
        write_guard.set(lambda: None)
        await core.create_namespaced_config_map(namespace, {"metadata": {"name": "a"}})
        write_guard.set(lost)
        for call in (
            lambda: core.create_namespaced_config_map(namespace, {"metadata": {"name": "b"}}),
            lambda: core.patch_namespaced_config_map("a", namespace, {"data": {"k": "v"}}),
            lambda: core.delete_namespaced_config_map("a", namespace),
            lambda: core.connect_get_namespaced_pod_exec("none", namespace, command=["ls"], stdout=True),
        ):
            with pytest.raises(LeaseLost):
                await call()
        items = (await core.list_namespaced_config_map(namespace)).items
        write_guard.set(None)
    assert [(item.metadata.name, item.data) for item in items] == [("a", None)]


async def test_api_client_impersonates_and_follows_a_rotated_token(control_plane, tmp_path):
    (tmp_path / "token").write_text("revoked")
    config = config_for(control_plane, tmp_path, {"tokenFile": "token", "as": "zoe", "as-groups": ["x", "y"]})
    async with Client(dataclasses.replace(config, tls_server_name="localhost")) as client, client.api_client() as api:
        review = k8s.AuthenticationV1Api(api).create_self_subject_review
        with pytest.raises(k8s.ApiException, match="401"):
            await review({})
        (tmp_path / "token").write_text(control_plane.token)
        info = (await review({})).status.user_info
    assert (info.username, info.groups[:2]) == ("zoe", ["x", "y"])


async def test_exec_reaches_the_real_server_with_our_credentials(control_plane, namespace):
    async with Client(Config.load(control_plane.kubeconfig)) as client, client.api_client() as api:
        with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
            await k8s.CoreV1Api(api).connect_get_namespaced_pod_exec("none", namespace, command=["ls"], stdout=True)
    assert caught.value.status == 404


async def test_exec_uses_a_websocket_and_renews_a_refused_token(tmp_path):
    file = tmp_path / "token"
    file.write_text("old")

    async def kubelet(request):
        if request.headers["Authorization"] != "Bearer new":
            file.write_text("new")
            return web.Response(status=401)
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        await socket.send_bytes(b"\x01" + "|".join(request.query.getall("command")).encode())
        await socket.close()
        return socket

    async with (
        serve(kubelet) as server,
        Client(Config(server=server, token_file=file)) as client,
        client.api_client() as api,
    ):
        run = k8s.CoreV1Api(api).connect_get_namespaced_pod_exec
        assert await run("pod", "default", command=["echo", "a b"], stdout=True) == "echo|a b"


@pytest.mark.parametrize("credential", ["token", "certificate"])
async def test_a_configuration_is_accepted(control_plane, namespace, credential):
    value = control_plane.token if credential == "token" else control_plane.client_certificate()
    configuration = k8s.Configuration()
    await load_kube_config(str(control_plane.kubeconfig_for(**{credential: value})), client_configuration=configuration)
    async with Client(configuration) as client:
        assert (await client.get(Namespace, namespace)).metadata.name == namespace


async def test_a_configurations_refresh_hook_is_followed(connect, control_plane, token_for, clock):
    tokens = [token_for("first"), token_for("second")]

    async def refresh(configuration):
        configuration.api_key["BearerToken"] = f"Bearer {tokens.pop(0)}"

    configuration = k8s.Configuration(host=control_plane.server, ssl_ca_cert=str(control_plane.ca_file))
    configuration.refresh_api_key_hook = refresh
    rest = connect(as_config(configuration))
    assert await whoami(rest) == "first"
    await clock.advance(10)
    assert await whoami(rest) == "second"


def test_anything_else_is_refused_with_the_call_to_make():
    with pytest.raises(ConfigError, match=r"not a str; Config\.load"):
        Client("kubeconfig.yaml")
