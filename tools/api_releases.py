"""Adds later releases of Kubernetes, as their swagger.json describes them, to what an API server serves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ctrlrt._scaffold.model_fields import Schema

#: The OpenAPI schemas by name, and discovery's resource lists.
Description = tuple[dict[str, Any], list[Any]]

_COLLECTION = re.compile(
    r"/apis?/(?P<api_version>(?:[^/]+/)?v\w+)(?P<namespace>/namespaces/\{namespace\})?/(?P<plural>\w+)"
)


def with_release(description: Description, swagger: Mapping[str, Any]) -> Description:
    """`description` with the kinds, types and fields that `swagger` adds. What it had stays as it was."""
    schemas, resource_lists = description
    later = {name: _extended(schemas.get(name), schema) for name, schema in swagger["definitions"].items()}
    return schemas | later, [*resource_lists, *_resource_lists(swagger["paths"])]


def _extended(earlier: Schema | None, later: Schema) -> Schema:
    """Only properties are added: older servers, and objects stored under users' CRDs, lack a newly required one."""
    if earlier is None:
        return later
    return {**earlier, "properties": later.get("properties", {}) | earlier.get("properties", {})}


def _resource_lists(paths: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """What discovery would say of each resource that can be created. The path to create it tells its scope."""
    for path, operations in paths.items():
        if "post" in operations and (match := _COLLECTION.fullmatch(path)):
            kind = operations["post"]["x-kubernetes-group-version-kind"]["kind"]
            resource = {"kind": kind, "name": match["plural"], "namespaced": bool(match["namespace"])}
            yield {"groupVersion": match["api_version"], "resources": [resource]}
