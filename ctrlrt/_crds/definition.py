"""A CustomResourceDefinition from the models of a kind."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ctrlrt._crds.keywords import PRESERVE, Schema
from ctrlrt._crds.markers import KindOptions, PrinterColumn, options_of, wire_form
from ctrlrt._crds.schema import has_ready_status, schema_of
from ctrlrt._objects.resource import Resource, names_of
from ctrlrt.errors import WiringError

_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")
# The server shows the age only for a kind that has no columns of its own.
_READY_COLUMNS = (
    PrinterColumn("Ready", '.status.conditions[?(@.type=="Ready")].status'),
    PrinterColumn("Status", '.status.conditions[?(@.type=="Ready")].message'),
    PrinterColumn("Age", ".metadata.creationTimestamp", type="date"),
)


def crd_for(*versions: type[Resource]) -> dict[str, Any]:
    """The CRD of one kind, as plain JSON data. The first of its `versions` is stored.

    Raises `WiringError`, with the field's path, if a model cannot be a structural schema.
    """
    _check_one_kind(versions)
    gvk, plural, namespaced = names_of(versions[0])
    options = [options_of(model) for model in versions]
    names = {
        "kind": gvk.kind,
        "listKind": f"{gvk.kind}List",
        "plural": plural,
        "singular": gvk.kind.lower(),
        "shortNames": list(dict.fromkeys(name for option in options for name in option.short_names)),
        "categories": list(dict.fromkeys(name for option in options for name in option.categories)),
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{gvk.group}"},
        "spec": {
            "group": gvk.group,
            "names": _non_empty(names),
            "scope": "Namespaced" if namespaced else "Cluster",
            "versions": [_version(model, storage=model is versions[0]) for model in versions],
        },
    }


def crds_for(kinds: Iterable[type[Resource]]) -> list[dict[str, Any]]:
    """One CRD for each group and kind, sorted. The first version given is stored.

    Controllers that share a process may each declare a version. The CRD is made from the first of their models, or
    from a later one that extends it, and only if it would keep the fields of the others.
    """
    by_kind: dict[tuple[str, str], dict[str, type[Resource]]] = defaultdict(dict)
    for model in kinds:
        gvk = names_of(model).gvk
        versions = by_kind[gvk.group, gvk.kind]
        versions[gvk.version] = _wider(versions.get(gvk.version, model), model)
    return [crd_for(*by_kind[kind].values()) for kind in sorted(by_kind)]


def check_needs_no_conversion(crd: dict[str, Any]) -> None:
    """Without a converter, the server stores another version's fields as they are, and prunes what does not fit."""
    kind, (stored, *others) = crd["spec"]["names"]["kind"], crd["spec"]["versions"]
    for other in others:
        for path in _pruned(other["schema"]["openAPIV3Schema"], stored["schema"]["openAPIV3Schema"], kind):
            raise WiringError(
                f"{path} of {other['name']} would be lost, as the stored version {stored['name']} has no place for "
                "it: give it one, or register a converter with manager.webhooks.conversion"
            )


def is_custom_group(group: str) -> bool:
    return bool(_DOMAIN.fullmatch(group))


def _pruned(written: Schema, stored: Schema, path: str) -> Iterator[str]:
    """The paths of the values that `written` allows and `stored` would not keep."""
    if "type" in stored and written.get("type") != stored["type"]:
        if (written.get("type"), stored["type"]) != ("integer", "number"):
            yield path
        return
    if written.get(PRESERVE) and not stored.get(PRESERVE):
        yield f"{path}[*]"
    known = stored.get("properties", {})
    members = [(f".{name}", known.get(name), child) for name, child in written.get("properties", {}).items()]
    members += [("[*]", stored.get(key), written[key]) for key in ("items", "additionalProperties") if key in written]
    for step, place, member in members:
        if place := place or stored.get("additionalProperties"):
            yield from _pruned(member, place, path + step)
        elif not stored.get(PRESERVE):
            yield path + step


def _wider(first: type[Resource], second: type[Resource]) -> type[Resource]:
    if issubclass(second, first):
        return second
    if issubclass(first, second) or options_of(first).partial:
        return first
    raise WiringError(
        f"{first.gvk} has two models, in {first.__module__} and {second.__module__}: "
        "declare one, or mark the first with @crd(partial=True)"
    )


def _check_one_kind(versions: Sequence[type[Resource]]) -> None:
    if not versions:
        raise WiringError("crd_for needs at least one model")
    first = names_of(versions[0])
    if not is_custom_group(first.gvk.group) or versions[0].__module__.startswith("ctrlrt.api."):
        raise WiringError(f"{first.gvk} cannot have a CRD: its group must be a domain of yours, such as example.com")
    if not options_of(versions[0]).served:
        raise WiringError(f"{first.gvk} is given first, so it is stored and must be served: put its successor first")
    seen = set()
    for model in versions:
        names = names_of(model)
        if names._replace(gvk=names.gvk._replace(version=first.gvk.version)) != first:
            raise WiringError(
                f"{model.__name__} is not a version of {first.gvk}: group, kind, plural and namespaced must match "
                f'(a class with another name needs kind="{first.gvk.kind}")'
            )
        if names.gvk.version in seen:
            raise WiringError(f"{names.gvk} is given twice")
        seen.add(names.gvk.version)
        for name in (names.gvk.version, names.plural, *options_of(model).short_names, *options_of(model).categories):
            if not _LABEL.fullmatch(name):
                raise WiringError(f"{model.__name__}: {name!r} must be lower-case letters, digits and dashes")


def _version(model: type[Resource], *, storage: bool) -> dict[str, Any]:
    options = options_of(model)
    schema = schema_of(model, partial=options.partial, rules=[wire_form(rule) for rule in options.rules])
    subresources = _subresources(options, has_status="status" in schema["properties"])
    if "status" in subresources and "status" in schema.get("required", ()):
        raise WiringError(f"{model.__name__}.status needs a default: the server drops the status of a new object")
    columns = options.columns or (_READY_COLUMNS if has_ready_status(model) else ())
    extras = {
        "deprecated": options.deprecation_warning is not None,
        "deprecationWarning": options.deprecation_warning,
        "additionalPrinterColumns": [wire_form(column) for column in columns],
        "selectableFields": [{"jsonPath": path} for path in options.selectable_fields],
        "subresources": subresources,
    }
    version = {"name": model.gvk.version, "served": options.served, "storage": storage}
    return version | _non_empty(extras) | {"schema": {"openAPIV3Schema": schema}}


def _subresources(options: KindOptions, *, has_status: bool) -> dict[str, Any]:
    status = has_status if options.status_subresource is None else options.status_subresource
    return ({"status": {}} if status else {}) | ({"scale": wire_form(options.scale)} if options.scale else {})


def _non_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
