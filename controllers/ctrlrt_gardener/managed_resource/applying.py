"""Creating and updating one object, and only when that would change something."""

import hashlib
from dataclasses import replace
from typing import Literal

import msgspec
import structlog

import ctrlrt
from ctrlrt_gardener.managed_resource import markers, merge, target
from ctrlrt_gardener.managed_resource.autoscalers import Autoscalers, scaling_by_key
from ctrlrt_gardener.managed_resource.identity import Equivalences, Ref
from ctrlrt_gardener.managed_resource.merge import MergeRules, Scaling
from ctrlrt_gardener.managed_resource.plan import Wanted
from ctrlrt_gardener.managed_resource.trees import Json, ShapeError, map_at

Propagation = Literal["Background", "Foreground", "Orphan"]

_PROPAGATIONS: tuple[Propagation, ...] = ("Background", "Foreground", "Orphan")
_TRIES = 5

log = structlog.get_logger()


class Applier:
    """Applies the objects of one ManagedResource.

    Server defaults and `stringData` make a body differ from its object for ever. So `written` holds, for each object,
    a digest of what we asked for and of what the server made of it, and nothing is sent while both stay the same.
    """

    def __init__(
        self,
        cluster: ctrlrt.Cluster,
        autoscalers: Autoscalers,
        equivalences: Equivalences,
        written: dict[str, bytes],
        *,
        always_update: bool,
    ) -> None:
        self._cluster, self._autoscalers, self._equivalences = cluster, autoscalers, equivalences
        self._written, self._always_update = written, always_update

    async def read(self, ref: Ref) -> Json | None:
        obj = await target.read(self._cluster, ref)
        return None if obj is None else _plain(obj)

    async def apply(self, wanted: Wanted, live: Json | None, rules: MergeRules) -> Json:
        """Returns the object as it is afterwards."""
        for _ in range(_TRIES - 1):
            try:
                return await self._write(wanted, live, rules)
            except (ctrlrt.Conflict, ctrlrt.AlreadyExists):
                # An object that has gone meanwhile may not be listed yet, so it is left to the next pass.
                if (live := await self.read(wanted.ref)) is None:
                    raise
        return await self._write(wanted, live, rules)

    @property
    def _lenient(self) -> ctrlrt.Client:
        """As in Gardener, the server drops a manifest's unknown fields with a warning, and the object is applied."""
        return self._cluster.client.with_options(field_validation="Warn")

    async def _write(self, wanted: Wanted, live: Json | None, rules: MergeRules) -> Json:
        if live is None:
            body = merge.body_to_create(_manifest(wanted), rules)
            saved = _plain(await self._lenient.create(ctrlrt.Unstructured.from_dict(body)))
            log.info("Created an object", object=str(wanted.ref))
        elif not self._always_update and self._written.get(wanted.key) == _digest(wanted, rules, live):
            return live
        else:
            rules = await self._with_fresh_scaling(wanted, live, rules)
            saved = await self._update(wanted.ref, merge.body_to_update(_manifest(wanted), live, rules), live)
        self._written[wanted.key] = _digest(wanted, rules, saved)
        return saved

    async def _with_fresh_scaling(self, wanted: Wanted, live: Json, rules: MergeRules) -> MergeRules:
        """Before resetting replicas or resources, make sure that no autoscaler is still on its way to the cache."""
        scaled = replace(rules, scaling=Scaling.HORIZONTAL | Scaling.VERTICAL)
        if merge.body_to_update(_manifest(wanted), live, rules) == merge.body_to_update(
            _manifest(wanted), live, scaled
        ):
            return rules
        by_key = scaling_by_key(await self._autoscalers.live(wanted.ref.namespace), self._equivalences)
        return replace(rules, scaling=by_key.get(wanted.key, Scaling.NONE))

    async def _update(self, ref: Ref, body: Json, live: Json) -> Json:
        if not self._always_update and _canonical(body) == _canonical(live):
            return live
        try:
            saved = _plain(await self._lenient.update(ctrlrt.Unstructured.from_dict(body)))
        except ctrlrt.Invalid as error:
            annotations = map_at(body, "metadata", "annotations")
            if not (markers.is_truthy(annotations, markers.DELETE_ON_INVALID_UPDATE) or _is_frozen(ref, error)):
                raise
            if "deletionTimestamp" not in live["metadata"]:
                obj, propagation = ctrlrt.Unstructured.from_dict(live), _propagation(annotations)
                await self._cluster.client.delete(obj, missing_ok=True, propagation=propagation)
                log.info("Deleted an object that cannot be updated", object=str(ref))
            raise ctrlrt.Invalid(f"deleted it, to create it anew, as the update was invalid: {error}") from None
        if saved["metadata"].get("resourceVersion") != live["metadata"].get("resourceVersion"):
            log.info("Updated an object", object=str(ref))
        return saved


def _manifest(wanted: Wanted) -> Json:
    body = wanted.manifest.body()
    metadata = body["metadata"] | {"namespace": wanted.ref.namespace or None}
    body["metadata"] = {name: value for name, value in metadata.items() if value is not None}
    return body


def _plain(obj: ctrlrt.Unstructured) -> Json:
    plain = obj.to_dict()
    plain["metadata"].pop("managedFields", None)  # The server keeps them if an update has none.
    return plain


def _canonical(value: object) -> bytes:
    """JSON text for comparisons, since `True == 1` in Python."""
    return msgspec.json.encode(value, order="sorted")


def _digest(wanted: Wanted, rules: MergeRules, obj: Json) -> bytes:
    """Leaves out what no update of ours can change, so that a new status causes none."""
    metadata = [obj["metadata"].get(name) for name in ("uid", "labels", "annotations", "ownerReferences")]
    asked = replace(rules, applied_labels={}, applied_annotations={})
    rest = _canonical([asked, {**obj, "metadata": metadata, "status": None}])
    return hashlib.sha256(wanted.manifest.encoded + rest).digest()


def _is_frozen(ref: Ref, error: ctrlrt.Invalid) -> bool:
    """If anything else is wrong too, the replacement would be refused, and we would be left with no object."""
    causes = [cause.message for cause in error.causes]
    return (
        ref.group_kind in (("", "ConfigMap"), ("", "Secret"))
        and any("field is immutable when `immutable` is set" in cause for cause in causes)
        and all("field is immutable" in cause for cause in causes)
    )


def _propagation(annotations: Json) -> Propagation:
    chosen = annotations.get(markers.DELETION_PROPAGATION) or "Background"
    for propagation in _PROPAGATIONS:
        if propagation == chosen:
            return propagation
    raise ShapeError(f"the update is invalid, and {markers.DELETION_PROPAGATION} is none of {', '.join(_PROPAGATIONS)}")
