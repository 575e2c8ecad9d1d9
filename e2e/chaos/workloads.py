"""A workload for the mirror example, and one for each bundled controller."""

import base64
import json
from collections.abc import Iterable
from random import Random

from e2e.chaos.workload import Facts, Workload, field
from e2e.cluster import Cluster, Json

CONFIG_MAP, SECRET, ACCOUNT, DEPLOYMENT = "v1 ConfigMap", "v1 Secret", "v1 ServiceAccount", "apps/v1 Deployment"
WIDGET = "bench.ctrlrt.dev/v1 Widget"
MANAGED = "resources.gardener.cloud/v1alpha1 ManagedResource"
BINDING, WORK = "work.karmada.io/v1alpha2 ResourceBinding", "work.karmada.io/v1alpha1 Work"
POLICY = "policy.karmada.io/v1alpha1 PropagationPolicy"
BUNDLE, CLUSTER, BUNDLE_DEPLOYMENT = (
    f"fleet.cattle.io/v1alpha1 {k}" for k in ("Bundle", "Cluster", "BundleDeployment")
)
KINDS = (
    *(CONFIG_MAP, SECRET, ACCOUNT, DEPLOYMENT),
    *(WIDGET, MANAGED, BINDING, WORK, POLICY, BUNDLE, CLUSTER, BUNDLE_DEPLOYMENT),
)

_BINDING_ID = "resourcebinding.karmada.io/permanent-id"


class Mirror(Workload):
    prefix, inputs = "", (WIDGET,)

    def edit(self, random: Random) -> None:
        name, action = self.pick(random, 12, "widget-"), random.choice(["put"] * 5 + ["delete"] * 2 + ["lose", "spoil"])
        if action == "put":
            parts = [{"name": "a", "image": "a", "replicas": random.randrange(9)}] * random.randrange(3)
            self.put(WIDGET, name, spec={"message": str(random.random()), "parts": parts})
        elif action == "spoil":
            self.amend(CONFIG_MAP, name, data={"message": "spoilt"})
        else:
            self.delete(WIDGET if action == "delete" else CONFIG_MAP, name)

    def wanted(self) -> Facts:
        facts: Facts = {}
        for name, widget in self.objects(WIDGET).items():
            spec, uid = widget["spec"], widget["metadata"]["uid"]
            data = {"message": spec["message"], "replicas": str(sum(part["replicas"] for part in spec["parts"]))}
            facts |= {name: (data, [uid]), f"receipt-{uid}": (None, [])}
            facts[f"{name} observed"] = widget["metadata"]["generation"]
        return facts

    def found(self) -> Facts:
        facts: Facts = {}
        for name, each in self.objects(CONFIG_MAP).items():
            facts[name] = each.get("data"), [owner["uid"] for owner in field(each, "metadata.ownerReferences") or ()]
        widgets = self.objects(WIDGET).items()
        return facts | {f"{name} observed": field(widget, "status.observedGeneration") for name, widget in widgets}


class ManagedResources(Workload):
    prefix, inputs = "managed-", (MANAGED, SECRET)

    def edit(self, random: Random) -> None:
        name, action = self.pick(random, 3), random.choice(["put", "put", "put", "delete", "lose"])
        if action == "put":
            kept = random.sample("abc", random.randint(1, 3))
            data = {f"{key}.yaml": self._manifest(f"{name}-{key}", random) for key in kept}
            self.amend(SECRET, name, data=dict.fromkeys(["a.yaml", "b.yaml", "c.yaml"]) | data)
            self.put(SECRET, name, data=data)
            self.put(MANAGED, name, spec={"secretRefs": [{"name": name}]})
        elif action == "delete":
            self.delete(MANAGED, name)
        else:
            self.delete(CONFIG_MAP, f"{name}-{random.choice('abc')}")

    def wanted(self) -> Facts:
        facts: Facts = {}
        secrets = self.objects(SECRET)
        for name in self.objects(MANAGED):
            manifests = [json.loads(base64.b64decode(text)) for text in secrets[name]["data"].values()]
            facts |= {manifest["metadata"]["name"]: manifest["data"] for manifest in manifests}
            facts[f"{name} lists"] = sorted(manifest["metadata"]["name"] for manifest in manifests)
        return facts

    def found(self) -> Facts:
        facts: Facts = {name: each.get("data") for name, each in self.objects(CONFIG_MAP).items()}
        for name, managed in self.objects(MANAGED).items():
            facts[f"{name} lists"] = sorted(each["name"] for each in field(managed, "status.resources") or ())
        held = (name for name, secret in self.objects(SECRET).items() if field(secret, "metadata.finalizers"))
        return facts | {f"{name}'s Secret is held": True for name in held}

    def _manifest(self, name: str, random: Random) -> str:
        metadata, data = {"name": name, "namespace": self.namespace}, {"value": str(random.random())}
        manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        return base64.b64encode(json.dumps(manifest).encode()).decode()


