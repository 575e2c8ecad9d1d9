"""The verdicts on single objects, and the text of conditions."""

from datetime import UTC, datetime, timedelta

import pytest

from ctrlrt_gardener.api import ManagedResource
from ctrlrt_gardener.managed_resource import conditions, health, markers, messages

NOW = datetime(2030, 1, 1, tzinfo=UTC)
GROUPS = {"Job": "batch", "CustomResourceDefinition": "apiextensions.k8s.io"}
GROUPS |= dict.fromkeys(["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"], "apps")
GROUPS |= dict.fromkeys(["Prometheus", "Alertmanager"], "monitoring.coreos.com")
GROUPS |= dict.fromkeys(["Certificate", "Issuer"], "cert.gardener.cloud")
GROUPS["VerticalPodAutoscaler"] = "autoscaling.k8s.io"


def judge(check, kind, status):
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": "39%"}}
    spec = {"replicas": 2, "updateStrategy": strategy, "type": "LoadBalancer"}
    obj = {"kind": kind, "metadata": {"generation": 1}, "spec": spec, "status": {"observedGeneration": 1, **status}}
    verdict = check((GROUPS.get(kind, ""), kind), obj)
    obj["metadata"]["annotations"] = {markers.SKIP_HEALTH_CHECK: "true"}
    assert check((GROUPS.get(kind, ""), kind), obj) is None
    return verdict


def having(reason="Why", **statuses):
    return {"conditions": [{"type": t, "status": s, "reason": reason, "message": "so"} for t, s in statuses.items()]}


def monitoring(generation=1, count=2, **statuses):
    current = [condition | {"observedGeneration": generation} for condition in having(**statuses)["conditions"]]
    return {"conditions": current, "availableReplicas": count, "updatedReplicas": count}


def daemons(updated=10, unavailable=0, **more):
    counts = {"updatedNumberScheduled": updated, "numberUnavailable": unavailable}
    return {"desiredNumberScheduled": 10, "currentNumberScheduled": 10, **counts, **more}


@pytest.mark.parametrize(
    ("kind", "status", "detail"),
    [
        *(
            (kind, {"observedGeneration": 0}, "observed generation outdated (0/1)")
            for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController")
        ),
        ("Deployment", {}, 'condition "Available" is missing'),
        (
            "Deployment",
            having(Available="False"),
            '"Available" has invalid status False (expected True) due to Why: so',
        ),
        ("Deployment", having(Available="True", Progressing="Unknown"), '"Progressing"'),
        ("Deployment", having(Available="True", ReplicaFailure="True"), '"ReplicaFailure"'),
        ("Deployment", having(Available="True", Progressing="True", ReplicaFailure="False"), None),
        ("StatefulSet", {"readyReplicas": 1}, "not enough ready replicas (1/2)"),
        ("StatefulSet", {"readyReplicas": 2}, None),
        ("ReplicaSet", {}, "ReplicaSet does not have minimum availability"),
        ("ReplicationController", {}, "ReplicationController does not have minimum availability"),
        ("DaemonSet", daemons(currentNumberScheduled=9), "not enough scheduled pods (9/10)"),
        ("DaemonSet", daemons(numberMisscheduled=2), "misscheduled pods found (2)"),
        ("DaemonSet", daemons(updated=9, unavailable=3), None),
        ("DaemonSet", daemons(updated=9, unavailable=4), "too many unavailable pods"),
        ("DaemonSet", daemons(unavailable=1), "too many unavailable pods"),
        ("DaemonSet", daemons(numberReady=0), None),
        ("Job", having(Failed="True"), "Why: so"),
        ("Job", having(Failed="False"), None),
        ("Pod", {"phase": "Failed"}, "Failed"),
        ("Pod", {"phase": "Succeeded"}, None),
        ("Service", {}, "service is missing ingress status"),
        ("Service", {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}, None),
        ("CustomResourceDefinition", having(NamesAccepted="True"), 'condition "Established" is missing'),
        ("CustomResourceDefinition", having(NamesAccepted="True", Established="True", Terminating="True"), "Termin"),
        ("CustomResourceDefinition", having(NamesAccepted="True", Established="True"), None),
        ("ConfigMap", {"observedGeneration": 0}, None),
        *(
            (kind, status, detail)
            for kind in ("Prometheus", "Alertmanager")
            for status, detail in [
                (monitoring(Reconciled="True"), 'condition "Available" is missing'),
                (monitoring(generation=0, Available="False"), "observed generation outdated (0/1)"),
                (monitoring(Available="Degraded"), "invalid status Degraded (expected True)"),
                (monitoring(count=1, Available="True"), "not enough available replicas (1/2)"),
                (monitoring(count="many", Available="True"), "not enough available replicas (0/2)"),
                (monitoring(Available="True", Reconciled="False") | {"observedGeneration": 0}, None),
            ]
        ),
        ("Certificate", having(Ready="False") | {"state": "Ready"}, '"Ready" has invalid status False'),
        ("Certificate", having(Ready="True") | {"state": "Revoked"}, 'certificate state is "Revoked"'),
        ("Certificate", {"state": "Ready", "observedGeneration": 0}, None),
        ("Issuer", {}, 'issuer state is "" ("Ready" expected)'),
        ("Issuer", {"state": "Ready"}, None),
        ("VerticalPodAutoscaler", having(ConfigUnsupported="True"), '"ConfigUnsupported" has invalid status True'),
        ("VerticalPodAutoscaler", having(ConfigUnsupported="False"), None),
        ("VerticalPodAutoscaler", {"observedGeneration": 0}, None),
    ],
)
def test_health(kind, status, detail):
    verdict = judge(health.unhealthy, kind, status)
    assert verdict is None if detail is None else detail in verdict


