"""The parts of fleet.cattle.io/v1alpha1 that the bundle controller reads or writes.

IDs are hashes of Go's JSON, so these models mirror Go's structs: fields keep Go's order, a default is the value that Go
omits, and `None` stands for a nil pointer.
"""

from typing import Annotated, Any, Final

from pydantic import BeforeValidator

from ctrlrt import Model, PrinterColumn, Resource, Wire, crd

API_VERSION: Final = "fleet.cattle.io/v1alpha1"

BUNDLE_NAME_LABEL: Final = "fleet.cattle.io/bundle-name"
BUNDLE_NAMESPACE_LABEL: Final = "fleet.cattle.io/bundle-namespace"
CLUSTER_LABEL: Final = "fleet.cattle.io/cluster"
CLUSTER_NAMESPACE_LABEL: Final = "fleet.cattle.io/cluster-namespace"
MANAGED_LABEL: Final = "fleet.cattle.io/managed"
REPO_LABEL: Final = "fleet.cattle.io/repo-name"

ALWAYS_WRITTEN: Final = object()
"""Marks a field that Go writes even when it is empty."""

_Count = Annotated[int, ALWAYS_WRITTEN]
# The CRDs allow null in lists and maps of strings, and Go reads it as the empty string.
_Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]


class Requirement(Model):
    key: Annotated[str, ALWAYS_WRITTEN] = ""
    operator: Annotated[str, ALWAYS_WRITTEN] = ""
    values: list[_Text] = []


class LabelSelector(Model):
    """Fleet's CRDs require none of a selector's fields, so a broken one has to be readable."""

    match_labels: dict[str, _Text] = {}
    match_expressions: list[Requirement] = []


class KustomizeOptions(Model):
    dir: str = ""


class KeySelector(Model):
    name: Annotated[str, ALWAYS_WRITTEN] = ""
    namespace: str = ""
    key: str = ""


class ValuesFrom(Model):
    config_map_key_ref: KeySelector | None = None
    secret_key_ref: KeySelector | None = None


class HelmOptions(Model):
    chart: str = ""
    repo: str = ""
    release_name: str = ""
    version: str = ""
    timeout_seconds: int = 0
    values: dict[str, Any] | None = None
    values_from: list[ValuesFrom] = []
    force: bool = False
    take_ownership: bool = False
    max_history: int = 0
    values_files: list[_Text] = []
    wait_for_jobs: bool = False
    atomic: bool = False
    disable_pre_process: bool = False
    disable_dns: Annotated[bool, Wire("disableDNS")] = False
    skip_schema_validation: bool = False


class YamlOptions(Model):
    overlays: list[_Text] = []


class Operation(Model):
    op: str = ""
    path: str = ""
    value: str = ""


class ComparePatch(Model):
    kind: str = ""
    api_version: str = ""
    namespace: str = ""
    name: str = ""
    operations: list[Operation] = []
    json_pointers: list[_Text] = []


class DiffOptions(Model):
    compare_patches: list[ComparePatch] = []


class IgnoreOptions(Model):
    conditions: list[dict[str, _Text] | None] = []


class CorrectDrift(Model):
    enabled: bool = False
    force: bool = False
    keep_fail_history: bool = False


class Options(Model):
    """How an agent deploys a Bundle."""

    default_namespace: str = ""
    namespace: str = ""
    kustomize: KustomizeOptions | None = None
    helm: HelmOptions | None = None
    service_account: str = ""
    force_sync_generation: int = 0
    yaml: YamlOptions | None = None
    diff: DiffOptions | None = None
    keep_resources: bool = False
    ignore: IgnoreOptions = IgnoreOptions()
    correct_drift: CorrectDrift | None = None
    namespace_labels: dict[str, _Text] | None = None
    namespace_annotations: dict[str, _Text] | None = None
    delete_crd_resources: Annotated[bool, Wire("deleteCRDResources")] = False


class Rule(Model):
    """Selects clusters. Every criterion that is present must hold."""

    name: str = ""
    cluster_name: str = ""
    cluster_selector: LabelSelector | None = None
    cluster_group: str = ""
    cluster_group_selector: LabelSelector | None = None


class BundleTarget(Options, Rule):
    do_not_deploy: bool = False


class Partition(Rule):
    max_unavailable: int | str | None = None


class RolloutStrategy(Model):
    max_unavailable: int | str | None = None
    max_unavailable_partitions: int | str | None = None
    auto_partition_size: int | str | None = None
    partitions: list[Partition] = []


class BundleResource(Model):
    name: str = ""
    content: str = ""
    encoding: str = ""


class BundleRef(Model):
    name: str = ""
    selector: LabelSelector | None = None


class BundleSpec(Options):
    paused: bool = False
    rollout_strategy: RolloutStrategy = RolloutStrategy()
    resources: list[BundleResource] = []
    targets: list[BundleTarget] = []
    target_restrictions: list[Rule] = []
    depends_on: list[BundleRef] = []


