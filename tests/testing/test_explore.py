"""The engine of `explore`. Whether it finds operators' bugs is the zoo's matter."""

import secrets
import traceback
from collections import defaultdict

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import ClusterRole
from ctrlrt.testing import Explorer, eventually


class Note(ctrlrt.Resource, api_version="explore.example.com/v1"):
    spec: dict[str, str] = {}


def operator(act, workers=1):
    def setup(manager):
        async def reconcile(key):
            note = await manager.client.find(Note, key)
            return note and await act(manager, note)

        manager.crds(Note)
        manager.controller(Note, workers=workers).owns(ConfigMap).complete(reconcile)

    return setup


def beside(note):
    return ObjectMeta(name=note.metadata.name, namespace=note.metadata.namespace)


async def copy(manager, note):
    await manager.client.ensure(ConfigMap(metadata=beside(note), data=note.spec), owner=note)


async def create(client, namespace):
    await client.create(Note(metadata=ObjectMeta(name="a", namespace=namespace), spec={"text": "one"}))


async def edit(client, namespace):
    await client.patch(await client.get(Note, "a", namespace=namespace), {"spec": {"text": "two"}}, guarded=False)


async def test_a_spent_budget_leaves_runs_out_and_says_so(explore, request):
    report = await explore(operator(copy), create, edit, budget=0)
    assert report.ran and "delete:configmaps/a" in report.left_out
    assert len({name.partition(":")[0] for name in report.ran}) == len(report.ran)
    assert f"left out {len(report.left_out)} disturbed" in dict(request.node.user_properties)["explore"]


async def test_a_crash_runs_no_finally_block_and_wires_afresh(explore):
    managers, unwound = defaultdict(set), defaultdict(list)

    async def act(manager, note):
        namespace = note.metadata.namespace
        managers[namespace].add(manager)
        try:
            await copy(manager, note)
        except BaseException:
            unwound[namespace].append(1)
            raise

    report = await explore(operator(act), create, observe=lambda namespace: len(unwound[namespace]), only=["crash-*"])
    assert sorted(report.ran) == ["crash-after:1:patch:configmaps/a", "crash-before:1:patch:configmaps/a"]
    assert [len(each) for each in managers.values()] == [1, 1, 2, 2]


async def test_only_a_guarded_write_gets_a_conflict_and_the_server_gives_it(explore):
    conflicts = []

    async def act(manager, note):
        await copy(manager, note)
        note.metadata.labels["seen"] = "yes"
        try:
            await manager.client.patch(note)
        except ctrlrt.errors.Conflict as error:
            conflicts.append(error.message)  # The other writer's event wakes the key again.

    assert (await explore(operator(act), create, only=["conflict"])).ran == ["conflict:1:patch:notes/a"]
    assert len(conflicts) == 1 and "the object has been modified" in conflicts[0]


async def test_concurrent_writes_and_generated_names_are_found_again(explore):
    async def act(manager, note):
        metadata = ObjectMeta(name=note.metadata.uid, namespace=note.metadata.namespace)
        await manager.client.ensure(ConfigMap(metadata=metadata), owner=note)
        await copy(manager, note)

    async def create_two(client, namespace):
        for name in "ab":
            await client.create(Note(metadata=ObjectMeta(name=name, namespace=namespace)))

    report = await explore(operator(act, workers=2), create_two, only=["lost-reply"])
    assert sorted(name.partition("/")[2] for name in report.ran) == ["GENERATED", "GENERATED:2", "a", "b"]


async def test_requeues_are_skipped_on_the_managers_clock(explore):
    async def act(manager, note):
        if (manager.clock.now() - note.metadata.creation_timestamp).total_seconds() < 150:
            await manager.client.ensure(Secret(metadata=beside(note), string_data={"at": str(manager.clock.now())}))
            return ctrlrt.Result(requeue_after=50)
        return await copy(manager, note)

    assert (await explore(operator(act), create, only=["delete:configmaps/*"])).ran == ["delete:configmaps/a"]


async def test_a_reconcile_may_fail_until_a_later_step_but_not_at_the_end(explore):
    async def act(manager, note):
        await manager.api_reader.get(Secret, "a", namespace=note.metadata.namespace)
        await copy(manager, note)

    async def mend(client, namespace):
        await client.create(Secret(metadata=ObjectMeta(name="a", namespace=namespace)))

    assert (await explore(operator(act), create, mend, only=["down:2"])).ran == ["down:2"]
    with pytest.raises(AssertionError, match=r"without any disturbance.*keeps failing"):
        await explore(operator(act), create)


