"""TLS contexts from PEM data."""

import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ctrlrt.errors import ConfigError


class Pems(NamedTuple):
    ca: bytes | None
    cert: bytes | None
    key: bytes | None


def tls_context(pems: Pems, *, verify: bool) -> ssl.SSLContext:
    """Trusts only `pems.ca` if there is one, and otherwise the system's authorities. Blocks for some milliseconds."""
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
