import ssl

import aiohttp
import pytest
import trustme
from structlog.testing import capture_logs

import ctrlrt
from ctrlrt._program.program import Program
from ctrlrt.testing import eventually
from tests.calling import ANY_PORT, get, scrape, value
from tests.clocks import FastClock
from tests.kinds import Gadget, Spy, StrictGadget, gadget

CONTROLLER, QUEUE, KIND = {"controller"}, {"name", "controller"}, {"host", "group", "version", "kind"}
LABELS = {
    "controller_runtime_reconcile_total": {"controller", "result"},
    "controller_runtime_reconcile_errors_total": CONTROLLER,
    "controller_runtime_terminal_reconcile_errors_total": CONTROLLER,
    "controller_runtime_reconcile_panics_total": CONTROLLER,
    "controller_runtime_reconcile_timeouts_total": CONTROLLER,
    "controller_runtime_active_workers": CONTROLLER,
    "controller_runtime_max_concurrent_reconciles": CONTROLLER,
    "controller_runtime_reconcile_time_seconds_bucket": {"controller", "le"},
    "workqueue_depth": {*QUEUE, "priority"},
    "workqueue_adds_total": QUEUE,
    "workqueue_retries_total": QUEUE,
    "workqueue_queue_duration_seconds_bucket": {*QUEUE, "le"},
    "workqueue_work_duration_seconds_bucket": {*QUEUE, "le"},
    "workqueue_unfinished_work_seconds": QUEUE,
    "workqueue_longest_running_processor_seconds": QUEUE,
    "rest_client_requests_total": {"code", "method", "host"},
    "leader_election_master_status": {"name"},
    "leader_election_slowpath_total": {"name"},
    "process_cpu_seconds_total": set(),
    "process_resident_memory_bytes": set(),
    "ctrlrt_informer_objects": KIND,
    "ctrlrt_informer_undecodable_objects": KIND,
    "ctrlrt_informer_staleness_seconds": KIND,
    "ctrlrt_event_loop_lag_seconds_bucket": {"le"},
    "ctrlrt_event_loop_tasks": set(),
}


async def test_every_series_is_there_before_any_reconcile_beside_the_users_own(observed, namespace):
    manager = observed(leader_election=ctrlrt.LeaderElection(id="lock", namespace=namespace))
    Spy().watch(manager, Gadget)
    manager.metrics.counter("greetings_total", "Greetings.", ["to"]).labels('"a"\n').inc(3)
    async with manager:
        samples = await scrape(manager)
        assert await value(manager, "greetings_total", to='"a"\n') == 3
        assert (await get(manager.metrics_port, "/readyz"))[0] == 404
    found = {sample.name: set(sample.labels) for sample in samples}
    assert {name: found.get(name) for name in LABELS} == LABELS
    assert [sample.name for sample in samples].count("controller_runtime_reconcile_time_seconds_bucket") == 40 + 1
    assert not [name for name in found if name.endswith("_created")]


async def test_objects_are_counted_and_so_are_those_that_do_not_fit_until_they_do(observed, client, namespace):
    manager = observed()
    manager.controller(StrictGadget).complete_with_object(Spy().reconcile)
    await client.create(gadget(namespace, "good"))
    bad = await client.create(gadget(namespace, "bad", size="large"))

    async def counts():
        return [await value(manager, f"ctrlrt_informer_{each}") for each in ("objects", "undecodable_objects")]

    async def are(*wanted):
        assert tuple(await counts()) == wanted
        return True

    async with manager:
        await eventually(lambda: are(2, 1))
        bad.spec.size = 1
        await client.patch(bad)
        await eventually(lambda: are(2, 0))
        await client.delete(bad)
        await eventually(lambda: are(1, 0))


