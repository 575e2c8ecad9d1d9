"""TLS contexts from PEM data."""

import os
import ssl
import sys
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ctrlrt.errors import ConfigError

T = TypeVar("T")


class Pems(NamedTuple):
    ca: bytes | None
    cert: bytes | None
    key: bytes | None


class SameNameAuthorities(ssl.SSLContext):
    """Trusts a bundle in which several authorities have one name, as while a cluster's CA is rotated.

    Unless key identifiers tell them apart, OpenSSL checks the signature against one of them only, where Go tries
    each. So there is a context for each choice, and every one of them makes all the usual checks.
    """

    choices: list[ssl.SSLContext]

    async def try_each(self, connect: Callable[[ssl.SSLContext], Awaitable[T]]) -> T:
        """Starts with the choice that worked last. If none works, raises that one's error."""
        first, *others = self.choices
        try:
            return await connect(first)
        except ssl.SSLCertVerificationError:
            for choice in others:
                with suppress(ssl.SSLCertVerificationError):
                    connection = await connect(choice)
                    self.choices = [choice, *(other for other in self.choices if other is not choice)]
                    return connection
            raise

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        """A library that takes this for a plain context, as aiohttp does, gets the choice that worked last."""
        return self.choices[0].wrap_bio(*args, **kwargs)


def tls_context(pems: Pems, *, verify: bool) -> ssl.SSLContext:
    """Trusts only `pems.ca` if there is one, and otherwise the system's authorities. Blocks for some milliseconds."""
    whole = _context(pems, verify)
    if pems.ca is None or not verify:
        return whole
    by_name: defaultdict[object, list[str]] = defaultdict(list)
    for fields, der in zip(whole.get_ca_certs(), whole.get_ca_certs(binary_form=True), strict=True):
        by_name[fields["subject"]].append(ssl.DER_cert_to_PEM_cert(der))
    if (most := max(map(len, by_name.values()), default=0)) < 2:
        return whole
    bundles = ("".join(group[index % len(group)] for group in by_name.values()) for index in range(most))
    context = SameNameAuthorities(ssl.PROTOCOL_TLS_CLIENT)
    context.choices = [whole, *(_context(pems._replace(ca=bundle.encode()), verify) for bundle in bundles)]
    return context


def _context(pems: Pems, verify: bool) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 its strict checks refuse the CAs of older EKS clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in Go, the trusted certificate need not be a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif pems.ca is None:
        context.load_default_certs()
    else:
        _trust(context, pems.ca)
    if pems.cert is not None and pems.key is not None:
        _identify(context, pems.cert, pems.key)
    return context


def _trust(context: ssl.SSLContext, ca: bytes) -> None:
    try:
        context.load_verify_locations(cadata=ca.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise ConfigError("the certificate authority is not a PEM certificate; get it from the cluster again") from None


def _identify(context: ssl.SSLContext, cert: bytes, key: bytes) -> None:
    with private_file(cert + b"\n" + key) as path:
        try:
            # Without a password, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(path, password="")
        except ssl.SSLError:
            raise ConfigError(
                "the client certificate and key cannot be used; they must be a matching pair in PEM, not encrypted"
            ) from None


@contextmanager
def private_file(data: bytes) -> Iterator[Path]:
    """`ssl` loads keys from files only. On Linux this one is in memory, so pods need no writable directory."""
    if sys.platform == "linux" and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("client-key"), "wb") as file:
            file.write(data)
            file.flush()
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "client.pem")
            path.write_bytes(data)
            yield path
