"""The suite's objects. They are edited whether or not the replicas can see them."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from random import Random

from e2e.chaos.churn.controllers import FINALIZER, MEMBER_LABEL, PROBE_LABEL
from e2e.chaos.churn.scopes import FLEET_LABEL
from e2e.chaos.workload import Facts, Workload, field
from e2e.chaos.workloads import ACCOUNT, CONFIG_MAP
from e2e.cluster import Cluster

ORDER, FLEET_SYNC = "chaos.ctrlrt.dev/v1 Order", "fleet.example.com/v1 FleetSync"
_MOST = 6


class Retiring(Workload):
    """Uses no name twice, and adds each to `retired` just before the edit that allows its deletion."""

    def __init__(self, cluster: Cluster, namespace: str, numbers: Iterator[int], retired: set[str]) -> None:
        super().__init__(cluster, namespace)
        self._numbers, self._retired = numbers, retired
        #: Each input that should exist, with the names that go when it does.
        self._live: dict[str, list[str]] = {}

    @abstractmethod
    def write(self, name: str, random: Random) -> None:
        """Create or change an input."""

    def tasks(self) -> dict[str, str]:
        """The message with which each input's task should be running."""
        return {}

    def edit(self, random: Random) -> None:
        if random.randrange(_MOST) >= len(self._live):
            name = self.new_name(self.prefix)
            self._live[name] = []
            self.write(name, random)
        elif random.random() < 0.25:
            name = random.choice(list(self._live))
            self._retired.update([name, *self._live.pop(name)])
            self.delete(self.inputs[0], name)
        else:
            self.write(random.choice(list(self._live)), random)

    def clear(self) -> None:
        self.retire_all()
        super().clear()

    def retire_all(self) -> None:
        """For when something else is about to delete the inputs."""
        for name, dependents in self._live.items():
            self._retired.update([name, *dependents])

    def new_name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"


class Orders(Retiring):
    prefix, inputs = "order-", (ORDER,)

    def write(self, name: str, random: Random) -> None:
        part, receipt = self._live[name] or ("", f"{name}-receipt")
        if not part or random.random() < 0.5:
            self._retired.add(part)
            part = self.new_name(f"{name}-")
        self._live[name] = [part, receipt]
        self.put(ORDER, name, spec={"message": str(random.random()), "part": part})

    def tasks(self) -> dict[str, str]:
        return {name: order["spec"]["message"] for name, order in self.objects(ORDER).items()}

    def wanted(self) -> Facts:
        facts: Facts = {}
        for name, order in self.objects(ORDER).items():
            spec, metadata = order["spec"], order["metadata"]
            facts[spec["part"]] = spec["message"], [metadata["uid"]]
            facts |= {f"{name}-receipt": True, f"{name} observed": metadata["generation"]}
        return facts

    def found(self) -> Facts:
        facts: Facts = dict.fromkeys(self.objects(ACCOUNT), True)
        for name, part in self.objects(CONFIG_MAP).items():
            facts[name] = part["data"]["message"], [owner["uid"] for owner in part["metadata"]["ownerReferences"]]
        orders = self.objects(ORDER).items()
        return facts | {f"{name} observed": field(order, "status.observedGeneration") for name, order in orders}


class Syncs(Retiring):
    """Each selects one member, then all, and then another, so that no copy is wanted again once it was not."""

    prefix, inputs = "sync-", (FLEET_SYNC,)

    def __init__(
        self, hub: Cluster, namespace: str, numbers: Iterator[int], retired: set[str], members: Mapping[str, Cluster]
    ) -> None:
        super().__init__(hub, namespace, numbers, retired)
        self._members = members
        #: For each input, whom it selects now and later. None is all members.
        self._routes: dict[str, list[str | None]] = {}

    def write(self, name: str, random: Random) -> None:
        if (route := self._routes.get(name)) is None:
            first, last = random.sample(list(self._members), 2)
            route = self._routes[name] = [first, None, last][random.randrange(2) :]
        elif len(route) > 1 and random.random() < 0.5:
            del route[0]
            if route[0] is not None:
                self._retired.update(f"{member}:{name}" for member in self._members if member != route[0])
        selector = {FLEET_LABEL: "true", MEMBER_LABEL: route[0]}
        self.put(FLEET_SYNC, name, spec={"selector": selector, "data": {"message": str(random.random())}})

    def wanted(self) -> Facts:
        facts: Facts = {}
        for name, sync in self.objects(FLEET_SYNC).items():
            chosen = [each for each in self._members if sync["spec"]["selector"].get(MEMBER_LABEL, each) == each]
            facts |= {f"{name} in {member}": sync["spec"]["data"] for member in chosen}
            facts[name] = sync["metadata"]["generation"], len(chosen)
        return facts

    def found(self) -> Facts:
        facts: Facts = {
            name: (field(sync, "status.observedGeneration"), field(sync, "status.ready"))
            for name, sync in self.objects(FLEET_SYNC).items()
        }
        for member, cluster in self._members.items():
            for copy in cluster.request("GET", cluster.path("v1", "ConfigMap", self.namespace))["items"]:
                if (name := copy["metadata"]["name"]).startswith(self.prefix):
                    facts[f"{name} in {member}"] = copy.get("data")
        return facts


class Probes(Retiring):
    prefix, inputs = "probe-", (CONFIG_MAP,)

    def write(self, name: str, random: Random) -> None:
        self.put(CONFIG_MAP, name, create_with={"labels": {PROBE_LABEL: ""}}, data={"message": str(random.random())})

    def tasks(self) -> dict[str, str]:
        return {name: probe["data"]["message"] for name, probe in self.objects(CONFIG_MAP).items()}

    def wanted(self) -> Facts:
        return {name: (message, [FINALIZER]) for name, message in self.tasks().items()}

    def found(self) -> Facts:
        return {
            name: (field(probe, "metadata.annotations.answer"), field(probe, "metadata.finalizers"))
            for name, probe in self.objects(CONFIG_MAP).items()
        }
