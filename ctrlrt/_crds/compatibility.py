"""What replacing one CRD with another would do to the stored objects and to their writers."""

from collections.abc import Iterator

from ctrlrt._crds.keywords import INT_OR_STRING, PRESERVE, VALIDATIONS, Schema
from ctrlrt._objects import Json

_MERGE_DEFAULTS = {
    "x-kubernetes-list-type": "atomic",
    "x-kubernetes-list-map-keys": None,
    "x-kubernetes-map-type": "granular",
}
_UPPER_BOUNDS = ("maximum", "maxLength", "maxItems", "maxProperties")
_LOWER_BOUNDS = ("minimum", "minLength", "minItems", "minProperties")
_OTHER_CONSTRAINTS = ("pattern", "format", "multipleOf", "exclusiveMinimum", "exclusiveMaximum")


def storage_version(crd: Json) -> str:
    return next(str(version["name"]) for version in crd["spec"]["versions"] if version["storage"])


def stored_versions(crd: Json) -> list[str]:
    """The versions in which objects may be stored."""
    return list(dict.fromkeys([*(crd.get("status", {}).get("storedVersions") or ()), storage_version(crd)]))


def served_versions(crd: Json) -> list[str]:
    return [version["name"] for version in crd["spec"]["versions"] if version["served"]]


def schemas_of(crd: Json) -> dict[str, Schema]:
    return {version["name"]: version["schema"]["openAPIV3Schema"] for version in crd["spec"]["versions"]}


def has_conversion_webhook(crd: Json) -> bool:
    return bool(crd["spec"].get("conversion", {}).get("strategy") == "Webhook")


def losses(live: Json, wanted: Json, *, converted: bool, merging: bool) -> Iterator[str]:
    """Each way in which `wanted` could lose data that is stored under `live`, naming the field or version."""
    before, after = live["spec"], wanted["spec"]
    kind = before["names"]["kind"]
    if before["scope"] != after["scope"]:
        yield f"the scope would change from {before['scope']} to {after['scope']}"
    for name in ("kind", "plural"):
        if before["names"][name] != after["names"][name]:
            yield f"the {name} would change from {before['names'][name]} to {after['names'][name]}"
    old, new, stored = schemas_of(live), schemas_of(wanted), stored_versions(live)
    for version in old:
        if version not in new:
            if version in stored:
                yield (
                    f"version {version} would be removed while status.storedVersions lists it (keep it with "
                    f"@crd(served=False), and run `ctrlrt migrate {kind}` first)"
                )
        # A write through a served version drops the fields which that version lacks.
        elif version in stored or version in served_versions(wanted):
            for loss in field_losses(old[version], new[version], kind, merging=merging):
                yield f"in {version}, {loss}"
    if not converted:
        yield from conversion_losses(wanted, [*stored, *served_versions(wanted)])


def conversion_losses(crd: Json, versions: list[str]) -> Iterator[str]:
    """What objects of these versions would lose on their way to the stored version, if nothing converts them."""
    schemas, storage = schemas_of(crd), storage_version(crd)
    for version, schema in schemas.items():
        if version in versions and version != storage:
            for loss in field_losses(schema, schemas[storage], crd["spec"]["names"]["kind"], merging=False):
                yield f"with no converter from {version} to the stored version {storage}, {loss}"


