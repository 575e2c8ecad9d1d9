"""The manager's own certificate, from the printed manifests and under their role, with the real API server calling."""

import asyncio
import base64
import dataclasses
import itertools
import socket
import ssl
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from structlog.testing import capture_logs

from ctrlrt import ApiError, ConfigError, Manager, NoKindMatch, Unstructured
from ctrlrt._manager.certificate_keeper import KEEP_SECONDS, SETTLE_SECONDS
from ctrlrt._manager.manager import manager_internals
from ctrlrt._program.plugins import load_plugins
from ctrlrt._scaffold.installation import Installation
from ctrlrt._server.key_pairs import issue
from ctrlrt._server.serving import Server
from ctrlrt.api.core.v1 import Secret
from ctrlrt.testing import ManualClock, eventually

OPERATOR = """
import ctrlrt

class New(ctrlrt.Resource, api_version="GROUP/v2", kind="Thing"):
    pass

class Old(ctrlrt.Resource, api_version="GROUP/v1", kind="Thing"):
    pass

async def nothing(_):
    pass

def setup(manager):
    manager.crds(New, Old)
    manager.webhooks.defaulting(New, nothing)
    manager.webhooks.validating(New, nothing)
    manager.webhooks.conversion(Old, New, to_hub=lambda old: New(), from_hub=lambda new: Old())
    # Stored objects cannot be listed in this version without the conversion webhook.
    manager.controller(Old).complete(nothing)
"""
SECRET, DAY = "it-webhook-certificate", 24 * 3600


def client_configs(document):
    conversion = document.get("spec", {}).get("conversion")
    return [hook["clientConfig"] for hook in ([conversion["webhook"]] if conversion else document.get("webhooks", []))]


def public(pem):
    return x509.load_pem_x509_certificate(pem).public_bytes(Encoding.PEM)


class LeapingClock(ManualClock):
    def leap(self, seconds):
        """All at once. `advance` lets tasks run on the way, so hours would pass while one request is answered."""
        self._elapsed += seconds * 10**9
        for timer in [timer for timer in self._pending if timer.due <= self._elapsed]:
            timer.cancel()
            timer.callback()


class Site:
    """An installation whose Service leads to a loopback port, which hands connections to the ready replicas in turn."""

    def __init__(self, client, config, namespace, folder, tasks):
        self.client, self.namespace, self.folder, self.tasks = client, namespace, folder, tasks
        self.group, self.host = f"{namespace}.example.com", f"it-webhook.{namespace}.svc"
        (folder / "hooked.py").write_text(OPERATOR.replace("GROUP", self.group))
        self.target = f"{folder}/hooked.py:setup"
        self.config = dataclasses.replace(config, impersonate_user=f"system:serviceaccount:{namespace}:it")
        self.replicas, self.clocks, self.turns = [], [], itertools.count()
        self.calling = asyncio.Lock()

    async def apply(self, **options):
        installation = Installation(self.target, name="it", namespace=self.namespace, **options)
        self.holders = []
        for document in installation.documents(["crds", "rbac", "webhooks"]):
            for config in client_configs(document):
                config["service"]["port"] = self.port
            if document["kind"] == "Service":
                document["spec"] = {"type": "ExternalName", "externalName": "127.0.0.1"}
            applied = await self.client.apply(Unstructured.from_dict(document))
            if client_configs(document):
                self.holders.append(applied)

    def start(self, off_by=timedelta(), **options):
        self.clocks.append(clock := LeapingClock(datetime.now(UTC) + off_by))
        own = {"webhook_service": f"{self.namespace}/it-webhook", "webhook_configuration": f"it.{self.namespace}"}
        manager = Manager(self.config, clock=clock, webhook_bind_address="127.0.0.1:0", **options or own)
        load_plugins(self.target)[0].setup(manager)
        self.replicas.append(manager)
        self.tasks.start_soon(manager.run)
        return manager

    def stop(self, manager):
        self.replicas.remove(manager)
        manager.stop()

    def ports(self):
        ready = [each for each in map(manager_internals, self.replicas) if each.lifecycle.serving]
        return [each.webhook_server.server.port for each in ready]

    async def forward(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    sink.write(data)
            sink.close()

        if not (ports := self.ports()):
            return writer.close()
        answers, questions = await asyncio.open_connection("127.0.0.1", ports[next(self.turns) % len(ports)])
        return await asyncio.gather(copy(reader, questions), copy(answers, writer))

    async def served(self):
        """The certificate of each ready replica."""
        fetch = ssl.get_server_certificate
        return [(await asyncio.to_thread(fetch, ("127.0.0.1", port))).encode() for port in self.ports()]

    async def bundles(self):
        found = []
        for holder in self.holders:
            for config in client_configs((await self.client.get(holder.gvk, holder.metadata.name)).to_dict()):
                text = base64.b64decode(config.get("caBundle", ""))
                certificates = x509.load_pem_x509_certificates(text) if text else []
                found.append({each.public_bytes(Encoding.PEM) for each in certificates})
        return found

    async def set_bundles(self, text):
        for holder in self.holders:
            hook = "/webhooks/0" if "webhooks" in holder.to_dict() else "/spec/conversion/webhook"
            patch = [{"op": "add", "path": f"{hook}/clientConfig/caBundle", "value": base64.b64encode(text).decode()}]
            await self.client.patch(holder, patch, guarded=False, field_manager="somebody")

    async def stored(self):
        secret = await self.client.find(Secret, SECRET, namespace=self.namespace)
        return {
            key: base64.b64decode(value) for key, value in (secret.to_dict() if secret else {}).get("data", {}).items()
        }

    def leap(self, seconds):
        for clock in self.clocks:
            clock.leap(seconds)

    async def until(self, condition, step=SETTLE_SECONDS):
        """Time passes only once the bundles have stood for a moment, and calls that began before have ended."""

        async def check():
            if not (done := await condition()):
                before = await self.bundles()
                await asyncio.sleep(0.3)
                async with self.calling:
                    if await self.bundles() == before:
                        self.leap(step)
            return done

        await eventually(check)

    async def all_serve_another_than(self, old=None):
        async def done():
            served = await self.served()
            return len(served) == len(self.replicas) and len(set(served)) == 1 and old not in served

        await self.until(done)
        return (await self.served())[0]

    async def all_trust(self, *certificates):
        return await self.bundles() == [set(certificates)] * 3

    async def call(self, dry_run=True):
        """It goes through conversion and both admission webhooks."""
        metadata = {"name": "a", "namespace": self.namespace}
        thing = Unstructured.from_dict({"apiVersion": f"{self.group}/v1", "kind": "Thing", "metadata": metadata})
        # The API server would hold up a create for 2 s, as the CRD is new.
        async with self.calling:
            await self.client.apply(thing, dry_run=dry_run)

    async def works(self):
        with suppress(ApiError, NoKindMatch):
            await self.call()
            return True

    @asynccontextmanager
    async def calls_flowing(self):
        """Any failed call fails the test. The last calls reach each replica as it is at the end."""

        async def keep_calling():
            while not ended:
                await self.call()
                await asyncio.sleep(0.02)

        await eventually(self.works)
        ended = False
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep_calling)
            yield
            ended = True
        for _ in self.replicas:
            await self.call()


