"""Which kinds the server has, and under which paths."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar
from weakref import WeakValueDictionary

import anyio
import msgspec

from ctrlrt._config.single_flight import SingleFlight
from ctrlrt._http.rest import Rest
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._telemetry.member_waits import waiting_for_member
from ctrlrt.errors import ApiError, Error, Forbidden, NoKindMatch, NotFound, ServerError

MISS_INTERVAL = 1.0
TIMEOUT = 32.0

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")

T = TypeVar("T")
OnFailure = Callable[[str, Error], object]


@dataclass(frozen=True, slots=True)
class APIResource:
    """How the server serves one kind."""

    gvk: GroupVersionKind
    plural: str
    namespaced: bool
    verbs: frozenset[str] = frozenset()
    subresources: frozenset[str] = frozenset()


_Outcomes = dict[tuple[str, str], list[APIResource] | Error]
"""For each group and version, most preferred first, its kinds or why they cannot be told."""


class _Wire(msgspec.Struct, rename="camel"):
    """Each reply has a required field, so that unrelated JSON is not mistaken for a server without kinds."""


class _Resource(_Wire):
    name: str
    kind: str = ""
    namespaced: bool = False
    verbs: list[str] | None = None

    @property
    def from_crd(self) -> bool:
        """No field says so, but only a CRD's verbs are listed out of order. Were that to change, it would be False."""
        return self.verbs == ["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"]


class _ResourceList(_Wire):
    resources: list[_Resource] | None


class _Version(_Wire):
    version: str


class _Group(_Wire):
    name: str
    versions: list[_Version] | None
    preferred_version: _Version | None = None

    def by_preference(self) -> list[str]:
        return list(dict.fromkeys(each.version for each in [self.preferred_version, *(self.versions or ())] if each))


class _Kind(_Wire):
    kind: str = ""


class _Subresource(_Wire):
    subresource: str


class _AggregatedResource(_Wire):
    resource: str
    scope: str = ""
    response_kind: _Kind | None = None
    verbs: list[str] | None = None
    subresources: list[_Subresource] | None = None


class _AggregatedVersion(_Version):
    resources: list[_AggregatedResource] | None = None
    freshness: str = ""


class _Metadata(_Wire):
    name: str = ""


class _AggregatedGroup(_Wire):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    versions: list[_AggregatedVersion] | None = None


class _Root(_Wire):
    """/api or /apis, aggregated (`items`) or not."""

    kind: Literal["APIGroupDiscoveryList", "APIGroupList", "APIVersions"]
    items: list[_AggregatedGroup] | None = None
    groups: list[_Group] | None = None
    versions: list[str] | None = None


class _ServerVersion(_Wire):
    git_version: str


class _Named(_Wire):
    metadata: _Metadata


class _NamedList(_Wire):
    items: list[_Named] | None


class _CRDStatus(_Wire):
    accepted_names: _Kind = msgspec.field(default_factory=_Kind)


class _CRD(_Wire):
    status: _CRDStatus