class Dependencies(Workload):
    """Stands in for Karmada's detector, which passes a workload's edits on, and for its binding controller."""

    prefix, inputs = "needy-", (DEPLOYMENT, CONFIG_MAP)

    def edit(self, random: Random) -> None:
        self._let_attached_go()
        name, action = self.pick(random, 3), random.choice(["put", "put", "delete", "supply", "supply", "withdraw"])
        if action == "put":
            needs = sorted({self.pick(random, 3, "map-") for _ in range(random.randrange(4))})
            resource = _reference(self.namespace, name) | {
                "resourceVersion": self.put(DEPLOYMENT, name, spec=_spec(needs))
            }
            spec = {"resource": resource, "propagateDeps": True, "clusters": [{"name": f"c{random.randrange(9)}"}]}
            self.put(BINDING, name, create_with={"labels": {_BINDING_ID: f"{self.namespace}-{name}"}}, spec=spec)
        elif action == "delete":
            self.delete(BINDING, name)
        elif action == "supply":
            self.put(CONFIG_MAP, self.pick(random, 3, "map-"), data={"value": str(random.random())})
        else:
            self.delete(CONFIG_MAP, self.pick(random, 3, "map-"))

    def check(self) -> int:
        self._let_attached_go()
        return super().check()

    def clear(self) -> None:
        """Attached bindings go with their ConfigMaps."""
        for name in self._parents():
            self.delete(BINDING, name)
        super().clear()

    def wanted(self) -> Facts:
        facts: Facts = {}
        supplied, workloads = self.objects(CONFIG_MAP), self.objects(DEPLOYMENT)
        for name, parent in self._parents().items():
            for source in field(workloads[name], "spec.template.spec.containers")[0].get("envFrom", ()):
                if (needed := supplied.get(field(source, "configMapRef.name"))) is not None:
                    metadata = needed["metadata"]
                    facts[f"{name} needs {metadata['name']}"] = parent["spec"]["clusters"], metadata["resourceVersion"]
        return facts

    def found(self) -> Facts:
        facts: Facts = {}
        supplied = self.objects(CONFIG_MAP)
        for name, binding in self.objects(BINDING).items():
            resource = binding["spec"]["resource"]
            if resource["kind"] == "ConfigMap" and resource["name"] not in supplied:
                facts[name] = "left over"
            for parent in binding["spec"].get("requiredBy", ()):
                facts[f"{parent['name']} needs {resource['name']}"] = parent["clusters"], resource["resourceVersion"]
        return facts

    def _let_attached_go(self) -> None:
        for name, binding in self.listed(BINDING).items():
            metadata = binding["metadata"]
            if "deletionTimestamp" in metadata and metadata.get("finalizers") == ["karmada.io/binding-controller"]:
                self.amend(BINDING, name, metadata={"finalizers": None})

    def _parents(self) -> dict[str, Json]:
        return {name: each for name, each in self.listed(BINDING).items() if field(each, "spec.propagateDeps")}


class Statuses(Workload):
    prefix, inputs = "summed-", (BINDING, DEPLOYMENT)

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        super().__init__(cluster, namespace)
        self._spaces = {f"{namespace}-{side}": f"karmada-es-{namespace}-{side}" for side in ("east", "west")}
        for space in self._spaces.values():
            cluster.create_namespace(space)

    def edit(self, random: Random) -> None:
        name, space = self.pick(random, 3), random.choice(list(self._spaces.values()))
        if random.random() < 0.2:
            self.delete(WORK, name, space)
            return
        labels, reference = {_BINDING_ID: f"{self.namespace}-{name}"}, _reference(self.namespace, name)
        self.put(DEPLOYMENT, name, spec=_spec([]))
        clusters = [{"name": member} for member in self._spaces]
        self.put(BINDING, name, create_with={"labels": labels}, spec={"resource": reference, "clusters": clusters})
        owner = {"resourcebinding.karmada.io/namespace": self.namespace, "resourcebinding.karmada.io/name": name}
        manifest = {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"namespace": self.namespace, "name": name},
        }
        metadata = {"labels": labels, "annotations": owner}
        self.put(WORK, name, space, create_with=metadata, spec={"workload": {"manifests": [manifest]}})
        identifier = {"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments"}
        report = {
            "identifier": identifier | {"namespace": self.namespace, "name": name},
            "status": {"replicas": 100, "readyReplicas": random.randint(1, 100)},
        }
        applied = {"type": "Applied", "status": "True", "reason": "Done", "message": ""}
        conditions = [applied | {"lastTransitionTime": "2025-01-01T00:00:00Z"}]
        self.put_status(WORK, name, {"conditions": conditions, "manifestStatuses": [report]}, space)

    def clear(self) -> None:
        for space in self._spaces.values():
            for name in self.objects(WORK, space):
                self.delete(WORK, name, space)
        super().clear()

    def wanted(self) -> Facts:
        facts: Facts = {}
        for member, space in self._spaces.items():
            for name, work in self.objects(WORK, space).items():
                ready = facts[f"{name} in {member}"] = work["status"]["manifestStatuses"][0]["status"]["readyReplicas"]
                facts[name] = facts.get(name, 0) + ready
        return facts

    def found(self) -> Facts:
        facts: Facts = {name: field(each, "status.readyReplicas") for name, each in self.objects(DEPLOYMENT).items()}
        for name, binding in self.objects(BINDING).items():
            for item in field(binding, "status.aggregatedStatus") or ():
                facts[f"{name} in {item['clusterName']}"] = field(item, "status.readyReplicas")
        return facts