async def test_a_faulty_step_is_reported_plainly(explore):
    def plain(client, namespace):
        pass

    async def failing(client, namespace):
        raise LookupError from OSError("the cause")

    with pytest.raises(TypeError, match="The step plain must be an `async def"):
        await explore(operator(copy), plain)
    with pytest.raises(LookupError) as failure:
        await explore(operator(copy), failing)
    assert str(failure.value.__cause__) == "the cause"
    with pytest.raises(ZeroDivisionError) as failure:
        await explore(operator(copy), create, observe=lambda namespace: 1 / 0)
    assert "ExceptionGroup" not in "".join(traceback.format_exception(failure.value))


async def test_writes_that_never_stop_are_reported(explore):
    async def act(manager, note):
        await manager.client.ensure(ConfigMap(metadata=beside(note), data={"x": secrets.token_hex()}), owner=note)

    with pytest.raises(AssertionError, match=r"never stop.*patch configmaps/a"):
        await explore(operator(act), create)


async def test_a_step_that_needs_the_operator_is_no_alarm(explore):
    async def read_the_copy(client, namespace):
        await client.get(ConfigMap, "a", namespace=namespace)

    async def create_and_wait(client, namespace):
        await create(client, namespace)
        await eventually(lambda: client.find(ConfigMap, "a", namespace=namespace))

    with pytest.raises(AssertionError, match=r"nothing was tested:\s+last-spec: the step read_the_copy needs"):
        await explore(operator(copy), create, read_the_copy, only=["last-spec"])
    report = await explore(operator(copy), create, read_the_copy, only=["last-spec", "restart"])
    assert report.ran == ["restart"] and "read_the_copy needs the operator" in report.never_struck["last-spec"]
    assert (await explore(operator(copy), create_and_wait, only=["down"])).ran == ["down:1"]


async def test_runs_that_share_objects_take_turns_and_clean_up(explore, client):
    shared = await client.create(ConfigMap(metadata=ObjectMeta(name="explored", namespace="default"), data={"a": "b"}))

    async def act(manager, note):
        await manager.client.ensure(ClusterRole(metadata=ObjectMeta(name="explored", labels=note.spec)))

    async def share(client, namespace):
        await client.create(Namespace(metadata=ObjectMeta(name="explored")))
        await client.create(Secret(metadata=ObjectMeta(name="a", namespace="explored")))
        found = await client.get(ConfigMap, "explored", namespace="default")
        await client.patch(found, {"data": {"a": found.data["a"] + "c"}})

    assert len((await explore(operator(act), share, create, only=["crash-*"])).ran) == 2
    assert await client.find(ClusterRole, "explored") is None
    assert (await client.get(ConfigMap, "explored", namespace="default")).data == {"a": "b"}
    await client.delete(shared)


async def test_what_others_made_outside_the_namespace_stays(explore, client, namespace):
    made = []

    async def write_around_another(own, _):
        for number, name in enumerate([f"refused-{len(made)}", f"changed-{len(made)}"]):
            theirs = ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace))
            with pytest.raises(ctrlrt.errors.NotFound):
                await own.patch(theirs, {"data": {"a": "b"}}, guarded=False)
            made.append(await client.create(theirs))
            if number:
                await own.patch(made[-1], {"data": {"a": "b"}})
        raise LookupError("one run is enough")

    with pytest.raises(LookupError, match="enough"):
        await explore(operator(copy), write_around_another, namespaces=[])
    assert len(await client.list(ConfigMap, namespace=namespace)) == len(made) == 2


async def test_a_story_hides_a_secret_that_the_run_only_read(explore, client, namespace):
    password = secrets.token_hex()
    await client.create(Secret(metadata=ObjectMeta(name="shared", namespace=namespace), string_data={"a": password}))

    async def act(manager, note):
        secret = await manager.api_reader.get(Secret, "shared", namespace=namespace)
        starts[note.metadata.namespace].add(manager)
        data = {"url": f"{len(starts[note.metadata.namespace])} {secret.data['a']}"}
        await manager.client.ensure(ConfigMap(metadata=beside(note), data=data), owner=note)

    starts = defaultdict(set)
    with pytest.raises(AssertionError, match=r"url.*hidden") as failure:
        await explore(operator(act), create, only=["crash-after"])
    assert password not in str(failure.value)


async def test_a_misspelt_sort_is_refused(explore):
    with pytest.raises(ValueError, match="only has 'crash', but the sorts are crash-before"):
        await explore(operator(copy), create, only=["restart", "crash"])


async def test_a_replay_plays_one_run(config):
    replaying = Explorer(config, "lag:2:notes", print)
    assert (await replaying(operator(copy), create, edit)).ran == ["lag:2:notes"]
    with pytest.raises(ValueError, match="no run lag:2:notes to replay; the nearest are lag:1:"):
        await replaying(operator(copy), create)
