"""Which namespaces hold the Leases when a pod's kubeconfig names another namespace than the pod's.

Go replicas use the pod's, and earlier releases of ctrlrt use the kubeconfig's. Neither looks at the other's Lease, so
only a replica that holds both keeps out both. It leaves out a namespace in which it cannot hold one.
"""

from typing import NamedTuple

import structlog

from ctrlrt._config.config import pod_namespace
from ctrlrt._leaderelection.lease import Metadata, Spec
from ctrlrt._leaderelection.store import Store
from ctrlrt.errors import AlreadyExists, Conflict, Error, Forbidden, LeaseLost, NotFound

log = structlog.get_logger()


class Placement(NamedTuple):
    #: Where the replicas coordinate. Its Lease is taken first, so no two replicas hold one each and wait for the other.
    first: Store
    #: Where a Lease of the same name must be held too.
    second: Store | None = None
    left_out: Store | None = None


class _Access(NamedTuple):
    refusal: Forbidden | NotFound | None
    #: What the Lease held, if it could be read.
    spec: Spec | None


async def place(store: Store, name: str) -> Placement:
    """Wait until the Lease `name` may be written in at least one of the namespaces."""
    if store.options.namespace or (home := pod_namespace()) in ("", store.namespace):
        return Placement(store)
    # Copies, as the caller moves its own store to the first namespace.
    kubeconfigs, pods, clock = store.in_namespace(store.namespace), store.in_namespace(home), store.clock
    last, since = None, 0.0
    while True:
        try:
            in_kubeconfigs, in_pods = await _access(kubeconfigs, name), await _access(pods, name)
        except Error as error:
            store.warn("Could not find out where the Lease may be held", error)
        else:
            if in_kubeconfigs.refusal is None:
                return _without(pods, in_pods.refusal, kubeconfigs) if in_pods.refusal else Placement(kubeconfigs, pods)
            if last is None or last.spec != in_kubeconfigs.spec:
                last, since = in_kubeconfigs, clock.monotonic()
            # If the role was moved just now, the last holder there works on until its renew deadline.
            duration = (last.spec and last.spec.lease_duration_seconds) or store.own_duration
            expired = isinstance(in_kubeconfigs.refusal, NotFound) or clock.monotonic() - since >= duration
            if in_pods.refusal:
                pods.warn("Could not acquire the Lease", in_pods.refusal)
            elif expired:
                return _without(kubeconfigs, in_kubeconfigs.refusal, pods)
        await clock.sleep(store.options.retry_period)


async def stop_when_usable(left_out: Store, name: str) -> None:
    """Raise `LeaseLost` once a replica that looks only at the namespace that was left out could start to work."""
    while True:
        await left_out.clock.sleep(left_out.options.retry_period)
        try:
            access = await _access(left_out, name)
        except Error as error:
            left_out.warn("Could not find out where the Lease may be held", error)
        else:
            if access.refusal is None:
                raise LeaseLost(
                    f"the Lease {left_out.namespace}/{name} has become accessible, and this replica does not hold it. "
                    "It stops so that two replicas cannot lead at once, and acquires both Leases at its next start"
                )


def _without(left_out: Store, refusal: Error, other: Store) -> Placement:
    log.info("Holding Leases in one namespace only", namespace=other.namespace, reason=str(refusal))
    return Placement(other, left_out=left_out)


async def _access(store: Store, name: str) -> _Access:
    """A dry run is checked against RBAC and the namespace's existence, just as a real write is."""
    lease = None
    try:
        lease = await store.find(name)
        await store.write(lease.metadata if lease else Metadata(name), lease.spec if lease else Spec(), dry_run=True)
    except (AlreadyExists, Conflict):
        pass
    except (Forbidden, NotFound) as refusal:
        # An update that finds nothing means that the Lease has just been deleted.
        if not (lease and isinstance(refusal, NotFound)):
            return _Access(refusal, lease.spec if lease else None)
    return _Access(None, lease.spec if lease else None)