@pytest.fixture
def installed(client, config, namespace, tmp_path, monkeypatch):
    respond = Server._respond

    async def respond_and_close(self, request):
        """So that each call needs a handshake: an open connection would hide a certificate that is not trusted."""
        response = await respond(self, request)
        response.force_close()
        return response

    monkeypatch.setattr(Server, "_respond", respond_and_close)

    @asynccontextmanager
    async def installed(**options):
        async with AsyncExitStack() as stack:
            site = Site(client, config, namespace, tmp_path, await stack.enter_async_context(anyio.create_task_group()))
            listening = socket.create_server(("127.0.0.1", 0))
            site.port = listening.getsockname()[1]
            stack.callback((await asyncio.start_server(site.forward, sock=listening)).close)
            await site.apply(**options)
            try:
                yield site
            finally:
                for manager in site.replicas:
                    manager.stop()
                crd, *configurations = site.holders
                await client.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}}, guarded=False)
                for each in (*configurations, crd):
                    await client.delete(each, missing_ok=True)

    return installed


async def test_racing_replicas_agree_and_renew_with_no_failed_call(installed):
    with capture_logs() as logs:
        async with installed() as site:
            # The API server's clock is real, so ours start in the past, and a day apart.
            site.start(-timedelta(days=250))
            site.start(-timedelta(days=251))
            first = await site.all_serve_another_than()
            assert await site.all_trust(first)
            keys = list((await site.stored()).values())

            async with site.calls_flowing():
                site.leap(246 * DAY)

                async def all_trust_two():
                    return all(len(bundle) == 2 for bundle in await site.bundles())

                await eventually(all_trust_two)
                # Neither time short of the wait, nor a replica that starts meanwhile, brings the new one into use.
                site.start()
                await eventually(lambda: len(site.ports()) == 3)
                site.leap(SETTLE_SECONDS - 1)
                await asyncio.sleep(0.3)
                assert await site.served() == [first] * 3
                second = await site.all_serve_another_than(first)
                assert await site.all_trust(first, second)
                await site.until(lambda: site.all_trust(second), step=KEEP_SECONDS)

            stored = await site.stored()
            assert list(stored) == ["current.pem"]
    assert [entry["event"] for entry in logs].count("Made a webhook certificate") == 2
    for pem in (*keys, stored["current.pem"]):
        assert pem.decode().splitlines()[-3] not in str(logs)
        assert base64.b64encode(pem).decode()[-80:] not in str(logs)


