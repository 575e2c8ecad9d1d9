import asyncio
import base64

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from ctrlrt import Config, ConfigError, Unauthorized
from ctrlrt._config.plugins import IssuedCredential
from ctrlrt.testing._kubeconfig import embedded
from tests.http.servers import SECRET, config_for, serve, user_info, whoami


@pytest.fixture
def as_user(connect, control_plane, tmp_path):
    return lambda user: connect(config_for(control_plane, tmp_path, user))


async def test_a_token(as_user, token_for):
    assert await whoami(as_user({"token": token_for("alice") + "\n"})) == "alice"


async def test_a_wrong_token_is_sent_once(connect, proxy):
    with pytest.raises(Unauthorized):
        await whoami(connect(Config.load(proxy.kubeconfig_for(token="wrong"))))
    assert len(proxy.requests) == 1


async def test_an_embedded_client_certificate(as_user, control_plane):
    cert, key = map(embedded, control_plane.client_certificate("alice", "team"))
    info = await user_info(as_user({"client-certificate-data": cert, "client-key-data": key}))
    assert (info["username"], info["groups"][0]) == ("alice", "team")


async def test_certificate_files_rotate_and_a_half_done_rotation_keeps_the_old_pair(
    as_user, control_plane, tmp_path, clock
):
    cert, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    old, new = control_plane.client_certificate("old"), control_plane.client_certificate("new")
    cert.write_bytes(old[0])
    key.write_bytes(old[1])
    rest = as_user({"client-certificate": "tls.crt", "client-key": "tls.key"})
    assert await whoami(rest) == "old"
    cert.write_bytes(new[0])
    await clock.advance(60)
    with capture_logs() as logs:
        assert await whoami(rest) == "old"
    assert "matching pair" in logs[0]["error"]
    key.write_bytes(new[1])
    await clock.advance(60)
    assert await whoami(rest) == "new"


async def test_a_token_file_is_read_again_each_minute(as_user, token_for, tmp_path, clock):
    file = tmp_path / "token"
    file.write_text(token_for("old") + "\r\n", encoding="utf-8-sig")
    rest = as_user({"tokenFile": "token"})
    assert await whoami(rest) == "old"
    file.write_text(token_for("new"))
    await clock.advance(59)
    assert await whoami(rest) == "old"
    await clock.advance(1)
    assert await whoami(rest) == "new"
    file.unlink()
    await clock.advance(60)
    assert await whoami(rest) == "new"


async def test_requests_and_watches_go_on_at_once_when_a_refused_token_file_has_rotated(
    as_user, control_plane, tmp_path
):
    file = tmp_path / "token"
    file.write_text("revoked")
    requests, watches = as_user({"tokenFile": "token"}), as_user({"tokenFile": "token"})
    for rest in (requests, watches):
        with pytest.raises(Unauthorized):
            await whoami(rest)
    file.write_text(control_plane.token)
    assert await whoami(requests) == "admin"
    async with watches.stream("/api/v1/namespaces?watch=true&resourceVersion=0", read_timeout=30) as chunks:
        assert (await anext(chunks)).startswith(b'{"type":"ADDED"')


async def test_a_401_during_a_routine_reload_still_renews_the_credential(connect, clock):
    class Plugin:
        async def issue(self, clock, *, rejected):
            return IssuedCredential("renewed" if rejected else "first")

    credentials = connect(server="http://127.0.0.1:1", plugin=Plugin()).credentials
    refused = await credentials.load()
    await clock.advance(60)
    reload = asyncio.create_task(credentials.load())
    while not credentials._loading.under_way:
        await asyncio.sleep(0)
    assert (await credentials.replace(refused)).headers == (("Authorization", "renewed"),)
    await reload


async def test_in_cluster(connect, control_plane, service_account, token_for, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", control_plane.server.rpartition(":")[2])
    with pytest.raises(ConfigError, match="automountServiceAccountToken"):
        Config.in_cluster()
    (service_account / "token").write_text(token_for("pod"))
    (service_account / "ca.crt").write_bytes(control_plane.ca_file.read_bytes())
    assert await whoami(connect(Config.load())) == "pod"


async def test_impersonation(as_user, control_plane):
    extra = {"example.com/why ü": ["a, b", "c"]}
    user = {"token": control_plane.token, "as": "zoë", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    assert await user_info(as_user(user)) == {
        "username": "zoë",
        "uid": "7",
        "groups": ["x", "y", "system:authenticated"],
        "extra": extra,
    }


async def test_a_username_and_password_for_a_gateway(connect):
    async def echo(request):
        return web.Response(text=request.headers["Authorization"])

    async with serve(echo) as server:
        reply = await connect(server=server, username="me", password="pä:ss").request("GET", "/")
    assert reply.body == b"Basic " + base64.b64encode("me:pä:ss".encode())


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"token": f"{SECRET}\r\nOther: header"}, "Authorization has a line break"),
        ({"impersonate_user": "a\nb"}, "Impersonate-User has a line break"),
        ({"token_file": "/dev/null"}, "is empty"),
        ({"ca_data": SECRET}, "not a PEM certificate"),
        ({"cert_data": SECRET, "key_data": SECRET}, "matching pair"),
    ],
)
async def test_an_unusable_credential_is_named_but_not_shown(connect, control_plane, keywords, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        await whoami(connect(server=control_plane.server, **keywords))
    assert SECRET not in str(caught.value)
