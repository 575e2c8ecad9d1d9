"""A pass over one Bundle: read, decide, write."""

import contextlib
import gzip
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

import ctrlrt
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt_fleet.api import REPO_LABEL, Bundle, BundleStatus, Content, ResourceKey
from ctrlrt_fleet.bundle import ids
from ctrlrt_fleet.bundle.deployments import DeploymentWriter, is_race
from ctrlrt_fleet.bundle.errors import BundleError, RenderError
from ctrlrt_fleet.bundle.inventory import Inventory, Survey
from ctrlrt_fleet.bundle.objectset import Json
from ctrlrt_fleet.bundle.orphans import purge_if_orphaned
from ctrlrt_fleet.bundle.pruning import Pruner
from ctrlrt_fleet.bundle.render.keys import MAX_SECONDS, resource_keys
from ctrlrt_fleet.bundle.render.programs import Programs
from ctrlrt_fleet.bundle.rollout import MAX_NEW, Target, plan
from ctrlrt_fleet.bundle.staging import Staged, Stager
from ctrlrt_fleet.bundle.status import after_error, after_pass, with_reports
from ctrlrt_fleet.bundle.summary import Found
from ctrlrt_fleet.bundle.targets import Match, select
from ctrlrt_fleet.bundle.version import VersionGuard

# Each cluster's report causes a pass over all clusters. Pausing this many seconds per cluster keeps the cost linear.
_REST_PER_CLUSTER = 0.001


@dataclass
class _Generation:
    """What follows from a Bundle's spec, and from the clusters as last surveyed."""

    number: int
    manifest_id: str
    resource_keys: list[ResourceKey] | None = None
    survey: Survey | None = None
    matches: list[Match] = field(default_factory=list)
    staged: list[Staged] | None = None
    failure: str = ""
    """Why there is nothing `staged`, if another try would end the same way."""


@dataclass
class _Memory:
    """Work that a Bundle's next pass need not repeat. Losing it costs only time."""

    uid: str
    stager: Stager
    writer: DeploymentWriter
    generation: _Generation | None = None
    found: Sequence[Found] = ()
    """Keeps the inventory's digests alive."""
    changed_clusters: Counter[str] = field(default_factory=Counter)
    """A count for each cluster, so that a change during a pass is left for the next one."""
    caught_up: bool = False
    """Whether the clusters that changed while nobody was watching have been dealt with."""
    resting_until: float = 0


@dataclass
class _Progress:
    """How far a pass has come, which decides what its status can say if it fails."""

    matches: Sequence[Match] | None = None
    status: BundleStatus | None = None


