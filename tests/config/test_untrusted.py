"""Loading only: nothing here opens a connection."""

import base64
import json
import traceback

import pytest
import yaml

from ctrlrt import Clock, Config, ConfigError, WiringError
from ctrlrt._config.kubeconfig_format import ClusterSection, UserSection
from ctrlrt.testing._kubeconfig import embedded
from tests.config.test_kubeconfig import BOMB, EXEC, SERVER, TEXT, document
from tests.http.servers import SECRET

OIDC = {"name": "oidc", "config": {"id-token": SECRET}}
PAIR = {"client-certificate-data": "YQ==", "client-key-data": "YQ=="}


def load(content, **allowed):
    return Config.from_untrusted(yaml.safe_dump(content) if isinstance(content, dict) else content, **allowed)


def refusal(content, **allowed):
    with pytest.raises(ConfigError) as caught:
        load(content, **allowed)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        json.dumps(document(), indent="\t"),
        document() | {"users": [*document()["users"], {"name": "unused", "user": {"exec": EXEC}}]},
    ],
    ids=["BOM", "UTF-16", "CRLF", "JSON", "another context's plugin"],
)
def test_however_it_was_saved_the_config_is_the_same(content):
    assert load(content) == Config(server=SERVER, namespace="one", token=SECRET)


def guarded(path):
    """A kubeconfig for each field, and what else must be allowed for it."""
    provider = {"name": "oidc", "config": {"idp-certificate-authority": path}}
    return {
        "certificate-authority": (document(cluster={"certificate-authority": path}), []),
        "client-certificate": (document(user={"client-certificate": path, "client-key-data": "YQ=="}), []),
        "client-key": (document(user={"client-key": path, "client-certificate-data": "YQ=="}), []),
        "tokenFile": (document(user={"tokenFile": path}), []),
        "auth-provider": (document(user={"auth-provider": OIDC}), []),
        "idp-certificate-authority": (document(user={"auth-provider": provider}), ["auth-provider"]),
        "env": (document(user={"exec": EXEC | {"env": [{"name": "PATH", "value": path}]}}), []),
        "proxy-url": (document(cluster={"proxy-url": f"http://me:{SECRET}@127.0.0.1:3128"}), []),
        "insecure-skip-tls-verify": (document(cluster={"insecure-skip-tls-verify": True}), []),
    }


@pytest.mark.parametrize("field", guarded(""))
def test_a_field_is_refused_unread_until_it_is_allowed_by_name(field, tmp_path, monkeypatch):
    (path := tmp_path / SECRET).write_text("a")
    content, needed = guarded(str(path))[field]
    with monkeypatch.context() as patch:
        patch.setattr("ctrlrt._config.kubeconfig.read_file", lambda *_: pytest.fail("a file was read"))
        message = refusal(content, allow_commands=["login"], allow_fields=guarded("").keys() - {field})
    assert f"sets {field}," in message
    assert f"add {field} to allow_fields" in message
    first, second = (load(content, allow_commands=["login"], allow_fields=[field, *needed]) for _ in range(2))
    assert first == second != load(document(user={}))


def test_each_field_that_the_loader_reads_has_been_judged():
    harmless = {
        "server", "certificate-authority-data", "tls-server-name", "disable-compression", "extensions",
        "token", "username", "password", *PAIR, "as", "as-uid", "as-groups", "as-user-extra",
    }  # fmt: skip
    read = {*ClusterSection.__struct_encode_fields__, *UserSection.__struct_encode_fields__}
    assert read - harmless - guarded("").keys() == {"exec"}


async def test_only_a_named_command_runs_and_it_gets_no_terminal(tmp_path, monkeypatch):
    reply = json.dumps({"apiVersion": EXEC["apiVersion"], "status": {"token": "issued"}})
    (program := tmp_path / "login").write_text(f"#!/bin/sh\necho $KUBERNETES_EXEC_INFO > $0.ran\necho '{reply}'\n")
    program.chmod(0o755)
    content = document(user={"exec": EXEC | {"command": str(program), "interactiveMode": "Always"}})
    assert "allow_commands" in refusal(content)
    assert "allow_commands" in refusal(content, allow_commands=["login"])
    assert not (ran := tmp_path / "login.ran").exists()

    monkeypatch.setattr("os.isatty", lambda _: True)
    plugin = load(content, allow_commands=[str(program)]).plugin
    assert (await plugin.issue(Clock(), rejected=False)).authorization == "Bearer issued"
    assert json.loads(ran.read_text())["spec"] == {"interactive": False}