class Discovery:
    """Finds out which kinds the server has, on first use, and caches the answers.

    `NoKindMatch` is raised only if the server says that it lacks the kind. Any other failure is raised as it is.
    """

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self._known: dict[GroupVersionKind, APIResource] = {}
        self._preferred: dict[tuple[str, str], GroupVersionKind] = {}
        self._from_crds: set[GroupVersionKind] = set()
        self._once_served: set[GroupVersionKind] = set()
        self._missed_until: dict[GroupVersionKind, float] = {}
        self._flights: WeakValueDictionary[str, SingleFlight[Any]] = WeakValueDictionary()

    def known(self, gvk: GroupVersionKind) -> APIResource | None:
        """The cached answer for a kind, or None. It never asks the server."""
        return self._known.get(gvk)

    def forget(self, gvk: GroupVersionKind) -> None:
        """Drop the cached answer for a kind, so that the next look-up asks the server."""
        self._known.pop(gvk, None)
        self._missed_until.pop(gvk, None)
        self._missed_until.pop(gvk._replace(version=""), None)

    async def resource(self, gvk: GroupVersionKind) -> APIResource:
        """How the server serves a kind. Raises `NoKindMatch` if it does not.

        It costs one request for the kind's group version, and at most one a second while the kind is missing.
        """
        if gvk not in self._known and not self._just_missed(gvk):
            await self._look_for(gvk)
        if gvk not in self._known:
            raise no_longer_served(gvk) if gvk in self._once_served else _no_match(gvk.kind, gvk.api_version)
        self._once_served.add(gvk)
        return self._known[gvk]

    async def preferred(self, group: str, kind: str) -> APIResource:
        """The kind in the most preferred version of its group that has it. Raises `NoKindMatch` if none does."""
        if (gvk := self._preferred.get((group, kind))) in self._known:
            return self._known[gvk]
        any_version = GroupVersionKind(group, "", kind)
        if not self._just_missed(any_version):
            for version in await self._versions(group):
                with suppress(NoKindMatch):
                    resource = await self.resource(GroupVersionKind(group, version, kind))
                    self._preferred[group, kind] = resource.gvk
                    return resource
            self._note_miss(any_version)
        raise _no_match(kind, f"the group {group}" if group else "the core group")

    async def is_installed(self, group: str, kind: str) -> bool | None:
        """Whether objects of a kind can exist, asked afresh: `NoKindMatch` only says that one version is not served.

        True if any version is served, or it has a CRD. None if no version is, and the role may not read CRDs.
        """
        for version in await self._versions(group):
            if any(resource.gvk.kind == kind for resource in await self._load(group, version)):
                return True
        if "." not in group:  # A CRD's group has a dot.
            return False
        try:
            for crd in (await self._get(_CRDS, _NamedList, _METADATA_ONLY)).items or ():
                if crd.metadata.name.partition(".")[2] == group:
                    with _unless_absent():
                        if (await self._get(f"{_CRDS}/{crd.metadata.name}", _CRD)).status.accepted_names.kind == kind:
                            return True
        except (Forbidden, NotFound):
            return None
        return False

    async def resources(self, *, on_failure: OnFailure | None = None) -> list[APIResource]:
        """Each kind once, in its preferred version, as served now.

        A failing group raises, unless `on_failure(api_version, error)` is given to receive it. Its kinds are then left
        out, and whoever prunes must not take that for their absence.
        """
        by_kind: dict[tuple[str, str], APIResource] = {}
        for path in ("/api", "/apis"):
            for (group, version), outcome in (await self._everything_under(path)).items():
                if isinstance(outcome, Error):
                    api_version = GroupVersionKind(group, version, "").api_version
                    if on_failure is None:
                        raise ServerError(f"cannot tell which kinds {api_version} has: {outcome}") from outcome
                    on_failure(api_version, outcome)
                    continue
                for resource in outcome:
                    by_kind.setdefault((group, resource.gvk.kind), resource)
        return list(by_kind.values())

    async def server_version(self) -> str:
        """The API server's version, such as `v1.34.1`."""
        return (await self._get("/version", _ServerVersion)).git_version

    async def _look_for(self, gvk: GroupVersionKind) -> None:
        load = partial(self._load, gvk.group, gvk.version)
        flight = self._flights.setdefault(f"{gvk.group}/{gvk.version}", SingleFlight())
        joined_late = flight.under_way
        with waiting_for_member(self._rest.member):
            await flight.run(load)
            # A request that was sent before this look-up began may be older than the kind.
            if joined_late and gvk not in self._known and not self._just_missed(gvk):
                await flight.run(load)
        if gvk not in self._known:
            self._note_miss(gvk)

    def _just_missed(self, gvk: GroupVersionKind) -> bool:
        return gvk in self._missed_until and self._rest.clock.monotonic() < self._missed_until[gvk]

    def _note_miss(self, gvk: GroupVersionKind) -> None:
        now = self._rest.clock.monotonic()
        self._missed_until = {missed: until for missed, until in self._missed_until.items() if until > now}
        self._missed_until[gvk] = now + MISS_INTERVAL

    async def _versions(self, group: str) -> list[str]:
        if not group:
            return ["v1"]
        if _NAME.fullmatch(group):
            with _unless_absent(), waiting_for_member(self._rest.member):
                flight = self._flights.setdefault(group, SingleFlight())
                found: _Group = await flight.run(partial(self._get, f"/apis/{group}", _Group))
                return found.by_preference()
        return []

    async def _load(self, group: str, version: str) -> list[APIResource]:
        listed: list[_Resource] = []
        # The names come from users' manifests, and must not be able to lead to another path.
        if _NAME.fullmatch(version) and _NAME.fullmatch(group or "core"):
            with _unless_absent():
                path = f"/apis/{group}/{version}" if group else f"/api/{version}"
                listed = (await self._get(path, _ResourceList)).resources or []
        resources = _from_list(group, version, listed)
        self._from_crds -= {resource.gvk for resource in resources}
        self._from_crds |= {GroupVersionKind(group, version, each.kind) for each in listed if each.from_crd}
        for gvk in [gvk for gvk in self._known if gvk.group == group and gvk.version == version]:
            del self._known[gvk]
        for resource in resources:
            self._known.setdefault(resource.gvk, resource)
        return resources

    async def _everything_under(self, path: str) -> _Outcomes:
        root = await self._get(path, _Root, _AGGREGATED)
        if root.kind != "APIGroupDiscoveryList":
            versions = [("", version) for version in root.versions or ()]
            versions += [(group.name, version) for group in root.groups or () for version in group.by_preference()]
            return await self._load_all(versions)
        return {
            (group.metadata.name, version.version): (
                ServerError("the API server cannot reach the service behind it", code=503)
                if version.freshness == "Stale"
                else _from_aggregated(group.metadata.name, version.version, version.resources or ())
            )
            for group in root.items or ()
            for version in group.versions or ()
        }

    async def _load_all(self, versions: Sequence[tuple[str, str]]) -> _Outcomes:
        outcomes: _Outcomes = {}

        async def load(group: str, version: str) -> None:
            try:
                outcomes[group, version] = await self._load(group, version)
            except Error as error:
                outcomes[group, version] = error

        async with anyio.create_task_group() as tasks:
            for group, version in versions:
                tasks.start_soon(load, group, version)
        return {key: outcomes[key] for key in versions}

    async def _get(self, path: str, shape: type[T], accept: str = "application/json") -> T:
        response = await self._rest.request("GET", path, accept=accept, timeout=TIMEOUT)
        try:
            return msgspec.json.decode(response.body, type=shape)
        except (ValueError, RecursionError):
            raise ServerError(
                f"{self._rest.config.server}{path} does not answer as an API server would; check the server's address",
                code=response.status,
            ) from None


