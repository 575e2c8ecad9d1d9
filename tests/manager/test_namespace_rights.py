"""An operator under exactly the rights of `ctrlrt manifests --namespace-selector`, bound as its advice says."""

import dataclasses
import shlex
import subprocess
import sys

import pytest

import ctrlrt
from ctrlrt._cli.tool import main
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt.api.authorization.v1 import ResourceAttributes, SubjectAccessReview
from ctrlrt.api.core.v1 import ConfigMap, Event, Namespace, Secret
from ctrlrt.api.meta.v1 import ObjectMeta
from ctrlrt.api.rbac.v1 import ClusterRoleBinding, RoleBinding
from ctrlrt.testing import eventually, program_path
from tests.calling import ANY_PORT, is_ready, value
from tests.selecting import Tenants, joined


def setup(manager):
    recorder = manager.recorder("copier")

    async def reconcile(parent):
        metadata = ObjectMeta(name=parent.metadata.name, namespace=parent.metadata.namespace)
        # A list across namespaces, which one that is forbidden must not fail.
        await manager.client.list(ConfigMap)
        await manager.client.ensure(Secret(metadata=metadata), owner=parent)
        recorder.normal(parent, "Copied", "It has its Secret")

    async def clean(parent):
        pass

    manager.cache.configure(ConfigMap, labels="ours")
    builder = manager.controller(ConfigMap, plannable=True).owns(Secret)
    builder.complete_with_object(reconcile, finalizer=ctrlrt.Finalizer("example.com/clean", clean))


class Installed:
    def __init__(self, plane, client, start, proxy, home, capsys):
        self.tenants, self._plane, self._client, self._start = Tenants(plane), plane, client, start
        self.flags = [f"{__file__}:setup", f"--namespace-selector={self.tenants.selector}"]
        assert main(["manifests", *self.flags, "--name=it", f"--namespace={home}", "--only=rbac"]) == 0
        printed = capsys.readouterr()
        self._kubectl("apply", "--server-side", "--filename=-", text=printed.out)
        self._command = printed.err.partition("kubectl ")[2]
        self.home, self.role = home, f"ctrlrt:{home}:it:selected"
        self.token = plane.request("POST", f"/api/v1/namespaces/{home}/serviceaccounts/it/token", {"spec": {}})
        self.kubeconfig = proxy.kubeconfig_for(token=self.token["status"]["token"])

    def _kubectl(self, *arguments, text=""):
        plane = self._plane
        command = [program_path("kubectl"), f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.ca_file.parent}"]
        subprocess.run([*command, *arguments], input=text, text=True, check=True, capture_output=True)

    def bind(self, namespace):
        self._kubectl(*shlex.split(self._command.replace("NAMESPACE", namespace)))

    async def allows(self, verb, resource, namespace):
        review = SubjectAccessReview()
        review.spec.user = f"system:serviceaccount:{self.home}:it"
        review.spec.resource_attributes = ResourceAttributes(namespace=namespace, resource=resource, verb=verb)
        return (await self._client.create(review)).status.allowed

    async def tenant(self, *, bound):
        namespace = self.tenants.create()
        await self._client.create(ConfigMap(metadata=ObjectMeta(name="a", namespace=namespace, labels={"ours": ""})))
        if bound:
            self.bind(namespace)
            await eventually(lambda: self.allows("list", "secrets", namespace))
        return namespace

    async def start(self):
        manager = await self._start(
            setup,
            config=ctrlrt.Config.load(self.kubeconfig),
            namespace_selector=self.tenants.selector,
            leader_election=LeaderElection(id="it", namespace=self.home),
            health_probe_bind_address=ANY_PORT,
            metrics_bind_address=ANY_PORT,
        )
        await eventually(lambda: is_ready(manager))
        return manager

    async def served(self, namespace):
        await eventually(lambda: self._client.list(Event, namespace=namespace, fields="reason=Copied"))
        assert await self._client.find(Secret, "a", namespace=namespace)

    async def warnings(self, namespace):
        fields = {"reason": "NamespaceForbidden", "involvedObject.name": namespace}
        return " ".join(each.message for each in await self._client.list(Event, namespace="default", fields=fields))


@pytest.fixture
def installed(control_plane, client, proxy, start, namespace, capsys):
    return Installed(control_plane, client, start, proxy, namespace, capsys)


