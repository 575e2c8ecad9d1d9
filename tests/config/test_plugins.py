import asyncio
import base64
import json
import os
from datetime import timedelta

import psutil
import pytest
import trustme
from aiohttp import web

from ctrlrt import ConfigError
from ctrlrt.testing import eventually
from ctrlrt.testing._kubeconfig import embedded
from tests.http.servers import SECRET, config_for, serve, serving_context, whoami

V1 = "client.authentication.k8s.io/v1"


class Program:
    """A script that notes each run and prints a file."""

    def __init__(self, folder):
        self.path, self._folder = folder / "log in", folder
        self.script('cat "$HERE/output"')

    def script(self, body):
        self.path.write_text(f'#!/bin/sh\nHERE="$(dirname "$0")"\necho $$ >> "$HERE/runs"\n{body}\n')
        self.path.chmod(0o755)
        (self._folder / "runs").touch()

    def prints(self, output):
        (self._folder / "output").write_text(json.dumps(output))

    def issues(self, **status):
        self.prints({"apiVersion": V1, "kind": "ExecCredential", "status": status})

    @property
    def runs(self):
        return (self._folder / "runs").read_text().split()


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.fixture
def with_exec(connect, control_plane, tmp_path):
    section = {"apiVersion": V1, "command": "./log in"}
    return lambda **more: connect(config_for(control_plane, tmp_path, {"exec": section | more}))


@pytest.fixture
def with_provider(connect, control_plane, tmp_path):
    return lambda name, config: connect(
        config_for(control_plane, tmp_path, {"auth-provider": {"name": name, "config": config}})
    )


async def test_an_exec_token_is_kept_until_it_expires(with_exec, program, token_for, clock):
    program.issues(token=token_for("old"), expirationTimestamp=(clock.now() + timedelta(seconds=900)).isoformat())
    rest = with_exec()
    assert await whoami(rest) == "old"
    program.issues(token=token_for("new"))
    await clock.advance(899)
    assert await whoami(rest) == "old"
    await clock.advance(1)
    assert await whoami(rest) == "new"
    assert len(program.runs) == 2


async def test_requests_and_watches_go_on_with_one_refresh_for_many_401s(with_exec, program, control_plane):
    program.issues(token="revoked")
    rest = with_exec()
    await rest.credentials.load()
    program.issues(token=control_plane.token)

    async def watch():
        async with rest.stream("/api/v1/namespaces?watch=true&resourceVersion=0", read_timeout=30) as chunks:
            return (await anext(chunks))[:15]

    answers = await asyncio.gather(*(whoami(rest) for _ in range(20)), watch(), watch())
    assert answers == ["admin"] * 20 + [b'{"type":"ADDED"'] * 2
    assert len(program.runs) == 2


async def test_an_exec_certificate(with_exec, program, control_plane):
    cert, key = control_plane.client_certificate("alice")
    program.issues(clientCertificateData=cert.decode(), clientKeyData=key.decode())
    assert await whoami(with_exec()) == "alice"


async def test_a_plugin_gets_its_arguments_as_text_its_variables_and_the_cluster(
    with_exec, program, control_plane, tmp_path
):
    program.script('printf "%s\\n" "$1" "$NAME" "$KUBERNETES_EXEC_INFO" > "$HERE/seen"; cat "$HERE/output"')
    program.issues(token=control_plane.token)
    await whoami(with_exec(args=["$(a) b; c"], env=[{"name": "NAME", "value": "$HOME"}], provideClusterInfo=True))
    argument, variable, info = (tmp_path / "seen").read_text().splitlines()
    cluster = {
        "server": control_plane.server,
        "certificate-authority-data": embedded(control_plane.ca_file.read_bytes()),
    }
    assert (argument, variable) == ("$(a) b; c", "$HOME")
    assert json.loads(info)["spec"] == {"interactive": False, "cluster": cluster}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"echo {SECRET}; exit 3", "exit code 3"),
        (f"echo {SECRET}", "not JSON"),
        (
            f"""echo '{{"apiVersion": "{V1}", "status": {{"expirationTimestamp": "{SECRET}"}}}}'""",
            "expirationTimestamp",
        ),
        (f"""echo '{{"apiVersion": "{V1}", "status": {{"clientKeyData": "{SECRET}"}}}}'""", "must print a token"),
        (f"""echo '{{"apiVersion": "v0", "status": {{"token": "{SECRET}"}}}}'""", "does not answer in"),
        (f"exec yes {SECRET}", "more than 1 MiB"),
    ],
)
async def test_a_failing_plugin_is_explained_without_its_output_and_can_recover(
    with_exec, program, control_plane, script, cause
):
    program.script(script)
    rest = with_exec()
    errors = await asyncio.gather(*(whoami(rest) for _ in range(5)), return_exceptions=True)
    assert all(isinstance(error, ConfigError) and cause in str(error) and SECRET not in str(error) for error in errors)
    assert len(program.runs) == 1
    program.script('cat "$HERE/output"')
    program.issues(token=control_plane.token)
    assert await whoami(rest) == "admin"


async def test_a_missing_plugin_shows_its_install_hint(with_exec):
    with pytest.raises(ConfigError, match="No such file or directory; ask your admin"):
        await whoami(with_exec(installHint="ask your admin"))


async def test_a_plugin_that_hangs_is_killed_after_ten_minutes(with_exec, program, clock):
    program.script("exec sleep 600")
    request = asyncio.create_task(whoami(with_exec()))
    [pid] = await eventually(lambda: program.runs)
    await clock.advance(600)
    with pytest.raises(ConfigError, match="did not finish within 600 s"):
        await request
    await eventually(lambda: not psutil.pid_exists(int(pid)))


