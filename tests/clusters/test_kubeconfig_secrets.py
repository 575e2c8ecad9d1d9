import base64
import dataclasses
import json
from functools import partial

import pytest

from ctrlrt import Config, ConfigError, Error, KubeconfigSecrets, Manager, WiringError
from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._clusters.member import member_internals
from ctrlrt.api.core.v1 import Event, Namespace, Secret
from ctrlrt.testing import eventually
from tests.http.servers import SECRET
from tests.scaffold.test_rbac import roles

LABEL = "example.com/member"
EVENTS = {"events": "create patch"}


@pytest.fixture
def kubeconfig(control_plane):
    return control_plane.kubeconfig.read_text()


@pytest.fixture
def put(client, namespace, kubeconfig):
    async def put(name, data=None, namespace=namespace, **metadata):
        metadata = {"name": name, "namespace": namespace, "labels": {LABEL: "yes"}} | metadata
        data = {"kubeconfig": kubeconfig} if data is None else data
        return await client.create(Secret(metadata=metadata, string_data=data))

    return put


@pytest.fixture
async def other(client, namespace):
    return (await client.create(Namespace(metadata={"name": f"{namespace}-other"}))).metadata.name


@pytest.fixture
def run(start):
    """Starts a manager, and gives it and its members."""

    async def run(provider=None, **options):
        fleets = []

        def setup(manager):
            fleets.append(manager.clusters(provider or KubeconfigSecrets(labels=LABEL)))

        return await start(setup, **options), *fleets

    return run


def names(members):
    return [member.name.partition("/")[2] for member in members]


def with_user(kubeconfig, **user):
    return json.dumps(json.loads(kubeconfig) | {"users": [{"name": "ctrlrt", "user": user}]})


async def test_members_join_change_and_leave_with_their_secrets(run, put, client, namespace, other, kubeconfig):
    a = await put("a")
    await put("unlabelled", labels={})
    await put("elsewhere", namespace=other)
    _, members = await run(under_role=True)
    assert [member.name for member in members] == [f"{namespace}/a"]
    first = members[f"{namespace}/a"]
    assert await first.api_reader.get(Namespace, namespace)

    b = await put("b", {"value": kubeconfig})
    await eventually(lambda: names(members) == ["a", "b"])

    a.metadata.labels["region"] = "west"
    a.string_data = {"kubeconfig": f"# Saved again\r\n{kubeconfig}", "value": kubeconfig}
    await client.patch(a)
    assert await eventually(lambda: members.select("region=west")) == [first]

    a.string_data = dict.fromkeys(["kubeconfig", "value"], with_user(kubeconfig, token="next"))
    await client.patch(a)
    await eventually(lambda: members[first.name].config.token == "next")

    del a.metadata.labels[LABEL]
    await client.patch(a)
    await client.delete(b)
    await eventually(lambda: not members)


async def test_a_bad_secret_is_a_member_that_says_why(run, put, client, namespace, kubeconfig, capsys):
    good = with_user(kubeconfig, token=SECRET)
    bad = {
        "no key kubeconfig or value": {"config": good},
        "is empty": {"value": ""},
        "differ": {"kubeconfig": kubeconfig, "value": good},
        "if it is base64, decode it": {"value": base64.b64encode(good.encode()).decode()},
        "sets tokenFile": {"value": with_user(kubeconfig, tokenFile=SECRET)},
        "has an exec plugin": {"value": with_user(kubeconfig, exec={"command": SECRET})},
    }
    for number, data in enumerate(bad.values()):
        await put(f"bad-{number}", data)
    await put("good")
    _, members = await run(under_role=True)
    *refused, healthy = members
    assert await healthy.api_reader.get(Namespace, namespace)

    async def events_of(member):
        events = await client.list(Event, namespace=namespace)
        return " ".join(each.message for each in events if f"{namespace}/{each.involved_object.name}" == member.name)

    for cause, member in zip(bad, refused, strict=True):
        assert cause in str(member.problem)
        with pytest.raises(Error, match=cause):
            await member.client.find(Namespace, namespace)
        message = await eventually(partial(events_of, member))
        assert cause in message
        assert SECRET not in f"{member.problem} {message}"
    assert SECRET not in "".join(capsys.readouterr())


async def test_a_key_that_is_no_key_shows_at_the_first_connection(run, put, namespace, kubeconfig):
    pair = dict.fromkeys(["client-certificate-data", "client-key-data"], base64.b64encode(SECRET.encode()).decode())
    await put("a", {"value": with_user(kubeconfig, **pair)})
    _, [member] = await run()
    with pytest.raises(Error, match="matching pair in PEM"):
        await member.api_reader.get(Namespace, namespace)
    assert "matching pair in PEM" in str(await eventually(lambda: member.problem))


async def test_what_the_author_allows_is_used(run, put, namespace, kubeconfig, token_for, tmp_path):
    (file := tmp_path / "token").write_text(token_for("member"))
    await put("a", {"value": with_user(kubeconfig, tokenFile=str(file))})
    _, [member] = await run(KubeconfigSecrets(labels=LABEL, allow_fields=["tokenFile"]))
    with pytest.raises(Error, match=f"serviceaccount:{namespace}:member"):
        await member.api_reader.get(Namespace, namespace)