class Condition(Model):
    type: str = ""
    status: str = ""
    last_update_time: str = ""
    last_transition_time: str = ""
    reason: str = ""
    message: str = ""


class ResourceKey(Model):
    kind: str = ""
    api_version: str = ""
    namespace: str = ""
    name: str = ""


class ModifiedStatus(ResourceKey):
    missing: bool = False
    delete: bool = False
    patch: str = ""


class ResourceSummary(Model):
    state: str = ""
    error: bool = False
    transitioning: bool = False
    message: list[_Text] = []


class NonReadyStatus(ResourceKey):
    uid: str = ""
    summary: ResourceSummary = ResourceSummary()


class NonReadyResource(Model):
    name: str = ""
    bundle_state: str = ""
    message: str = ""
    modified_status: list[ModifiedStatus] = []
    non_ready_status: list[NonReadyStatus] = []


class BundleSummary(Model):
    not_ready: int = 0
    wait_applied: int = 0
    err_applied: int = 0
    out_of_sync: int = 0
    modified: int = 0
    ready: _Count = 0
    pending: int = 0
    desired_ready: _Count = 0
    non_ready_resources: list[NonReadyResource] = []


class PartitionStatus(Model):
    name: str = ""
    count: int = 0
    max_unavailable: int = 0
    unavailable: int = 0
    summary: BundleSummary = BundleSummary()


class BundleDisplay(Model):
    ready_clusters: str = ""
    state: str = ""


class BundleStatus(Model):
    conditions: list[Condition] = []
    summary: BundleSummary = BundleSummary()
    newly_created: int = 0
    unavailable: _Count = 0
    unavailable_partitions: _Count = 0
    max_unavailable: _Count = 0
    max_unavailable_partitions: _Count = 0
    max_new: int = 0
    partitions: list[PartitionStatus] = []
    display: BundleDisplay = BundleDisplay()
    resource_key: list[ResourceKey] = []
    observed_generation: _Count = 0


@crd(
    partial=True,
    columns=[
        PrinterColumn("BundleDeployments-Ready", ".status.display.readyClusters"),
        PrinterColumn("Status", '.status.conditions[?(@.type=="Ready")].message'),
    ],
)
class Bundle(Resource, api_version=API_VERSION):
    """Files and options, and the clusters that should get them."""

    spec: BundleSpec = BundleSpec()
    status: BundleStatus = BundleStatus()


class BundleDeploymentSpec(Model):
    paused: bool = False
    staged_options: dict[str, Any] = {}
    staged_deployment_id: Annotated[str, Wire("stagedDeploymentID")] = ""
    options: dict[str, Any] = {}
    deployment_id: Annotated[str, Wire("deploymentID")] = ""
    depends_on: list[BundleRef] = []
    correct_drift: CorrectDrift | None = None


class BundleDeploymentStatus(Model):
    conditions: list[Condition] = []
    applied_deployment_id: Annotated[str, Wire("appliedDeploymentID")] = ""
    ready: bool = False
    non_modified: bool = False
    non_ready_status: list[NonReadyStatus] = []
    modified_status: list[ModifiedStatus] = []


@crd(partial=True)
class BundleDeployment(Resource, api_version=API_VERSION):
    """One Bundle on one cluster. The cluster's agent writes the status."""

    spec: BundleDeploymentSpec = BundleDeploymentSpec()
    status: BundleDeploymentStatus = BundleDeploymentStatus()


@crd(partial=True)
class Content(Resource, api_version=API_VERSION, namespaced=False):
    """A Bundle's files, gzipped, under the name of their hash."""

    content: bytes = b""


class ClusterSpec(Model):
    paused: bool = False
    template_values: dict[str, Any] = {}


class ClusterStatus(Model):
    namespace: str = ""


@crd(partial=True)
class Cluster(Resource, api_version=API_VERSION):
    """A downstream cluster. Its agent reads the BundleDeployments in `status.namespace`."""

    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()


class ClusterGroupSpec(Model):
    selector: LabelSelector | None = None


@crd(partial=True, status_subresource=True)
class ClusterGroup(Resource, api_version=API_VERSION):
    spec: ClusterGroupSpec = ClusterGroupSpec()


@crd(partial=True)
class BundleNamespaceMapping(Resource, api_version=API_VERSION):
    """Offers Bundles of its namespace to the Clusters of other namespaces."""

    bundle_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None


@crd(partial=True, status_subresource=True)
class GitRepo(Resource, api_version=API_VERSION):
    """Where Bundles and ImageScans come from. Only its existence matters here."""


class ImageScanSpec(Model):
    gitrepo_name: str = ""


@crd(partial=True, status_subresource=True)
class ImageScan(Resource, api_version=API_VERSION):
    spec: ImageScanSpec = ImageScanSpec()
