"""Which kinds a server can make dry runs of, and which refusals are only due to the plan not being stored."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from ctrlrt._client.discovery import APIResource, Discovery, came_from_crd, served_in
from ctrlrt._crds.built_in import built_in_model
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._plan.overlay import Overlay
from ctrlrt._plan.upstream import Address, Refused

_CRDS = "apiextensions.k8s.io", "customresourcedefinitions"
_WEBHOOK = re.compile(r'failed calling webhook "([^"]+)"|webhook "([^"]+)" does not support dry run')
_MISSING = re.compile(r'([\w.]+) "([^"]+)" not found|no (\w+) with name (\S+) was found')
_UNKNOWN_FIELD = re.compile(r"unknown field|field not declared in schema")


@dataclass(frozen=True)
class PlannedKind:
    resource: APIResource
    #: Whether the server has it. If not, the plan has its CRD.
    served: bool = True
    #: Why no write of it is sent, if none is.
    unsendable: str = ""

    @property
    def has_status(self) -> bool:
        return "status" in self.resource.subresources


@dataclass(frozen=True)
class OwnCRDs:
    """Those that come with the operator, and so would be installed or updated before it runs."""

    crds: Sequence[Json] = ()
    #: The names of those that differ from the installed ones.
    changing: Collection[str] = ()


class Kinds:
    """The kinds of one server, and those that planned CRDs would add."""

    def __init__(self, overlay: Overlay, declared: OwnCRDs) -> None:
        self._overlay, self._declared = overlay, declared
        self._served: dict[tuple[str, str], dict[str, PlannedKind]] = {}

    async def find(self, discovery: Discovery, address: Address) -> PlannedKind | None:
        kinds = await self._served_in(discovery, address.group, address.version)
        if address.plural in kinds:
            return kinds[address.plural]
        for resource in await self.only_planned(discovery, address.group, address.version):
            if resource.plural == address.plural:
                return PlannedKind(resource, False, f"the CRD of {resource.gvk.kind} is not installed yet")
        return None

    async def only_planned(self, discovery: Discovery, group: str, version: str) -> list[APIResource]:
        """The kinds of CRDs that the server lacks. A new version of a CRD is not among them: it may have objects."""
        found = []
        for spec in self._crds(group):
            names, versions = spec["names"], {each["name"]: each for each in spec["versions"]}
            if not versions.get(version, {}).get("served"):
                continue
            if names["plural"] in await self._served_in(discovery, group, version):
                continue
            if await discovery.is_installed(group, names["kind"]):
                continue
            gvk, subresources = GroupVersionKind(group, version, names["kind"]), versions[version].get("subresources")
            namespaced = spec["scope"] == "Namespaced"
            found.append(APIResource(gvk, names["plural"], namespaced, subresources=frozenset(subresources or ())))
        return found

    def excuse(self, address: Address, error: Refused) -> str:
        """Why this refusal says nothing about the write, or "". It quotes no value from the server's message."""
        if error.code in (400, 500) and (found := _WEBHOOK.search(error.message)):
            return f"the webhook {found[1]} failed" if found[1] else f"the webhook {found[2]} allows no dry run"
        if error.code in (403, 404):
            for found in _MISSING.finditer(error.message):
                kind, name = found[1] or found[3], found[2] or found[4]
                if planned := self._created(kind.partition(".")[0].lower(), name, address):
                    return f"it needs the {planned['kind']} {name}, which is only planned"
        unknown_field = error.code in (400, 422, 500) and _UNKNOWN_FIELD.search(error.message)
        name = f"{address.plural}.{address.group}"
        record = self._overlay.shelves[_CRDS].records.get(("", name))
        if (unknown_field or error.code == 422) and (
            name in self._declared.changing or (record and record.first_change)
        ):
            return "its CRD has a change that is only planned"
        # The role may not be allowed to read the CRD, and so to find that it would change.
        if unknown_field and any(crd["metadata"]["name"] == name for crd in self._declared.crds):
            return "it has a field that the installed CRD lacks"
        return ""

    def _created(self, kind: str, name: str, needed_by: Address) -> Json | None:
        for (group, plural), shelf in self._overlay.shelves.items():
            for namespace in (needed_by.namespace, ""):
                record = shelf.records.get((namespace, name))
                if record is None or record.current is None or record.base is not None:
                    continue
                itself = (group, plural, name) == (needed_by.group, needed_by.plural, needed_by.name)
                # The server calls a missing Role a RoleBinding.
                if not itself and (
                    kind in (plural, record.current["kind"].lower()) or kind == f"{plural[:-1]}bindings"
                ):
                    return record.current
        return None

    def _crds(self, group: str) -> Iterator[Json]:
        written = (record.current for record in self._overlay.shelves[_CRDS].records.values() if record.first_change)
        for crd in (*self._declared.crds, *written):
            if crd and crd["spec"]["group"] == group:
                yield crd["spec"]

    async def _served_in(self, discovery: Discovery, group: str, version: str) -> dict[str, PlannedKind]:
        if (group, version) not in self._served:
            kinds = {}
            for resource in await served_in(discovery, group, version):
                heeds = came_from_crd(discovery, resource.gvk) or built_in_model(resource.gvk) is not None
                reason = "" if heeds else f"{group} is an aggregated or unknown API, which may store a dry run"
                kinds[resource.plural] = PlannedKind(resource, unsendable=reason)
            self._served[group, version] = kinds
        return self._served[group, version]
