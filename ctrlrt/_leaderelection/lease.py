"""The stored format: what a Lease holds, and how the Leases of a group of replicas are named and marked."""

from typing import Any

import msgspec

#: On every Lease of a sharded group. Its value is the election's id.
GROUP_LABEL = "ctrlrt.dev/election"
#: The number of shards that the last holder divided the keys into.
SHARDS_ANNOTATION = "ctrlrt.dev/shards"
#: On a replica's own Lease: a digest of its controllers' shard keys, unless all are the default.
SHARD_KEYS_ANNOTATION = "ctrlrt.dev/shard-keys"
#: On a replica's own Lease: "true" while it takes its share of the shards.
ACCEPTING_ANNOTATION = "ctrlrt.dev/accepting"
#: On a shard's mailbox. Its value is the election's id.
MAILBOX_LABEL = "ctrlrt.dev/mailbox"
#: On a shard's mailbox: a JSON list of pairs, each a controller's name and a key.
KEYS_ANNOTATION = "ctrlrt.dev/keys"


class _Wire(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class Metadata(_Wire, frozen=True):
    """The metadata that an update must send back, or the server would remove it."""

    name: str
    generate_name: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Any] = []
    finalizers: list[str] = []


class Spec(_Wire, frozen=True):
    """The times stay text, as they come from other machines' clocks and are never compared with ours."""

    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int | None = None


class Lease(_Wire, frozen=True):
    metadata: Metadata
    spec: Spec = Spec()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def holder(self) -> str:
        return self.spec.holder_identity or ""


def shard_name(group: str, shard: int) -> str:
    return f"{group}-shard-{shard}"


def replica_name(group: str, suffix: str) -> str:
    return f"{group}-replica-{suffix}"


def mailbox_name(group: str, shard: int) -> str:
    return f"{group}-mailbox-{shard}"


def mailbox_shard(group: str, name: str) -> int | None:
    prefix, _, number = name.rpartition("-mailbox-")
    return int(number) if prefix == group and number.isdigit() else None


def is_shard(group: str, name: str) -> bool:
    prefix, _, number = name.rpartition("-shard-")
    return prefix == group and number.isdigit()


def is_replica(group: str, name: str) -> bool:
    return name.startswith(replica_name(group, ""))