class Claims(Workload):
    """Each policy preempts and has a priority of its own, so the outcome does not depend on the order of events."""

    prefix, inputs = "claim-", (POLICY,)

    def edit(self, random: Random) -> None:
        priority, action = random.randrange(4), random.choice(["put", "put", "delete", "offer", "offer", "withdraw"])
        if action == "put":
            names = sorted({self.pick(random, 4, "object-") for _ in range(3)})
            selectors = [{"apiVersion": "v1", "kind": "ServiceAccount", "name": name} for name in names]
            spec = {"priority": priority, "preemption": "Always", "resourceSelectors": selectors}
            finalizers = {"finalizers": ["karmada.io/propagation-policy-controller"]}
            self.put(POLICY, f"{self.prefix}{priority}", create_with=finalizers, spec=spec)
        elif action == "delete":
            self.delete(POLICY, f"{self.prefix}{priority}")
        elif action == "offer":
            self.put(ACCOUNT, self.pick(random, 4, "object-"))
        else:
            self.delete(ACCOUNT, self.pick(random, 4, "object-"))

    def wanted(self) -> Facts:
        offered = self.objects(ACCOUNT)
        return {
            selector["name"]: (name, policy["metadata"]["uid"])
            for name, policy in sorted(self.objects(POLICY).items())
            for selector in policy["spec"]["resourceSelectors"]
            if selector["name"] in offered
        }

    def found(self) -> Facts:
        facts: Facts = {}
        for name, each in self.objects(ACCOUNT).items():
            marks = each["metadata"].get("annotations", {}) | each["metadata"].get("labels", {})
            if marks:
                facts[name] = tuple(
                    marks.get(f"propagationpolicy.karmada.io/{key}") for key in ("name", "permanent-id")
                )
        return facts


class Bundles(Workload):
    prefix, inputs = "fleet-", (BUNDLE, CLUSTER)

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        super().__init__(cluster, namespace)
        self._spaces = {f"{self.prefix}{side}": f"{namespace}-{side}" for side in ("north", "south", "pole")}
        for name, space in self._spaces.items():
            cluster.create_namespace(space)
            self.put(CLUSTER, name, metadata={"labels": {"stage": "test"}})
            self.put_status(CLUSTER, name, {"namespace": space})

    def edit(self, random: Random) -> None:
        name, stage = self.pick(random, 3), {"stage": random.choice(["test", "live"])}
        action = random.choice(["put", "put", "put", "delete", "move", "lose"])
        if action == "put":
            manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}})
            spec = {
                "targets": [{"clusterSelector": {"matchLabels": stage}}],
                "helm": {"values": {"version": random.randrange(10**6)}},
                "resources": [{"name": "settings.yaml", "content": manifest}],
            }
            self.put(BUNDLE, name, spec=spec)
        elif action == "delete":
            self.delete(BUNDLE, name)
        elif action == "move":
            self.put(CLUSTER, random.choice(list(self._spaces)), metadata={"labels": stage})
        else:
            self.delete(BUNDLE_DEPLOYMENT, name, random.choice(list(self._spaces.values())))

    def wanted(self) -> Facts:
        clusters = self.objects(CLUSTER)
        return {
            f"{name} on {member}": field(bundle, "spec.helm.values")
            for name, bundle in self.objects(BUNDLE).items()
            for member, cluster in clusters.items()
            if field(bundle["spec"]["targets"][0], "clusterSelector.matchLabels") == cluster["metadata"]["labels"]
        }

    def found(self) -> Facts:
        return {
            f"{name} on {member}": field(each, "spec.options.helm.values") or "no values"
            for member, space in self._spaces.items()
            for name, each in self.objects(BUNDLE_DEPLOYMENT, space).items()
        }


def _reference(namespace: str, name: str) -> Json:
    return {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": namespace, "name": name}


def _spec(config_maps: Iterable[str]) -> Json:
    container = {"name": "app", "image": "app", "envFrom": [{"configMapRef": {"name": name}} for name in config_maps]}
    template = {"metadata": {"labels": {"app": "app"}}, "spec": {"containers": [container]}}
    return {"selector": {"matchLabels": {"app": "app"}}, "template": template}
