import asyncio
import socket
import subprocess
import sys

import pytest
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._program.flags import UsageError
from ctrlrt._program.program import Program
from ctrlrt._server.address import Address, parse_address
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import eventually
from tests.calling import ANY_PORT, is_ready, probe, value
from tests.clocks import FastClock, Impatient
from tests.kinds import Gadget, Spy, gadget

ABSENT = ctrlrt.GroupVersionKind("absent.example.com", "v1", "Absent")


async def test_the_routes_are_controller_runtimes_and_reasons_are_withheld(observed):
    manager, outcome = observed(), [None]

    async def database():
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    manager.add_readiness_check("database", database)
    manager.add_liveness_check("pulse", lambda: True)
    async with manager:
        await eventually(lambda: is_ready(manager))
        assert await probe(manager, "/healthz/") == (200, "ok")
        assert await probe(manager, "/healthz?verbose") == (200, "[+]ping ok\n[+]pulse ok\nhealthz check passed\n")
        for path in ("/", "/metrics", "/readyz/pulse", "/readyz/database/more", "/readyzz"):
            assert (await probe(manager, path))[0] == 404

        outcome[0] = OSError("db.internal is down")
        with capture_logs() as lines:
            failed = "[-]database failed: reason withheld\n[+]started ok\n[+]watches ok\nreadyz check failed\n"
            assert await probe(manager) == await probe(manager) == (500, failed)
        assert [line["error"] for line in lines if "check" in line] == ["OSError: db.internal is down"]
        assert await probe(manager, "/readyz/database") == (
            500,
            "[-]database failed: reason withheld\nreadyz check failed\n",
        )
        for path in ("/readyz/watches", "/readyz?exclude=database", "/readyz?exclude=watches,database", "/healthz"):
            assert await probe(manager, path) == (200, "ok")
        status, text = await probe(manager, "/readyz?verbose&exclude=database&exclude=a%0Ab")
        assert status == 200 and "[+]database excluded: ok\n" in text and "is named 'a\\nb'\n" in text

        outcome[0] = False
        assert not await is_ready(manager)
        outcome[0] = True
        assert await is_ready(manager)


async def test_a_check_that_awaits_a_cancelled_task_fails_but_one_whose_caller_hangs_up_does_not(observed):
    manager, steps = observed(), []

    async def stray():
        (task := asyncio.create_task(asyncio.sleep(0))).cancel()
        await task

    async def slow():
        steps.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("ended")

    manager.add_readiness_check("stray", stray)
    manager.add_liveness_check("slow", slow)
    async with manager:
        with capture_logs() as lines:
            assert "[-]stray failed: reason withheld\n" in (await probe(manager, "/readyz/stray"))[1]
            caller = asyncio.create_task(probe(manager, "/healthz"))
            await eventually(lambda: steps)
            caller.cancel()
            await eventually(lambda: "ended" in steps)
    assert [line["error"] for line in lines if "check" in line] == [
        "the check awaited something that had been cancelled"
    ]


@pytest.mark.parametrize("name", ["", "a/b", "a,b", "a\n", "watches"])
def test_a_check_needs_a_name_of_its_own_that_fits_a_url(name):
    with pytest.raises(ctrlrt.WiringError, match="name"):
        ctrlrt.Manager().add_readiness_check(name, lambda: True)


async def test_a_watch_that_is_denied_is_named_and_work_resumes_once_it_is_granted(
    observed, proxy, account, client, namespace
):
    manager, spy = observed(proxy.kubeconfig_for(token=account.token), clock=Impatient()), Spy()
    spy.watch(manager, Gadget)
    await client.create(gadget(namespace, "early"))

    async def names_the_kind():
        status, text = await probe(manager, "/readyz/watches")
        return status == 500 and f"{Gadget.gvk} is forbidden" in text and "caller" not in text

    async with manager:
        await eventually(names_the_kind)
        assert f"[-]started failed: waiting for the first list of {Gadget.gvk}\n" in (await probe(manager))[1]
        account.grant(apiGroups=[Gadget.gvk.group], resources=["gadgets"], verbs=["list"])
        await eventually(lambda: "early" in spy.names)
        await eventually(names_the_kind)
        assert await probe(manager, "/healthz") == (200, "ok")

        account.grant(apiGroups=[Gadget.gvk.group], resources=["gadgets"], verbs=["watch"])
        await client.create(gadget(namespace, "late"))
        await eventually(lambda: "late" in spy.names)
        await eventually(lambda: is_ready(manager))


