"""A table for each third-party kind and operation."""

from datetime import datetime

import pytest

from ctrlrt_karmada.interpreter import InterpreterError
from ctrlrt_karmada.interpreter.thirdparty import dependencies, status
from tests.karmada.interpreter.reports import CURRENT, items, template

CRON, BROADCAST, CLONES, DAEMONS = (
    f"apps.kruise.io/v1alpha1 {kind}" for kind in ("AdvancedCronJob", "BroadcastJob", "CloneSet", "DaemonSet")
)
SIDECARS, UNITED = "apps.kruise.io/v1alpha1 SidecarSet", "apps.kruise.io/v1alpha1 UnitedDeployment"
NOTEBOOK, PYTORCH, TENSORFLOW = (f"kubeflow.org/v1 {kind}" for kind in ("Notebook", "PyTorchJob", "TFJob"))
MPI = "kubeflow.org/v2beta1 MPIJob"
RAY_CLUSTER, RAY_JOB, RAY_SERVICE = (f"ray.io/v1 Ray{kind}" for kind in ("Cluster", "Job", "Service"))
SPARK = "sparkoperator.k8s.io/v1beta2 SparkApplication"
VOLCANO = "batch.volcano.sh/v1alpha1 Job"
STATEFUL = "apps.kruise.io/v1beta1 StatefulSet"
WORKFLOW = "argoproj.io/v1alpha1 Workflow"
FLINK = "flink.apache.org/v1beta1 FlinkDeployment"
RELEASE = "helm.toolkit.fluxcd.io/v2beta1 HelmRelease"
KUSTOMIZATION = "kustomize.toolkit.fluxcd.io/v1 Kustomization"
POLICY, CLUSTER_POLICY = "kyverno.io/v1 Policy", "kyverno.io/v1 ClusterPolicy"
GIT = "source.toolkit.fluxcd.io/v1 GitRepository"
BUCKET, CHART, HELM_REPOSITORY, OCI = (
    f"source.toolkit.fluxcd.io/v1beta2 {kind}" for kind in ("Bucket", "HelmChart", "HelmRepository", "OCIRepository")
)


def secret(name):
    return {"secretRef": {"name": name}}


def pod(name):
    volumes = [{"persistentVolumeClaim": {"claimName": name}}]
    return {"template": {"spec": {"imagePullSecrets": [{"name": name}], "volumes": volumes}}}


FLUX = {
    **secret("main"),
    "certSecretRef": {"name": "cert"},
    "verify": secret("verify"),
    "decryption": secret("decrypt"),
    "kubeConfig": secret("kube"),
    "chart": {"spec": {"verify": secret("chart")}},
    "serviceAccountName": "default",
    "valuesFrom": [{"kind": kind, "name": "values"} for kind in ("Secret", "Other", "ConfigMap", "Secret")],
}
ARGO = {
    "executor": {"serviceAccountName": "default"},
    "serviceAccountName": "argo",
    "imagePullSecrets": [{"name": "pull"}],
    "volumeClaimTemplates": [{"metadata": {"name": "made"}}],
    "volumes": [
        {"configMap": {"name": "map"}},
        {"secret": {"secretName": "overlooked"}},
        {"projected": {"sources": [{"secret": {"name": "projected"}}]}},
        {"persistentVolumeClaim": {"claimName": "given"}},
    ],
}
OF_POD = "PersistentVolumeClaim/p Secret/p"
OF_TWO = "PersistentVolumeClaim/p PersistentVolumeClaim/q Secret/p Secret/q"
DEPENDENCIES = [
    (
        SIDECARS,
        {"containers": [{"envFrom": [secret("env")]}], "volumes": ARGO["volumes"]},
        "ConfigMap/map Secret/env Secret/overlooked Secret/projected",
    ),
    (UNITED, pod("p"), OF_POD),
    *(
        (UNITED, {"template": {f"{kind}Template": {"spec": pod("p")}}}, OF_POD)
        for kind in ("statefulSet", "advancedStatefulSet", "cloneSet", "deployment")
    ),
    (PYTORCH, {"pytorchReplicaSpecs": {"Master": pod("q"), "Worker": pod("p")}}, OF_TWO),
    (TENSORFLOW, {"tfReplicaSpecs": {"PS": pod("p"), "Chief": pod("p"), "Evaluator": pod("q")}}, OF_TWO),
    (RAY_JOB, {"submitterPodTemplate": pod("p")["template"], "rayClusterSpec": {"headGroupSpec": pod("q")}}, OF_TWO),
    (RAY_SERVICE, {"rayClusterConfig": {"workerGroupSpecs": [pod("p"), {}, pod("q")]}}, OF_TWO),
    (CRON, {"template": {"jobTemplate": {"spec": pod("p")}}}, OF_POD),
    (CRON, {"template": {"jobTemplate": {"spec": pod("q")}, "broadcastJobTemplate": {"spec": pod("p")}}}, OF_POD),
    *((kind, pod("p"), OF_POD) for kind in (BROADCAST, CLONES, DAEMONS)),
    (STATEFUL, pod("p") | {"volumeClaimTemplates": [{"metadata": {"name": "p"}}]}, OF_POD),
    (
        WORKFLOW,
        ARGO,
        "ConfigMap/map PersistentVolumeClaim/given PersistentVolumeClaim/made Secret/projected Secret/pull "
        "ServiceAccount/argo ServiceAccount/default",
    ),
    (WORKFLOW, {"serviceAccountName": "default"}, ""),
    (RELEASE, FLUX, "ConfigMap/values Secret/chart Secret/kube Secret/values ServiceAccount/default"),
    (KUSTOMIZATION, FLUX, "Secret/decrypt Secret/kube ServiceAccount/default"),
    (GIT, FLUX, "Secret/main Secret/verify"),
    (BUCKET, FLUX, "Secret/main"),
    (CHART, FLUX, "Secret/verify"),
    (HELM_REPOSITORY, FLUX, "Secret/main"),
    (OCI, FLUX, "Secret/cert Secret/main Secret/verify ServiceAccount/default"),
    (OCI, secret("main") | {"verify": secret("")}, "Secret/main"),
]


