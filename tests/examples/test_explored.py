"""`explore` raises no alarm on any example."""

import os
from functools import partial

import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import ControlPlane, simulate_image
from examples import backups, database, file_sync, greeting, mirror, mirror_children, versions, webapp
from tests.examples.test_database import Scene

# In seconds, for each test. `make zoo` sets ZOO_FULL, to play the runs that a short budget leaves out.
BUDGET = 240 if os.environ.get("ZOO_FULL") else 5


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(workloads=True) as plane:
        plane.install_crds([ctrlrt.crd_for(mirror_children.Widget)])  # It has all the fields of mirror.py's too.
        yield plane


@pytest.fixture
def explore(explore):
    return partial(explore, budget=BUDGET)


def creating(kind, **spec):
    async def create(client, namespace):
        await client.create(kind.model_validate({"metadata": {"name": "a", "namespace": namespace}, "spec": spec}))

    return create


def editing(kind, **spec):
    async def edit(client, namespace):
        await client.patch(await client.get(kind, "a", namespace=namespace), {"spec": spec}, guarded=False)

    return edit


def deleting(kind):
    async def delete(client, namespace):
        await client.delete(kind, "a", namespace=namespace)

    return delete


async def test_greeting(explore):
    await explore(greeting.setup, creating(greeting.Greeting, message="hi"), editing(greeting.Greeting, message="bye"))


@pytest.mark.parametrize("example", [mirror, mirror_children], ids=["mirror", "mirror_children"])
async def test_mirror(explore, example):
    create = creating(example.Widget, message="one", parts=[{"name": "web", "image": "web:1", "replicas": 2}])
    await explore(example.setup, create, editing(example.Widget, message="two", parts=[]))


async def test_a_web_app_that_recovers_from_a_bad_image(explore):
    async def spoil(client, namespace):
        await simulate_image(client, namespace, "shop:2", "crash")
        await editing(webapp.WebApp, image="shop:2")(client, namespace)

    create, mend = creating(webapp.WebApp, image="shop:1"), editing(webapp.WebApp, image="shop:3", port=9090)
    await explore(webapp.setup, create, spoil, mend)


async def test_a_web_app_that_is_deleted(explore):
    await explore(webapp.setup, creating(webapp.WebApp, image="shop:1"), deleting(webapp.WebApp))


@pytest.mark.parametrize("ending", ["upgrade", "delete"])
async def test_database(explore, buckets, ending):
    uids = {}

    async def create(client, namespace):
        uids[namespace] = (await Scene(client, namespace).create(users={"ann"}, min_available=1)).metadata.uid

    async def upgrade(client, namespace):
        await Scene(client, namespace).edit(image="db:2", users=["bob"], minAvailable=None)

    async def delete(client, namespace):
        await client.delete(database.Database, "shop", namespace=namespace)

    def has_bucket(namespace):
        return uids[namespace] in buckets()

    await explore(database.setup, create, {"upgrade": upgrade, "delete": delete}[ending], observe=has_bucket)


async def test_backups(explore, tmp_path):
    def settings(namespace):
        (tmp_path / namespace).mkdir(exist_ok=True)
        return backups.Settings(folder=tmp_path / namespace)

    def contents(namespace):
        return [file.read_text() for file in (tmp_path / namespace).iterdir()]

    kind = backups.Backup
    steps = creating(kind, content="old"), deleting(kind), creating(kind, content="new"), editing(kind, content="newer")
    await explore(backups.setup, *steps, settings=settings, observe=contents)


async def test_file_sync(explore, tmp_path):
    (file := tmp_path / "motd").write_text("hello")

    async def create(client, namespace):
        metadata = ObjectMeta(name="a", namespace=namespace, labels={"example.com/file-sync": ""})
        await client.create(ConfigMap(metadata=metadata))

    async def overwrite(client, namespace):
        config_map = await client.get(ConfigMap, "a", namespace=namespace)
        await client.patch(config_map, {"data": {"content": "edited", "other": "kept"}}, guarded=False)

    await explore(file_sync.setup, create, overwrite, settings=file_sync.Settings(file=file))


async def test_versions(explore):
    steps = (
        creating(versions.Schedule, hour=2, minute=30, timeZone="Europe/Oslo"),
        editing(versions.OldSchedule, minuteOfDay=61),
    )
    await explore(versions.setup, *steps)
