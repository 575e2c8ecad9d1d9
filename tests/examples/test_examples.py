import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap, Event
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.testing import FaultProxy, eventually, settled
from examples import backups, file_sync, greeting, mirror


async def test_greeting_writes_twice_for_a_new_object_and_never_for_a_settled_one(control_plane, client, namespace):
    control_plane.install_crds([ctrlrt.crd_for(greeting.Greeting)])
    metadata = ObjectMeta(name="hello", namespace=namespace)
    async with FaultProxy(control_plane) as proxy:
        for run in ("first", "restart"):
            manager = ctrlrt.Manager(ctrlrt.Config.load(proxy.kubeconfig), namespaces=[namespace])
            greeting.setup(manager)
            async with manager:
                if run == "first":
                    await client.create(greeting.Greeting(metadata=metadata, spec=greeting.GreetingSpec(message="hi")))
                await settled(manager)
            assert [request.method for request in proxy.writes()] == ["PATCH", "PATCH"], run
    assert (await client.get(ConfigMap, "hello", namespace=namespace)).data == {"message": "hi"}
    assert (await client.get(greeting.Greeting, "hello", namespace=namespace)).status.observed_generation == 1


async def test_mirror_follows_edits_and_repairs_its_config_map(start, client, namespace):
    manager = await start(mirror.setup)
    parts = [mirror.Part(name=name, image="i", replicas=2) for name in "ab"]
    spec = mirror.WidgetSpec(message="one", parts=parts)
    widget = await client.create(mirror.Widget(metadata=ObjectMeta(name="w", namespace=namespace), spec=spec))
    await client.patch(widget, {"spec": {"message": "two"}}, guarded=False)
    await settled(manager)
    await client.delete(ConfigMap, "w", namespace=namespace)
    await settled(manager)
    assert (await client.get(ConfigMap, "w", namespace=namespace)).data == {"message": "two", "replicas": "4"}


async def test_backups_remove_their_file_before_they_go(start, client, namespace, tmp_path):
    manager = await start(backups.setup, backups.Settings(folder=tmp_path))
    metadata = ObjectMeta(name="b", namespace=namespace)
    backup = await client.create(backups.Backup(metadata=metadata, spec=backups.BackupSpec(content="data")))
    await settled(manager)
    assert (tmp_path / backup.metadata.uid).read_text() == "data"
    events = await eventually(lambda: client.list(Event, namespace=namespace))
    assert [event.reason for event in events] == ["Saved"]
    await client.delete(backup)
    await settled(manager)
    assert await client.find(backups.Backup, "b", namespace=namespace) is None
    assert not list(tmp_path.iterdir())


async def test_file_sync_follows_the_file(start, client, namespace, tmp_path):
    (file := tmp_path / "motd").write_text("one")
    for name, labels in (("synced", {"example.com/file-sync": ""}), ("other", {})):
        await client.create(ConfigMap(metadata=ObjectMeta(name=name, namespace=namespace, labels=labels)))
    await settled(await start(file_sync.setup, file_sync.Settings(file=file, poll_period=0.01)))
    file.write_text("two")

    async def copied():
        return [each.data for each in await client.list(ConfigMap, namespace=namespace)] == [{}, {"content": "two"}]

    await eventually(copied)
