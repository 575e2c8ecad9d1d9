"""Carries the keys of generic events to the replica that holds their shard.

Each shard has a mailbox: a Lease that nobody holds, with keys in an annotation. Any replica adds to it. The shard's
holder deletes it and then queues its keys, so a key that a sender finds there will be reconciled later than its event.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from ctrlrt._controller.controller import ControllerInternals
from ctrlrt._controller.shards import Shards
from ctrlrt._leaderelection.keys import decode_key, encode_key
from ctrlrt._leaderelection.lease import (
    KEYS_ANNOTATION,
    MAILBOX_LABEL,
    Lease,
    Metadata,
    Spec,
    mailbox_name,
    mailbox_shard,
)
from ctrlrt._leaderelection.observer import Observer
from ctrlrt._leaderelection.store import Store
from ctrlrt._leaderelection.tasks import Signal, background
from ctrlrt.errors import AlreadyExists, Conflict, Error, NotFound

# Half of what the API server allows an object's annotations. Further keys wait in the sender.
_MAILBOX_BYTES = 128 * 1024

#: A controller's name, and one of its keys as JSON.
_Item = tuple[str, msgspec.Raw]

log = structlog.get_logger()


class Forwarder:
    def __init__(self, store: Store, shards: Shards, controllers: Sequence[ControllerInternals[Any]]) -> None:
        self._store, self._shards, self._controllers = store, shards, controllers
        self._parked = Signal(store.clock)
        shards.on_parked = self._parked.set

    async def run(self, held_elsewhere: Callable[[int], bool]) -> None:
        """Keys of a shard that nobody holds stay parked, as this replica may be about to gain it."""
        clock, period = self._store.clock, self._store.options.retry_period
        observer = Observer(self._store, self._store.mailboxes, self._store.list_mailboxes)
        async with background() as tasks:
            tasks.start_soon(observer.run)
            tasks.start_soon(self._receive, observer)
            while True:
                await self._parked.wait(period)
                try:
                    for shard in self._waiting_shards():
                        # A cancelled reconcile may park its key after this replica has won the shard back.
                        if held_elsewhere(shard) or shard in self._shards.guards:
                            with suppress(AlreadyExists, Conflict):
                                await self._send(shard)
                except Error as error:
                    self._store.warn("Could not pass keys to their shard's holder, and will try again", error)
                    await clock.sleep(period)
                # A burst of events costs a few writes, not one each.
                await clock.sleep(period / 20)

    async def flush(self) -> None:
        """Leave the keys that this replica will not reconcile to the next holders. The workers must have ended."""
        self._shards.guards.clear()
        for controller in self._controllers:
            controller.scheduler.generic.park_unfinished()
        with self._store.clock.move_on_after(self._store.timeout), suppress(Error):
            for shard in self._waiting_shards():
                more = True
                while more:
                    with suppress(AlreadyExists, Conflict):
                        more = await self._send(shard) and shard in self._waiting_shards()
        for controller in self._controllers:
            if count := len(controller.scheduler.generic):
                log.error("Stopping with keys that were not passed on", controller=controller.name, keys=count)

    def _waiting_shards(self) -> list[int]:
        return sorted({shard for each in self._controllers for shard in each.scheduler.generic.waiting_shards()})

    async def _send(self, shard: int) -> bool:
        """Add as many of the shard's parked keys to its mailbox as fit. Returns whether any were passed on."""
        group = self._store.options.id
        old = await self._store.find(name := mailbox_name(group, shard))
        items = dict.fromkeys((controller, bytes(key)) for controller, key in _items(old)) if old else {}
        taken = self._fill(items, shard)
        try:
            metadata = old.metadata if old else Metadata(name)
            text = msgspec.json.encode([(controller, msgspec.Raw(key)) for controller, key in items]).decode()
            labels, annotations = {MAILBOX_LABEL: group}, {KEYS_ANNOTATION: text}
            new = replace(metadata, labels=metadata.labels | labels, annotations=metadata.annotations | annotations)
            if items and new != metadata:
                await self._write(new)
        except BaseException:
            for controller, key in taken:
                controller.enqueue(key)
            raise
        return bool(taken)

    async def _write(self, metadata: Metadata) -> None:
        try:
            await self._store.write(metadata, Spec())
        except NotFound:
            # The holder has emptied it since our read. Its keys are sent again, which only costs a reconcile.
            await self._store.write(replace(metadata, uid="", resource_version=""), Spec())

    def _fill(
        self, items: dict[tuple[str, bytes], None], shard: int
    ) -> list[tuple[ControllerInternals[Any], Hashable]]:
        """Move parked keys into `items`.

        They are unparked before the write, so an event during it parks its key again.
        """
        taken: list[tuple[ControllerInternals[Any], Hashable]] = []
        size = sum(map(_size, items))
        for controller in self._controllers:
            generic = controller.scheduler.generic
            for key in generic.parked_in(shard):
                if size >= _MAILBOX_BYTES:
                    return taken
                generic.remove(key, shard)
                try:
                    item = controller.name, encode_key(key, controller.key)
                except ValueError as error:
                    generic.keep_here(key, str(error))
                    continue
                size += 0 if item in items else _size(item)
                items[item] = None
                taken.append((controller, key))
        return taken

    async def _receive(self, observer: Observer) -> None:
        emptied: dict[str, str] = {}
        while True:
            for lease in list(observer.leases()):
                shard, version = mailbox_shard(self._store.options.id, lease.name), lease.metadata.resource_version
                # The remainder finds a holder for the mailboxes of an earlier, larger number of shards.
                ours = shard is not None and shard % self._shards.count in self._shards.guards
                if ours and emptied.get(lease.name) != version and await self._empty(lease):
                    emptied[lease.name] = version
            await observer.wait()

    async def _empty(self, mailbox: Lease) -> bool:
        """Returns whether this version of the mailbox is done with.

        Keys are queued even if the delete gets no answer.
        """
        try:
            with suppress(Conflict, NotFound):
                await self._store.delete(mailbox)
        except Error as error:
            self._store.warn("Could not delete the keys that other replicas passed on", error)
            return False
        finally:
            self._deliver(mailbox, {controller.name: controller for controller in self._controllers})
        return True

    def _deliver(self, mailbox: Lease, controllers: Mapping[str, ControllerInternals[Any]]) -> None:
        unknown = set()
        for name, raw in _items(mailbox):
            try:
                controllers[name].receive(decode_key(bytes(raw), controllers[name].key))
            except (KeyError, ValueError):
                unknown.add(name)
        if unknown:
            log.error("Dropped forwarded keys that fit none of this replica's controllers", controllers=sorted(unknown))


def _size(item: tuple[str, bytes]) -> int:
    return len(msgspec.json.encode(item[0])) + len(item[1]) + len("[,],")


def _items(mailbox: Lease) -> list[_Item]:
    try:
        return msgspec.json.decode(mailbox.metadata.annotations.get(KEYS_ANNOTATION, "[]"), type=list[_Item])
    except (msgspec.MsgspecError, RecursionError) as error:
        log.error("Dropped forwarded keys that cannot be read", lease=mailbox.name, error=str(error))
        return []
