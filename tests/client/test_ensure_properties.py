"""After any hand edit of what a body names, `ensure` restores it and then is quiet.

The judge is the server itself: a dry run of a forced apply tells where `ensure` must end.
"""

import contextlib
import itertools
import random
from typing import NamedTuple

import pytest

import ctrlrt
from ctrlrt._objects.patches import json_patch
from ctrlrt.testing import FakeClient, NotImitated, eventually
from ctrlrt.testing._starting import Starter
from tests.client.hand_edits import CASES, Edit, Pipeline, edits_of

SEEDS = range(1)
EDITS_PER_SEED = 5
WAYS = ("patch", "update", "apply")
CLIENTS = ("same", "restarted", "cached")
ALLOCATED = {"clusterIP", "clusterIPs", "nodePort"}


class Trial(NamedTuple):
    edit: Edit
    way: str
    created: bool
    """Whether the object was made by `create`, before its first `ensure`."""
    first: str
    repairer: str

    def __str__(self):
        made = "created, then " if self.created else ""
        return f"{made}ensured by {self.first}; {self.edit}, by {self.way}; ensured by {self.repairer}"


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return set().union(*(leaves(member, (*path, step)) for step, member in members))
    return set() if value in ({}, []) else {(path, value)}


def content(obj):
    """What it says, without the bookkeeping of the server and of `ensure`, and what the server allocates."""
    return {
        (path, value)
        for path, value in leaves(obj.to_dict())
        if path[0] != "status"
        and (path[0] != "metadata" or path[1] in ("labels", "annotations"))
        and not (ALLOCATED.intersection(path) or "ctrlrt.dev/" in str(path[-1]))
    }


def unordered(fields):
    return {(tuple(step for step in path if isinstance(step, str)), value) for path, value in fields}


def assert_same(found, expected, problem):
    if found != expected:
        raise AssertionError(f"{problem}: has {found - expected or 'no more'}, lacks {expected - found or 'nothing'}")


class Subject:
    """One object on one server, and what everybody but `ensure` does to it."""

    def __init__(self, client, case, name, namespace):
        self.client, self.case = client, case
        self.head = {"apiVersion": case.kind.gvk.api_version, "kind": case.kind.gvk.kind}
        self.key = {"name": name, "namespace": namespace}

    def document(self, body):
        return self.head | body | {"metadata": body.get("metadata", {}) | self.key}

    def body(self):
        return self.case.kind.from_dict(self.document(self.case.body))

    async def read(self):
        return await self.client.get(self.case.kind, self.key["name"], namespace=self.key["namespace"])

    async def apply(self, body, manager, **options):
        obj = ctrlrt.Unstructured.from_dict(self.document(body))
        return await self.client.apply(obj, field_manager=manager, **options)

    async def arrange(self, trial, ensure):
        """Returns the edited object, or None if the server refuses the edit."""
        if trial.created:
            await self.client.create(self.body(), field_manager="creator")
        await ensure(self.body())
        await self.apply(self.case.others | {"metadata": {"labels": {"theirs": "t"}}}, "bystander", force=True)
        await ensure(self.body())
        live = (await self.read()).to_dict()
        try:
            if trial.way == "apply":
                await self.apply(trial.edit.made_to(self.case.body), "editor", force=True)
            elif trial.way == "update":
                edited = ctrlrt.Unstructured.from_dict(trial.edit.made_to(live))
                await self.client.update(edited, field_manager="editor")
            else:
                await self.client.patch(self.body(), json_patch(live, trial.edit.made_to(live)), field_manager="editor")
        except (ctrlrt.Invalid, ctrlrt.BadRequest):
            return None
        except ctrlrt.ServerError as error:
            if "failed to create typed patch object" not in str(error):  # An unknown field, or a key twice.
                raise
            return None
        return await self.read()

    async def forced(self):
        """Where a forced apply would end, or None if the server would refuse it."""
        with contextlib.suppress(ctrlrt.Invalid, ctrlrt.ServerError):
            return content(await self.client.apply(self.body(), force=True, dry_run=True))


