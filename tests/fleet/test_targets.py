import pytest

from ctrlrt_fleet.bundle.errors import BundleError
from ctrlrt_fleet.bundle.targets import select
from tests.fleet.objects import bundle, candidate, group

GOLD = {"matchLabels": {"tier": "gold"}}
BROKEN = {"matchExpressions": [{"key": "env"}]}
CLUSTERS = [candidate("b", labels={"eu": "1", "prod": "1"}), candidate("a", labels={"eu": "1"}), candidate("c")]
GROUPS = [
    group("eu", {"matchLabels": {"eu": "1"}}),
    group("prod", {"matchLabels": {"prod": "1"}}, {"tier": "gold"}),
    group("hollow", None),
    group("broken", BROKEN),
    group("far", {}, namespace="other"),
]


def chosen(targets, restrictions=()):
    matches = select(bundle(targets=targets, targetRestrictions=list(restrictions)).spec, CLUSTERS, GROUPS)
    return {match.cluster.name: match.target for match in matches if match.deployed}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"name": "a"}, ""),
        ({"clusterSelector": {}}, "abc"),
        ({"clusterGroupSelector": {}}, "abc"),
        ({"clusterGroupSelector": {"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}}, "abc"),
        ({"clusterGroup": "eu"}, "ab"),
        ({"clusterGroup": "eu", "clusterName": "b"}, "b"),
        ({"clusterGroup": "eu", "clusterGroupSelector": GOLD}, ""),
        ({"clusterGroup": "prod", "clusterGroupSelector": GOLD}, "b"),
        ({"clusterGroup": "hollow"}, ""),
        ({"clusterGroup": "broken"}, ""),
        ({"clusterGroup": "far"}, ""),
    ],
)
def test_every_criterion_holds_for_one_pair(rule, expected):
    assert "".join(chosen([rule])) == expected


def test_a_restriction_must_hold_for_the_same_pair_as_the_target():
    assert chosen([{"clusterGroup": "eu"}], [{"clusterGroup": "prod"}]) == {}
    assert chosen([{"clusterGroup": "eu"}, {"clusterName": "b"}], [{"clusterGroup": "prod"}]) == {"b": 0}
    assert chosen([{"clusterSelector": {}}], [{"name": "no criteria"}]) == {}


def test_only_the_first_target_can_say_do_not_deploy():
    skip_a, everyone = {"clusterName": "a", "doNotDeploy": True}, {"clusterSelector": {}}
    assert chosen([skip_a, everyone]) == {"b": 1, "c": 1}
    assert chosen([everyone, skip_a]) == {"a": 0, "b": 0, "c": 0}


def test_clusters_are_sorted_by_name_and_then_namespace():
    clusters = [candidate("b", "x"), candidate("a", "z"), candidate("a", "y")]
    assert [match.cluster.key for match in select(bundle().spec, clusters, [])] == ["y/a", "z/a", "x/b"]


@pytest.mark.parametrize(
    ("selector", "quoted"),
    [
        (BROKEN, '"operator":""'),
        ({"matchExpressions": [{"key": "env", "operator": "Near"}]}, "Near"),
        ({"matchLabels": {"env": "not a value"}}, "not a value"),
        ({"matchLabels": {"no key!": "a"}}, "no key!"),
    ],
)
def test_an_invalid_selector_is_quoted_even_without_clusters(selector, quoted):
    with pytest.raises(BundleError, match=rf"invalid targetRestrictions\[0\].clusterSelector .*{quoted}"):
        select(bundle(targetRestrictions=[{"clusterSelector": selector}]).spec, [], [])