@pytest.mark.parametrize(("kind", "spec", "expected"), DEPENDENCIES)
def test_dependencies(kind, spec, expected):
    found = dependencies.dependencies(template(kind, spec=spec))
    assert [f"{each.kind}/{each.name}" for each in found] == expected.split()
    assert all((each.api_version, each.namespace) == ("v1", "n") for each in found)
    assert dependencies.dependencies(template(kind)).annotation() == "[]"


def each(value, names):
    return dict.fromkeys(names.split(), value)


def ready(message, reason="Fine"):
    return {"type": "Ready", "status": "True", "reason": reason, "message": message}


def outcome(name):
    return {"conditions": [{"type": "Failed", "status": "False"}, {"type": name, "status": "True"}]}


def job_condition(name, reason, message):
    return {"conditions": [{"type": name, "status": "True", "reason": reason, "message": message}]}


OLD = {"observedGeneration": 1, "kept": "yes", "emptied": {}}
BEHIND, CAUGHT_UP = {"observedGeneration": 1, "kept": "yes"}, {"observedGeneration": 2, "kept": "yes"}
JOBS = "active succeeded failed desired"
REPLICAS = "replicas readyReplicas updatedReplicas availableReplicas updatedReadyReplicas"
CLONE_COUNTS, STATEFUL_COUNTS = f"{REPLICAS} expectedUpdatedReplicas", f"{REPLICAS} currentReplicas"
NODES = """currentNumberScheduled desiredNumberScheduled updatedNumberScheduled numberMisscheduled numberReady
    numberAvailable numberUnavailable"""
REVISIONS, FLUX_REVISIONS = "updateRevision currentRevision", "lastAttemptedRevision lastAppliedRevision"
HELM_TEXTS = f"{FLUX_REVISIONS} lastAttemptedValuesChecksum helmChart"
CHART_TEXTS = "url observedChartName observedSourceArtifactRevision"
RULES = "validate generate mutate verifyimages"
FIRST = CURRENT | {"conditions": [ready("x")], "artifact": {"revision": "1"}}
SECOND = CURRENT | {"conditions": [ready("y", "Other"), ready("z")], "artifact": {"revision": "2", "metadata": {}}}
MERGED = {"conditions": [ready("a=x, b=z"), ready("b=y", "Other")]}


def workload_rows(kind, counts, texts, blank, when_nil):
    report = CURRENT | each(2, counts)
    return [
        (
            kind,
            OLD,
            [report | each("r", texts), report | each("", texts)],
            CAUGHT_UP | each(4, counts) | each("r", texts),
        ),
        (kind, OLD, [report, None], BEHIND | each(2, counts) | each(blank, texts)),
        (kind, OLD, [report | {"observedGeneration": 8}], BEHIND | each(2, counts) | each(blank, texts)),
        (kind, OLD, [], CAUGHT_UP | each(0, counts) | each(blank, texts)),
        (kind, OLD, None, CAUGHT_UP | each(0, counts) | when_nil),
    ]


