"""Replies that are odd as HTTP, from a scripted server."""

import asyncio

import pytest

from ctrlrt import TransportError
from tests.http.servers import serve_bytes

OK = b"HTTP/1.1 200 OK\r\n"


def saying(*pieces, heads=None):
    async def answer(head, reader, writer):
        if heads is not None:
            heads.append(head)
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
            await asyncio.sleep(0)

    return serve_bytes(answer)


@pytest.mark.parametrize(
    "reply",
    [
        OK + b"content-LENGTH: 4\r\n\r\nbody",
        OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nb\r\n3;x=y\r\nody\r\n0\r\nTrailer: t\r\n\r\n",
        OK + b"\r\nbody",
        b"HTTP/1.0 200 OK\r\n\r\nbody",
        b"HTTP/1.1 103 Early Hints\r\nRetry-After: 1\r\n\r\n" + OK + b"Content-Length: 4\r\n\r\nbody",
        OK + b"Content-Length: 4\r\n\r\nbody" + OK + b"Content-Length: 5\r\n\r\nextra",
    ],
    ids=["length", "chunks", "until closed", "HTTP/1.0", "interim", "an unasked second reply"],
)
@pytest.mark.parametrize("bytewise", [False, True])
async def test_each_framing_gives_the_body(connect, reply, bytewise):
    pieces = [reply[at : at + 1] for at in range(len(reply))] if bytewise else [reply]
    async with saying(*pieces) as port:
        response = await connect(server=f"http://127.0.0.1:{port}").request("POST", "/")
    assert (response.body, "Retry-After" in response.headers) == (b"body", False)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (b"", "ended early"),
        (OK, "ended early"),
        (OK + b"Content-Length: 9\r\n\r\nbody", "ended early"),
        (OK + b"Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n", "ended early"),
        (OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", "not HTTP"),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n", "not HTTP"),
        (OK + b"Endless: " + b"x" * 3 * 2**20, "not HTTP"),
    ],
    ids=["nothing", "half a head", "short body", "no last chunk", "two lengths", "upgrade", "endless head"],
)
async def test_half_a_reply_never_passes_for_a_whole_one(connect, reply, problem):
    async with saying(reply) as port:
        with pytest.raises(TransportError, match=problem):
            await connect(server=f"http://127.0.0.1:{port}").request("POST", "/")


@pytest.mark.parametrize("options", [{"path": "/a b"}, {"path": "/a\r\nX: y"}, {"path": "/", "accept": "a\r\nX: y"}])
async def test_nothing_can_break_out_of_the_request_line_or_a_header(connect, options):
    async with saying(OK + b"\r\n") as port:
        with pytest.raises(ValueError, match=r"percent-encoded|does not allow"):
            await connect(server=f"http://127.0.0.1:{port}").request("GET", **options)


async def test_without_tls_a_proxy_is_given_the_whole_url(connect):
    heads = []
    async with saying(OK + b"\r\n", heads=heads) as port:
        rest = connect(server="http://cluster.invalid:8001/k8s", proxy_url=f"http://a:b@127.0.0.1:{port}")
        await rest.request("GET", "/api?a=b")
    assert heads[0].startswith(
        b"GET http://cluster.invalid:8001/k8s/api?a=b HTTP/1.1\r\nHost: cluster.invalid:8001\r\n"
    )
    assert b"Proxy-Authorization: Basic YTpi\r\n" in heads[0]


async def test_a_stream_that_is_read_slowly_is_held_back_and_loses_nothing(connect):
    async with saying(OK + b"\r\n", *[b"x" * 2**16] * 256) as port:
        sizes = []
        async with connect(server=f"http://127.0.0.1:{port}").stream("/", read_timeout=30) as chunks:
            async for chunk in chunks:
                sizes.append(len(chunk))
                for _ in range(20):
                    await asyncio.sleep(0)
    assert sum(sizes) == 2**24 and max(sizes) <= 2**20
