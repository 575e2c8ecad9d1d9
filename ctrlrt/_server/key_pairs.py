"""Self-signed serving certificates. Each is its own trust anchor and can sign no other, so there is no CA key."""

import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from ctrlrt._server.certificates import serving_context

# Long ago, so that a certificate is valid at once, however far its maker's clock is ahead.
_VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class KeyPair:
    certificate: bytes
    expires: datetime
    #: The certificate and its private key.
    pem: bytes = field(repr=False, compare=False)
    context: ssl.SSLContext = field(repr=False, compare=False)

    @classmethod
    def parse(cls, pem: bytes, host: str) -> Self | None:
        """None unless `pem` is a certificate for `host` with its key."""
        try:
            certificate, context = x509.load_pem_x509_certificate(pem), serving_context(pem)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, ssl.SSLError, x509.ExtensionNotFound, x509.DuplicateExtension, x509.InvalidVersion):
            return None
        if host not in names.get_values_for_type(x509.DNSName):
            return None
        return cls(certificate.public_bytes(Encoding.PEM), certificate.not_valid_after_utc, pem, context)


def for_localhost() -> ssl.SSLContext:
    """It encrypts but proves nothing, so callers must skip verification."""
    return issue("localhost", datetime.now(UTC) + timedelta(days=3650), x509.IPAddress(ip_address("127.0.0.1"))).context


def issue(host: str, expires: datetime, *others: x509.GeneralName) -> KeyPair:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # OpenSSL finds a trust anchor by its subject, so two in one bundle must differ.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"ctrlrt {serial:x}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(_VALID_FROM)
        .not_valid_after(expires)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host), *others]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, SHA256())
    )
    public = certificate.public_bytes(Encoding.PEM)
    pem = public + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return KeyPair(public, certificate.not_valid_after_utc, pem, serving_context(pem))