async def test_secure_metrics_are_for_callers_whom_rbac_allows(observed, proxy, account, control_plane):
    clock = FastClock()
    manager = observed(metrics_secure=True, clock=clock)

    async def status(token):
        code, text = await get(manager.metrics_port, "/metrics", tls=False, token=token)
        assert ("process_cpu_seconds_total" in text) == (code == 200)
        return code

    async def is_let_in():
        clock.skip(10)
        return await status(account.token) == 200

    with capture_logs() as lines:
        async with manager:
            with pytest.raises(aiohttp.ClientError):
                await get(manager.metrics_port, "/metrics", token=account.token)
            assert [await status(token) for token in (None, "two words", "wrong", account.token)] == [
                401,
                401,
                401,
                403,
            ]
            assert await status(control_plane.token) == 200  # By way of its group.
            account.grant(nonResourceURLs=["/metrics"], verbs=["get"])
            await eventually(is_let_in)

            proxy.requests.clear()
            assert [await status(account.token), await status("wrong"), await status("wrong")] == [200, 401, 401]
            assert len(proxy.seen("POST", "*reviews")) == 1
            clock.skip(60)
            for path, code, body in [
                ("*/tokenreviews", 500, f"cannot check {account.token}"),
                ("*/subjectaccessreviews", 403, None),
                ("*/subjectaccessreviews", 200, "<html>"),
            ]:
                with proxy.when("POST", path).answer(code, body):
                    assert await status(account.token) == 500
            assert await status(account.token) == 200
    assert account.token not in repr(lines)


def test_the_flags_reach_the_manager_and_secure_metrics_declare_their_permissions(tmp_path):
    flags = [f"--metrics-bind-address={ANY_PORT}", f"--metrics-cert-path={tmp_path}"]
    manager = Program([], [*flags, "--metrics-secure"], {}).wire()
    assert {(each.kind, each.verbs) for each in manager._runtime.permissions} == {
        ("tokenreviews.authentication.k8s.io", ("create",)),
        ("subjectaccessreviews.authorization.k8s.io", ("create",)),
    }
    with pytest.raises(ctrlrt.ConfigError, match="without --metrics-secure"):
        Program([], flags, {}).wire()


def issue(folder):
    """Writes a certificate, and gives its key and a context that trusts it."""
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    leaf = authority.issue_cert("127.0.0.1")
    (folder / "tls.crt").write_bytes(leaf.cert_chain_pems[0].bytes())
    return leaf.private_key_pem.bytes(), trust


async def test_a_rotated_certificate_is_served_once_its_key_has_come(observed, tmp_path):
    key, first = issue(tmp_path)
    (tmp_path / "tls.key").write_bytes(key)
    manager = observed(metrics_secure=True, metrics_cert_path=tmp_path)

    async def is_trusted_by(context):
        try:
            return (await get(manager.metrics_port, "/metrics", tls=context))[0] == 401
        except aiohttp.ClientConnectorCertificateError:
            return False

    async with manager:
        assert await is_trusted_by(first)
        key, second = issue(tmp_path)
        assert await is_trusted_by(first)
        (tmp_path / "tls.key").unlink()
        assert await is_trusted_by(first)
        (tmp_path / "tls.key").write_bytes(b"\xef\xbb\xbf" + key.replace(b"\n", b"\r\n"))
        assert [await is_trusted_by(second), await is_trusted_by(first)] == [True, False]
    assert manager.metrics.get_sample_value("certwatcher_read_certificate_errors_total") == 2
    assert manager.metrics.get_sample_value("certwatcher_read_certificate_total") == 4


@pytest.mark.parametrize(
    ("key", "problem"),
    [(None, "no file .*tls.key.*--metrics-cert-path"), (b"", "matching pair"), (b"x" * (2**20 + 1), "limit of 1 MiB")],
    ids=["missing", "empty", "huge"],
)
async def test_a_certificate_that_cannot_be_used_stops_the_start(tmp_path, key, problem):
    issue(tmp_path)
    if key is not None:
        (tmp_path / "tls.key").write_bytes(key)
    manager = ctrlrt.Manager(metrics_bind_address=ANY_PORT, metrics_secure=True, metrics_cert_path=tmp_path)
    with pytest.raises(ctrlrt.ConfigError, match=problem):
        await manager.run()
