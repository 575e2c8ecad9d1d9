"""Everything that installs an operator, from its wiring alone."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import PurePath

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._crds.definition import check_needs_no_conversion, crds_for
from ctrlrt._crds.markers import options_of
from ctrlrt._manager.installing import declared_crds
from ctrlrt._manager.manager import manager_internals
from ctrlrt._objects import Json
from ctrlrt._objects.resource import Resource
from ctrlrt._program.plugins import load_plugins
from ctrlrt._program.program import Program
from ctrlrt._scaffold.deployment import deployment
from ctrlrt._scaffold.rbac import Account, beyond_selection, grants_of, guessed_resources, role_documents
from ctrlrt._scaffold.webhooks import certificate_documents, own_certificate_flags, webhook_documents, with_conversion
from ctrlrt.errors import ConfigError

PARTS = ("namespace", "crds", "rbac", "certificate", "deployment", "webhooks")
"""In the order in which they can be applied."""

# Leaves room for suffixes such as `-system`.
_LONGEST_NAME = 50
_ALWAYS_THERE = ("default", "kube-system", "kube-public", "kube-node-lease")


class Installation:
    """An operator's manifests. Raises `ConfigError` for a name or a flag that cannot be used.

    `target` is what `--controllers` takes, and `flags` are the manager's. `CTRLRT_*` variables are ignored.
    The manager keeps its own webhook certificate, unless `cert_manager` is set or `flags` name a folder for one.
    """

    def __init__(
        self, target: str, flags: Sequence[str] = (), *, name: str = "", namespace: str = "", cert_manager: bool = False
    ) -> None:
        plugins = load_plugins(target)
        name = name or (_name_of(plugins[0].name) if len(plugins) == 1 else "ctrlrt-manager")
        # It names a Service, which must start with a letter.
        if len(name) > _LONGEST_NAME or not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
            raise ConfigError(
                f"{name!r} cannot name objects: give --name up to {_LONGEST_NAME} lower-case letters, digits and "
                "dashes, with a letter first"
            )
        if namespace and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", namespace):
            raise ConfigError(
                f"{namespace!r} is no namespace: give --namespace up to 63 lower-case letters, digits and dashes"
            )
        self.account = Account(namespace or f"{name}-system", name)
        self._owns_namespace = not namespace
        # Of a flag that is given twice, the last counts.
        own = ["--leader-elect", f"--leader-election-id={name}", "--health-probe-bind-address=:8081", *flags]
        program = Program(plugins, own, {})
        self._cert_manager = cert_manager or program.standard.webhook_cert_dir is not None
        if program.standard.webhook_service or program.standard.webhook_configuration:
            raise ConfigError("--webhook-service and --webhook-configuration follow from --name: leave them out")
        certificate = [] if self._cert_manager else own_certificate_flags(self.account)
        program = Program(plugins, [*own, *certificate], {})
        # `all` is spelt out, as the image may hold controllers that the role was not made for.
        self._flags = [f"--controllers={','.join(plugin.name for plugin in plugins)}", *own]
        self._settings, self._manager = program.standard, program.wire()
        if manager_internals(self._manager).webhook_server.registry.wanted:
            self._flags += certificate
        if self._settings.install_crds:
            crds = "customresourcedefinitions.apiextensions.k8s.io"
            self._manager.permissions(crds, verbs=["create"])
            declared = declared_crds(manager_internals(self._manager).lifecycle.crds, ())
            if own := [each.name for each in declared if not each.stand_in]:
                self._manager.permissions(crds, verbs=["get", "update"], names=own)

    @property
    def elects(self) -> bool:
        """Whether Leases keep several replicas apart."""
        return self._settings.manager_arguments()["leader_election"] is not None

    @property
    def environment(self) -> list[Json]:
        """Python's own allocator would keep the memory of the shards that a replica gives away."""
        clusters = manager_internals(self._manager).lifecycle.clusters
        sharded = any(scope.sharded for each in clusters for scope in cluster_internals(each).informers.scopes.values())
        return [{"name": "PYTHONMALLOC", "value": "malloc"}] if sharded and self._settings.shards is not None else []

    @property
    def crd_models(self) -> list[type[Resource]]:
        return list(manager_internals(self._manager).lifecycle.crds)

    @property
    def borrowed_kinds(self) -> list[str]:
        """The kinds whose models are partial, so whose real CRDs are somebody else's."""
        return sorted({model.gvk.kind for model in self.crd_models if options_of(model).partial})

    @property
    def guessed_resources(self) -> list[str]:
        return guessed_resources(self._manager)

    @property
    def selects_namespaces(self) -> bool:
        return self._settings.namespace_selector is not None

    @property
    def beyond_selection(self) -> list[str]:
        return beyond_selection(self._manager)

    def documents(self, parts: Collection[str], *, image: str = "", replicas: int = 1) -> list[Json]:
        account, webhooks = self.account, manager_internals(self._manager).webhook_server.registry
        serves = webhooks.wanted
        makers: dict[str, Callable[[], list[Json]]] = {
            "namespace": self._namespace,
            "crds": self._crds,
            "rbac": self._rbac,
            "certificate": lambda: certificate_documents(account) if serves and self._cert_manager else [],
            "deployment": lambda: [
                deployment(
                    account, image, replicas, self._flags, self._settings, webhooks=serves, environment=self.environment
                )
            ],
            "webhooks": lambda: webhook_documents(webhooks, account, cert_manager=self._cert_manager) if serves else [],
        }
        return [document for part in PARTS if part in parts for document in makers[part]()]

    def _namespace(self) -> list[Json]:
        name = self.account.namespace
        if name in _ALWAYS_THERE:
            return []
        # A namespace that the user names may hold other pods, which this level could lock out.
        labels = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}} if self._owns_namespace else {}
        return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **labels}}]

    def _crds(self) -> list[Json]:
        manager = self._manager
        crds = [
            with_conversion(
                crd, manager_internals(manager).webhook_server.registry, self.account, cert_manager=self._cert_manager
            )
            for crd in crds_for(manager_internals(manager).lifecycle.crds)
        ]
        for crd in crds:
            if "conversion" not in crd["spec"]:
                check_needs_no_conversion(crd)
                if len(crd["spec"]["versions"]) > 1:
                    # So that the apply fails, rather than leave an earlier release's webhook in use.
                    crd["spec"]["conversion"] = {"strategy": "None"}
        return crds

    def _rbac(self) -> list[Json]:
        account = self.account
        election = self._settings.manager_arguments()["leader_election"]
        metadata = {"name": account.name, "namespace": account.namespace}
        return [
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
            *role_documents(grants_of(self._manager, election, account.namespace), account),
        ]


def _name_of(plugin: str) -> str:
    """An entry point's name, a file's stem or a module's dotted path."""
    location = plugin.rpartition(":")[0] or plugin
    if location.endswith(".py"):
        location = PurePath(location).stem
    return re.sub(r"[^a-z0-9]+", "-", location.lower()).strip("-")
