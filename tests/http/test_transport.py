import asyncio
import base64
import contextlib
import json
import ssl
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
import trustme
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ctrlrt import ApiError, Config, TransportError
from ctrlrt._client.bridge import api_client
from ctrlrt._http import pools as http
from ctrlrt.testing import eventually
from tests.http.servers import SECRET, ok, serve, serve_bytes, serving_context, whoami


@pytest.fixture
def admin(connect, control_plane):
    own = {"server": control_plane.server, "ca_file": control_plane.ca_file, "token": control_plane.token}
    return lambda **more: connect(**own | more)


def bare_certificate(name, key, issuer_key, extension, *identifiers):
    """With no key identifiers and no key usage, as older EKS clusters have them."""
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=kubernetes"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    for identifier in identifiers:
        builder = builder.add_extension(identifier, False)
    return (
        builder.add_extension(extension, True)
        .sign(issuer_key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )


async def test_a_ca_without_key_identifiers_is_accepted_but_a_wrong_ca_or_host_name_is_refused(connect, tmp_path):
    ca_key, other_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(3))
    ca, other = (bare_certificate("kubernetes", k, k, x509.BasicConstraints(True, None)) for k in (ca_key, other_key))
    leaf = bare_certificate("server", key, ca_key, x509.SubjectAlternativeName([x509.DNSName("api.invalid")]))
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(leaf + pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")
    async with serve(ok, tls) as server:
        rest = connect(server=server, ca_data=ca, tls_server_name="api.invalid")
        assert (await rest.request("GET", "/")).status == 200
        for wrong in ({"ca_data": other, "tls_server_name": "api.invalid"}, {"ca_data": ca}):
            with pytest.raises(TransportError, match="its certificate is refused"):
                await connect(server=server, **wrong).request("GET", "/")
        # Python 3.13's default would have refused it.
        rest.credentials.fresh().tls.verify_flags |= ssl.VERIFY_X509_STRICT
        with pytest.raises(TransportError, match="its certificate is refused"):
            await rest.request("GET", "/", pool="leases")


async def test_tls_server_name_is_what_the_certificate_must_hold(admin):
    assert await whoami(admin(tls_server_name="localhost")) == "admin"
    with pytest.raises(TransportError, match=r"not valid for 'other\.invalid'"):
        await whoami(admin(tls_server_name="other.invalid"))


async def test_an_unknown_authority_is_refused_unless_checks_are_off(admin):
    with pytest.raises(TransportError, match="check the CA"):
        await whoami(admin(ca_file=None))
    assert await whoami(admin(ca_file=None, insecure_skip_tls_verify=True)) == "admin"


async def test_a_rotated_ca_file_is_read_after_a_failure(admin, control_plane, tmp_path):
    file = tmp_path / "ca.crt"
    trustme.CA().cert_pem.write_to_path(file)
    rest = admin(ca_file=file)
    with pytest.raises(TransportError, match="certificate is refused"):
        await whoami(rest)
    file.write_bytes(b"\xef\xbb\xbf" + (file.read_bytes() + control_plane.ca_file.read_bytes()).replace(b"\n", b"\r\n"))
    assert await whoami(rest) == "admin"


async def test_a_ca_that_is_taken_out_of_the_file_is_no_longer_trusted(connect, tmp_path, clock):
    file, authority = tmp_path / "ca.crt", trustme.CA()
    authority.cert_pem.write_to_path(file)
    async with serve(ok, serving_context(authority)) as server:
        rest = connect(server=server, ca_file=file)
        await rest.request("GET", "/")
        trustme.CA().cert_pem.write_to_path(file)
        await clock.advance(60)
        with pytest.raises(TransportError, match="certificate is refused"):
            await rest.request("GET", "/")


async def test_a_proxy_gets_its_own_password_and_never_the_token(admin, control_plane):
    heads, password = [], base64.b64encode(b"me:p@ss")
    port = int(control_plane.server.rpartition(":")[2])

    async def pump(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(head, reader, writer):
        heads.append(head)
        if b"Proxy-Authorization: Basic " + password not in head:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            return
        upstream = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, upstream[1]), pump(upstream[0], writer))

    async with serve_bytes(tunnel) as proxy:
        assert (
            await whoami(admin(proxy_url=f"http://me:p%40ss@127.0.0.1:{proxy}", tls_server_name="localhost")) == "admin"
        )
        with pytest.raises(TransportError, match="the proxy answered 407") as caught:
            await whoami(admin(proxy_url=f"http://me:{SECRET}@127.0.0.1:{proxy}"))
    assert SECRET not in str(caught.value)
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{port} ".encode())
    assert control_plane.token.encode() not in heads[0]


async def test_a_prefix_in_the_address_is_kept_and_redirects_are_not_followed(connect):
    paths = []

    async def redirect(request):
        paths.append(request.raw_path)
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    async with serve(redirect) as server:
        with pytest.raises(ApiError, match="307"):
            await connect(server=f"{server}/k8s/c-1/").request("GET", "/api/a%3Fb?c=%26")
    assert paths == ["/k8s/c-1/api/a%3Fb?c=%26"]


async def test_an_unreachable_server_is_named_with_the_cause(proxied_rest, proxy):
    async with proxy.refusing_connections():
        with pytest.raises(TransportError, match=f"{proxy.server}: connection refused; check the address"):
            await proxied_rest.request("GET", "/version")
    assert (await proxied_rest.request("GET", "/version")).status == 200