async def test_it_keeps_little_and_hides_nothing_from_other_readers(run, put, namespace, kubeconfig):
    secret = await put("a", {"value": kubeconfig, "unrelated": "a"}, annotations={"last-applied": SECRET})
    await put("unlabelled", labels={})
    manager, [member] = await run()
    source = member_internals(member).given.source
    assert (type(source), source.metadata.uid) == (Secret, secret.metadata.uid)
    assert not (source.data or source.metadata.annotations)
    [informer] = cluster_internals(manager.cluster).informers
    [entry] = informer.partition(namespace).store.entries()
    assert b"unrelated" not in entry.raw
    assert b"last-applied" not in entry.raw

    assert len(await manager.client.list(Secret)) == 2
    assert (await manager.client.get(Secret, "a", namespace=namespace)).data.keys() == {"value", "unrelated"}


async def test_two_providers_have_a_selection_each(manager, put):
    await put("a")
    await put("b", labels={"other": "yes"})
    fleets = [manager.clusters(KubeconfigSecrets(labels=labels)) for labels in (LABEL, "other")]
    async with manager:
        assert [names(members) for members in fleets] == [["a"], ["b"]]


async def test_only_a_changed_kubeconfig_is_parsed_again(run, put, client, monkeypatch):
    secrets = [await put(f"m-{number:03}", {"value": "broken"}) for number in range(200)]
    parsed = []

    def refuse(text, **_):
        parsed.append(text)
        raise ConfigError(text.decode())

    monkeypatch.setattr(Config, "from_untrusted", refuse)
    _, members = await run()
    before = list(members)
    for secret in secrets[:20]:
        secret.metadata.labels["region"] = "west"
        await client.patch(secret)
    secrets[-1].string_data = {"value": "edited"}
    await client.patch(secrets[-1])
    await eventually(lambda: "edited" in str(members[before[-1].name].problem))
    assert parsed == [b"broken"] * 200 + [b"edited"]
    assert list(members)[:-1] == before[:-1]
    assert len(members.select("region=west")) == 20


async def test_it_follows_a_namespace_selector(run, put, client, namespace, other):
    await put("a", namespace=other)
    _, members = await run(namespaces=[], namespace_selector={"tenant": namespace}, under_role=True)
    assert not members
    selected = await client.get(Namespace, other)
    selected.metadata.labels["tenant"] = namespace
    await client.patch(selected)
    await eventually(lambda: names(members) == ["a"])
    del selected.metadata.labels["tenant"]
    await client.patch(selected)
    await eventually(lambda: not members)


async def test_its_own_namespaces_replace_the_managers(run, put, client, other):
    await put("a")
    await put("b", {"value": "broken"}, namespace=other)
    _, members = await run(KubeconfigSecrets(labels=LABEL, namespaces=[other]), under_role=True)
    assert names(members) == ["b"]
    await eventually(lambda: client.list(Event, namespace=other))


@pytest.mark.parametrize(
    ("managers", "own", "where"), [([], None, ""), (["a"], None, "a"), (["a"], ["b"], "b"), ([], ["b"], "b")]
)
def test_the_role_has_no_more_than_it_needs(managers, own, where):
    manager = Manager(namespaces=managers)
    manager.clusters(KubeconfigSecrets(labels=LABEL, namespaces=own))
    assert roles(manager) == {where: {"secrets": "list watch", **EVENTS}}


def test_the_role_keeps_other_rights_to_secrets_as_they_were():
    manager = Manager(namespaces=["a"])
    manager.clusters(KubeconfigSecrets(labels=LABEL, namespaces=["b"]))
    manager.permissions(Secret, verbs=["watch", "delete"])
    assert roles(manager) == {"a": {"secrets": "delete watch", **EVENTS}, "b": {"secrets": "list watch", **EVENTS}}


async def test_a_forbidden_namespace_hides_no_other(run, put, proxy, namespace, other):
    await put("a")
    await put("b", namespace=other)
    with proxy.when("GET", f"*/{other}/secrets").answer(403):
        _, members = await run(config=Config.load(proxy.kubeconfig), namespaces=[namespace, other])
        assert names(members) == ["a"]
    await eventually(lambda: len(members) == 2)


@pytest.mark.parametrize("selecting", [False, True])
async def test_a_manager_that_may_not_list_the_secrets_does_not_start(config, namespace, account, selecting):
    account.grant(apiGroups=[""], resources=["namespaces"], verbs=["list", "watch"])
    caller = dataclasses.replace(config, impersonate_user=f"system:serviceaccount:{namespace}:caller")
    where = {"namespace_selector": {"kubernetes.io/metadata.name": namespace}} if selecting else {}
    manager = Manager(caller, cache_sync_timeout=2, **where)
    manager.clusters(KubeconfigSecrets(labels=LABEL))
    with pytest.raises(Error, match="secrets is forbidden"):
        async with manager:
            pass


@pytest.mark.parametrize("status", [403, 500])
async def test_members_stay_while_the_watch_fails(run, put, client, proxy, status):
    await put("a")
    gone = await put("b")
    _, members = await run(config=Config.load(proxy.kubeconfig))
    before, asked = list(members), len(proxy.seen("GET", "*/secrets"))
    with proxy.when("GET", "*/secrets").answer(status):
        proxy.reset_connections()
        await client.delete(gone)
        await eventually(lambda: len(proxy.seen("GET", "*/secrets")) >= asked + 2)
        assert list(members) == before
    await eventually(lambda: list(members) == before[:1])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"labels": ""}, "every Secret"),
        ({"labels": {}}, "every Secret"),
        ({"namespaces": []}, "namespaces is empty"),
        ({"namespaces": "fleet"}, "list of names"),
        ({"allow_fields": ["token-file"]}, "choose from .*tokenFile"),
    ],
)
def test_mistakes_are_refused_at_once(arguments, cause):
    with pytest.raises(WiringError, match=cause):
        KubeconfigSecrets(**{"labels": LABEL} | arguments)