def field_losses(old: Schema, new: Schema, path: str, *, merging: bool = True) -> Iterator[str]:
    """The values that `old` allows and `new` would not keep. With `merging`, also those that would merge otherwise."""
    was, now = _type_of(old), _type_of(new)
    if now not in (was, "any") and (was, now) not in (
        ("integer", "number"),
        ("integer", "int-or-string"),
        ("string", "int-or-string"),
    ):
        yield f"{path} would change from {was} to {now}"
        return
    for keyword, default in _MERGE_DEFAULTS.items() if merging else ():
        if (before := old.get(keyword) or default) != (after := new.get(keyword) or default):
            yield f"{path} would change its {keyword.removeprefix('x-kubernetes-')} from {before} to {after}"
            break
    if old.get("nullable") and not new.get("nullable") and ("default" in new or path.endswith("[*]")):
        yield f"{path} would no longer keep a null"
    if old.get(PRESERVE):
        if not _keeps_unknown(new):
            yield f"{path} would no longer keep unknown fields"
            return
        for name, child in new.get("properties", {}).items():
            if name not in old.get("properties", {}) and _prunes(child):
                yield f"{path}.{name} could hold anything, and would keep only the fields that it now names"
    for step, child, place in _members(old, new):
        if place is not None:
            yield from field_losses(child, place, path + step, merging=merging)
        elif not _keeps_unknown(new):
            yield f"{path}{step} would be dropped"


def restrictions(live: Json, wanted: Json) -> Iterator[str]:
    """What works under `live` and might not under `wanted`, though nothing is lost."""
    if storage_version(live) != storage_version(wanted):
        yield f"{storage_version(live)} would no longer be the stored version"
    new = {version["name"]: version for version in wanted["spec"]["versions"] if version["served"]}
    for version in live["spec"]["versions"]:
        if not version["served"]:
            continue
        if (name := version["name"]) not in new:
            yield f"{name} would no longer be served"
            continue
        for feature in ("subresources", "selectableFields"):
            if any(each not in new[name].get(feature, ()) for each in version.get(feature, ())):
                yield f"{name} would have fewer {feature}"
        for path in stricter(schemas_of(live)[name], schemas_of(wanted)[name], live["spec"]["names"]["kind"]):
            yield f"in {name}, {path} would accept fewer values"


def stricter(old: Schema, new: Schema, path: str) -> Iterator[str]:
    """The paths at which `new` may refuse a value that `old` accepts."""
    if (
        any(key in new and (key not in old or new[key] < old[key]) for key in _UPPER_BOUNDS)
        or any(key in new and (key not in old or new[key] > old[key]) for key in _LOWER_BOUNDS)
        or any(new.get(key) and new[key] != old.get(key) for key in _OTHER_CONSTRAINTS)
        or any(each not in old.get(key, ()) for key in ("required", VALIDATIONS) for each in new.get(key, ()))
        or ("enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])))
        or (old.get("nullable") and not new.get("nullable"))
    ):
        yield path
    for step, child, place in _members(old, new):
        if place is not None:
            yield from stricter(child, place, path + step)


def _members(old: Schema, new: Schema) -> Iterator[tuple[str, Schema, Schema | None]]:
    """Each member of `old`: the step to it, its schema, and its schema in `new` if that has one."""
    values = _values_of(new)
    for name, child in old.get("properties", {}).items():
        yield f".{name}", child, new.get("properties", {}).get(name, values)
    if "items" in old:
        yield "[*]", old["items"], new.get("items")
    if (old_values := _values_of(old)) is not None:
        yield "[*]", old_values, values
        for name, child in new.get("properties", {}).items() if new.get(PRESERVE) else ():
            yield f".{name}", old_values, child


def _values_of(schema: Schema) -> Schema | None:
    values = schema.get("additionalProperties")
    return {PRESERVE: True} if values is True else values or None


def _type_of(schema: Schema) -> str:
    return "int-or-string" if schema.get(INT_OR_STRING) else str(schema.get("type", "any"))


def _keeps_unknown(schema: Schema) -> bool:
    values = _values_of(schema)
    return bool(schema.get(PRESERVE)) or (values is not None and _type_of(values) == "any")


def _prunes(schema: Schema) -> bool:
    """Whether it holds, at any depth, an object that keeps only the fields that it names."""
    if schema.get("type") == "object" and not schema.get(PRESERVE) and _values_of(schema) is None:
        return True
    return any(_prunes(child) for _, child, _ in _members(schema, {}))