class Reconciler:
    def __init__(self, manager: ctrlrt.Manager, programs: Programs, guard: VersionGuard) -> None:
        self._manager, self._client, self._clock, self._programs = manager, manager.client, manager.clock, programs
        self._guard = guard
        self._inventory = Inventory(manager)
        self._pruner = Pruner(manager, self._inventory)
        self._memories: dict[ctrlrt.Request, _Memory] = {}

    def note_cluster_change(self, bundle: ctrlrt.Request, cluster: str) -> None:
        if memory := self._memories.get(bundle):
            memory.changed_clusters[cluster] += 1

    def users_of(self, content: str) -> list[ctrlrt.Request]:
        """The Bundles whose last pass, on this replica, had these files."""
        memories = self._memories.items()
        return [key for key, memory in memories if memory.generation and memory.generation.manifest_id == content]

    def forget(self, bundle: ctrlrt.Request) -> None:
        self._memories.pop(bundle, None)

    def forget_namespace(self, namespace: str) -> None:
        """Changes of clusters are not noted for a namespace that has left, so on return it must catch up afresh."""
        self._memories = {key: memory for key, memory in self._memories.items() if key.namespace != namespace}

    async def reconcile(self, key: ctrlrt.Request) -> ctrlrt.Result | None:
        memory = self._memories.get(key)
        if memory and (rest := memory.resting_until - self._clock.monotonic()) > 0:
            return ctrlrt.Result(requeue_after=rest)
        bundle = await self._client.find(Bundle, key)
        if bundle is None:
            self.forget(key)
            await self._pruner.prune_all(key)
            return None
        if bundle.metadata.deletion_timestamp:
            return None
        if memory is None or memory.uid != bundle.metadata.uid:
            memory = _Memory(bundle.metadata.uid, Stager(self._programs.helm), DeploymentWriter(self._client))
            self._memories[key] = memory
        if memory.generation is None or memory.generation.number != bundle.metadata.generation:
            await self._guard.check_bundle(bundle)
        progress = _Progress()
        try:
            repo = bundle.metadata.labels.get(REPO_LABEL)
            if not (repo and await purge_if_orphaned(self._manager, bundle, repo)):
                await self._pass(key, bundle, memory, progress)
        except Exception as error:
            if not (is_race(error) or isinstance(error, ctrlrt.LeaseLost)):
                status = progress.status or await self._reported(key, bundle, progress.matches)
                message = str(error) or type(error).__name__
                await self._report(key, bundle, after_error(bundle, message, self._clock.now(), status))
            raise
        return None

    async def _pass(self, key: ctrlrt.Request, bundle: Bundle, memory: _Memory, progress: _Progress) -> None:
        changed = memory.changed_clusters.copy()
        generation = await self._match(bundle, memory)
        matches = progress.matches = [match for match in generation.matches if match.deployed]
        await self._evict(key, memory, generation.matches, changed)
        staged = await self._stage(bundle, memory.stager, generation, matches)
        if matches:
            await self._store_content(bundle, generation.manifest_id)
        keys = await self._resource_keys(bundle, generation)
        # Rendering takes time, and a rollout has to count what is down now.
        memory.found = await self._inventory.deployments(key)
        targets = await self._targets(key, bundle, matches, staged, memory.found)
        status = await anyio.to_thread.run_sync(plan, bundle.spec.rollout_strategy, targets)
        status.resource_key, status.observed_generation = keys, bundle.metadata.generation
        progress.status = status
        failure = await memory.writer.write(bundle, targets)
        await self._pruner.prune(key, memory.found, matches)
        if failure:
            raise failure
        await self._report(key, bundle, after_pass(bundle, status, self._clock.now()))
        # A plan would not come back after the rest.
        if status.newly_created < MAX_NEW and not self._manager.planning:
            memory.resting_until = self._clock.monotonic() + len(targets) * _REST_PER_CLUSTER

    async def _match(self, bundle: Bundle, memory: _Memory) -> _Generation:
        generation = memory.generation
        if generation is None or generation.number != bundle.metadata.generation:
            generation = _Generation(bundle.metadata.generation, ids.manifest_id(bundle.spec.resources))
            memory.generation = generation
        survey = await self._inventory.survey(bundle)
        if survey != generation.survey:
            generation.matches = await anyio.to_thread.run_sync(select, bundle.spec, survey.clusters, survey.groups)
            generation.staged, generation.failure = None, ""
        generation.survey = survey
        return generation

    async def _evict(
        self, key: ctrlrt.Request, memory: _Memory, matches: Sequence[Match], changed: Counter[str]
    ) -> None:
        """This comes before all that can fail, so a cluster can leave even a Bundle that is in error."""

        def has_changed(found: Found) -> bool:
            return found.membership.cluster in changed or not (memory.caught_up or found.membership.pinned)

        if changed or not memory.caught_up:
            memory.found = await self._inventory.deployments(key)
            await self._pruner.evict(key, memory.found, matches, has_changed)
        memory.changed_clusters -= changed
        memory.caught_up = True

    async def _stage(
        self, bundle: Bundle, stager: Stager, generation: _Generation, matches: Sequence[Match]
    ) -> list[Staged]:
        if generation.staged is None and not generation.failure:
            try:
                with self._clock.move_on_after(MAX_SECONDS):
                    generation.staged = await stager.stage(bundle.spec, generation.manifest_id, matches)
            except RenderError as error:
                generation.failure = str(error)
        if generation.staged is None:
            raise BundleError(generation.failure or f"the helm values were not all rendered within {MAX_SECONDS} s")
        return generation.staged

    async def _store_content(self, bundle: Bundle, name: str) -> None:
        if await self._client.find(Content, name, metadata_only=True) is None:
            content = await anyio.to_thread.run_sync(
                lambda: gzip.compress(ids.manifest(bundle.spec.resources), mtime=0)
            )
            with contextlib.suppress(ctrlrt.AlreadyExists):
                await self._client.create(
                    Content(metadata=ObjectMeta(name=name), content=content), field_validation="Warn"
                )

    async def _resource_keys(self, bundle: Bundle, generation: _Generation) -> list[ResourceKey]:
        if bundle.status.observed_generation == bundle.metadata.generation:
            generation.resource_keys = None
            return bundle.status.resource_key
        if generation.resource_keys is None:
            generation.resource_keys = await resource_keys(bundle, self._programs, self._client.discovery, self._clock)
        return generation.resource_keys

    async def _targets(
        self,
        key: ctrlrt.Request,
        bundle: Bundle,
        matches: Sequence[Match],
        staged: Sequence[Staged],
        found: Sequence[Found],
    ) -> list[Target]:
        ours = {each.key.namespace: each for each in found if each.key.name == key.name}
        targets = []
        for match, wanted in zip(matches, staged, strict=True):
            namespace = match.cluster.deployment_namespace
            existing = ours.get(namespace) or (
                await self._inventory.deployment(namespace, key.name) if namespace else None
            )
            targets.append(Target(match, wanted, bundle.spec.paused or match.cluster.paused, existing))
        await self._check_adoptable(key, [target.found for target in targets if target.found])
        return targets

    async def _check_adoptable(self, key: ctrlrt.Request, found: Sequence[Found]) -> None:
        """Bundles of one name from two namespaces would otherwise take them from each other without end."""
        by_rival: dict[ctrlrt.Request, list[Found]] = {}
        for each in found:
            if (owner := each.membership.bundle) and owner != key and owner.name == key.name:
                by_rival.setdefault(owner, []).append(each)
        for owner, theirs in by_rival.items():
            if (rival := await self._manager.api_reader.find(Bundle, owner)) is None:
                continue
            # A Bundle lets go of a deployment by deleting it, but of a pinned one only by no longer wanting it.
            held = [each for each in theirs if not each.membership.pinned] or await self._wanted_by(rival, theirs)
            if held:
                raise BundleError(
                    f"the BundleDeployment {held[0].key} belongs to the Bundle {owner}: rename one of the Bundles"
                )

    async def _wanted_by(self, bundle: Bundle, found: list[Found]) -> list[Found]:
        survey = await self._inventory.survey(bundle, live=True)
        try:
            matches = await anyio.to_thread.run_sync(select, bundle.spec, survey.clusters, survey.groups)
        except BundleError:
            return found  # A Bundle in error keeps its deployments.
        wanted = {match.cluster.deployment_namespace for match in matches if match.deployed}
        return [each for each in found if each.key.namespace in wanted]

    async def _reported(
        self, key: ctrlrt.Request, bundle: Bundle, matches: Sequence[Match] | None
    ) -> BundleStatus | None:
        """The status with the agents' current reports, or None if there are none to be had."""
        try:
            found = [each for each in await self._inventory.deployments(key) if each.key.name == key.name]
        except ctrlrt.Error:
            return None  # The pass's own error is the one to show.
        if matches is not None:
            ours = {each.key.namespace: each for each in found}
            clusters = [(match.cluster.key, ours.get(match.cluster.deployment_namespace)) for match in matches]
        else:
            # The targets are unknown, so those count that have a deployment or are listed as waiting for one.
            listed = bundle.status.summary.non_ready_resources
            known: dict[str, Found | None] = {each.name: None for each in listed if each.bundle_state == "Pending"}
            known |= {each.membership.cluster: each for each in found}
            clusters = [(name, known[name]) for name in sorted(known)]
        return with_reports(bundle.status, clusters) if clusters else None

    async def _report(self, key: ctrlrt.Request, bundle: Bundle, patch: Json) -> None:
        if patch:
            try:
                await self._client.patch_status(bundle, patch, field_validation="Warn")
            except ctrlrt.NotFound:
                # This pass may have made deployments for a Bundle that only the cache still had.
                await self._pruner.prune_all(key)