def test_an_allowed_auth_provider_runs_only_named_commands():
    content = document(user={"auth-provider": {"name": "gcp", "config": {"cmd-path": SECRET}}})
    assert "allow_commands" in refusal(content, allow_fields=["auth-provider"])
    assert load(content, allow_fields=["auth-provider"], allow_commands=[SECRET]).plugin
    unknown = document(user={"auth-provider": {"name": SECRET}})
    assert "not supported" in refusal(unknown, allow_fields=["auth-provider"])


NAMED = document(SECRET)
LONG_NAME = "".join(map(chr, range(0x4E00, 0x9000)))
BAD = {
    "has no clusters": "",
    "if it is base64, decode it": base64.encodebytes(TEXT.encode()),
    "not valid YAML or JSON (line 1": f"token: {SECRET}: a",
    "wrong type": document(user={"as-user-extra": {SECRET: SECRET}}),
    "larger than 1 MiB": TEXT + "#" * (1 << 20),
    "more than 32 levels": "[" * 100_000,
    "more than 20,000 values": "- a\n" * 20_001,
    "expands to more than": BOMB,
    "no current-context": NAMED | {"current-context": ""},
    "lacks the context": NAMED | {"contexts": document()["contexts"]},
    "lacks the cluster": NAMED | {"clusters": document()["clusters"]},
    "lacks the user": NAMED | {"users": []},
    "twice": NAMED | {"users": NAMED["users"] * 2},
    "has no server": document(SECRET, cluster={"server": ""}),
    "does not use HTTPS": document(cluster={"server": "http://127.0.0.1:8001"}),
    "not an HTTP URL": document(cluster={"server": f"https://{LONG_NAME}"}),
    "not a host name": document(cluster={"tls-server-name": LONG_NAME}),
    "has an exec plugin": document(user={"token": SECRET, "exec": EXEC | {"command": SECRET}}),
    "token was blanked out": document(user={"token": "REDACTED"}),
    "authority-data was blanked out": document(cluster={"certificate-authority-data": "DATA+OMITTED"}),
    "token has a line break": document(user={"token": f"{SECRET}\r\nImpersonate-User: admin"}),
    "as has a line break": document(user={"as": f"{SECRET}\n"}),
    "as-user-extra has a line break": document(user={"as": "a", "as-user-extra": {SECRET: ["a\nb"]}}),
    "encrypted key": document(user=PAIR | {"client-key-data": embedded(b"-----BEGIN ENCRYPTED PRIVATE KEY-----")}),
    "larger than 16 KiB": document(user=PAIR | {"client-key-data": embedded(b"a" * 20_000)}),
    "more than 32 certificates": document(cluster={"certificate-authority-data": embedded(b"-----BE\xffGIN\n" * 33)}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_kubeconfig_is_refused_with_its_cause_and_a_remedy_but_none_of_its_text(cause):
    problem, _, remedy = refusal(BAD[cause]).partition("; ")
    assert cause in f"{problem}; {remedy}"
    assert remedy


def test_without_credentials_it_gets_none_of_the_pods(service_account, monkeypatch):
    (service_account / "token").write_text(SECRET)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    assert load(document(user={})) == Config(server=SERVER, namespace="one")
    assert "has no clusters" in refusal("")


@pytest.mark.parametrize(
    "allowed",
    [{"allow_commands": "aws"}, {"allow_commands": True}, {"allow_commands": [""]}, {"allow_fields": ["exec"]}],
)
def test_a_mistaken_exception_is_the_authors_error(allowed):
    with pytest.raises(WiringError, match="allow_commands"):
        load(TEXT, **allowed)
