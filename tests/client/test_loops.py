"""What depends on the event loop, on both of them: programs run on uvloop, and most tests on asyncio's own."""

import asyncio
import contextlib
import functools
import socket
import ssl
import time

import pytest
import trustme
import uvloop
from anyio.from_thread import start_blocking_portal

from ctrlrt import Config, TransportError
from ctrlrt._http.pools import HttpTransport
from ctrlrt._http.transport import Request
from tests.http.servers import ok, serve, serve_bytes, serving_context

EMPTY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def run(request):
    """Runs a coroutine, and fails on whatever the loop would have logged as an error."""
    logged = []
    with asyncio.Runner(loop_factory=request.param) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: logged.append(context))
        yield runner.run
    assert logged == []


def client(server, proxy=""):
    return contextlib.aclosing(HttpTransport(Config(server=server, proxy_url=proxy)))


def get(timeout=30, tls=None):
    return Request("GET", "/", "requests", timeout, (), tls=tls)


@functools.cache
def contexts():
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trust)
    return serving_context(authority), trust


def test_what_came_while_the_loop_was_blocked_is_no_silence(run):
    writers = []

    async def begin(head, reader, writer):
        writers.append(writer)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await reader.read()

    def write_and_block():
        writers[0].write(b"event")
        time.sleep(0.35)

    async def main():
        loop = asyncio.get_running_loop()
        async with serve_bytes(begin) as port, client(f"http://127.0.0.1:{port}") as http, http.stream(get(0.3)) as s:
            loop.call_soon(write_and_block)
            assert await anext(s.chunks) == b"event"
            loop.call_soon(writers[0].write, b"another")
            assert await anext(s.chunks) == b"another"
            with pytest.raises(TransportError, match="timed out"):
                await anext(s.chunks)

    run(main())


def test_a_connection_that_grew_old_while_the_loop_was_blocked_is_not_used(run, monkeypatch):
    monkeypatch.setattr("ctrlrt._http.pools.IDLE_LIFE", 0.01)

    async def answer_once(head, reader, writer):
        writer.write(EMPTY)
        await reader.read(1)

    async def main():
        async with serve_bytes(answer_once) as port, client(f"http://127.0.0.1:{port}") as http:
            await http.request(get())
            time.sleep(0.02)
            assert (await http.request(get())).status == 200

    run(main())


@contextlib.asynccontextmanager
async def tunnel_to(server, tls=None, heads=None):
    async def pump(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, RuntimeError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(head, reader, writer):
        if heads is not None:
            heads.append(head)
        upstream = await asyncio.open_connection("127.0.0.1", int(server.rpartition(":")[2]))
        with contextlib.closing(upstream[1]), contextlib.suppress(RuntimeError):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))

    async with serve_bytes(tunnel, tls) as port:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{port}"


def test_an_https_proxy_tunnels_to_an_ipv6_address(run, monkeypatch):
    (serving, trust), heads = contexts(), []
    monkeypatch.setattr("ctrlrt._http.dialing._system_trust", lambda: trust)

    async def main():
        async with serve(ok, serving) as server, tunnel_to(server, serving, heads) as proxy:
            config = Config(server="https://[::1]:6443", proxy_url=proxy, tls_server_name="127.0.0.1")
            async with contextlib.aclosing(HttpTransport(config)) as http:
                return [(await http.request(get(tls=trust))).body for _ in range(2)]

    assert run(main()) == [b"{}", b"{}"]
    assert heads == [b"CONNECT [::1]:6443 HTTP/1.1\r\nHost: [::1]:6443\r\n\r\n"]


@pytest.mark.parametrize("proxied_rest", [False, True])
def test_a_request_can_be_cancelled_at_any_turn_of_its_handshake(run, proxied_rest):
    serving, trust = contexts()

    async def main():
        async with serve(ok, serving) as server, tunnel_to(server) as proxy:
            for turns in range(200):
                async with client(server, proxy if proxied_rest else "") as http:
                    task = asyncio.create_task(http.request(get(tls=trust)))
                    for _ in range(turns):
                        await asyncio.sleep(0)
                    if not task.cancel():
                        return task.result().status
                    await asyncio.wait([task])
                    assert task.cancelled()
        return None

    assert run(main()) == 200


def test_an_address_that_never_answers_does_not_hide_the_next(run, monkeypatch):
    monkeypatch.setattr("ctrlrt._http.dialing._FALLBACK_SECONDS", 0.01)

    async def main():
        # Once its backlog is full, a listener drops further attempts unanswered.
        with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.create_connection(deaf.getsockname()):
            async with serve(ok) as server:
                addresses = deaf.getsockname(), ("127.0.0.1", int(server.rpartition(":")[2]))

                async def resolve(*_, **__):
                    return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in addresses]

                monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", resolve)
                async with client(f"http://localhost:{addresses[0][1]}") as http:
                    assert (await http.request(get(2))).status == 200

    run(main())


def test_a_proxy_that_hangs_up_on_its_new_tunnel_is_a_lost_connection(run):
    async def hang_up(head, reader, writer):
        writer.write(EMPTY + b"Goodbye")

    async def main():
        async with serve_bytes(hang_up) as port, client("https://cluster.invalid", f"http://127.0.0.1:{port}") as http:
            with pytest.raises(TransportError, match=r"not HTTP|ended early"):
                await http.request(get(2, contexts()[1]))

    run(main())


def test_a_request_can_be_cancelled_when_the_server_is_ahead_of_the_loop(run):
    """While one handshake holds up the loop, the server answers the other, which is then done before it is awaited."""

    class Slow(ssl.SSLObject):
        def do_handshake(self):
            time.sleep(0.01)
            super().do_handshake()

    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.check_hostname, trust.verify_mode, trust.sslobject_class = False, ssl.CERT_NONE, Slow

    async def cancel_at_each_turn(server):
        for turns in range(8):
            async with client(server) as http:
                tasks = [asyncio.create_task(http.request(get(tls=trust))) for _ in range(2)]
                for _ in range(turns):
                    await asyncio.sleep(0)
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve(ok, contexts()[0])) as server:
        run(cancel_at_each_turn(server))
