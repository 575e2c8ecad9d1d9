"""A partition against a model of the server, under random writes, lag and relists."""

import asyncio
import random
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import msgspec
import pytest

from ctrlrt import APIResource, GroupVersionKind, Selector
from ctrlrt._cache.entry import labels_of
from ctrlrt._cache.index import Index
from ctrlrt._cache.partition import Partition
from ctrlrt._cache.scope import Scope
from ctrlrt._client.listing import WatchEvent
from ctrlrt._objects.envelope import identity_of, parts_of

KEYS = [(namespace, name) for namespace in "xy" for name in "abc"]


class Server:
    def __init__(self, opaque, bookmarks):
        self.history, self.bookmarks = [], bookmarks
        self.revision, self.objects, self.unsent, self.opaque = 1, {}, [], opaque
        #: What a watch with the selector saw of each key, and from which revision on.
        self.states = {key: [(0, None)] for key in KEYS}

    def version(self):
        return f"v{self.revision}" if self.opaque else str(self.revision)

    def write(self, key, selected, delete=False):
        self.revision += 1
        old = self.objects.get(key)
        uid = old["uid"] if old else f"uid{self.revision}"
        labels = {"v": str(self.revision % 3), **({"in": ""} if selected else {})}
        new = {"namespace": key[0], "name": key[1], "uid": uid, "resourceVersion": self.version(), "labels": labels}
        self.objects[key] = None if delete else new
        was, now = bool(old and "in" in old["labels"]), selected and not delete
        if was or now:
            self.unsent.append(("MODIFIED" if was and now else "ADDED" if now else "DELETED", new))
            self.history.append((self.revision, *self.unsent[-1]))
        self.states[key].append((self.revision, self.version() if now else None))
        return new

    def since(self, key, revision):
        states = self.states[key]
        first = max(position for position, (at, _) in enumerate(states) if at <= revision)
        return {version for _, version in states[first:]}


def parts(metadata):
    return parts_of(msgspec.json.encode({"metadata": metadata}))


@dataclass
class Collection:
    server: Server
    key: tuple = ("", "")
    resource = APIResource(GroupVersionKind("", "v1", "Thing"), "things", True)
    metadata_only = False
    namespace = ""

    def only(self, namespace, name):
        return replace(self, key=(namespace, name))

    def as_metadata(self):
        return self

    async def first(self, **query):
        if version := query.get("resourceVersion"):
            past = [each for each in self.server.history if each[0] <= int(version)]
            last = [(kind, obj) for _, kind, obj in past if (obj["namespace"], obj["name"]) == self.key][-1:]
            return [identity_of(parts(obj)) for kind, obj in last if kind != "DELETED"], version, False
        items, version = await self.fetch(identity_of)
        return items[:1], version, len(items) > 1

    @asynccontextmanager
    async def watch(self, version, seconds):
        async def batches():
            for revision, kind, obj in self.server.history:
                if revision > int(version) and self.key[0] in ("", obj["namespace"]):
                    yield [WatchEvent(kind, parts(obj))]
            if self.server.bookmarks:
                yield [WatchEvent("BOOKMARK", parts({"resourceVersion": self.server.version()}))]

        yield batches()

    async def fetch(self, convert):
        chosen = [
            obj
            for key, obj in self.server.objects.items()
            if obj
            and "in" in obj["labels"]
            and all(want in ("", have) for want, have in zip(self.key, key, strict=True))
        ]
        return [convert(parts(obj)) for obj in chosen], self.server.version()


async def play(seed, opaque):
    dice, server, heard = random.Random(seed), Server(opaque, bookmarks=seed % 2), {}

    def listen(old, new, listed):
        key = ((new or old).namespace, (new or old).name)
        if new is None:
            assert heard.pop(key).uid == old.uid
        else:
            assert heard.get(key) == old and (old is None or old.uid == new.uid)
            heard[key] = new

    partition = Partition(Collection(server), Scope(labels=Selector("in")), listen)
    partition.on_rewind = lambda error: pytest.fail(f"a false alarm: {error}")
    store, floors, replies = partition.store, dict.fromkeys(KEYS, 0), []
    index = store.indexes["v"] = Index(lambda entry: (labels_of(entry.raw)["v"],), [])

    def deliver(kind, metadata):
        partition.apply(kind, parts(metadata), identity_of(parts(metadata)))

    def reply(key, metadata, revision, deleted, how):
        if how == "lost":
            partition.doubt(key)
        elif how == "namespace":
            partition.doubt((key[0], ""))
        elif deleted:
            partition.deleted(key, metadata["uid"])
        else:
            partition.wrote(parts(metadata), identity_of(parts(metadata)), fits=how == "fits")
        floors[key] = max(floors[key], revision)

    for _ in range(120):
        key, roll = dice.choice(KEYS), dice.random()
        if roll < 0.35:
            deleted = bool(server.objects.get(key)) and dice.random() < 0.4
            metadata = server.write(key, dice.random() < 0.8, deleted)
            if dice.random() < 0.7:
                how = dice.choice(["fits"] * 5 + ["other version", "lost", "namespace"])
                replies.append((key, metadata, server.revision, deleted, how))
        elif roll < 0.55 and replies:
            reply(*replies.pop(dice.randrange(len(replies))))
        elif roll < 0.75 and server.unsent:
            deliver(*server.unsent.pop(0))
        elif roll < 0.78:
            known = partition.known_so_far()
            listed = await partition.collection.fetch(partition.entry_for)
            server.unsent.clear()
            while replies and dice.random() < 0.5:
                reply(*replies.pop())
            await partition.replace(*listed, known)
        else:
            await partition.settle(*dice.choice([key, (key[0], ""), ("", "")]))
            entry = store.get(*key)
            fresh = server.since(key, floors[key])
            # Without an order on versions, "not created yet" cannot be told from "deleted again".
            assert (entry and entry.version) in fresh or (opaque and None in fresh)
            index.work_in(len(KEYS))
            for value in "012":
                having = {(e.namespace, e.name) for e in store.entries() if labels_of(e.raw)["v"] == value}
                assert set(index.keys(value)) == having

    for each in replies:
        reply(*each)
    for event in [*server.unsent, ("BOOKMARK", {"resourceVersion": server.version()})]:
        deliver(*event)
    await partition.settle()
    wanted = {key: states[-1][1] for key, states in server.states.items() if states[-1][1]}
    assert {(entry.namespace, entry.name): entry.version for entry in store.entries()} == wanted
    assert {key: entry.version for key, entry in heard.items()} == wanted
    assert (store.size, store.masks, partition.doubts) == (len(wanted), {}, {})


@pytest.mark.parametrize("opaque", [False, True], ids=["integer versions", "opaque versions"])
def test_reads_are_no_older_than_own_writes_and_the_store_ends_equal_to_the_server(opaque):
    async def play_all():
        for seed in range(300):
            try:
                await play(seed, opaque)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}") from error

    asyncio.run(play_all())