async def test_readiness_fails_only_after_thirty_seconds_of_silence(observed, proxy, client, namespace):
    clock, spy = FastClock(), Spy()
    manager = observed(clock=clock)
    spy.watch(manager, Gadget)
    async with manager:
        await eventually(lambda: is_ready(manager))
        await client.create(gadget(namespace, "heard"))
        await eventually(lambda: spy.names)
        with proxy.when(watch=True).hold():
            await client.create(gadget(namespace, "held"))
            clock.skip(20)
            assert await is_ready(manager)
            clock.skip(11)
            status, text = await probe(manager)
            assert status == 500 and f"[-]watches failed: {Gadget.gvk} is silent (3" in text
            assert await value(manager, "ctrlrt_informer_staleness_seconds", kind="Gadget") > 30
            assert await probe(manager, "/healthz") == (200, "ok")
        await eventually(lambda: is_ready(manager))


@pytest.mark.parametrize("optional", [True, False])
async def test_a_kind_that_is_not_served_counts_unless_it_is_optional(observed, optional):
    clock = FastClock()
    manager = observed(clock=clock)
    Spy().watch(manager, ABSENT, optional=optional)
    async with manager:
        clock.skip(31)
        if optional:
            await eventually(lambda: is_ready(manager))
            assert await value(manager, "ctrlrt_informer_staleness_seconds", kind="Absent") == 0
        else:
            assert f"{ABSENT} is not served" in (await probe(manager))[1]


async def test_readiness_does_not_wait_for_the_lease(observed, proxy, namespace):
    proxy.when("POST", "*/leases").answer(503)
    manager = observed(leader_election=ctrlrt.LeaderElection(id="lock", namespace=namespace))
    Spy().watch(manager, Gadget)
    async with manager:
        await eventually(lambda: is_ready(manager))
        assert await value(manager, "leader_election_master_status", name="lock") == 0


async def test_a_process_that_converts_a_kind_is_ready_without_it_but_not_without_others(observed, proxy):
    manager = observed(clock=Impatient())
    manager._lifecycle.converted = lambda: {(Gadget.gvk.group, "Gadget")}
    Spy().watch(manager, Gadget)
    proxy.when(path="*/gadgets").answer(500)

    async def stale():
        return await value(manager, "ctrlrt_informer_staleness_seconds", kind="Gadget") > 60

    async with manager:
        await eventually(stale)
        assert await is_ready(manager)
        proxy.when(path="*/configmaps").answer(500)
        with pytest.raises(ctrlrt.ServerError):
            await manager.client.list(ConfigMap)

        async def names_the_other():
            return "ConfigMap is failing" in (await probe(manager))[1]

        await eventually(names_the_other)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("0", None),
        ("", None),
        (":8080", Address("", 8080)),
        ("localhost:0", Address("localhost", 0)),
        ("0.0.0.0:65535", Address("0.0.0.0", 65535)),
        ("[::1]:80", Address("::1", 80)),
    ],
)
def test_addresses_are_written_as_in_go(text, address):
    assert parse_address(text, "--flag") == address
    assert address is None or str(address) == text


@pytest.mark.parametrize("text", ["8080", ":", ":65536", ":-1", "::1:80", "http://a:80", "a:80\n", "a b:1", ":\u0668"])
def test_a_wrong_address_is_a_usage_error(text):
    with pytest.raises(UsageError, match=r"--metrics-bind-address: it takes an address such as :8080"):
        Program([], [f"--metrics-bind-address={text}"], {})


async def test_a_port_that_is_taken_is_named_and_the_other_is_given_back(observed):
    with socket.create_server(("127.0.0.1", 0)) as taken, capture_logs() as lines:
        manager = observed(metrics_bind_address=f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.raises(ctrlrt.ConfigError, match="address already in use; change --metrics-bind-address"):
            await manager.run()
    (address,) = [line["address"] for line in lines if line["event"] == "serving"]
    parse_address(address, "").listen().close()
    with pytest.raises(ctrlrt.WiringError, match="running"):
        manager.health_probe_port  # noqa: B018


def test_wiring_loads_no_server_code():
    code = (
        f"import sys, ctrlrt; ctrlrt.Manager(metrics_bind_address={ANY_PORT!r}, metrics_secure=True);"
        "print(sorted({'aiohttp.web', 'cryptography'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
