"""From a Bundle's options to one cluster's."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from ctrlrt_fleet.api import Cluster, HelmOptions, Options
from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.gojson import go_form

MAX_VALUES_DEPTH = 50

_LABEL_REFERENCE = "global.fleet.clusterLabels."

# Takes the Bundle's value, or None, and the target's. Empty and false values never get here: Go's form omits them.
_MergeRule = Callable[[Any, Any], Any]


def _replace(_: Any, custom: Any) -> Any:
    return custom


def _replace_or_clear(_: str | None, custom: str) -> str:
    return "" if custom == "-" else custom


def _replace_if_positive(base: int | None, custom: int) -> int:
    return custom if custom > 0 else base or 0


def _append(base: list[Any] | None, custom: list[Any]) -> list[Any]:
    return [*(base or []), *custom]


def _merge_maps(base: Any, custom: Any) -> Any:
    if isinstance(base, dict) and isinstance(custom, dict):
        return base | {key: _merge_maps(base.get(key), value) for key, value in custom.items()}
    return custom


def _by_field(**rules: _MergeRule) -> _MergeRule:
    """A target's fields that have no rule are ignored."""

    def merge_fields(base: dict[str, Any] | None, custom: dict[str, Any]) -> dict[str, Any]:
        base = base or {}
        return base | {key: rule(base.get(key), custom[key]) for key, rule in rules.items() if key in custom}

    return merge_fields


_merge_options = _by_field(
    defaultNamespace=_replace_or_clear,
    namespace=_replace_or_clear,
    serviceAccount=_replace_or_clear,
    forceSyncGeneration=_replace_if_positive,
    keepResources=_replace,
    correctDrift=_replace,
    namespaceLabels=_merge_maps,
    namespaceAnnotations=_merge_maps,
    kustomize=_by_field(dir=_replace),
    yaml=_by_field(overlays=_append),
    diff=_by_field(comparePatches=_append),
    helm=_by_field(
        chart=_replace,
        repo=_replace,
        version=_replace,
        releaseName=_replace,
        timeoutSeconds=lambda _, custom: max(custom, 0),
        values=_merge_maps,
        valuesFrom=_append,
        force=_replace,
        atomic=_replace,
        takeOwnership=_replace,
        disablePreProcess=_replace,
        waitForJobs=_replace,
        disableDNS=_replace,
    ),
)


def merge(bundle: Options, target: Options) -> Options:
    """Lay a target's options over its Bundle's."""
    return Options.from_dict(_merge_options(go_form(bundle, Options), go_form(target, Options)))


def visible(entries: Mapping[str, str], *spared: str) -> dict[str, str]:
    """Labels or annotations without kubectl's and Rancher's own, except those with a `spared` prefix."""
    return {
        key: value
        for key, value in entries.items()
        if key.startswith(spared) or not (key.startswith("kubectl.kubernetes.io/") or "cattle.io/" in key)
    }


def visible_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """A cluster's labels as its options may use them."""
    return visible(labels, "fleet.cattle.io/", "management.cattle.io/")


def template_data(cluster: Cluster) -> bytes:
    """All that a template sees of a cluster, as JSON."""
    data = {
        "ClusterName": cluster.metadata.name,
        "ClusterNamespace": cluster.metadata.namespace,
        "ClusterLabels": visible_labels(cluster.metadata.labels),
        "ClusterAnnotations": visible(cluster.metadata.annotations),
        "ClusterValues": cluster.spec.template_values,
    }
    return json.dumps(data, sort_keys=True, separators=(",", ":")).encode()


def referenced_labels(options: Options) -> list[str]:
    """The keys of all the labels that `with_labels` may look up."""
    values = json.dumps(options.helm.values) if options.helm else ""
    return sorted(set(re.findall(rf'"{re.escape(_LABEL_REFERENCE)}([^"]*)"', values)))


def with_labels(options: Options, labels: Mapping[str, str]) -> Options:
    """The options for a cluster with these visible labels, before templates are rendered."""
    if options.helm and options.helm.values is not None:
        return _with_values(options, _resolve_labels(options.helm.values, labels, 0))
    # Go adds these empty objects by accident, but they are part of the ID.
    if not labels:
        return options
    return _with_values(options, {}) if options.helm else options.model_copy(update={"helm": HelmOptions()})


def _with_values(options: Options, values: dict[str, Any]) -> Options:
    helm = (options.helm or HelmOptions()).model_copy(update={"values": values})
    return options.model_copy(update={"helm": helm})


def _resolve_labels(value: Any, labels: Mapping[str, str], depth: int) -> Any:
    if isinstance(value, str) and value.startswith(_LABEL_REFERENCE):
        return labels.get(value.removeprefix(_LABEL_REFERENCE), "")
    if isinstance(value, list):
        return [_resolve_labels(item, labels, depth) for item in value]
    if not isinstance(value, dict):
        return value
    if depth > MAX_VALUES_DEPTH:
        raise RenderError(
            f"maximum recursion depth of {MAX_VALUES_DEPTH} exceeded for cluster label prefix processing, "
            "too many nested values"
        )
    return {key: _resolve_labels(item, labels, depth + 1) for key, item in value.items()}