async def test_when_the_request_that_runs_the_plugin_is_cancelled_another_takes_over(with_exec, program, control_plane):
    program.script("exec sleep 600")
    rest = with_exec()
    first, second = asyncio.create_task(whoami(rest)), asyncio.create_task(whoami(rest))
    await eventually(lambda: program.runs)
    program.path.unlink()
    program.script('cat "$HERE/output"')
    program.issues(token=control_plane.token)
    first.cancel()
    assert await second == "admin"


async def test_the_gcp_provider_runs_its_command_on_a_401_and_on_expiry(with_provider, program, token_for, clock):
    def issues(name):
        expiry = clock.now() + timedelta(seconds=600)
        program.prints({"credential": {"access_token": token_for(name), "token_expiry": expiry.isoformat()}})

    issues("first")
    rest = with_provider("gcp", {"access-token": "revoked", "cmd-path": os.fspath(program.path)})
    assert await whoami(rest) == "first"
    await clock.advance(600)
    issues("second")
    assert await whoami(rest) == "second"
    assert len(program.runs) == 2


class Issuer:
    def __init__(self):
        self.authority, self.replies, self.seen = trustme.CA(), [], []

    async def handle(self, request):
        if request.path == "/.well-known/openid-configuration":
            return web.json_response({"token_endpoint": f"{self.url}/token"})
        self.seen.append(dict(await request.post()) | {"auth": request.headers.get("Authorization")})
        return web.json_response(self.replies.pop(0)) if self.replies else web.Response(status=400, text=SECRET)

    def settings(self, **more):
        ca = embedded(self.authority.cert_pem.bytes())
        own = {"idp-issuer-url": self.url, "client-id": "app", "refresh-token": SECRET}
        return own | {"idp-certificate-authority-data": ca} | more


@pytest.fixture
async def issuer():
    issuer = Issuer()
    async with serve(issuer.handle, serving_context(issuer.authority)) as issuer.url:
        yield issuer


async def test_the_oidc_provider_renews_on_expiry_with_the_latest_refresh_token(
    with_provider, issuer, token_for, clock
):
    rest = with_provider("oidc", issuer.settings(**{"id-token": token_for("first"), "client-secret": "pass"}))
    assert await whoami(rest) == "first"
    assert issuer.seen == []
    # A ServiceAccount's token is a JWT that lasts an hour, so from here on each one has expired on our clock.
    await clock.advance(7200)
    for name, reply in [("second", {"refresh_token": "next"}), ("third", {}), ("fourth", {})]:
        issuer.replies.append(reply | {"id_token": token_for(name)})
        assert await whoami(rest) == name
    assert [form["refresh_token"] for form in issuer.seen] == [SECRET, "next", "next"]
    assert issuer.seen[0]["auth"] == f"Basic {base64.b64encode(b'app:pass').decode()}"


async def test_a_public_oidc_client_renews_on_a_401(with_provider, issuer, control_plane, tmp_path):
    issuer.authority.cert_pem.write_to_path(tmp_path / "idp.crt")
    issuer.replies.append({"id_token": control_plane.token})
    more = {"id-token": "revoked", "idp-certificate-authority-data": "", "idp-certificate-authority": "idp.crt"}
    assert await whoami(with_provider("oidc", issuer.settings(**more))) == "admin"
    assert issuer.seen == [{"grant_type": "refresh_token", "refresh_token": SECRET, "client_id": "app", "auth": None}]


@pytest.mark.parametrize(
    ("more", "cause", "sent"),
    [
        ({"idp-certificate-authority-data": ""}, "Certificate", 0),
        ({"client-id": ""}, "has no client-id", 0),
        ({"refresh-token": ""}, "has no id-token and no refresh-token", 0),
        ({}, "the issuer answered 400", 1),
    ],
)
async def test_a_refresh_token_reaches_only_a_trusted_issuer_and_no_error(with_provider, issuer, more, cause, sent):
    with pytest.raises(ConfigError, match=cause) as caught:
        await whoami(with_provider("oidc", issuer.settings(**more)))
    assert SECRET not in str(caught.value)
    assert len(issuer.seen) == sent


@pytest.fixture
def keyboard():
    """Makes standard input a terminal, and gives the descriptor to type into."""
    (keys, terminal), original = os.openpty(), os.dup(0)
    os.dup2(terminal, 0)
    yield keys
    os.dup2(original, 0)
    for descriptor in (keys, terminal, original):
        os.close(descriptor)


@pytest.mark.parametrize("mode", [None, "IfAvailable", "Always"])
async def test_a_plugin_gets_the_terminal_for_as_long_as_it_needs(
    with_exec, program, control_plane, clock, keyboard, tmp_path, mode
):
    program.script('echo "$KUBERNETES_EXEC_INFO" > "$HERE/info"; read word && [ "$word" = yes ] && cat "$HERE/output"')
    program.issues(token=control_plane.token)
    request = asyncio.create_task(whoami(with_exec(interactiveMode=mode)))
    await eventually(lambda: program.runs)
    await clock.advance(3600)
    os.write(keyboard, b"yes\n")
    assert await request == "admin"
    assert json.loads((tmp_path / "info").read_text())["spec"] == {"interactive": True}


async def test_a_plugin_that_never_wants_the_terminal_does_not_get_it(with_exec, program, control_plane, keyboard):
    program.script('[ -t 0 ] || cat "$HERE/output"')
    program.issues(token=control_plane.token)
    assert await whoami(with_exec(interactiveMode="Never")) == "admin"


async def test_a_plugin_that_always_needs_a_terminal_is_not_run_without_one(with_exec, program, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    with pytest.raises(ConfigError, match="needs a terminal"):
        await whoami(with_exec(interactiveMode="Always"))
    assert not program.runs
