"""The part of a plan that is about the declared CRDs: how they would change, and what the models cannot read."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from ctrlrt._client.client import Client, parts_of_client
from ctrlrt._client.paths import path_to
from ctrlrt._crds import compatibility, updating
from ctrlrt._crds.definition import check_needs_no_conversion
from ctrlrt._crds.markers import options_of
from ctrlrt._manager import crd_api
from ctrlrt._manager.installing import Declared, declared_crds, find_live, find_losses
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.namespace_selection import namespaces_now
from ctrlrt._objects import Json
from ctrlrt._objects.gvk import GroupVersionKind
from ctrlrt._objects.resource import Resource
from ctrlrt._plan.result import Change, KeyProblem, Plan
from ctrlrt.errors import ApiError, DecodeError, Forbidden, NoKindMatch, WiringError


async def plan_crds(manager: Manager, keys: Collection[str], namespaces: Collection[str]) -> Plan:
    """Sends only reads and dry runs. `keys` and `namespaces` narrow the objects that are read, if given."""
    lifecycle = manager_internals(manager).lifecycle
    async with Client(manager.config) as client:
        review = _Review(client, keys, namespaces or await namespaces_now(manager.cluster, lifecycle, client))
        for declared in declared_crds(lifecycle.crds, lifecycle.converted()):
            await review.add_change(declared)
            if not declared.stand_in:
                kind = declared.gvk.group, declared.gvk.kind
                models = [model for model in lifecycle.crds if (model.gvk.group, model.gvk.kind) == kind]
                await review.add_unreadable(declared, models)
    return review.plan


class _Review:
    def __init__(self, client: Client, keys: Collection[str], namespaces: Collection[str] | None) -> None:
        self._client, self._rest = client, parts_of_client(client).sender.live.rest
        self._keys, self._namespaces = keys, namespaces
        self.plan = Plan()

    async def add_change(self, declared: Declared) -> None:
        if declared.stand_in:
            if not await self._served_as(declared):
                self.plan.notes.append(f"The CRD {declared.name} is missing. --install-crds would create a stand-in.")
            return
        try:
            live = await find_live(self._rest, self._client.discovery, declared)
        except Forbidden:
            self.plan.notes.append(f"The CRD {declared.name} was not compared, as this role cannot read it.")
            return
        if live is None:
            await self._add_creation(declared)
        elif not updating.is_current(live, declared.crd):
            await self._add_update(live, declared)

    async def _add_creation(self, declared: Declared) -> None:
        if not declared.converted:
            try:
                check_needs_no_conversion(declared.crd)
            except WiringError as error:
                self._fail(declared, str(error))
        await self._try(declared, None, declared.crd)

    async def _add_update(self, live: Json, declared: Declared) -> None:
        try:
            losses = await find_losses(self._rest, live, declared)
        except ApiError as error:
            self._fail(declared, f"its objects could not be checked: {error}")
            return
        for loss in losses:
            self._fail(declared, f"stored data could be lost: {loss}")
        subject = f"The CRD {declared.name}"
        if installer := updating.other_installer(live):
            self.plan.notes.append(f"{subject} is managed by {installer}, so --install-crds would leave it alone.")
        elif not losses and updating.step_back(live, declared.crd):
            self.plan.notes.append(f"{subject} is a later release's, and --install-crds would keep it.")
            return
        if declared.converted and not compatibility.has_conversion_webhook(live):
            self.plan.notes.append(f"{subject} also needs its conversion webhook: install it from `ctrlrt manifests`.")
        after = updating.with_spec(live, declared.crd)
        if losses:
            self._add(declared, live, after, "it was not tried, as it could lose data")
        else:
            await self._try(declared, live, after)

    async def _try(self, declared: Declared, live: Json | None, after: Json) -> None:
        """Add the change, as a dry run answers it."""
        method, path = ("PUT", crd_api.crd_path(declared.name)) if live else ("POST", path_to(crd_api.CRDS, ""))
        try:
            answer = await crd_api.write(self._rest, method, path, after, dry_run=True)
        except Forbidden:
            self._add(declared, live, after, "this role cannot write CRDs")
        except ApiError as error:
            self._fail(declared, str(error))
        else:
            self._add(declared, live, after | {"spec": answer["spec"]}, "")

    async def add_unreadable(self, declared: Declared, models: Sequence[type[Resource]]) -> None:
        """Read each object in the first declared version that the server already serves, and try the models on it."""
        if (served := await self._served_as(declared, [model.gvk for model in models])) is None:
            return
        # Without a converter, the server only relabels an object. With one, the converter is given the old version.
        version = served if declared.converted else declared.gvk
        readers = [model for model in dict.fromkeys(models) if model.gvk == version and not options_of(model).partial]
        namespaces = self._namespaces if crd_api.resource_of(declared.crd).namespaced else None
        for namespace in [""] if namespaces is None else namespaces:
            try:
                objects = await self._client.list(served, namespace=namespace)
            except ApiError as error:
                self.plan.notes.append(f"The stored {declared.name} were not checked against the model: {error}")
                continue
            for obj in objects:
                key = "/".join(filter(None, (obj.metadata.namespace, obj.metadata.name)))
                for model in readers if key in self._keys or not self._keys else ():
                    try:
                        model.from_dict(obj.to_dict() | {"apiVersion": version.api_version})
                    except DecodeError as error:
                        self.plan.failed.append(KeyProblem(declared.name, key, str(error)))

    async def _served_as(self, declared: Declared, wished: Sequence[GroupVersionKind] = ()) -> GroupVersionKind | None:
        for gvk in wished:
            with suppress(NoKindMatch):
                return (await self._client.discovery.resource(gvk)).gvk
        with suppress(NoKindMatch):
            return (await self._client.discovery.preferred(declared.gvk.group, declared.gvk.kind)).gvk
        return None

    def _add(self, declared: Declared, before: Json | None, after: Json, unverified: str) -> None:
        gvk = crd_api.CRDS.gvk
        self.plan.changes.append(
            Change(
                "update" if before else "create",
                gvk.api_version,
                gvk.kind,
                "",
                declared.name,
                before,
                after,
                unverified=unverified,
            )
        )

    def _fail(self, declared: Declared, message: str) -> None:
        self.plan.failed.append(KeyProblem(crd_api.CRDS.gvk.kind, declared.name, message))