@pytest.mark.parametrize(
    ("kind", "status", "detail"),
    [
        ("Deployment", {"observedGeneration": 0}, "observed generation outdated (0/1)"),
        ("Deployment", {}, 'condition "Progressing" is missing'),
        ("Deployment", having(Progressing="True"), "so"),
        ("Deployment", having("NewReplicaSetAvailable", Progressing="True"), None),
        ("StatefulSet", {"updatedReplicas": 1}, "1 of 2 replica(s) have been updated"),
        ("DaemonSet", daemons(updated=9), "9 of 10 replica(s) have been updated"),
        ("DaemonSet", daemons(), None),
        ("ReplicaSet", {"observedGeneration": 0}, None),
        *(
            (kind, status, detail)
            for kind in ("Prometheus", "Alertmanager")
            for status, detail in [
                (monitoring(Available="True"), 'condition "Reconciled" is missing'),
                (monitoring(generation=0, Reconciled="True"), "observed generation outdated (0/1)"),
                (
                    monitoring(Reconciled="False"),
                    'condition "Reconciled" has invalid status False (expected True) due to Why: so',
                ),
                (monitoring(count=1, Reconciled="True"), "1 of 2 replica(s) have been updated"),
                (monitoring(Reconciled="True", Available="False"), None),
            ]
        ),
        ("Certificate", {"observedGeneration": 0}, "observed generation outdated (0/1)"),
        ("Certificate", {"state": "Error"}, None),
        ("Issuer", {"observedGeneration": 0}, "observed generation outdated (0/1)"),
        ("Issuer", {"state": "Error"}, None),
        ("VerticalPodAutoscaler", {"observedGeneration": 0}, None),
    ],
)
def test_progress(kind, status, detail):
    assert judge(health.progressing, kind, status) == detail


def test_a_kind_of_the_same_name_in_another_group_need_only_exist():
    obj = {"kind": "Certificate", "metadata": {"generation": 1}}
    assert health.unhealthy(("cert-manager.io", "Certificate"), obj) is None
    assert health.progressing(("cert-manager.io", "Certificate"), obj) is None


def test_only_live_pods_count():
    dead = [{"status": {"phase": "Failed"}}, {"status": {"reason": "Evicted"}}]
    dead.append({"status": having("PodCompleted", Ready="False")})
    verdicts = [health.pods_in_flux({"spec": {"replicas": 1}}, [*dead, *[{}] * live]) for live in (0, 1, 2)]
    assert [verdict is None for verdict in verdicts] == [False, True, False]


def test_the_five_latest_events_are_described():
    def event(minutes):
        time = (NOW - timedelta(minutes=minutes)).isoformat()
        return {"source": {"component": "lb"}, "lastTimestamp": time, "message": f"m{minutes}"}

    lines = messages.describe_events(map(event, [1, 500, 3, 5000, 4, 9000]), NOW).splitlines()[3:]
    ages = {"3d": 5000, "8h": 500, "4m": 4, "3m": 3, "60s": 1}
    assert lines == [f"* lb reported {age} ago: m{minutes}" for age, minutes in ages.items()]
    bare = messages.describe_events([{"reportingComponent": "cloud", "message": "no"}], NOW)
    assert bare.endswith("\n* cloud reported <unknown> ago: no")


def test_a_message_is_capped():
    message = conditions.apply_failed([f"start{number} {'x' * 9000} end" for number in range(100)]).message
    assert len(message) < 8400
    assert message.startswith("Could not apply all new resources: start0 x")
    assert message.endswith("x end; and 97 more")


def test_each_timestamp_moves_with_its_own_fields():
    resource = ManagedResource()

    def times_after(second, status, message):
        state = conditions.State("T", status, "Why", message)
        conditions.set_states(resource, [state], NOW + timedelta(seconds=second))
        [condition] = resource.status.conditions
        return condition.last_transition_time.second, condition.last_update_time.second

    assert times_after(1, "True", "a") == (1, 1)
    assert times_after(2, "True", "a") == (1, 1)
    assert times_after(3, "False", "a") == (3, 1)
    assert times_after(4, "False", "* lb reported 1s ago: no") == (3, 4)
    assert times_after(5, "False", "* lb reported 2s ago: no") == (3, 4)
