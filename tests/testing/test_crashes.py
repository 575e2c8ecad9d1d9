import contextlib
import itertools

import anyio
import pytest

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import FakeClient, crash_after_each_write


def config_map(name, namespace="default", **data):
    return ConfigMap(metadata={"name": name, "namespace": namespace}, data=data)


async def arrange():
    return FakeClient(config_map("order"))


async def order_of(client):
    return await client.get(ConfigMap, "order", namespace="default")


async def mark_done(client):
    order = await order_of(client)
    order.data["done"] = "yes"
    await client.patch(order)


async def check(client):
    assert (await order_of(client)).data == {"done": "yes"}
    assert len(await client.list(ConfigMap, fields="metadata.name!=order")) == 1


async def test_a_sound_reconciler_is_killed_at_each_write_and_passes():
    async def reconcile(client):
        order = await order_of(client)
        if not order.metadata.finalizers:
            await client.add_finalizer(order, "example.com/ours")
            return
        await client.ensure(config_map("item"), owner=order)
        await mark_done(client)

    assert await crash_after_each_write(arrange, reconcile, check) == 3


async def test_a_write_that_is_repeated_after_a_crash_is_found():
    async def reconcile(client):
        if not (await order_of(client)).data:
            await client.create(ConfigMap(metadata={"generate_name": "item-", "namespace": "default"}))
            await mark_done(client)

    with pytest.raises(AssertionError, match=r"followed write 1: POST /api/v1/namespaces/default/configmaps"):
        await crash_after_each_write(arrange, reconcile, check)


@pytest.mark.parametrize("after_a_refusal", [False, True])
async def test_a_call_to_the_outside_that_is_repeated_after_a_crash_is_found(after_a_refusal):
    buckets = []

    async def without_buckets():
        buckets.clear()
        return await arrange()

    async def reconcile(client):
        if not (await order_of(client)).data:
            if after_a_refusal:
                with contextlib.suppress(ctrlrt.AlreadyExists):
                    await client.create(config_map("order"))
            buckets.append("bucket")
            await mark_done(client)

    async def one_bucket(client):
        assert len(buckets) == 1

    with pytest.raises(AssertionError, match=r"just before write 1: PATCH /api/v1/namespaces/default/configmaps/order"):
        await crash_after_each_write(without_buckets, reconcile, one_bucket)


async def test_a_killed_reconciler_gets_no_last_write_by_finally_or_from_another_task():
    async def reconcile(client):
        if not (await order_of(client)).data:
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(mark_done, client)
            finally:
                await client.with_options(field_manager="other").create(config_map("item"))

    with pytest.raises(AssertionError, match="followed write 1: PATCH"):
        await crash_after_each_write(arrange, reconcile, check)


async def test_an_error_is_retried_and_raised_only_if_it_lasts():
    async def flaky():
        client = await arrange()
        client.fail(ctrlrt.ServerError, times=2)
        return client

    async def reconcile(client):
        if not (await order_of(client)).data:
            await client.create(config_map("item"))
            await mark_done(client)

    with pytest.raises(ctrlrt.AlreadyExists, match="followed write 1"):
        await crash_after_each_write(flaky, reconcile, check)


async def test_a_reconciler_that_never_settles_fails():
    counter = itertools.count()
    with pytest.raises(AssertionError, match="still changes something"):
        await crash_after_each_write(
            arrange, lambda client: client.ensure(config_map("a", n=str(next(counter)))), check
        )


async def test_a_test_that_shows_nothing_fails():
    shared = await arrange()

    async def same_scene():
        return shared

    async def anything(client):
        return None

    async def refuse(client):
        return False

    with pytest.raises(AssertionError, match="made no write"):
        await crash_after_each_write(arrange, order_of, anything)
    with pytest.raises(AssertionError, match="must start afresh"):
        await crash_after_each_write(same_scene, mark_done, anything)
    with pytest.raises(AssertionError, match="returned False"):
        await crash_after_each_write(arrange, mark_done, refuse)


async def test_it_works_with_the_real_server_and_a_reconciler_that_always_applies(control_plane, namespace):
    async def emptied():
        await real.delete_all(ConfigMap, namespace=namespace, everything=True)
        return real

    async def reconcile(client):
        for name in "ab":
            await client.apply(config_map(name, namespace, k="v"))

    async def both_exist(client):
        assert len(await client.list(ConfigMap, namespace=namespace)) == 2

    async with ctrlrt.Client(ctrlrt.Config.load(control_plane.kubeconfig)) as real:
        assert await crash_after_each_write(emptied, reconcile, both_exist) == 4
