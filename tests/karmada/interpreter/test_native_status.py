from datetime import UTC, datetime

import pytest

from ctrlrt_karmada.interpreter import InterpreterError
from ctrlrt_karmada.interpreter.native.status import aggregate
from tests.karmada.interpreter.reports import CURRENT, items, template

T1, T2, T3, NOW = (f"2025-01-0{day}T00:00:00Z" for day in (1, 2, 3, 9))
DEPLOYMENT, JOB, POD = "apps/v1 Deployment", "batch/v1 Job", "v1 Pod"
CLAIM, VOLUME = "v1 PersistentVolumeClaim", "v1 PersistentVolume"


def fold(kind, old, *reports, spec=None):
    return aggregate(template(kind, old, spec), items(*reports), datetime(2025, 1, 9, tzinfo=UTC))


@pytest.mark.parametrize(
    ("kind", "counters", "always"),
    [
        (DEPLOYMENT, "replicas readyReplicas updatedReplicas availableReplicas unavailableReplicas", ""),
        ("apps/v1 ReplicaSet", "replicas readyReplicas availableReplicas", "replicas"),
        (
            "apps/v1 StatefulSet",
            "replicas readyReplicas updatedReplicas availableReplicas currentReplicas",
            "replicas availableReplicas",
        ),
        (
            "apps/v1 DaemonSet",
            "currentNumberScheduled desiredNumberScheduled updatedNumberScheduled numberReady numberAvailable "
            "numberUnavailable numberMisscheduled",
            "currentNumberScheduled desiredNumberScheduled numberReady numberMisscheduled",
        ),
    ],
)
def test_workloads(kind, counters, always):
    report = {name: number for number, name in enumerate(counters.split(), 1)}
    total = {name: 2 * number for name, number in report.items()}
    old = {"collisionCount": 3, "observedGeneration": 1, **report}
    assert fold(kind, old, report | CURRENT, report | CURRENT) == old | total | {"observedGeneration": 2}
    assert fold(kind, old) == {"collisionCount": 3, "observedGeneration": 2, **dict.fromkeys(always.split(), 0)}
    for behind in (None, CURRENT | {"observedGeneration": 6}, CURRENT | {"resourceTemplateGeneration": 1}):
        assert fold(kind, old, CURRENT, behind)["observedGeneration"] == 1
    assert fold(kind, old, CURRENT | {"observedGeneration": 8, "resourceTemplateGeneration": 3}) == fold(kind, old)


def balancer(*entries):
    return {"loadBalancer": {"ingress": list(entries)}}


def test_addresses_are_merged_and_sorted():
    http, broken, udp = ({"port": 80, "protocol": "TCP"} | more for more in ({}, {"error": "e"}, {"protocol": "UDP"}))
    reports = (
        balancer({"ip": "192.0.2.9"}, {"hostname": "z", "ports": [udp, broken]}, {"ip": "192.0.2.10"}),
        None,
        balancer({"hostname": "z", "ports": [http, udp]}, {"hostname": "m"}, {"ip": "192.0.2.9", "ipMode": "Proxy"}),
    )
    named = {"hostname": "m"}, {"hostname": "z", "ports": [http, broken, udp]}
    assert fold("networking.k8s.io/v1 Ingress", {}, *reports) == balancer(
        *named, {"ip": "192.0.2.10"}, {"ip": "192.0.2.9"}
    )
    assert fold("v1 Service", {"conditions": [{}]}, *reports, spec={"type": "LoadBalancer"}) == balancer(
        *named,
        {"ip": "192.0.2.10", "ipMode": "VIP"},
        {"ip": "192.0.2.9", "ipMode": "Proxy"},
        {"ip": "192.0.2.9", "ipMode": "VIP"},
    )


def test_other_services_do_not_even_read_their_reports():
    assert fold("v1 Service", {"kept": 1}, {"loadBalancer": 1}, spec={"type": "ClusterIP"}) == {"kept": 1}


def having(*names, **fields):
    return {"conditions": [{"type": name, "status": "True"} for name in names], **fields}


def condition(name, reason, message, time=NOW):
    stamps = {"lastProbeTime": time, "lastTransitionTime": time}
    return {"type": name, "status": "True", "reason": reason, "message": message, **stamps}


def failing(name, clusters, time=NOW):
    return condition(name, "JobFailed", f"Job executed failed in member clusters {clusters}", time)


RUNNING = {"active": 1, "startTime": T2}
DONE = having("SuccessCriteriaMet", "Complete", succeeded=1, startTime=T1, completionTime=T2)
FAILED = having("FailureTarget", "Failed", failed=1, startTime=T1)
COMPLETE = condition("Complete", "Completed", "Job completed")
MET = condition("SuccessCriteriaMet", "CompletionsReached", "All member clusters have met success criteria")
DOOMED = {"startTime": T1, "failed": 1, "conditions": [failing("FailureTarget", "b", T3)]}