def source_rows(kind, texts):
    old = OLD | {"artifact": {"revision": "0"}, "conditions": [ready("old")]} | each("old", texts)
    reports = [FIRST | each("t", texts), SECOND]
    return [
        (kind, old, reports, CAUGHT_UP | MERGED | {"artifact": {"revision": "2"}} | each("t", texts)),
        (kind, old, [None], BEHIND | each("", texts)),
        (kind, old, None, CAUGHT_UP | each("", texts)),
    ]


def policy_rows(kind):
    report = {"rulecount": each(1, RULES), "ready": True, "autogen": {"rules": [1]}}
    reports = [report | FIRST, report | SECOND | {"ready": False}]
    return [
        (kind, OLD, reports, report | MERGED | {"ready": False, "rulecount": each(2, RULES)}),
        (kind, OLD, [], {"rulecount": each(0, RULES)}),
        (kind, OLD, None, BEHIND),
    ]


EARLY, LATE, NOW = "2029-01-01T00:00:00Z", "2029-01-02T00:00:00Z", "2030-01-01T00:00:00Z"
STAMPS = each(NOW, "lastProbeTime lastTransitionTime")
PODS = "matchedPods updatedPods readyPods"
UNITED_COUNTS = "replicas readyReplicas updatedReplicas availableReplicas unavailableReplicas"
RAY_COUNTS = "readyWorkerReplicas availableWorkerReplicas desiredWorkerReplicas minWorkerReplicas maxWorkerReplicas"


def true(name, **fields):
    return {"type": name, "status": "True", **fields}


def trained(time):
    conditions = [true(name, lastUpdateTime=time) for name in ("Created", "Running", "Succeeded")]
    return each(time, "startTime completionTime") | {
        "replicaStatuses": {"Worker": {"succeeded": 2}},
        "conditions": conditions,
    }


def phase(name, time):
    return {"status": name, "lastTransitionTime": time}


def applications(**states):
    return {"activeServiceStatus": {"applicationStatuses": {name: {"status": state} for name, state in states.items()}}}


