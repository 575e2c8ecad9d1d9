"""Decides which clusters are staged and which released, partition by partition."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ctrlrt_fleet.api import BundleStatus, BundleSummary, PartitionStatus, RolloutStrategy
from ctrlrt_fleet.bundle.errors import BundleError
from ctrlrt_fleet.bundle.staging import Staged
from ctrlrt_fleet.bundle.summary import Found, display, summarize
from ctrlrt_fleet.bundle.targets import Match, Matcher

MAX_NEW = 50

_AUTO_PARTITION_FROM = 200
_POSITIVE_INTEGER = re.compile(r"\+?0*[1-9][0-9]{0,17}")
_PERCENTAGE = re.compile(r"[-+]?([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9])?%")


@dataclass(slots=True)
class Target:
    """One cluster in one pass. `plan` fills in what is to become of it."""

    match: Match
    wanted: Staged
    paused: bool
    found: Found | None
    staged: bool = False
    """Its BundleDeployment is to have `wanted` as staged options, and is to be made if there is none."""
    released: bool = False
    """It is to have `wanted` as options too."""

    @property
    def available(self) -> bool:
        """Whether it is up, and stays so under the plan so far."""
        found = self.found
        return bool(found and found.available_as(self.wanted.deployment_id if self.released else found.deployment_id))

    @property
    def down(self) -> bool:
        return self.found is not None and not self.available


class _Partition(NamedTuple):
    name: str
    targets: Sequence[Target]
    max_unavailable: int


def plan(strategy: RolloutStrategy, targets: Sequence[Target]) -> BundleStatus:
    """Mark the targets to stage and release. Returns the rollout's part of the Bundle's status."""
    if not targets:
        strategy = RolloutStrategy()  # Fleet's Go controller reads the strategy through the first target.
    summary = _summary(targets)
    status = BundleStatus(summary=summary, display=display(summary), max_new=MAX_NEW, newly_created=0)
    status.unavailable = sum(target.down for target in targets)
    status.max_unavailable = limit(len(targets), strategy.max_unavailable, "100%")
    partitions = _partitions(strategy, targets)
    status.max_unavailable_partitions = limit(len(partitions), strategy.max_unavailable_partitions, 0)
    status.partitions = [_as_found(partition) for partition in partitions]
    for partition in partitions:
        _stage(partition, status)
        _release(partition, status)
        behind = sum(not _is_done(target) for target in partition.targets)
        status.unavailable_partitions += behind > partition.max_unavailable
        if status.unavailable_partitions > status.max_unavailable_partitions:
            break
    return status


def limit(count: int, *values: int | str | None) -> int:
    """The first value that is given, as a number out of `count`."""
    value = next(value for value in values if value is not None)
    if count == 0:
        return 1
    if isinstance(value, int) or _POSITIVE_INTEGER.fullmatch(value):
        return int(value)
    if _PERCENTAGE.fullmatch(value):
        return max(1, math.floor(count * float(value[:-1])) // 100)
    raise BundleError(f"invalid maxUnavailable, must be int or percentage (ending with %): {value:.100}")


def _partitions(strategy: RolloutStrategy, targets: Sequence[Target]) -> list[_Partition]:
    def partition(name: str, members: Sequence[Target], own_limit: int | str | None = None) -> _Partition:
        return _Partition(name, members, limit(len(members), own_limit, strategy.max_unavailable, "100%"))

    listed = []
    for index, rule in enumerate(strategy.partitions):
        matcher = Matcher(rule, f"rolloutStrategy.partitions[{index}]")
        members = [target for target in targets if matcher.fits(target.match.cluster, target.match.groups)]
        listed.append(partition(rule.name, members, rule.max_unavailable))
    if listed:
        return listed
    auto_size = strategy.auto_partition_size
    if len(targets) < _AUTO_PARTITION_FROM or (isinstance(auto_size, int) and auto_size <= 0):
        return [partition("All", targets)]
    size = limit(len(targets), auto_size, "25%")
    return [
        partition(f"Partition {start} - {min(start + size, len(targets))}", targets[start : start + size])
        for start in range(0, len(targets), size)
    ]


def _as_found(partition: _Partition) -> PartitionStatus:
    return PartitionStatus(
        name=partition.name,
        count=len(partition.targets),
        max_unavailable=partition.max_unavailable,
        unavailable=sum(target.down for target in partition.targets),
        summary=_summary(partition.targets),
    )


def _stage(partition: _Partition, status: BundleStatus) -> None:
    for target in partition.targets:
        if target.found:
            target.staged = True
        elif not target.staged and status.newly_created < MAX_NEW and target.match.cluster.deployment_namespace:
            target.staged = True
            status.newly_created += 1


def _release(partition: _Partition, status: BundleStatus) -> None:
    # Counted afresh, since an earlier partition may have taken down a cluster that is in this one too.
    down = sum(target.down for target in partition.targets)
    for target in partition.targets:
        if not target.staged or target.paused or target.released:
            continue
        if target.found and target.available and target.found.deployment_id != target.wanted.deployment_id:
            if status.unavailable >= status.max_unavailable or down >= partition.max_unavailable:
                continue
            status.unavailable += 1
            down += 1
        target.released = True


def _is_done(target: Target) -> bool:
    found, wanted = target.found, target.wanted.deployment_id
    return found is not None and found.available_as(wanted) and (target.released or found.deployment_id == wanted)


def _summary(targets: Sequence[Target]) -> BundleSummary:
    return summarize((target.match.cluster.key, target.found) for target in targets)
