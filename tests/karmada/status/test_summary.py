from datetime import UTC, datetime

import pytest

from ctrlrt_karmada.status.summary import StrayWork, never_scheduled, summarize
from ctrlrt_karmada.status.works import SlimWork, slim
from tests.karmada.status.objects import applied, binding, manifest, reference, report, work

WEB = reference()
NOW = datetime(2025, 6, 1, tzinfo=UTC)
SILENT = {"applied": True, "health": "Unknown"}


def status_of(subject, *works):
    summarize(subject, works, NOW)
    return subject.to_dict()["status"]


@pytest.mark.parametrize(
    ("status", "item"),
    [
        (None, {"health": "Unknown"}),
        (applied(report(WEB, {"n": 1}), status="False", message="no"), {"appliedMessage": "no", "health": "Unknown"}),
        (applied(status="Unknown", message=""), {"health": "Unknown"}),
        (applied(), SILENT),
        (applied(report(WEB, None, "Unhealthy")), {"applied": True, "health": "Unhealthy"}),
        (applied(report(WEB, {}, "")), {"applied": True, "status": {}}),
        (
            applied(report(WEB, {"n": None, "m": []}), report(WEB, {"n": 2})),
            {"applied": True, "health": "Healthy", "status": {"n": None, "m": []}},
        ),
        (applied(report(WEB, {}, ordinal=1)), SILENT),
        *(
            (applied(report(WEB, {}, **{key: "x"})), SILENT)
            for key in ("group", "version", "kind", "namespace", "name")
        ),
    ],
)
def test_items(status, item):
    assert status_of(binding(WEB), work(WEB, "a", status))["aggregatedStatus"] == [{"clusterName": "a", **item}]


def test_the_ordinal_counts_other_manifests_however_odd():
    others = [{}, {"metadata": "text"}, manifest(reference(name="other"))]
    member = work(WEB, "a", applied(report(WEB, {"n": 0}), report(WEB, {"n": 3}, ordinal=3)), before=others)
    for cached in (member, SlimWork.from_dict(slim(member.to_dict()))):
        assert status_of(binding(WEB), cached)["aggregatedStatus"][0]["status"] == {"n": 3}


def test_the_cache_holds_no_manifests_body():
    member = work(WEB, "a", before=[manifest(reference("v1 Secret"), data={"password": "hunter2"})])
    assert "hunter2" not in str(slim(member.to_dict()))


def test_items_are_sorted_and_terminating_works_left_out():
    leaving = work(WEB, "b", deletionTimestamp="2025-01-01T00:00:00Z")
    subject = binding(WEB)
    found = status_of(subject, work(WEB, "c"), leaving, work(WEB, "a"))["aggregatedStatus"]
    assert [item["clusterName"] for item in found] == ["a", "c"]
    assert "aggregatedStatus" not in status_of(subject, leaving)


@pytest.mark.parametrize(
    ("stray", "message"),
    [
        (work(WEB, "a", namespace="elsewhere"), "Work elsewhere/n-web is in a namespace that does not start with"),
        (work(reference("apps/v2 Deployment"), "a"), "has no manifest of Deployment web"),
    ],
)
def test_a_stray_work_is_an_error(stray, message):
    with pytest.raises(StrayWork, match=message):
        status_of(binding(WEB), stray)


def evicting(mode):
    return {"gracefulEvictionTasks": [{"fromCluster": "b", "purgeMode": mode}]}


@pytest.mark.parametrize(
    ("clusters", "spec", "members", "expected"),
    [
        ("", {}, "", False),
        ("a", {}, "a", True),
        ("ab", {}, "a", False),
        ("a", {}, "ab", False),
        ("ab", {}, "aa", False),
        ("ab", {}, "aB", False),
        ("a", {"requiredBy": [{"name": "p", "clusters": [{"name": "a"}, {"name": "b"}]}]}, "ab", True),
        ("a", evicting("Graciously"), "ab", True),
        ("a", evicting(""), "a", False),
        ("a", evicting("Immediately"), "a", True),
        ("a", evicting("Directly"), "a", True),
    ],
)
def test_fully_applied(clusters, spec, members, expected):
    """A capital is a member that has not applied its Work."""
    works = [work(WEB, name.lower(), applied(status=str(name.islower()))) for name in members]
    [condition] = status_of(binding(WEB, clusters, **spec), *works)["conditions"]
    assert condition["status"] == str(expected)
    assert condition["reason"] == ("FullyAppliedSuccess" if expected else "FullyAppliedFailed")


def test_the_rest_of_the_status_and_an_unchanged_transition_time_stay():
    old = {"status": "False", "reason": "Old", "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    conditions = [old | {"type": "FullyApplied", "observedGeneration": 3}, old | {"type": "Scheduled"}]
    status = status_of(binding(WEB, status={"conditions": conditions, "schedulerObservedGeneration": 4}))
    message = "Failed to apply all works, see status.aggregatedStatus for details"
    assert status == {
        "conditions": [
            old | {"type": "FullyApplied", "reason": "FullyAppliedFailed", "message": message},
            conditions[1],
        ],
        "schedulerObservedGeneration": 4,
    }


def conditioned(name, status):
    fields = {"reason": "R", "message": "", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    return {"conditions": [{"type": name, "status": status, **fields}]}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, None, True),
        ({}, conditioned("Scheduled", "False"), True),
        ({"placement": {}}, conditioned("FullyApplied", "False"), True),
        ({}, conditioned("FullyApplied", "False"), False),
        ({"requiredBy": [{"name": "p"}]}, None, True),
        ({"requiredBy": [{"name": "p"}]}, conditioned("FullyApplied", "False"), False),
        ({"requiredBy": [{"name": "p", "clusters": [{"name": "a"}]}]}, None, False),
        ({"clusters": "a"}, None, False),
        (evicting("Directly"), None, False),
        ({}, {"lastScheduledTime": "2025-01-01T00:00:00Z"}, False),
        ({}, {"aggregatedStatus": [{"clusterName": "a"}]}, False),
        ({}, conditioned("Scheduled", "True"), False),
        ({}, conditioned("FullyApplied", "True"), False),
    ],
)
def test_never_scheduled(spec, status, expected):
    assert never_scheduled(binding(WEB, status=status, **spec)) is expected
