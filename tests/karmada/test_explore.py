"""Karmada's three controllers end in the same state however a run is disturbed."""

from ctrlrt.api.core.v1 import Namespace
from ctrlrt_karmada import dependencies, preemption, status
from ctrlrt_karmada.api.policy import PropagationPolicy
from ctrlrt_karmada.api.work import ResourceBinding
from tests.gardener.scene import CONFIG_MAP, DEPLOYMENT, Scene
from tests.karmada.preemption.objects import pp, selector
from tests.karmada.status.objects import applied, binding, reference, report, work
from tests.own_plane import control_plane  # noqa: F401


async def test_policy_preemption(explore, budget):
    def policy(name, namespace, *templates, **spec):
        selectors = [selector(namespace=namespace, name=each) for each in templates]
        held = {"finalizers": ["karmada.io/propagation-policy-controller"]}
        return pp(name, *selectors, namespace=namespace, metadata=held, **spec)

    async def claim(client, namespace):
        scene = Scene(client, None, namespace)
        await client.create(policy("low", namespace, "a", "b"))
        for name in "ab":
            await scene.create(scene.manifest(CONFIG_MAP, name))

    async def preempt(client, namespace):
        await client.create(policy("high", namespace, "a", priority=9, preemption="Always"))

    async def delete(client, namespace):
        await client.delete(PropagationPolicy, "low", namespace=namespace)

    await explore(preemption.setup, claim, preempt, delete, budget=budget)


async def test_binding_status(explore, budget):
    def web(namespace):
        return reference(namespace=namespace)

    async def create(client, namespace):
        scene = Scene(client, None, namespace)
        await client.create(Namespace(metadata={"name": f"karmada-es-{namespace}"}))
        await scene.create(scene.deployment("web"))
        await client.create(binding(web(namespace), requiredBy=[{"name": "parent", "clusters": [{"name": namespace}]}]))
        await client.create(work(web(namespace), namespace))

    async def run(client, namespace):
        reported = applied(report(web(namespace), {"replicas": 2}))
        await client.patch_status(work(web(namespace), namespace), {"status": reported})

    async def release(client, namespace):
        await client.patch(binding(web(namespace)), {"spec": {"requiredBy": None}})
        await client.delete(work(web(namespace), namespace))

    # A binding that is first seen with no clusters and no Works gets no condition.
    await explore(status.setup, create, run, release, budget=budget, keeps_history=True)


async def test_dependencies_distributor(explore, budget):
    def mounting(*names):
        return {"template": {"spec": {"volumes": [{"name": name, "configMap": {"name": name}} for name in names]}}}

    async def create(client, namespace):
        scene = Scene(client, None, namespace)
        for name in ("shared", "dropped"):
            await scene.create(scene.manifest(CONFIG_MAP, name))
        for name, needs in {"stays": ["shared", "dropped"], "goes": ["shared"]}.items():
            await scene.create(scene.deployment(name))
            await scene.patch(DEPLOYMENT, name, {"spec": mounting(*needs)})
            await client.create(binding(reference(namespace=namespace, name=name), ["east"], propagateDeps=True))

    async def change(client, namespace):
        scene = Scene(client, None, namespace)
        edited = await scene.patch(DEPLOYMENT, "stays", {"spec": mounting("shared", "late")})
        spec = {"resource": {"resourceVersion": edited.metadata.resource_version}, "clusters": [{"name": "west"}]}
        await scene.patch(ResourceBinding, "stays", {"spec": spec})
        await scene.create(scene.manifest(CONFIG_MAP, "late"))

    async def delete(client, namespace):
        await client.delete(ResourceBinding, "goes", namespace=namespace)

    # As in Karmada, a released binding stays, and the deletion of an attached one wakes no parent.
    sorts = ["crash-*", "lost-reply", "conflict", "down", "lag", "restart"]
    await explore(dependencies.setup, create, change, delete, budget=budget, keeps_history=True, only=sorts)
