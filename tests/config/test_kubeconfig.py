"""Loading only: nothing here opens a connection."""

import copy
import json
import os
import traceback

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from ctrlrt import Config, ConfigError
from ctrlrt._config.urls import proxy_for
from tests.http.servers import SECRET

SERVER = "https://127.0.0.1:6443"


def document(name="one", cluster=None, user=None):
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": SERVER, **(cluster or {})}}],
        "users": [{"name": name, "user": {"token": SECRET} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": name}}],
    }


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    text = yaml.safe_dump(content) if isinstance(content, dict) else content
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def refusal(*arguments):
    with pytest.raises(ConfigError) as caught:
        Config.load(*arguments)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


TEXT = yaml.safe_dump(document())
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.encode("utf-8-sig"), id="BOM"),
        pytest.param(TEXT.encode("utf-16"), id="UTF-16"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TEXT.replace("\n", " \t\n"), id="trailing tabs"),
        pytest.param(TEXT.replace("token: ", "token:\t"), id="a tab after a colon"),
        pytest.param(json.dumps(document(), indent="\t").encode("utf-8-sig"), id="JSON"),
        pytest.param(f"# comment\n---\n{TEXT}---\n", id="document markers"),
        pytest.param(TEXT + "preferences:\nextensions:\nfuture: 2030-13-45\n", id="unknown fields"),
        pytest.param(document(user={"token": SECRET, "exec": None, "client-key-data": ""}), id="empty fields"),
    ],
)
def test_every_way_of_saving_it_gives_the_same(tmp_path, content):
    assert Config.load(write(tmp_path / "config", content)) == Config(server=SERVER, namespace="one", token=SECRET)


@pytest.mark.parametrize("users", [None, [], [{"name": "one", "user": None}], [{"name": "one", "user": {"exec": {}}}]])
def test_an_empty_user_section_is_anonymous(tmp_path, users):
    assert Config.load(write(tmp_path / "config", document() | {"users": users})) == Config(
        server=SERVER, namespace="one"
    )


def test_in_merged_files_the_first_value_wins_and_paths_start_from_their_own_file(tmp_path, monkeypatch):
    first = document(cluster={"certificate-authority": "ca.crt"}) | {"users": None}
    second = document("two")
    second["clusters"].append({"name": "one", "cluster": {"server": "https://127.0.0.1:1"}})
    second["users"].append({"name": "one", "user": {"tokenFile": "token"}})
    files = [write(tmp_path / "empty", ""), tmp_path / "missing", "", write(tmp_path / "a/config", first)]
    write(tmp_path / "b/config", second)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [*files, "b/config"])))
    ca_file, token_file = write(tmp_path / "a/ca.crt", "ca"), write(tmp_path / "b/token", "token")
    assert Config.load() == Config(server=SERVER, namespace="one", ca_file=ca_file, token_file=token_file)
    assert Config.load(context="two") == Config(server=SERVER, namespace="two", token=SECRET)
    assert "no context 'three'; add it or name another (its contexts: one, two)" in refusal(None, "three")


def test_the_order_of_sources(tmp_path, monkeypatch, service_account):
    assert "no cluster is configured" in refusal()
    write(tmp_path / ".kube/config", document("home"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    assert Config.load().namespace == "home"
    write(service_account / "token", "token")
    write(service_account / "namespace", "pod\n")
    assert (Config.load().namespace, Config.load().server) == ("pod", "https://[::1]:6443")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "listed"))
    assert "KUBECONFIG names no file that exists" in refusal()
    write(tmp_path / "listed", document("listed"))
    assert Config.load().namespace == "listed"
    assert "cannot read the kubeconfig" in refusal("~/given")
    write(tmp_path / "given", document("given"))
    assert Config.load("~/given").namespace == "given"