TRAINED = {"startTime": EARLY, "completionTime": LATE, "replicaStatuses": {"Worker": {"succeeded": 4}}}
STATUSES = [
    *(
        row
        for kind in (NOTEBOOK, MPI, RAY_CLUSTER, RAY_JOB, RAY_SERVICE, SPARK, VOLCANO)
        for row in [(kind, OLD, [{"any": 0}], {"any": 0}), (kind, OLD, [None], None), (kind, OLD, None, BEHIND)]
    ),
    (SIDECARS, OLD, [each(1, PODS), None, each(2, PODS)], each(3, PODS)),
    (SIDECARS, OLD, None, each(0, PODS)),
    (
        UNITED,
        OLD,
        [CURRENT | each(2, UNITED_COUNTS) | {"conditions": [ready(message)]} for message in "xy"],
        CAUGHT_UP | each(4, UNITED_COUNTS) | {"conditions": [ready("y")]},
    ),
    (
        UNITED,
        OLD | {"conditions": [ready("old")]},
        [None],
        BEHIND | each(0, UNITED_COUNTS) | {"conditions": [ready("old")]},
    ),
    (
        NOTEBOOK,
        OLD,
        [{"readyReplicas": 1, "containerState": {"running": {"startedAt": time}}} for time in (LATE, EARLY)],
        {
            "readyReplicas": 2,
            "containerState": {"running": {"startedAt": LATE}},
            "conditions": [true("Ready", reason="Ready", message="All notebooks are ready", **STAMPS)],
        },
    ),
    (
        NOTEBOOK,
        OLD,
        [{"containerState": {"terminated": {"exitCode": 1}}}, None, {}],
        {
            "readyReplicas": 0,
            "containerState": {"waiting": {"reason": "Unschedulable"}},
            "conditions": [
                true(
                    "Failed",
                    reason="NotebookFailed",
                    message="Notebook executed failed in member clusters: a, c",
                    **STAMPS,
                )
            ],
        },
    ),
    (
        TENSORFLOW,
        OLD,
        [trained(LATE), trained(EARLY)],
        BEHIND
        | TRAINED
        | {"conditions": [true("Succeeded", reason="Completed", message="TFJob completed successfully", **STAMPS)]},
    ),
    (TENSORFLOW, OLD | TRAINED, None, BEHIND),
    (
        PYTORCH,
        None,
        [trained(LATE), trained(EARLY)],
        TRAINED
        | {
            "conditions": [
                true("Created", reason="PyTorchJobCreated", message="PyTorchJob is created.")
                | each(EARLY, "lastUpdateTime lastTransitionTime"),
                true("Running", reason="PyTorchJobRunning", message="PyTorchJob is running.")
                | {"status": "False", "lastUpdateTime": EARLY},
                true("Succeeded", reason="PyTorchJobSucceeded", message="PyTorchJob is successfully completed.")
                | each(LATE, "lastUpdateTime lastTransitionTime"),
            ]
        },
    ),
    (PYTORCH, OLD | TRAINED, [], BEHIND),
    (
        MPI,
        OLD,
        [trained(LATE), trained(EARLY)],
        trained(LATE) | TRAINED | {"replicaStatuses": {"Worker": {"active": 0, "succeeded": 4, "failed": 0}}},
    ),
    (MPI, OLD, [], BEHIND),
    (
        RAY_CLUSTER,
        OLD,
        [
            each(1, RAY_COUNTS)
            | {"desiredCPU": "500m", "desiredMemory": "1Gi", "desiredGPU": "1", "head": {"podName": "x"}},
            each(2, RAY_COUNTS)
            | {"desiredCPU": 2, "desiredMemory": "512Mi", "head": {"podName": "y"}, "state": "ready"},
        ],
        BEHIND
        | each(3, RAY_COUNTS)
        | {
            "desiredCPU": "2500m",
            "desiredMemory": "1536Mi",
            "desiredGPU": "1",
            "desiredTPU": "0",
            "head": {"podName": "x"},
            "state": "ready",
        },
    ),
    (
        RAY_JOB,
        OLD,
        [
            {"jobStatus": "SUCCEEDED", "jobDeploymentStatus": "Complete"},
            {"jobDeploymentStatus": "Failed", "reason": "r"},
        ],
        BEHIND | {"jobDeploymentStatus": "Failed", "reason": "r"},
    ),
    (
        RAY_SERVICE,
        None,
        [
            applications(x="UNHEALTHY", y="RUNNING") | {"numServeEndpoints": 1, "observedGeneration": 5},
            applications(x="RUNNING", y="DEPLOYING") | {"numServeEndpoints": 2, "serviceStatus": "Running"},
        ],
        applications(x="UNHEALTHY", y="DEPLOYING")
        | {"numServeEndpoints": 3, "observedGeneration": 5, "serviceStatus": ""},
    ),
    (
        RAY_SERVICE,
        None,
        [{"serviceStatus": "Running"}] * 2,
        {"numServeEndpoints": 0, "observedGeneration": 0, "serviceStatus": "Running"},
    ),
    (
        SPARK,
        OLD,
        [
            {"executorState": {name: "FAILED"}, "executionAttempts": 1, "lastSubmissionAttemptTime": time}
            for name, time in (("x", LATE), ("y", EARLY))
        ],
        BEHIND
        | {
            "executorState": each("FAILED", "x y"),
            "executionAttempts": 2,
            "submissionAttempts": 0,
            "lastSubmissionAttemptTime": LATE,
            "terminationTime": "",
        },
    ),
    (
        VOLCANO,
        OLD,
        [
            {
                "running": 1,
                "version": 3,
                "runningDuration": "900ms",
                "conditions": [phase("Pending", EARLY), phase("Running", LATE)],
                "taskStatusCount": {"t": {"phase": {"Running": 1}}},
            },
            {
                "running": 2,
                "version": 1,
                "runningDuration": "1m0.5s",
                "conditions": [phase("Pending", LATE)],
                "taskStatusCount": {"t": {"phase": {"Running": 2, "Failed": 0}}},
            },
        ],
        {
            "running": 3,
            "version": 3,
            "runningDuration": "1m0.5s",
            "conditions": [phase("Pending", LATE), phase("Running", LATE)],
            "taskStatusCount": {"t": {"phase": {"Running": 3}}},
        },
    ),
    (
        VOLCANO,
        None,
        [{"conditions": [phase("Completed", LATE)]}, {"conditions": [phase("Aborted", EARLY)]}],
        {"conditions": [phase("Aborted", EARLY)]},
    ),
    (
        CRON,
        OLD,
        [{"active": [{"name": "z"}], "type": "Job", "lastScheduleTime": "2"}, {"active": [1], "lastScheduleTime": "1"}],
        BEHIND | {"active": [{"name": "z"}, 1], "type": "Job", "lastScheduleTime": "1"},
    ),
    (CRON, {"active": [1], "lastScheduleTime": "1"}, [], {"type": ""}),
    (CRON, {}, None, None),
    (
        BROADCAST,
        OLD,
        [each(1, JOBS) | outcome("Complete") | {"phase": "completed"}] * 2,
        BEHIND | each(2, JOBS) | {"phase": "completed"} | job_condition("Completed", "Completed", "Job completed"),
    ),
    (
        BROADCAST,
        None,
        [None, outcome("Failed"), {}, outcome("Complete")],
        each(0, JOBS)
        | {"phase": ""}
        | job_condition("Failed", "JobFailed", "Job executed failed in member clusters: b"),
    ),
    (BROADCAST, None, [None, outcome("Complete")], each(0, JOBS) | {"phase": ""}),
    (BROADCAST, OLD, None, BEHIND),
    *workload_rows(CLONES, CLONE_COUNTS, f"{REVISIONS} labelSelector", "", {}),
    *workload_rows(STATEFUL, STATEFUL_COUNTS, REVISIONS, "", each("", REVISIONS)),
    *workload_rows(DAEMONS, NODES, "daemonSetHash", 0, {"daemonSetHash": 0}),
    (
        FLINK,
        OLD,
        [{"error": "e", "taskManager": {"replicas": 1}}, {"jobStatus": {"state": "RUNNING"}, "unknown": 1}, None],
        {"kept": "yes", "jobStatus": {"state": "RUNNING"}},
    ),
    (FLINK, None, [None], each("", "error jobManagerDeploymentStatus lifecycleState") | {"observedGeneration": 0}),
    (FLINK, OLD, None, BEHIND),
    (
        RELEASE,
        OLD | {"failures": 1, "helmChart": "old"},
        [FIRST | each(2, "failures installFailures lastReleaseRevision") | each("r", FLUX_REVISIONS), SECOND],
        CAUGHT_UP | MERGED | each("r", FLUX_REVISIONS) | {"failures": 3, "helmChart": "old", "lastReleaseRevision": 2},
    ),
    (RELEASE, OLD, [None], BEHIND),
    (
        RELEASE,
        OLD,
        None,
        CAUGHT_UP | each("", f"{HELM_TEXTS} lastReleaseRevision") | each(0, "failures upgradeFailures installFailures"),
    ),
    (KUSTOMIZATION, OLD, [FIRST | each("r", FLUX_REVISIONS), SECOND], CAUGHT_UP | MERGED | each("r", FLUX_REVISIONS)),
    (KUSTOMIZATION, OLD | each("old", FLUX_REVISIONS), [None], BEHIND | each("old", FLUX_REVISIONS)),
    (KUSTOMIZATION, OLD | each("old", FLUX_REVISIONS), None, CAUGHT_UP | each("", FLUX_REVISIONS)),
    *policy_rows(POLICY),
    *policy_rows(CLUSTER_POLICY),
    *source_rows(GIT, ""),
    *source_rows(BUCKET, "url"),
    *source_rows(CHART, CHART_TEXTS),
    *source_rows(HELM_REPOSITORY, "url"),
    *source_rows(OCI, "url"),
]


@pytest.mark.parametrize(("kind", "old", "reports", "expected"), STATUSES)
def test_status(kind, old, reports, expected):
    given = None if reports is None else items(*reports)
    assert status.aggregate(template(kind, old), given, datetime.fromisoformat(NOW)) == expected


@pytest.mark.parametrize(("rules", "table"), [(dependencies.RULES, DEPENDENCIES), (status.RULES, STATUSES)])
def test_the_tables_cover_every_kind(rules, table):
    assert {tuple(row[0].split()) for row in table} == set(rules)


@pytest.mark.parametrize(
    ("kind", "report", "message"),
    [
        (CLONES, {"replicas": {"a": 1}}, "replicas must be a whole number"),
        (RAY_CLUSTER, {"desiredCPU": "lots"}, "desiredCPU must be a quantity"),
        (GIT, {"conditions": [{"type": "Ready"}]}, r"conditions\[0\].message is required"),
        (POLICY, {"rulecount": {"validate": 1}}, "rulecount.generate is required"),
    ],
)
def test_a_malformed_report_names_its_cluster_and_field(kind, report, message):
    with pytest.raises(InterpreterError, match=f"cluster a: status.{message}"):
        status.aggregate(template(kind), items(report, None), datetime.fromisoformat(NOW))
