"""Which events wake which binding."""

from collections.abc import Sequence

from ctrlrt import Event, Metadata, Request, json_patch
from ctrlrt_karmada.api.work import Work
from ctrlrt_karmada.status.kinds import Binding, BindingKind


def binding_matters(event: Event[Binding]) -> bool:
    if (old := event.old) is None:
        return event.type == "create"
    return old.spec.resource.resource_version != event.object.spec.resource.resource_version


def work_matters(kind: BindingKind, event: Event[Work]) -> bool:
    if event.type == "delete":
        return True
    versions = filter(None, (event.metadata, event.old_metadata))
    if event.initial or not any(kind.name_annotation in metadata.annotations for metadata in versions):
        return False
    # A Work is born without a status. If a new one has one, a broken watch has hidden the update that brought it.
    old = event.old
    return bool(json_patch(old.status.to_dict() if old else {}, event.object.status.to_dict()))


def binding_of(kind: BindingKind, namespaces: Sequence[str], work: Metadata) -> list[Request]:
    """The binding that a Work's annotations name, unless `namespaces` are given and it is in none of them."""
    if not (name := work.annotations.get(kind.name_annotation)):
        return []
    if kind.namespace_annotation is None:
        return [Request(name=name)]
    namespace = work.annotations.get(kind.namespace_annotation)
    return [Request(namespace=namespace, name=name)] if namespace and namespace in (namespaces or [namespace]) else []