def test_outside_a_pod_in_cluster_says_so(service_account):
    with pytest.raises(ConfigError, match="this is not a pod"):
        Config.in_cluster()


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BAD = {
    "no current-context": "",
    "not valid YAML or JSON (line 2: ": f"a: b\ntoken: {SECRET}: [",
    "not valid YAML": f"token: !!int {SECRET}",
    "one piece of text": f"just {SECRET}",
    "$.users[0].user.token": document(user={"token": [SECRET]}),
    "not UTF-8": b"token: \xff\xfe" + SECRET.encode(),
    "nested more than 128": "[" * 100_000,
    "expands to more than": BOMB,
    "contains its own alias": "a: &a [*a]",
    "larger than 4 MiB": "#" * (5 << 20),
    "no cluster 'one'": document() | {"clusters": []},
    "no user 'one'": document() | {"users": [{"name": "other"}]},
    "user 'one' twice": document() | {"users": [{"name": "one"}] * 2},
    "has no server": document(cluster={"server": ""}),
    "not an HTTP URL": document(cluster={"server": f"ftp://{SECRET}"}),
    "holds a user name or password": document(cluster={"server": f"https://me:{SECRET}@127.0.0.1"}),
    "SOCKS is not supported": document(cluster={"proxy-url": f"socks5://me:{SECRET}@127.0.0.1"}),
    "tls-server-name": document(cluster={"tls-server-name": "a..b"}),
    "insecure-skip-tls-verify": document(
        cluster={"certificate-authority-data": "YQ==", "insecure-skip-tls-verify": True}
    ),
    "cannot read the certificate-authority": document(cluster={"certificate-authority": "missing.crt"}),
    "client-key-data is not base64": document(user={"client-key-data": SECRET}),
    "looks like contents": document(user={"client-key": f"-----BEGIN {SECRET}"}),
    "go together": document(user={"client-key-data": "YQ=="}),
    "both a token and a username": document(user={"token": SECRET, "username": "me"}),
    "without a user": document(user={"as-groups": ["g"]}),
    "no command": document(user={"exec": EXEC | {"command": ""}}),
    "exec.apiVersion": document(user={"exec": EXEC | {"apiVersion": "v1"}}),
    "interactiveMode must be": document(user={"exec": EXEC | {"interactiveMode": "Sometimes"}}),
    "'azure' is not supported": document(user={"auth-provider": {"name": "azure"}}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_briefly_by_name_and_cause_without_its_values(tmp_path, cause):
    path = write(tmp_path / "config", BAD[cause])
    message = refusal(path)
    assert cause in message
    assert str(path) in message
    assert len(message.replace(str(tmp_path), "")) < 250


def test_a_folder_is_not_a_kubeconfig(tmp_path):
    assert "Is a directory" in refusal(tmp_path)


def test_credentials_are_kept_off_plain_http_and_out_of_repr(tmp_path):
    assert Config.load(write(tmp_path / "config", document(cluster={"server": "http://a.invalid"}))).token is None
    config = Config.load(write(tmp_path / "config", document(cluster={"server": "http://127.0.0.1:8001"})))
    assert config.token == SECRET
    assert SECRET not in repr(config)


FULL = document(
    cluster={"certificate-authority-data": "YQ==", "tls-server-name": "a", "proxy-url": "http://127.0.0.1:1"},
    user={"as": "me", "as-groups": ["g"], "as-user-extra": {"k": ["v"]}, "password": SECRET}
    | {"exec": EXEC | {"args": [SECRET], "env": [{"name": "A", "value": SECRET}], "provideClusterInfo": True}},
)
odd_text = st.text() | st.text("htps:/[]@.%1a\x00\ud800 ") | st.text(":[]%@.1a").map("https://".__add__)
odd_values = st.recursive(
    st.none() | st.booleans() | st.integers() | odd_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "token"]), inner),
    max_leaves=3,
)


def slots(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def loads_or_is_refused(folder, content):
    path = write(folder / "fuzzed", content)
    try:
        assert Config.load(path).server.startswith(("http://", "https://"))
    except ConfigError as error:
        assert str(path) in str(error)
        assert SECRET not in str(error)


@settings(max_examples=300)
@given(index=st.sampled_from(range(len(list(slots(FULL))))), value=odd_text | odd_values)
def test_any_value_in_any_field_loads_or_is_refused(tmp_path_factory, index, value):
    content = copy.deepcopy(FULL)
    node, key = list(slots(content))[index]
    node[key] = value
    loads_or_is_refused(tmp_path_factory.getbasetemp(), json.dumps(content))


@settings(max_examples=200)
@given(start=st.integers(0, len(TEXT)), cut=st.integers(0, 9), data=st.binary() | st.text("&*!|>[]{}:,-?'\"\t\n a"))
def test_any_damage_to_the_text_loads_or_is_refused(tmp_path_factory, start, cut, data):
    inserted = data if isinstance(data, bytes) else data.encode()
    loads_or_is_refused(tmp_path_factory.getbasetemp(), TEXT[:start].encode() + inserted + TEXT[start + cut :].encode())


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied_rest"),
    [
        ("https://api.a.invalid", "", True),
        ("http://api.a.invalid", "", False),
        ("https://127.0.0.1", "", False),
        ("https://api.a.invalid", "*", False),
        ("https://api.a.invalid", "b.invalid, A.invalid", False),
        ("https://a.invalid", ".a.invalid", True),
        ("https://aa.invalid", "a.invalid", True),
        ("https://a.invalid:6443", "a.invalid:6443", False),
        ("https://a.invalid:6443", "a.invalid:443", True),
        ("https://192.0.2.1", "192.0.2.0/24", False),
        ("https://192.0.2.1", "192.0.2.128/25", True),
    ],
)
def test_proxy_variables_are_read_as_go_reads_them(monkeypatch, server, no_proxy, proxied_rest):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(URL(server), None) == (URL("http://127.0.0.1:3128") if proxied_rest else None)
    assert proxy_for(URL(server), "") is None


def test_upper_case_proxy_variables_win_unless_empty(monkeypatch):
    variables = {"HTTPS_PROXY": "127.0.0.1:1", "https_proxy": "127.0.0.1:2", "NO_PROXY": "a.invalid", "no_proxy": "*"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(URL("https://api.invalid"), None).port == 1
    monkeypatch.setenv("HTTPS_PROXY", "")
    assert proxy_for(URL("https://api.invalid"), None).port == 2


def test_binary_values_are_read_as_text(tmp_path):
    content = document(cluster={"certificate-authority-data": b"UEVN"}, user={"token": SECRET.encode()})
    config = Config.load(write(tmp_path / "config", content))
    assert (config.ca_data, config.token) == (b"PEM", SECRET)


def test_compression_can_be_disabled(tmp_path):
    assert Config.load(write(tmp_path / "config", document(cluster={"disable-compression": True}))).disable_compression
