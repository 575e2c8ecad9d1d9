"""What a controller holds about parents whose shard leaves a sharded cache."""

from ctrlrt._controller.children.cleanup import Cleanup
from ctrlrt.testing import eventually
from tests.cache.replicas import name_in, start_replica
from tests.children.family import Family


async def test_nothing_is_kept_of_a_parent_whose_shard_has_left(scene, start, proxy, monkeypatch):
    cleanups, notes = set(), Cleanup.notes_orphaning
    monkeypatch.setattr(Cleanup, "notes_orphaning", lambda self, event: cleanups.add(self) or notes(self, event))

    def remembered():
        return {key.name for each in cleanups for key, _ in each._orphaning}

    def setup(manager):
        manager.cache.configure(Family, sharded=True)
        scene.setup(manager)

    one = await start_replica(start, proxy, setup, namespaces=scene.namespaces, install_crds=False)
    names = [name_in(each, scene.home) for each in (0, 1)]
    await one.gain(0, 1)
    for name in names:
        await scene.client.add_finalizer(await scene.create([], name), "example.com/stay")
        await scene.delete(name, propagation="Orphan")
    await eventually(lambda: remembered() == set(names))
    one.lose(1)
    await eventually(lambda: remembered() == {names[0]})
