"""Which clusters a Bundle is for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import ctrlrt
from ctrlrt.api.meta import v1 as meta
from ctrlrt_fleet.api import BundleNamespaceMapping, BundleSpec, Cluster, ClusterGroup, LabelSelector, Rule
from ctrlrt_fleet.bundle.errors import BundleError
from ctrlrt_fleet.bundle.gojson import encode, go_form
from ctrlrt_fleet.bundle.options import template_data


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Candidate:
    """All of a Cluster that a Bundle can depend on. A heartbeat leaves it equal."""

    name: str
    namespace: str
    labels: Mapping[str, str]
    paused: bool
    deployment_namespace: str
    data: bytes
    """What templates see, as JSON."""

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        metadata, data = cluster.metadata, template_data(cluster)
        return cls(
            metadata.name, metadata.namespace, metadata.labels, cluster.spec.paused, cluster.status.namespace, data
        )

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Group(NamedTuple):
    name: str
    namespace: str
    labels: Mapping[str, str]
    selector: ctrlrt.Selector | None

    @classmethod
    def of(cls, group: ClusterGroup) -> Self:
        metadata = group.metadata
        return cls(metadata.name, metadata.namespace, metadata.labels, _if_valid(group.spec.selector))

    def holds(self, cluster: Candidate) -> bool:
        return self.namespace == cluster.namespace and bool(self.selector and self.selector.matches(cluster.labels))


_NO_GROUP = Group("", "", {}, None)


class Match(NamedTuple):
    cluster: Candidate
    groups: Sequence[Group]
    """Never empty: a cluster in no group has the nameless one."""
    target: int
    """The index of the target that gives the options."""
    deployed: bool


class Matcher:
    """A rule, ready to be tried on pairs of a cluster and one of its groups."""

    def __init__(self, rule: Rule, path: str) -> None:
        self._cluster_name, self._group_name = rule.cluster_name, rule.cluster_group
        self._cluster_selector = _required_valid(rule.cluster_selector, f"{path}.clusterSelector")
        self._group_selector = _required_valid(rule.cluster_group_selector, f"{path}.clusterGroupSelector")
        self._has_criteria = any((self._cluster_name, self._group_name, self._cluster_selector, self._group_selector))

    def fits(self, cluster: Candidate, groups: Iterable[Group]) -> bool:
        """Whether it holds for the cluster with any one of these groups."""
        return (
            self._has_criteria
            and self._cluster_name in ("", cluster.name)
            and (not self._cluster_selector or self._cluster_selector.matches(cluster.labels))
            and any(
                self._group_name in ("", group.name)
                and (not self._group_selector or self._group_selector.matches(group.labels))
                for group in groups
            )
        )


def select(spec: BundleSpec, clusters: Iterable[Candidate], groups: Sequence[Group]) -> list[Match]:
    """The clusters that match, by name and then namespace."""
    targets = [Matcher(rule, f"targets[{index}]") for index, rule in enumerate(spec.targets)]
    restrictions = [
        Matcher(rule, f"targetRestrictions[{index}]") for index, rule in enumerate(spec.target_restrictions)
    ]
    matches = []
    for cluster in sorted(clusters, key=lambda cluster: (cluster.name, cluster.namespace)):
        own = [group for group in groups if group.holds(cluster)] or [_NO_GROUP]
        allowed = [
            group for group in own if not restrictions or any(rule.fits(cluster, [group]) for rule in restrictions)
        ]
        if allowed and any(target.fits(cluster, allowed) for target in targets):
            first = next(index for index, target in enumerate(targets) if target.fits(cluster, own))
            matches.append(Match(cluster, own, first, not spec.targets[first].do_not_deploy))
    return matches


def mapping_selectors(mapping: BundleNamespaceMapping) -> tuple[ctrlrt.Selector, ctrlrt.Selector] | None:
    """The mapping's selectors for Bundles and for Namespaces, unless one is missing or invalid."""
    bundles, namespaces = _if_valid(mapping.bundle_selector), _if_valid(mapping.namespace_selector)
    return (bundles, namespaces) if bundles and namespaces else None


def _required_valid(selector: LabelSelector | None, path: str) -> ctrlrt.Selector | None:
    if selector is None:
        return None
    try:
        return ctrlrt.Selector(meta.LabelSelector.from_dict(go_form(selector)))
    except ValueError as error:
        raise BundleError(f"invalid {path} {encode(go_form(selector)).decode():.500}: {error}") from None


def _if_valid(selector: LabelSelector | None) -> ctrlrt.Selector | None:
    try:
        return _required_valid(selector, "selector")
    except BundleError:
        return None