@pytest.mark.parametrize(
    ("old", "reports", "expected"),
    [
        ({}, [], {}),
        ({"ready": 1}, [RUNNING, None], {"active": 1}),
        ({}, [RUNNING, DONE], {"active": 1, "succeeded": 1, "startTime": T1}),
        ({"startTime": T3}, [RUNNING], {"active": 1, "startTime": T3}),
        ({"succeeded": 2, "failed": 3, "active": 9}, [RUNNING], RUNNING | {"succeeded": 2, "failed": 3}),
        ({}, [DONE, None], {"succeeded": 1}),
        (
            {},
            [DONE | {"completionTime": "2025-01-03T02:00:00+02:00"}, DONE],
            {"succeeded": 2, "startTime": T1, "completionTime": T3, "conditions": [MET, COMPLETE]},
        ),
        ({}, [DONE | having("Complete")], DONE | {"conditions": [COMPLETE]}),
        ({"startTime": T3}, [DONE], DONE | {"startTime": T3, "completionTime": T3, "conditions": [MET, COMPLETE]}),
        ({}, [RUNNING, FAILED], DOOMED | {"active": 1, "conditions": [failing("FailureTarget", "b")]}),
        (DOOMED, [RUNNING, FAILED], DOOMED | {"active": 1}),
        (DOOMED, [DONE], DOOMED | {"succeeded": 1, "conditions": [*DOOMED["conditions"], failing("Failed", "b")]}),
        (
            {},
            [FAILED, None, FAILED],
            {"failed": 2, "startTime": T1, "conditions": [failing("FailureTarget", "a,c"), failing("Failed", "a,c")]},
        ),
        (
            {},
            [having("Failed", "Complete")],
            {"startTime": NOW, "conditions": [failing("FailureTarget", "a"), failing("Failed", "a")]},
        ),
        (DONE, [{"active": "never read"}], DONE),
        (FAILED, [RUNNING], FAILED),
    ],
)
def test_job(old, reports, expected):
    assert fold(JOB, old, *reports) == expected


@pytest.mark.parametrize(
    ("kind", "phases", "expected"),
    [
        (POD, "Succeeded Running Pending Failed", "Failed"),
        (POD, "Running silent", "Pending"),
        (POD, "Succeeded Running Unknown", "Running"),
        (POD, "Unknown Succeeded", "Succeeded"),
        (POD, "Unknown", None),
        (POD, "", "Old"),
        (VOLUME, "Bound Pending Failed", "Failed"),
        (VOLUME, "Available silent", "Pending"),
        (VOLUME, "Released Bound Available", "Available"),
        (VOLUME, "Released Bound", "Bound"),
        (VOLUME, "Released", "Released"),
        (VOLUME, "", "Pending"),
        (CLAIM, "Bound Lost Pending", "Lost"),
        (CLAIM, "Pending Other Bound", "Other"),
        (CLAIM, "Bound silent", "Pending"),
        (CLAIM, "Bound Bound", "Bound"),
        (CLAIM, "", "Old"),
    ],
)
def test_phases(kind, phases, expected):
    reports = [None if phase == "silent" else {"phase": phase} for phase in phases.split()]
    assert fold(kind, {"phase": "Old"}, *reports).get("phase") == expected


def test_a_pods_containers_keep_only_readiness_and_state():
    state = {"terminated": {"exitCode": 0, "reason": "Done", "startedAt": T1, "finishedAt": T2}}
    entry = {"name": "c", "image": "i", "restartCount": 4, "ready": True, "state": state}
    blank = {"name": "", "image": "", "imageID": "", "restartCount": 0, "lastState": {}}
    reports = {"phase": "Running", "containerStatuses": [entry]}, {"containerStatuses": [{}]}
    assert fold(POD, {"podIP": "192.0.2.1"}, *reports, {"initContainerStatuses": [entry]}) == {
        "phase": "Running",
        "containerStatuses": [blank | {"ready": True, "state": state}, blank | {"ready": False, "state": {}}],
        "initContainerStatuses": [blank | {"ready": True, "state": state}],
    }


@pytest.mark.parametrize(
    ("kind", "reports", "expected"),
    [
        (
            "batch/v1 CronJob",
            [
                {"active": [{"name": "z", "unknown": 1}], "lastScheduleTime": T3, "lastSuccessfulTime": T1},
                {"active": [{"name": "a"}], "lastScheduleTime": T2, "lastSuccessfulTime": T2},
            ],
            {"old": 1, "active": [{"name": "z"}, {"name": "a"}], "lastScheduleTime": T3, "lastSuccessfulTime": T2},
        ),
        (
            "policy/v1 PodDisruptionBudget",
            [{"currentHealthy": 1, "desiredHealthy": 2, "expectedPods": 3, "disruptedPods": {"p": T1}}] * 2,
            {"currentHealthy": 2, "desiredHealthy": 4, "expectedPods": 6, "disruptionsAllowed": 0}
            | {"disruptedPods": {"a/p": T1, "b/p": T1}},
        ),
        (
            "autoscaling/v2 HorizontalPodAutoscaler",
            [{"currentReplicas": 1, "desiredReplicas": 2, "currentMetrics": None}] * 2,
            {"currentReplicas": 2, "desiredReplicas": 4, "currentMetrics": None},
        ),
        (DEPLOYMENT, [{"replicas": None, "ready_replicas": "?", "unknown": [1]}], {"old": 1}),
    ],
)
def test_the_rest(kind, reports, expected):
    assert fold(kind, {"old": 1}, *reports) == expected


@pytest.mark.parametrize(
    ("kind", "report", "field"),
    [
        (DEPLOYMENT, {"replicas": "3"}, "replicas"),
        (DEPLOYMENT, {"replicas": 1.5}, "replicas"),
        (DEPLOYMENT, {"replicas": True}, "replicas"),
        (DEPLOYMENT, {"resourceTemplateGeneration": "2"}, "resourceTemplateGeneration"),
        (DEPLOYMENT, {"conditions": [{"status": True}]}, r"conditions\[0\].status"),
        (JOB, {"startTime": "yesterday"}, "startTime"),
        (JOB, {"startTime": "2025-01-01T00:00:00"}, "startTime"),
        (POD, {"containerStatuses": {}}, "containerStatuses"),
        (CLAIM, {"phase": 1}, "phase"),
        (CLAIM, {"capacity": {"storage": "much"}}, "capacity.storage"),
    ],
)
def test_a_malformed_report_names_its_cluster_and_field(kind, report, field):
    with pytest.raises(InterpreterError, match=f"^cluster b: status.{field} "):
        fold(kind, {}, None, report)
