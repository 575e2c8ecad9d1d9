"""The addresses of the server and its proxy. Errors never quote a URL, since it may hold a password."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

from yarl import URL

from ctrlrt.errors import ConfigError

# Checked before a name is encoded too, which takes a minute for some thousands of different letters.
_MAX_HOST_NAME = 255


def server_url(text: str) -> URL:
    url = _parse(text, "https")
    if url is None or url.scheme not in ("http", "https") or url.raw_query_string or url.raw_fragment:
        raise ConfigError("the server's address is not an HTTP URL; write it like https://host:6443")
    if url.raw_user or url.raw_password:
        raise ConfigError("the server's address holds a user name or password; give them as username and password")
    return url


def proxy_for(server: URL, configured: str | None) -> URL | None:
    """The configured proxy, or if there is no setting, the one that Go would take from the environment."""
    text = _environment_proxy(server) if configured is None else configured
    if not text:
        return None
    url = _parse(text, "http")
    if url is None or url.scheme not in ("http", "https"):
        origin = f"{server.scheme.upper()}_PROXY" if configured is None else "proxy-url"
        raise ConfigError(f"{origin} is not an HTTP URL (SOCKS is not supported); write it like http://host:3128")
    return url


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def is_host_name(text: str) -> bool:
    """The resolver and `ssl` encode a name like this, and refuse empty or overlong labels."""
    try:
        return text.isprintable() and len(text) <= _MAX_HOST_NAME and 0 < len(text.encode("idna")) <= _MAX_HOST_NAME
    except UnicodeError:
        return False


def _parse(text: str, default_scheme: str) -> URL | None:
    text = text.strip()
    if not text.isprintable() or " " in text:
        return None
    text = text if "://" in text else f"{default_scheme}://{text}"
    try:
        if len(urlsplit(text).netloc.rpartition("@")[2]) > _MAX_HOST_NAME + len(":65535"):
            return None
        url = URL(text)
        return url if is_host_name(url.host or "") else None
    except (ValueError, IndexError):
        return None


def _environment_proxy(server: URL) -> str | None:
    exemptions = _variable("no_proxy").lower().replace(",", " ").split()
    if is_loopback(server.host) or any(_exempts(entry, server) for entry in exemptions):
        return None
    return _variable(f"{server.scheme}_proxy")


def _variable(name: str) -> str:
    """As in Go, upper case wins and an empty value counts as unset. urllib has it the other way round."""
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, server: URL) -> bool:
    """Whether an entry of NO_PROXY covers the server. urllib's own test knows no networks, which clusters rely on."""
    host = server.host or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{server.port}").strip("[]").removeprefix("*")
    return entry == "*" or host == name or host.endswith(name if name.startswith(".") else f".{name}")