async def check_on_the_server(subject, trial, ensure_by, proxy):
    """Returns what `ensure` made of the edited object, or None if the server refuses the edit."""
    edited = await subject.arrange(trial, ensure_by[trial.first])
    if edited is None:
        return None
    expected = await subject.forced()
    await ensure_by[trial.repairer](subject.body())
    repaired = await subject.read()
    if expected is not None:
        assert_same(content(repaired), expected, "it does not end where a forced apply would")
    again = await subject.forced()
    assert again is not None, "a forced apply is still refused"
    assert_same(content(repaired), again, "it is not restored")
    theirs = unordered(leaves(subject.case.others) | {(("metadata", "labels", "theirs"), "t")})
    lost = (theirs & unordered(content(edited))) - unordered(content(repaired))
    assert not lost, f"a bystander's fields are lost: {lost}"
    for name in (trial.repairer, *CLIENTS):
        before = len(proxy.writes())
        await ensure_by[name](subject.body())
        assert len(proxy.writes()) == before, f"it is not quiet afterwards, through the {name} client"
    return repaired


async def check_on_the_fake(subject, trial, real):
    """The fake lacks the defaults of built-in kinds, so it is judged by the fields that somebody has written."""
    fake = subject.client
    edited = await subject.arrange(trial, fake.ensure)
    assert edited is not None, "the fake refuses the edit"
    imitated = content(await fake.ensure(subject.body()))
    written = content(edited) | content(subject.body())
    normalized = {path for path, _ in content(subject.body()) - real} & {path for path, _ in real}
    expected = {(path, value) for path, value in real & (written | imitated) if path not in normalized}
    assert_same({each for each in imitated if each[0] not in normalized}, expected, "the fake disagrees")
    before = len(fake.writes())
    await fake.ensure(subject.body())
    assert len(fake.writes()) == before, "it is not quiet afterwards, on the fake"


def trials(case, dice):
    """Each swap, and a sample of the simple edits. An apply cannot remove what another manager owns."""
    simple = [(edit, way) for edit in edits_of(case.body) for way in WAYS if (edit.what, way) != ("remove", "apply")]
    swaps = [(edit, dice.choice(WAYS[:2])) for edit in case.swaps] + [(edit, "apply") for edit in case.swaps]
    for edit, way in swaps + dice.sample(simple, min(len(simple), EDITS_PER_SEED)):
        yield Trial(edit, way, dice.random() < 0.25, dice.choice(("same", "cached")), dice.choice(CLIENTS))


@pytest.fixture(scope="module")
def crds(control_plane):
    control_plane.install_crds([ctrlrt.crd_for(Pipeline)])


@pytest.fixture
async def ensure_by(crds, client, proxy, namespace):
    """`ensure` through each of CLIENTS, all behind the proxy."""
    config = ctrlrt.Config.load(proxy.kubeconfig)
    starter = Starter(config, namespace)
    manager = await starter(lambda manager: None)

    async def restarted(obj):
        async with ctrlrt.Client(config) as new:
            await new.ensure(obj)

    async def cached(obj):
        async def version(client):
            found = await client.find(type(obj), obj.metadata.name, namespace=namespace)
            return found and found.metadata.resource_version

        async def caught_up():
            return await version(manager.client) == latest

        latest = await version(client)
        await eventually(caught_up)
        await manager.client.ensure(obj, field_manager="ctrlrt")

    async with ctrlrt.Client(config) as same:
        yield {"same": same.ensure, "restarted": restarted, "cached": cached}
    await starter.aclose()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CASES)
async def test_ensure_undoes_any_hand_edit_and_then_is_quiet(client, ensure_by, proxy, namespace, name, seed):
    case, numbers, failures, judged = CASES[name], itertools.count(), [], 0
    for trial in trials(case, random.Random(f"{name} {seed}")):
        key = f"trial-{next(numbers)}", namespace
        subject = Subject(client, case, *key)
        try:
            if repaired := await check_on_the_server(subject, trial, ensure_by, proxy):
                judged += 1
                with contextlib.suppress(NotImitated):
                    await check_on_the_fake(Subject(FakeClient(kinds=[Pipeline]), case, *key), trial, content(repaired))
        except (AssertionError, ctrlrt.Error) as error:
            failures.append(f"{name}: {trial}\n    {type(error).__name__}: {str(error).splitlines()[0]}")
        await client.delete(subject.body(), missing_ok=True)  # The server has few addresses for Services.
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
    assert judged, "the server refused every edit"