async def test_a_replica_finishes_what_another_began_and_is_not_ready_before(installed):
    async with installed() as site:
        began = site.start()

        async def spread():
            site.leap(0 if (stored := await site.stored()) else 5)
            return stored and await site.all_trust(public(stored["next.pem"])) and public(stored["next.pem"])

        certificate = await eventually(spread)
        assert not site.ports()
        site.stop(began)
        second = site.start()
        assert await site.all_serve_another_than() == certificate

        # A restart needs no wait, although its cache cannot list until it serves.
        await eventually(site.works)
        await site.call(dry_run=False)
        site.stop(second)
        await asyncio.wait_for(manager_internals(site.start()).lifecycle.synced.wait(), 60)
        assert await site.served() == [certificate]


async def test_a_lost_or_corrupt_secret_and_a_clock_years_ahead_fail_no_call(installed, client, namespace):
    async with installed() as site:
        site.start()
        site.start()
        certificate = await site.all_serve_another_than()
        later = datetime.now(UTC) + timedelta(days=300)
        mismatched = issue(site.host, later).certificate + issue(site.host, later).pem
        expired = issue(site.host, datetime.now(UTC) - timedelta(days=1)).pem
        async with site.calls_flowing():
            await client.delete(Secret, SECRET, namespace=namespace)
            certificate = await site.all_serve_another_than(certificate)
            for bad in b"\xff", mismatched, expired, issue("elsewhere", later).pem:
                secret = await client.get(Secret, SECRET, namespace=namespace)
                await client.patch(secret, {"data": {"current.pem": base64.b64encode(bad).decode()}})
                certificate = await site.all_serve_another_than(certificate)
                assert certificate not in bad
            site.start(timedelta(days=1000))
            await site.all_serve_another_than(certificate)


async def test_bundles_survive_an_apply_and_are_restored_at_once_when_wiped(installed):
    async with installed() as site:
        site.start()
        certificate = await site.all_serve_another_than()
        async with site.calls_flowing():
            await site.apply()

        await site.set_bundles(issue("other", datetime.now(UTC)).certificate)

        async def restored():
            return all(certificate in bundle for bundle in await site.bundles())

        await eventually(restored)
        await site.client.delete(site.holders[-1])
        await site.apply()
        await eventually(restored)
        await eventually(site.works)


async def test_an_installation_with_cert_manager_is_left_alone_and_then_upgrades_with_no_failed_call(installed):
    async with installed(cert_manager=True) as site:
        theirs = issue(site.host, datetime.now(UTC) + timedelta(days=90))
        (site.folder / "tls.crt").write_bytes(theirs.certificate)
        (site.folder / "tls.key").write_bytes(theirs.pem.removeprefix(theirs.certificate))
        await site.set_bundles(theirs.certificate)
        old = site.start(webhook_cert_dir=site.folder)
        async with site.calls_flowing():
            # The new role and Pod come first, while the annotations still stand.
            for document in Installation(site.target, name="it", namespace=site.namespace).documents(["rbac"]):
                await site.client.apply(Unstructured.from_dict(document))
            with capture_logs() as logs:
                site.start()

                async def refused():
                    return sum("cert-manager.io/inject-ca-from" in entry.get("error", "") for entry in logs) == 3

                await site.until(refused)
            site.leap(2 * KEEP_SECONDS)
            assert await site.served() == [theirs.certificate]
            assert await site.all_trust(theirs.certificate)

            await site.apply()

            async def both_ready():
                return len(site.ports()) == 2

            await site.until(both_ready)
            await site.call()
            site.replicas.remove(old)
            [ours] = await site.served()
            await site.call()
            await site.until(lambda: site.all_trust(ours), step=KEEP_SECONDS)
        old.stop()


async def test_a_secret_from_cert_manager_is_not_written(installed, client, namespace):
    secret = Secret()
    secret.metadata.name, secret.metadata.namespace = SECRET, namespace
    secret.metadata.annotations["cert-manager.io/certificate-name"] = "theirs"
    await client.create(secret)
    async with installed() as site:
        with capture_logs() as logs:
            site.start()

            async def refused():
                return any("cert-manager.io/certificate-name" in entry.get("error", "") for entry in logs)

            await site.until(refused)
        assert not await site.stored()
        assert not site.ports()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"webhook_service": "it", "webhook_configuration": "it"}, "NAMESPACE/NAME"),
        ({"webhook_configuration": "it"}, "NAMESPACE/NAME"),
        ({"webhook_service": "a/b"}, "needs --webhook-configuration"),
        ({"webhook_service": "a/b", "webhook_configuration": "it", "webhook_cert_dir": "x"}, "--webhook-cert-dir"),
    ],
)
def test_flags_that_cannot_work_are_refused(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Manager(**options)


async def test_the_last_converter_can_be_removed_by_an_apply(installed, client):
    async with installed() as site:
        site.start()
        await site.all_serve_another_than()
        crd = site.holders[0]
        (final,) = Installation(site.target, name="it", namespace=site.namespace).documents(["crds"])
        del final["spec"]["conversion"], final["spec"]["versions"][1:]
        applied = await client.apply(Unstructured.from_dict(final))
        assert applied.metadata.uid == crd.metadata.uid
        assert [version["name"] for version in applied.to_dict()["spec"]["versions"]] == ["v2"]
