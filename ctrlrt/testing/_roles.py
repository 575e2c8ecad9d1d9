"""Running a manager with no more than the role that `ctrlrt manifests` would give it."""

import dataclasses
import secrets
from functools import partial

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._client.client import Client
from ctrlrt._config.config import Config
from ctrlrt._leaderelection.options import LeaderElection
from ctrlrt._manager.manager import Manager, manager_internals
from ctrlrt._manager.namespace_selection import selection_of
from ctrlrt._objects.resource import Unstructured
from ctrlrt._scaffold.rbac import SELECTED, Account, Grant, grants_of, role_documents, selected_binding
from ctrlrt.api.authorization.v1 import ResourceAttributes, SubjectAccessReview
from ctrlrt.errors import AlreadyExists, ApiError, Forbidden, NotFound
from ctrlrt.testing._waiting import eventually


class Role:
    """A new identity with no rights. Give `config` to a manager, wire it, and then call `grant`."""

    def __init__(self, admin: Config, namespace: str) -> None:
        self._admin, self._account = admin, Account(namespace, f"manager-{secrets.token_hex(4)}")
        self._user = f"system:serviceaccount:{namespace}:{self._account.name}"
        self.config = dataclasses.replace(admin, namespace=namespace, impersonate_user=self._user)

    async def grant(self, manager: Manager, election: LeaderElection | None) -> None:
        """Install the CRDs and the role. From then on a refusal stops the manager, even if its caller copes."""
        installer = Manager(self._admin, install_crds=True)
        # A CRD that has converters is installed with the webhooks.
        converted = manager_internals(manager).webhook_server.registry.conversions.kinds
        installer.crds(
            *(
                kind
                for kind in manager_internals(manager).lifecycle.crds
                if (kind.gvk.group, kind.gvk.kind) not in converted
            )
        )
        grants = grants_of(manager, election, self._account.namespace)
        samples = {grant.namespace: grant for grant in grants}
        async with installer:
            for document in role_documents(grants, self._account):
                await installer.client.create(Unstructured.from_dict(document))
            # The server learns of each role and binding through a watch of its own.
            for grant in samples.values():
                if grant.namespace != SELECTED:
                    await eventually(partial(self._is_allowed, installer.client, grant))
        if SELECTED in samples and (selection := selection_of(manager_internals(manager).lifecycle)):
            selection.before_check = partial(self._bind, samples[SELECTED])

        def fail(error: ApiError) -> None:
            manager_internals(manager).lifecycle.fail(AssertionError(f"a permission is missing: {error}"))

        for cluster in manager_internals(manager).lifecycle.clusters:
            cluster_internals(cluster).rest.on_denial = fail

    async def _bind(self, sample: Grant, namespace: str) -> None:
        """Do what an administrator does on labelling a namespace."""
        async with Client(self._admin) as client:
            try:
                await client.create(Unstructured.from_dict(selected_binding(self._account, namespace)))
            except (AlreadyExists, Forbidden, NotFound):
                return  # It was selected before, or it is being deleted.
            await eventually(partial(self._is_allowed, client, sample._replace(namespace=namespace)))

    async def _is_allowed(self, client: Client, grant: Grant) -> bool:
        resource, _, subresource = grant.resource.partition("/")
        review = SubjectAccessReview()
        review.spec.user = self._user
        review.spec.resource_attributes = ResourceAttributes(
            namespace=grant.namespace,
            group=grant.group,
            resource=resource,
            subresource=subresource,
            verb=grant.verb,
            name=grant.name,
        )
        return (await client.create(review)).status.allowed