async def test_a_namespace_without_its_binding_harms_no_other_and_joins_once_bound(installed):
    bound, early = await installed.tenant(bound=True), await installed.tenant(bound=False)

    manager = await installed.start()
    late = await installed.tenant(bound=False)

    await installed.served(bound)
    for namespace in (early, late):
        assert f"{installed.role}) in it" in await eventually(lambda: installed.warnings(namespace))  # noqa: B023
    assert await is_ready(manager)
    assert await value(manager, "ctrlrt_selected_namespaces", state="forbidden") == 2
    with pytest.raises(ctrlrt.OutOfView):
        await manager.client.find(ConfigMap, "a", namespace=early)
    for namespace in ("", "default", installed.home, early):
        assert not await installed.allows("list", "secrets", namespace)
    assert not await installed.allows("create", "events", early)

    installed.bind(early)
    installed.tenants.unselect(late)

    await installed.served(early)
    assert await value(manager, "ctrlrt_selected_namespaces", state="forbidden") == 0


@pytest.mark.parametrize("refused", ["watch", "write"])
async def test_a_namespace_that_loses_its_binding_leaves_and_loses_nothing(installed, client, proxy, refused):
    stays, goes = await installed.tenant(bound=True), await installed.tenant(bound=True)
    manager = await installed.start()
    await installed.served(goes)

    await client.delete(RoleBinding, installed.role, namespace=goes)
    await eventually(lambda: _not(installed.allows("list", "secrets", goes)))
    if refused == "watch":
        proxy.reset_connections()  # The server checks a watch's rights only as it opens.
    else:
        await client.create(ConfigMap(metadata=ObjectMeta(name="b", namespace=goes, labels={"ours": ""})))

    # Sooner than the probe of a quiet watch would find out.
    await eventually(lambda: not manager.cluster.covers(goes), timeout=15)
    await eventually(lambda: installed.warnings(goes))
    assert await is_ready(manager)
    assert [each.metadata.namespace for each in await manager.client.list(ConfigMap)] == [stays]
    assert await client.find(Secret, "a", namespace=goes)

    installed.bind(goes)
    await joined(manager, goes)


async def test_a_refusal_in_a_selected_namespace_names_the_binding_first(installed):
    namespace = await installed.tenant(bound=True)
    manager = await installed.start()
    with pytest.raises(ctrlrt.Forbidden, match=f"{installed.role}. is no longer bound in that namespace, or it needs"):
        await manager.api_reader.list(RoleBinding, namespace=namespace)


async def test_a_terminating_namespace_whose_binding_has_gone_says_how_to_finish_it(installed, client, proxy):
    namespace = await installed.tenant(bound=True)
    manager = await installed.start()
    await installed.served(namespace)
    await client.delete(RoleBinding, installed.role, namespace=namespace)
    await eventually(lambda: _not(installed.allows("list", "secrets", namespace)))
    await client.delete(Namespace, namespace)
    proxy.reset_connections()

    async def advised():
        return "cluster-wide until the namespace is gone" in await installed.warnings(namespace)

    await eventually(advised)
    binding = {
        "metadata": {"name": installed.role},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": installed.role},
        "subjects": [{"kind": "ServiceAccount", "name": "it", "namespace": installed.home}],
    }
    await client.create(ClusterRoleBinding.from_dict(binding))

    await eventually(lambda: _not(client.find(ConfigMap, "a", namespace=namespace)), timeout=60)
    assert await is_ready(manager)


async def test_a_plan_covers_only_the_selected_namespaces(installed, control_plane):
    selected, other = await installed.tenant(bound=True), await installed.tenant(bound=True)
    installed.tenants.unselect(other)
    kubeconfig = control_plane.kubeconfig_for(token=installed.token["status"]["token"])
    command = [sys.executable, "-c", "import sys; from ctrlrt._cli.tool import main; sys.exit(main())", "plan"]

    result = subprocess.run([*command, *installed.flags, f"--kubeconfig={kubeconfig}"], capture_output=True, text=True)

    assert result.returncode == 3, result.stderr
    assert f"Secret {selected}/a" in result.stdout
    assert other not in result.stdout


async def test_without_the_right_to_list_namespaces_the_error_names_it(start, config):
    nobody = dataclasses.replace(config, impersonate_user="nobody")

    with pytest.raises(ctrlrt.Error, match="--namespace-selector needs the right to list and watch Namespaces"):
        await start(setup, config=nobody, namespace_selector="a", cache_sync_timeout=1)


async def _not(answer):
    return not await answer
