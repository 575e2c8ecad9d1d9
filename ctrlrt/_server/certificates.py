"""Serving certificates from files, which may be rotated."""

import codecs
import ssl
from pathlib import Path

import structlog

from ctrlrt._config.tls import private_file
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import ConfigError

_MAX_BYTES = 1 << 20

log = structlog.get_logger()


class CertWatcher:
    """Serves `tls.crt` and `tls.key` of a folder. It looks at them at each handshake, so it needs no timer.

    While they cannot be used, as halfway through a rotation, the last good pair is served.
    """

    def __init__(self, folder: Path, flag: str, metrics: Metrics) -> None:
        self._folder, self._flag = folder, flag
        self._reads = metrics.counter("certwatcher_read_certificate_total", "Loads of a serving certificate.")
        self._errors = metrics.counter("certwatcher_read_certificate_errors_total", "Loads that failed.")
        self._pems, self._problem = b"", ""

    def context(self) -> ssl.SSLContext:
        """Raises `ConfigError` unless the files can be used now."""
        self._load()
        listening = serving_context(self._pems)
        listening.sni_callback = self._choose
        return listening

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        try:
            self._load()
            self._problem = ""
        except ConfigError as error:
            self._reads.inc()
            self._errors.inc()
            if str(error) != self._problem:
                self._problem = str(error)
                log.warning("The last good serving certificate stays in use", error=self._problem)
        connection.context = self._current

    def _load(self) -> None:
        pems = self._read("tls.crt") + b"\n" + self._read("tls.key")
        if pems != self._pems:
            try:
                self._current, self._pems = serving_context(pems), pems
            except ssl.SSLError:
                raise ConfigError(
                    f"tls.crt and tls.key in {self._folder} must be a matching pair in PEM, not encrypted"
                ) from None
            self._reads.inc()

    def _read(self, name: str) -> bytes:
        path = self._folder / name
        try:
            if not path.is_file():
                raise ConfigError(f"there is no file {path}; mount the certificate there, or change {self._flag}")
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        if len(content) > _MAX_BYTES:
            raise ConfigError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB")
        return content.removeprefix(codecs.BOM_UTF8)


def serving_context(pems: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with private_file(pems) as path:
        # Without a password, OpenSSL would prompt for that of an encrypted key.
        context.load_cert_chain(path, password="")
    return context
