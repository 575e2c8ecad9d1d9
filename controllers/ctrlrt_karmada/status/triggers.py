"""Which events wake which binding."""

from collections.abc import Callable, Iterator, Sequence

from ctrlrt import Event, Request, json_patch
from ctrlrt_karmada.api.work import Work
from ctrlrt_karmada.status.kinds import Binding, BindingKind


def binding_matters(event: Event[Binding]) -> bool:
    if event.old is None:
        return event.type == "create"
    return event.old.spec.resource.resource_version != event.object.spec.resource.resource_version


def work_matters(event: Event[Work]) -> bool:
    if event.type == "delete" or event.initial:
        return event.type == "delete"
    # A Work is born without a status. If a new one has one, a broken watch has hidden the update that brought it.
    old = {} if event.old is None else event.old.status.to_dict()
    return bool(json_patch(old, event.object.status.to_dict()))


def bindings_of(kind: BindingKind, namespaces: Sequence[str]) -> Callable[[Event[Work]], Iterator[Request]]:
    """The binding that a Work's annotations name, unless it is outside of `namespaces`."""

    def handler(event: Event[Work]) -> Iterator[Request]:
        for metadata in filter(None, (event.old_metadata, event.metadata)):
            if not (name := metadata.annotations.get(kind.name_annotation)):
                continue
            if kind.namespace_annotation is None:
                yield Request(name=name)
            elif (namespace := metadata.annotations.get(kind.namespace_annotation)) and (
                not namespaces or namespace in namespaces
            ):
                yield Request(namespace=namespace, name=name)

    return handler
