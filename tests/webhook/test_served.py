"""Webhooks that the real API server calls."""

import shutil
import ssl

import aiohttp
import pytest
import structlog.testing
import trustme

import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.api.meta.v1 import LabelSelector, ObjectMeta
from ctrlrt.testing import settled
from ctrlrt.webhook import Denied
from examples import versions
from examples.versions import OldSchedule, OldSpec, Schedule
from tests.kinds import Spy, config_map, names


async def test_the_example_defaults_validates_and_converts(start, client, namespace):
    await start(versions.setup)
    metadata = ObjectMeta(name="s", namespace=namespace, labels={"a": "b"})
    with structlog.testing.capture_logs() as logs:
        old = await client.create(OldSchedule(metadata=metadata, spec=OldSpec(minute_of_day=120)))
    assert old.spec.owner and any("on the hour" in line.get("warning", "") for line in logs)
    new = await client.get(Schedule, "s", namespace=namespace)
    assert (new.spec.hour, new.spec.owner, new.metadata.labels) == (2, old.spec.owner, {"a": "b"})
    with pytest.raises(ctrlrt.Forbidden, match=r"spec\.owner cannot change"):
        await client.patch(new, {"spec": {"owner": "another"}})
    with pytest.raises(ctrlrt.Forbidden, match="between 00:00 and 23:59"):
        await client.patch(old, {"spec": {"minuteOfDay": 1440}})


async def test_start_up_completes_when_the_cache_needs_this_process_to_convert(
    manager, control_plane, client, namespace
):
    class Old(OldSchedule, api_version=f"{namespace}.example.com/v1", kind="Schedule"):
        pass

    class New(Schedule, api_version=f"{namespace}.example.com/v2", kind="Schedule"):
        pass

    async def upgrade(old):
        return New(spec=versions.upgrade(old).spec)

    control_plane.install_crds([ctrlrt.crd_for(Old)])
    await client.create(Old(metadata=ObjectMeta(name="s", namespace=namespace), spec=OldSpec(minute_of_day=61)))
    manager.crds(New, Old)
    manager.webhooks.conversion(Old, New, to_hub=upgrade, from_hub=lambda new: Old(spec=versions.downgrade(new).spec))
    (spy := Spy()).watch(manager, New)
    async with manager:
        await settled(manager)
    assert [(event.object.spec.hour, event.object.spec.minute) for event in spy.events] == [(1, 1)]


async def test_installing_a_crd_without_its_conversion_is_refused(config, namespace):
    class Old(ctrlrt.Resource, api_version=f"{namespace}.example.com/v1", kind="Thing"):
        pass

    class Thing(ctrlrt.Resource, api_version=f"{namespace}.example.com/v2"):
        pass

    manager = ctrlrt.Manager(config, install_crds=True, webhook_bind_address="0")
    manager.crds(Thing, Old)
    manager.webhooks.conversion(Old, Thing, to_hub=print, from_hub=print)
    with pytest.raises(ctrlrt.ConfigError, match="ctrlrt manifests"):
        await manager.run()


async def test_a_handler_can_guard_deletions_and_read_the_cache_until_its_manager_stops(manager, client, namespace):
    async def guard(admission):
        if await manager.client.find(ConfigMap, admission.object.data["needed-by"], namespace=admission.namespace):
            raise Denied(f"in use (dry run: {admission.dry_run})")

    selector = LabelSelector(match_labels={"guarded": "yes"})
    manager.webhooks.validating(ConfigMap, guard, operations=["DELETE"], object_selector=selector)
    guarded = await client.create(config_map(namespace, labels={"guarded": "yes"}, **{"needed-by": "user"}))
    await client.create(config_map(namespace, "user"))
    async with manager:
        with pytest.raises(ctrlrt.Forbidden, match=r"in use \(dry run: True\)"):
            await client.delete(guarded, dry_run=True)
        await client.delete(await client.create(config_map(namespace, "unguarded")))
    await client.delete(guarded)
    assert names(await client.list(ConfigMap, namespace=namespace)) == ["user"]


async def test_the_server_outlives_bad_requests_and_takes_up_a_new_certificate(config, tmp_path):
    def issue():
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.crt")
        shutil.copy(tmp_path / "tls.crt", tmp_path / "tls.key")
        return ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    async def post(trust, path, body, content_type="application/json"):
        url = f"https://127.0.0.1:{manager._webhook_server.server.port}{path}"
        async with aiohttp.ClientSession(headers={"Content-Type": content_type}) as http:
            reply = await http.post(url, data=body, ssl=trust)
            return (await reply.json())["response"]["status"]["code"] if reply.ok else f"HTTP {reply.status}"

    async def endless():
        for _ in range(8):
            yield b" " * 2**20

    manager = ctrlrt.Manager(config, webhook_bind_address="127.0.0.1:0", webhook_cert_dir=tmp_path)
    versions.declare_api(manager)
    first, path = issue(), "/validate-example-com-v2-schedule"
    async with manager:
        assert await post(first, path, b"{") == await post(first, path, b"{}", "text/plain") == 400
        assert await post(first, path, endless()) == 413
        assert (await post(first, "/convert", b"[]"), await post(first, "/", b"")) == ("HTTP 400", "HTTP 404")
        assert await post(issue(), path, b"") == 400
        with pytest.raises(aiohttp.ClientConnectorCertificateError):
            await post(first, path, b"")
    labels = {"webhook": path, "code": "200"}
    assert manager.metrics.get_sample_value("controller_runtime_webhook_requests_total", labels) == 4


async def test_a_missing_certificate_is_named(config, tmp_path):
    manager = ctrlrt.Manager(config, webhook_bind_address="127.0.0.1:0", webhook_cert_dir=tmp_path)
    versions.declare_api(manager)
    with pytest.raises(ctrlrt.ConfigError, match=r"tls\.crt.*--webhook-cert-dir"):
        await manager.run()
