"""Calling a manager's own servers."""

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

ANY_PORT = "127.0.0.1:0"


async def get(port, path, *, tls=None, token=None):
    """`tls` is a context, or False to accept any certificate."""
    url = f"{'http' if tls is None else 'https'}://127.0.0.1:{port}{path}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession() as session, session.get(url, ssl=tls or False, headers=headers) as reply:
        return reply.status, await reply.text()


async def probe(manager, path="/readyz"):
    return await get(manager.health_probe_port, path)


async def is_ready(manager):
    return await probe(manager) == (200, "ok")


async def scrape(manager):
    status, text = await get(manager.metrics_port, "/metrics")
    assert status == 200
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def value(manager, name, /, **labels):
    (sample,) = [s for s in await scrape(manager) if s.name == name and labels.items() <= s.labels.items()]
    return sample.value
