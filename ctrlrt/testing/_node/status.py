"""The status that a kubelet would report for a Pod, once everything that can happen to it has happened."""

from datetime import UTC, datetime, timedelta

from ctrlrt.testing._node import needs
from ctrlrt.testing._node.images import behaviors
from ctrlrt.testing._node.needs import Json, Related

# The Job controller backs off for up to ten minutes from the time at which a Pod failed. Tests need not wait for that.
_LONGEST_JOB_BACKOFF = timedelta(minutes=10)


def finished(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def has_network(status: Json) -> bool:
    return any(
        each["type"] == "PodReadyToStartContainers" and each["status"] == "True" for each in status["conditions"]
    )


def changes(pod: Json, related: Related) -> Json:
    """The fields of the Pod's status that are out of date, but for its address. Nothing, once they are written."""
    if finished(pod):
        return {}
    return {name: value for name, value in _Run(pod, related).status().items() if pod["status"].get(name, []) != value}


class _Run:
    def __init__(self, pod: Json, related: Related) -> None:
        self._spec, self._old, self._related = pod["spec"], pod["status"], related
        self._killed = "deletionTimestamp" in pod["metadata"]
        self._now = datetime.now(UTC)
        self._failed_at = self._now - _LONGEST_JOB_BACKOFF
        namespace = related.get(("Namespace", pod["metadata"]["namespace"]), {})
        self._behaviors = behaviors(namespace.get("metadata", {}).get("annotations", {}))
        # A Job whose containers restart in place fails when they have restarted this often.
        self._crashes = max(1, related.get(("Job", needs.job_of(pod)), {}).get("spec", {}).get("backoffLimit", 1))
        self._conditions = {each["type"]: each for each in self._old.get("conditions", [])}
        self._unmounted = "" if "podIP" in self._old else needs.lacking(needs.of_volumes(pod), related)

    def status(self) -> Json:
        was_initialized = self._holds("Initialized")
        initialized, failed = True, False
        inits, serving = [], []
        for container in self._spec.get("initContainers", []):
            sidecar = container.get("restartPolicy") == "Always"
            policy = "Always" if sidecar else "Never" if self._spec["restartPolicy"] == "Never" else "OnFailure"
            inits.append(status := self._container(container, policy, may_start=initialized))
            if sidecar:
                serving.append(status)
            else:
                status["ready"] = _exit_code(status) == 0
                failed = failed or bool(_exit_code(status))
            initialized = was_initialized or (initialized and status["started" if sidecar else "ready"])
        mains = [self._container(each, self._spec["restartPolicy"], initialized) for each in self._spec["containers"]]
        phase = "Failed" if failed else self._phase(mains)
        if phase in ("Succeeded", "Failed"):
            for status in serving:
                if status["started"]:
                    status.update(state=self._exited(143 if phase == "Failed" else 0), ready=False, started=False)
        ready = all(status["ready"] for status in serving + mains)
        gates_open = all(self._holds(gate["conditionType"]) for gate in self._spec.get("readinessGates", []))
        why = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")
        self._set("PodScheduled", True)
        self._set("PodReadyToStartContainers", not self._unmounted, "FailedMount", self._unmounted)
        self._set("Initialized", initialized, "ContainersNotInitialized")
        self._set("ContainersReady", ready, why)
        self._set("Ready", ready and gates_open, "ReadinessGatesNotReady" if ready else why)
        if phase == "Failed":  # If a container never ran, this is taken for the time of the failure.
            self._conditions["Ready"] = self._conditions["Ready"] | {"lastTransitionTime": _stamp(self._failed_at)}
        return {
            "phase": phase,
            "startTime": self._old.get("startTime", _stamp(self._now)),
            "conditions": list(self._conditions.values()),
            "initContainerStatuses": inits,
            "containerStatuses": mains,
        }

    def _phase(self, containers: list[Json]) -> str:
        codes = [_exit_code(status) for status in containers]
        if None not in codes:
            return "Failed" if any(codes) else "Succeeded"
        return "Running" if self._old.get("phase") == "Running" or all(map(_has_run, containers)) else "Pending"

    def _container(self, container: Json, restart_policy: str, may_start: bool) -> Json:
        known = self._old.get("initContainerStatuses", []) + self._old.get("containerStatuses", [])
        name, image = container["name"], container["image"]
        new: Json = {"name": name, "image": image, "imageID": "", "restartCount": 0, "state": {}, "lastState": {}}
        old = next((each for each in known if each["name"] == name), new)
        if _exit_code(old) is not None:
            return dict(old)
        status = old | {"image": image, "ready": False, "started": False}
        if self._killed:
            return status | {"state": self._exited(137)}
        # What was needed to start a container may go away afterwards.
        began = old["image"] == image and _has_run(old)
        behavior = self._behaviors.get(image, "run")
        if self._unmounted or not may_start:
            return status | _waiting("PodInitializing" if self._spec.get("initContainers") else "ContainerCreating")
        if behavior == "never-pull" and not began:
            return status | _waiting("ImagePullBackOff", f'Back-off pulling image "{image}"')
        if not began and (lacking := needs.lacking(needs.of_environment(container), self._related)):
            return status | _waiting("CreateContainerConfigError", lacking)
        if behavior == "crash":
            return status | ({"state": self._exited(1)} if restart_policy == "Never" else self._crash_loop(old))
        if behavior != "hang" and restart_policy != "Always":
            return status | {"state": self._exited(0)}
        state = old["state"] if began and "running" in old["state"] else {"running": {"startedAt": _stamp(self._now)}}
        return status | {"state": state, "started": True, "ready": behavior != "hang"}

    def _crash_loop(self, old: Json) -> Json:
        waiting = _waiting("CrashLoopBackOff", f"back-off restarting failed container {old['name']}")
        if old["state"] == waiting["state"]:
            return {}
        return waiting | {"lastState": self._exited(1), "restartCount": max(old["restartCount"] + 1, self._crashes)}

    def _exited(self, code: int) -> Json:
        time = _stamp(self._failed_at if code else self._now)
        reason = "Error" if code else "Completed"
        return {"terminated": {"exitCode": code, "reason": reason, "startedAt": time, "finishedAt": time}}

    def _holds(self, condition: str) -> bool:
        return bool(self._conditions.get(condition, {}).get("status") == "True")

    def _set(self, condition: str, holds: bool, reason: str = "", message: str = "") -> None:
        old = self._conditions.get(condition, {})
        wanted = {"status": str(holds), "reason": "" if holds else reason, "message": message}
        if any(old.get(name, "") != value for name, value in wanted.items()):
            since = old.get("lastTransitionTime") if old.get("status") == str(holds) else _stamp(self._now)
            self._conditions[condition] = {"type": condition, "lastTransitionTime": since} | wanted


def _waiting(reason: str, message: str = "") -> Json:
    return {"state": {"waiting": {"reason": reason} | ({"message": message} if message else {})}}


def _exit_code(status: Json) -> int | None:
    code: int | None = status["state"].get("terminated", {}).get("exitCode")
    return code


def _has_run(status: Json) -> bool:
    waiting = status["state"].get("waiting")
    return bool(waiting.get("reason") == "CrashLoopBackOff" if waiting else status["state"])


def _stamp(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")
