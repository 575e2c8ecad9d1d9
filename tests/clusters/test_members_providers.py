"""A provider that fails, ends, hangs or yields nonsense."""

import asyncio

import anyio
import pytest
from structlog.testing import capture_logs

from ctrlrt import ClusterProvider, ClusterUnavailable, Config, Error, Manager, MemberConfig, WiringError
from ctrlrt._manager.manager import manager_internals
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually


def providing(members):
    return type("Provider", (ClusterProvider,), {"members": lambda self, manager: members()})()


@pytest.mark.parametrize("failure", [RuntimeError("inventory is down"), WiringError("late"), asyncio.CancelledError()])
async def test_a_provider_that_raises_is_restarted_and_its_members_stay(config, clock, failure):
    runs = []

    async def provide():
        runs.append(None)
        if len(runs) < 3:
            yield {"a": config}
            raise failure.with_traceback(None)
        yield {"a": config, "b": config}

    async def restarted():
        await clock.advance(5)
        return "b" in members

    manager = Manager(config, clock=clock)
    members = manager.clusters(providing(provide))
    with capture_logs() as logs:
        async with manager:
            first = members["a"]
            assert len(runs) == 1
            await eventually(restarted)
            # The third run has ended, which takes no member away either.
            await clock.advance(100)
            assert len(runs) == 3 and members["a"] is first
            assert await first.client.find(ConfigMap, "none", namespace="default") is None
    assert [line["log_level"] for line in logs if "provider" in line["event"]] == ["error", "error"]


async def silent():
    await anyio.sleep_forever()
    yield {}


async def raising():
    raise RuntimeError("inventory is down")
    yield {}


@pytest.mark.parametrize(("provide", "reason"), [(silent, "even an empty mapping"), (raising, "inventory is down")])
async def test_a_first_snapshot_that_never_comes_fails_the_start(config, provide, reason):
    manager = Manager(config, cache_sync_timeout=0.2)
    manager.clusters(providing(provide))
    with pytest.raises(Error, match=f"named none within 0.2 s: .*{reason}"):
        await manager.run()


async def test_a_process_with_webhooks_goes_on_waiting_and_never_says_that_there_are_no_members(config):
    answered = asyncio.Event()

    async def provide():
        await answered.wait()
        yield {"a": config}

    manager = Manager(config, cache_sync_timeout=0.05)
    members, lifecycle = manager.clusters(providing(provide)), manager_internals(manager).lifecycle
    lifecycle.has_webhooks = lambda: True
    with capture_logs() as logs:
        running = asyncio.create_task(manager.run())
        await eventually(lambda: any("serving webhooks meanwhile" in line["event"] for line in logs))
        assert lifecycle.caches_running.is_set()
        with pytest.raises(ClusterUnavailable, match="not known yet"):
            members.select("tier=edge")
        answered.set()
        await lifecycle.synced.wait()
        assert "a" in members
        manager.stop()
        await running


async def returning():
    return {}


async def listing():
    yield ["a"]


async def ending():
    return
    yield {}


@pytest.mark.parametrize(
    ("provide", "message"),
    [(returning, "must be an async generator"), (listing, "not a list"), (ending, "ended without naming")],
)
async def test_a_provider_of_the_wrong_shape_fails_the_start_at_once(manager, provide, message):
    manager.clusters(providing(provide))
    with pytest.raises(WiringError, match=message):
        await manager.run()


async def test_a_bad_entry_harms_no_other_and_deselects_nothing(manager, provider, config):
    good = MemberConfig(config, {"tier": "edge"})
    provider.given = {"a": good, "b": good, "": good, "two\nlines": good, "x" * 318: good, 7: good}
    members = manager.clusters(provider)
    with capture_logs() as logs:
        async with manager:
            for bad, fault in (
                ("token: s3cr3t", "a str in place of a ctrlrt.Config or MemberConfig"),
                (MemberConfig(Config.load), "a method in place of a ctrlrt.Config"),
                (MemberConfig(config, {"tier": 1}), "labels that are not a mapping of strings"),
                (MemberConfig(config, source="secret"), "a str as the source"),
            ):
                await provider.put("b", bad)
                assert fault in str(members["b"].problem)
                assert [member.name for member in members.select("tier=edge")] == ["a", "b"]
            assert len(members) == 2 and members["a"].problem is None
    assert sum("A cluster is left out" in line["event"] for line in logs) == 4
    assert "s3cr3t" not in str(logs)


async def test_a_provider_is_closed_at_the_stop(manager):
    closed = []

    async def provide():
        try:
            yield {}
            await anyio.sleep_forever()
        finally:
            closed.append(True)

    manager.clusters(providing(provide))
    async with manager:
        assert not closed
    assert closed
