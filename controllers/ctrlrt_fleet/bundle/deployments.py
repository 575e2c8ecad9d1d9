"""Writes BundleDeployments."""

import json
from collections.abc import Hashable, Sequence

import anyio
import structlog

import ctrlrt
from ctrlrt_fleet.api import (
    BUNDLE_NAME_LABEL,
    BUNDLE_NAMESPACE_LABEL,
    CLUSTER_LABEL,
    CLUSTER_NAMESPACE_LABEL,
    MANAGED_LABEL,
    Bundle,
    BundleDeployment,
)
from ctrlrt_fleet.bundle.gojson import go_form
from ctrlrt_fleet.bundle.objectset import HASH_LABEL, Json, applied, set_annotations, set_hash
from ctrlrt_fleet.bundle.options import visible
from ctrlrt_fleet.bundle.rollout import Target

_CONCURRENT_WRITES = 8

log = structlog.get_logger()


def wanted_deployment(bundle: Bundle, target: Target, live_spec: Json) -> Json:
    """A cluster's BundleDeployment. Whatever the rollout holds back stays as it is in `live_spec`."""
    key, cluster = ctrlrt.Request(namespace=bundle.metadata.namespace, name=bundle.metadata.name), target.match.cluster
    options, deployment_id = json.loads(target.wanted.options), target.wanted.deployment_id
    spec = {
        "paused": target.paused,
        "stagedOptions": options if target.staged else live_spec.get("stagedOptions") or {"ignore": {}},
        "stagedDeploymentID": deployment_id if target.staged else live_spec.get("stagedDeploymentID"),
        "options": options if target.released else live_spec.get("options") or {"ignore": {}},
        "deploymentID": deployment_id if target.released else live_spec.get("deploymentID"),
        "dependsOn": [go_form(reference) for reference in bundle.spec.depends_on],
        "correctDrift": options.get("correctDrift"),
    }
    labels = visible(bundle.metadata.labels, "fleet.cattle.io/") | {
        BUNDLE_NAME_LABEL: key.name,
        BUNDLE_NAMESPACE_LABEL: key.namespace,
        CLUSTER_LABEL: cluster.name,
        CLUSTER_NAMESPACE_LABEL: cluster.namespace,
        MANAGED_LABEL: "true",
        HASH_LABEL: set_hash(key),
    }
    names = {"name": key.name, "namespace": cluster.deployment_namespace}
    return {
        "metadata": names | {"labels": labels, "annotations": set_annotations(key)},
        "spec": {field: value for field, value in spec.items() if value or value == {}},
    }


class DeploymentWriter:
    """Writes one Bundle's BundleDeployments, and compares only those for which something has changed."""

    def __init__(self, client: ctrlrt.Client) -> None:
        self._client = client
        self._right: dict[str, Hashable] = {}

    async def write(self, bundle: Bundle, targets: Sequence[Target]) -> ctrlrt.Error | None:
        """Write the planned deployments, and return one of the failures, if any.

        One failure does not stop the other writes. Part of a plan takes down no more clusters than all of it.
        """
        # Should two Clusters name the same namespace, the last one wins, as in Go.
        planned = {t.match.cluster.deployment_namespace: t for t in targets if t.found or t.staged}
        common = bundle.metadata.generation, frozenset(bundle.metadata.labels.items())
        self._right = {
            namespace: inputs
            for namespace, target in planned.items()
            if target.found and self._right.get(namespace) == (inputs := _inputs(common, target, target.found.version))
        }
        due = [namespace for namespace in planned if namespace not in self._right]
        queue, errors = iter(due), dict[str, ctrlrt.Error]()

        async def work() -> None:
            for namespace in queue:
                await anyio.lowlevel.checkpoint()
                try:
                    version = await self._write_one(bundle, planned[namespace])
                except ctrlrt.Error as error:
                    errors[namespace] = error
                else:
                    self._right[namespace] = _inputs(common, planned[namespace], version)

        async with anyio.create_task_group() as tasks:
            for _ in range(min(len(due), _CONCURRENT_WRITES)):
                tasks.start_soon(work)
        # Choose the same failure at each try, so that the status does not flap.
        return errors[min(errors, key=lambda namespace: (is_race(errors[namespace]), namespace))] if errors else None

    async def _write_one(self, bundle: Bundle, target: Target) -> str:
        """Returns the resourceVersion at which the BundleDeployment is as wanted."""
        if target.found is None:
            new = BundleDeployment.from_dict(applied({}, wanted_deployment(bundle, target, {})))
            version = (await self._client.create(new, field_validation="Warn")).metadata.resource_version
            log.debug("Created a BundleDeployment", cluster=target.match.cluster.key)
            return version
        live = await self._client.find(BundleDeployment, target.found.key)
        if live is None:
            raise ctrlrt.Conflict(f"the BundleDeployment {target.found.key} was deleted during the pass")
        before = live.to_dict()
        after = applied(before, wanted_deployment(bundle, target, before.get("spec", {})))
        patch = ctrlrt.merge_patch(before, after)
        if patch == {}:
            return live.metadata.resource_version
        if live.metadata.resource_version != target.found.version:
            raise ctrlrt.Conflict(f"the BundleDeployment {target.found.key} changed during the pass")
        # Only a JSON patch can set a null among the values.
        saved = await self._client.patch(live, patch or ctrlrt.json_patch(before, after), field_validation="Warn")
        version = saved.metadata.resource_version
        log.debug("Updated a BundleDeployment", cluster=target.match.cluster.key)
        return version


def is_race(error: Exception) -> bool:
    """Whether the next try is likely to succeed, so that the error is not worth showing."""
    return isinstance(error, ctrlrt.Conflict | ctrlrt.AlreadyExists)


def _inputs(common: Hashable, target: Target, version: str) -> Hashable:
    cluster = target.match.cluster
    return (
        common,
        cluster.namespace,
        cluster.name,
        target.wanted,
        target.paused,
        target.staged,
        target.released,
        version,
    )
