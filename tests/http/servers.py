"""Loopback servers for what the real API server cannot be made to do, and ways to ask the real one who we are."""

import asyncio
import contextlib
import json
import ssl

from aiohttp import web

from ctrlrt import Config
from ctrlrt.testing._kubeconfig import write_kubeconfig

SECRET = "s3cr3t-value"


@contextlib.asynccontextmanager
async def serve(handler, tls=None):
    """Gives the server's URL."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def serve_bytes(handler, tls=None):
    """Gives the server's port. `handler(head, reader, writer)` is called once a request's head has come."""
    tasks = []

    async def handle(reader, writer):
        tasks.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            await handler(await reader.readuntil(b"\r\n\r\n"), reader, writer)

    server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


async def ok(request):
    return web.json_response({})


def serving_context(authority, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


def config_for(plane, folder, user):
    """Loads a kubeconfig with this user entry."""
    return Config.load(write_kubeconfig(folder, plane.server, plane.ca_file.read_bytes(), user))


async def user_info(rest):
    reply = await rest.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", b"{}")
    return json.loads(reply.body)["status"]["userInfo"]


async def whoami(rest):
    """The last part of the name, which for a ServiceAccount is its own."""
    return (await user_info(rest))["username"].rpartition(":")[2]