def _from_list(group: str, version: str, listed: Sequence[_Resource]) -> list[APIResource]:
    subresources: dict[str, set[str]] = {}
    for each in listed:
        if "/" in each.name:
            parent, _, subresource = each.name.partition("/")
            subresources.setdefault(parent, set()).add(subresource)
    return [
        APIResource(
            GroupVersionKind(group, version, each.kind),
            each.name,
            each.namespaced,
            frozenset(each.verbs or ()),
            frozenset(subresources.get(each.name, ())),
        )
        for each in listed
        if "/" not in each.name
    ]


def _from_aggregated(group: str, version: str, listed: Iterable[_AggregatedResource]) -> list[APIResource]:
    return [
        APIResource(
            GroupVersionKind(group, version, each.response_kind.kind),
            each.resource,
            each.scope == "Namespaced",
            frozenset(each.verbs or ()),
            frozenset(sub.subresource for sub in each.subresources or ()),
        )
        for each in listed
        # An entry without a kind only holds subresources.
        if each.response_kind and each.response_kind.kind
    ]


def came_from_crd(discovery: Discovery, gvk: GroupVersionKind) -> bool:
    """Whether a CRD defined the kind when it was last served. It is no method, since users see those."""
    return gvk in discovery._from_crds  # noqa: SLF001


async def served_in(discovery: Discovery, group: str, version: str) -> list[APIResource]:
    """Ask the server for the kinds of one group version."""
    return await discovery._load(group, version)  # noqa: SLF001


def no_longer_served(gvk: GroupVersionKind) -> NoKindMatch:
    return NoKindMatch(f"the server no longer serves {gvk}: that version is switched off, or its CRD or API is gone")


def _no_match(kind: str, where: str) -> NoKindMatch:
    return NoKindMatch(f"the server has no kind {kind} in {where}; install its CRD, or check the kind and apiVersion")


@contextmanager
def _unless_absent() -> Iterator[None]:
    """Swallows the API server's 404 but not a gateway's, since a kind that is not served counts as empty."""
    try:
        yield
    except NotFound as error:
        if error.reason != "NotFound" and "404 page not found" not in error.message:
            raise ApiError(f"a 404 that is not the API server's: {error.message}", code=404) from None
