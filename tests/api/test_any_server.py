"""The models are newer than the server, whichever release `make test-versions` runs."""

import pytest

from ctrlrt import Error
from ctrlrt.api.core.v1 import Container, Pod


def pod(namespace):
    pod = Pod()
    pod.metadata.name, pod.metadata.namespace = "web", namespace
    pod.spec.containers.append(Container(name="web", image="nginx"))
    return pod


async def test_a_newer_field_that_was_only_read_is_not_sent(client, namespace):
    wanted = pod(namespace)
    assert wanted.spec.scheduling_group is None
    assert wanted.status.node_allocatable_resource_claim_statuses == []

    stored = await client.create(wanted)
    assert stored.status.node_allocatable_resource_claim_statuses == []
    stored.metadata.labels["edited"] = "yes"

    assert (await client.update(stored)).metadata.labels == {"edited": "yes"}


async def test_a_newer_field_that_was_set_is_refused_by_name(client, namespace):
    from_a_newer_release = Pod.from_dict({"spec": {"schedulingGroup": {"podGroupName": "batch"}}})
    wanted = pod(namespace)
    wanted.spec.scheduling_group = from_a_newer_release.spec.scheduling_group

    with pytest.raises(Error, match="schedulingGroup"):
        await client.create(wanted)