async def test_a_wrong_scheme_or_protocol_is_explained(connect):
    async def babble(head, reader, writer):
        writer.write(f"{SECRET}\r\n\r\n".encode())

    async with serve(ok) as server, serve_bytes(babble) as port:
        with pytest.raises(TransportError, match="TLS handshake failed"):
            await connect(server=server.replace("http:", "https:")).request("POST", "/")
        with pytest.raises(TransportError, match=r"the reply is not HTTP; check the address and its scheme$"):
            await connect(server=f"http://127.0.0.1:{port}").request("POST", "/")


async def test_with_150_watches_open_a_write_and_a_lease_renewal_finish(admin, namespace):
    rest, path = admin(), f"/api/v1/namespaces/{namespace}/configmaps"
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    body = json.dumps({"metadata": {"name": "a"}}).encode()
    async with contextlib.AsyncExitStack() as stack:
        watch = f"{path}?watch=true&resourceVersion=0"
        watches = [await stack.enter_async_context(rest.stream(watch, read_timeout=120)) for _ in range(150)]
        assert (await rest.request("POST", path, body)).status == 201
        assert (await rest.request("POST", leases, body, pool="leases")).status == 201
        assert {(await anext(chunks))[:15] for chunks in watches} == {b'{"type":"ADDED"'}


async def test_a_lease_renewal_passes_a_full_pool_of_stuck_requests(connect):
    stuck, release = [], asyncio.Event()

    async def handle(request):
        if request.path == "/stuck":
            stuck.append(request)
            await release.wait()
        return web.Response()

    async with serve(handle) as server:
        rest, limit = connect(server=server), http.MAX_REQUESTS
        requests = asyncio.gather(*(rest.request("GET", "/stuck") for _ in range(limit + 5)))
        await eventually(lambda: len(stuck) == limit)
        assert (await rest.request("PUT", "/lease", b"{}", pool="leases")).status == 200
        assert len(stuck) == limit
        release.set()
        await requests


async def test_after_one_silent_connection_no_other_old_one_is_used(proxied_rest, proxy):
    with proxy.when().delay():
        warming = asyncio.gather(*(proxied_rest.request("GET", "/version") for _ in range(3)))
        await eventually(lambda: len(proxy.requests) == 3)
    await warming
    proxy.silence_connections()
    with pytest.raises(TransportError, match=r"timed out after 0\.1 s"):
        await proxied_rest.request("GET", "/version", timeout=0.1)
    assert (await proxied_rest.request("GET", "/version")).status == 200


async def test_an_idle_watch_outlives_the_request_timeout(admin, namespace, monkeypatch):
    rest, path = admin(), f"/api/v1/namespaces/{namespace}/configmaps"
    monkeypatch.setattr("ctrlrt._http.rest.DEFAULT_TIMEOUT", 0.01)
    async with rest.stream(f"{path}?watch=true&resourceVersion=0", read_timeout=30) as chunks:
        await asyncio.sleep(0.1)
        await rest.request("POST", path, b'{"metadata": {"name": "a"}}', timeout=30)
        assert (await anext(chunks)).startswith(b'{"type":"ADDED"')


async def test_a_silent_watch_ends_at_its_read_deadline(proxied_rest, proxy):
    proxy.when().silence()
    with pytest.raises(TransportError, match="timed out"):
        async with proxied_rest.stream("/api/v1/namespaces?watch=true", read_timeout=0.1):
            pytest.fail("it was never answered")


async def test_a_closed_client_says_so(connect, control_plane):
    rest = connect(Config.load(control_plane.kubeconfig))
    await whoami(rest)
    await rest.aclose()
    with pytest.raises(TransportError, match="is closed"):
        await whoami(rest)


@pytest.mark.parametrize("old_first", [True, False])
async def test_either_of_two_cas_with_one_name_is_trusted_and_no_third(connect, tmp_path, old_first):
    old_key, new_key, foreign_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(4))
    authority, identifier = x509.BasicConstraints(True, None), x509.SubjectKeyIdentifier(b"new")
    old = bare_certificate("kubernetes", old_key, old_key, authority)
    new = bare_certificate("kubernetes", new_key, new_key, authority, identifier)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def present(issuer_key, *more, name="api.invalid"):
        leaf = bare_certificate("server", key, issuer_key, x509.SubjectAlternativeName([x509.DNSName(name)]), *more)
        (tmp_path / "server.pem").write_bytes(leaf + pem)
        tls.load_cert_chain(tmp_path / "server.pem")

    async def closing(request):
        return web.json_response({}, headers={"Connection": "close"})

    async with serve(closing, tls) as server:
        rest = connect(server=server, ca_data=old + new if old_first else new + old, tls_server_name="api.invalid")
        for issuer in ((old_key,), (new_key, x509.AuthorityKeyIdentifier(b"new", None, None)), (new_key,), (old_key,)):
            present(*issuer)
            assert (await rest.request("GET", "/")).status == 200
            async with api_client(rest) as api:
                assert (await api.request("GET", server)).status == 200
        for issuer_key, name in ((foreign_key, "api.invalid"), (old_key, "other.invalid"), (new_key, "other.invalid")):
            present(issuer_key, name=name)
            with pytest.raises(TransportError, match="its certificate is refused"):
                await rest.request("GET", "/")


async def test_the_user_agent_names_the_operator_but_is_not_its_field_manager(proxied_rest, proxy, namespace):
    proxied_rest.programs = ("my_operator",)
    body = b'{"metadata": {"name": "a"}, "data": {"a": "b"}}'
    reply = await proxied_rest.request("POST", f"/api/v1/namespaces/{namespace}/configmaps", body)
    assert proxy.requests[0].headers["User-Agent"] == f"ctrlrt/{version('ctrlrt')} (my_operator)"
    assert json.loads(reply.body)["metadata"]["managedFields"][0]["manager"] == "ctrlrt"
