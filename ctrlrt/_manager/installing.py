"""`--install-crds`."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog

from ctrlrt._cache.cluster import Cluster, cluster_internals
from ctrlrt._client.discovery import Discovery
from ctrlrt._client.paths import path_to
from ctrlrt._crds import compatibility, updating
from ctrlrt._crds.definition import check_needs_no_conversion, crds_for
from ctrlrt._crds.markers import options_of
from ctrlrt._http.rest import Rest
from ctrlrt._manager import crd_api
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource
from ctrlrt.errors import AlreadyExists, ConfigError, Conflict, Error, Forbidden, NoKindMatch

_ATTEMPTS = 10

log = structlog.get_logger()


@dataclass(frozen=True)
class Declared:
    """A CRD that the program declares."""

    crd: Json
    #: Whether the program has converters for it.
    converted: bool
    #: Whether it is made from a partial model, so that the real CRD is somebody else's.
    stand_in: bool

    @property
    def name(self) -> str:
        return str(self.crd["metadata"]["name"])

    @property
    def gvk(self) -> GroupVersionKind:
        return crd_api.resource_of(self.crd).gvk


def declared_crds(kinds: Sequence[type[Resource]], converted: Container[tuple[str, str]]) -> list[Declared]:
    declared = []
    for crd in crds_for(kinds):
        gvk = crd_api.resource_of(crd).gvk
        stand_in = any(options_of(model).partial for model in kinds if model.gvk == gvk)
        declared.append(Declared(crd, (gvk.group, gvk.kind) in converted, stand_in))
    return declared


async def install_crds(
    cluster: Cluster, kinds: Sequence[type[Resource]], converted: Container[tuple[str, str]]
) -> None:
    """Create those that are missing, update those that are ours, and wait until the server has taken them up.

    Raises `ConfigError`, before any is written, if an update could lose stored data.
    """
    rest, discovery = cluster_internals(cluster).rest, cluster.client.discovery
    declared = declared_crds(kinds, converted)
    for _ in range(_ATTEMPTS):
        steps = [step for each in declared if (step := await _next_step(rest, discovery, each))]
        try:
            saved = [step for step in steps if await _save(rest, step)]
        except Conflict:
            continue  # Another replica was quicker, and what it wrote must be checked too.
        for step in saved:
            await _wait_until_in_force(rest, discovery, step)
        return
    raise Error(f"the CRDs kept changing during {_ATTEMPTS} attempts to install them: find who else writes them")


async def find_live(rest: Rest, discovery: Discovery, declared: Declared) -> Json | None:
    """The CRD that has this name, or else the one that serves this kind under another plural."""
    if live := await crd_api.find_crd(rest, declared.name):
        return live
    with suppress(NoKindMatch):
        resource = await discovery.preferred(declared.gvk.group, declared.gvk.kind)
        return await crd_api.find_crd(rest, f"{resource.plural}.{declared.gvk.group}")
    return None


async def find_losses(rest: Rest, live: Json, declared: Declared) -> list[str]:
    """Why the declared CRD cannot safely replace `live`."""
    # The first release left out the list and map types of built-in models, so they change though no model has.
    merging = not updating.is_from_first_release(live)
    if found := list(compatibility.losses(live, declared.crd, converted=declared.converted, merging=merging)):
        return found
    served = compatibility.served_versions(live)
    removed = compatibility.schemas_of(live).keys() - compatibility.schemas_of(declared.crd).keys()
    if not removed or not served:
        return []
    # The server refuses every apply to an object whose managedFields name a version that its CRD lacks.
    storage = compatibility.storage_version(live)
    resource = crd_api.resource_of(live, storage if storage in served else served[0])
    try:
        named = set().union(*await crd_api.list_metadata(rest, resource, crd_api.managed_versions))
    except Forbidden:
        named = set(served)
    return [
        f"version {version} would be removed while objects' managedFields may name it (keep it with "
        f"@crd(served=False), and run `ctrlrt migrate {declared.gvk.kind}` first)"
        for version in sorted(removed & named)
    ]


@dataclass(frozen=True)
class _Step:
    declared: Declared
    #: None if it is to be created, or cannot be read.
    live: Json | None = None
    readable: bool = True


async def _next_step(rest: Rest, discovery: Discovery, declared: Declared) -> _Step | None:
    """What to do about one CRD, or None to leave it alone."""
    live, readable = None, not declared.stand_in
    if readable:
        try:
            live = await find_live(rest, discovery, declared)
        except Forbidden:
            log.info("The role cannot read this CRD, so it is not brought up to date", crd=declared.name)
            readable = False
    if live is not None:
        return _Step(declared, live) if await _is_to_follow(rest, live, declared) else None
    # Discovery needs no permission, so the flag is harmless where the CRDs are there.
    if await _is_served(discovery, declared.gvk):
        return None
    if declared.converted:
        raise _needs_webhook(declared)
    check_needs_no_conversion(declared.crd)
    return _Step(declared, readable=readable)


async def _is_to_follow(rest: Rest, live: Json, declared: Declared) -> bool:
    """Whether `live` is ours, and is or may become what is declared."""
    current = updating.is_current(live, declared.crd)
    if installer := updating.other_installer(live):
        if not current:
            log.warning("Left a CRD that differs, as it is somebody else's", crd=declared.name, managed_by=installer)
        return False
    if current:
        return True
    if found := await find_losses(rest, live, declared):
        raise ConfigError(
            f"the CRD {live['metadata']['name']} is left as it is, since stored data could be lost: "
            f"{'; '.join(found)}. To run with the CRD that is there, as after a rollback, leave out --install-crds. "
            "To accept the loss, apply the CRD from `ctrlrt manifests`"
        )
    if declared.converted and not compatibility.has_conversion_webhook(live):
        raise _needs_webhook(declared)
    if reasons := updating.step_back(live, declared.crd):
        log.warning(
            f"Kept the CRD of a later release. To put this one back, remove its annotation {updating.HISTORY}",
            crd=declared.name,
            reasons=reasons,
        )
    return not reasons


async def _save(rest: Rest, step: _Step) -> bool:
    """Whether the cluster now has the declared CRD. Raises `Conflict` if it has changed since it was read."""
    live, wanted, name = step.live, step.declared.crd, step.declared.name
    if live is None:
        try:
            await crd_api.write(rest, "POST", path_to(crd_api.CRDS, ""), updating.marked(wanted))
        except AlreadyExists as error:
            if step.readable:
                raise Conflict(error.message) from error
            return False
        log.info("Installed a CRD", crd=name)
    elif not updating.is_current(live, wanted):
        updated = updating.marked(updating.with_spec(live, wanted), live)
        try:
            await crd_api.write(rest, "PUT", crd_api.crd_path(name), updated)
        except Forbidden as error:
            log.warning("A CRD is out of date, and the role cannot update it", crd=name, error=str(error))
            return False
        log.info("Updated a CRD", crd=name)
    return True


async def _wait_until_in_force(rest: Rest, discovery: Discovery, step: _Step) -> None:
    """Also for a CRD that was up to date, since another replica may have only just written it."""
    crd, name = step.declared.crd, step.declared.name
    for version in compatibility.served_versions(crd):
        gvk = step.declared.gvk._replace(version=version)
        if not await crd_api.becomes_true(rest, partial(_is_served, discovery, gvk)):
            raise Error(f"{gvk} is still not served after {crd_api.PATIENCE} s: see the conditions of the CRD {name}")

    async def in_force() -> bool:
        if await crd_api.stores_as_declared(rest, crd) and await crd_api.publishes_schemas(rest, crd):
            return True
        # A replica of a later release may have replaced it meanwhile.
        live = await crd_api.find_crd(rest, name)
        return live is not None and not updating.is_current(live, crd)

    if step.live is None or (step.live["metadata"]["generation"] == 1 and updating.is_current(step.live, crd)):
        return  # The server has never had another schema.
    try:
        confirmed = await crd_api.becomes_true(rest, in_force)
    except Forbidden:
        confirmed = False
    if not confirmed:
        log.warning("The server's OpenAPI does not confirm that a CRD's new schema is in force", crd=name)


def _needs_webhook(declared: Declared) -> ConfigError:
    return ConfigError(
        f"the CRD of {declared.gvk.kind} must say where its conversion webhook is, which --install-crds cannot "
        "know, and without it versions would lose data: install it from `ctrlrt manifests`"
    )


async def _is_served(discovery: Discovery, gvk: GroupVersionKind) -> bool:
    discovery.forget(gvk)
    try:
        await discovery.resource(gvk)
    except NoKindMatch:
        return False
    return True
