"""A kubeconfig's `auth-provider`. A renewed token is kept in memory only."""

import base64
import importlib
import json
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote_plus

import anyio.to_thread
from yarl import URL

from ctrlrt._config.files import read_file
from ctrlrt._config.plugins import PLUGIN_TIMEOUT, IssuedCredential
from ctrlrt._config.tls import Pems, tls_context
from ctrlrt._config.urls import is_loopback, proxy_for
from ctrlrt._telemetry.clock import Clock
from ctrlrt.errors import ConfigError

# For each provider, the setting that holds its token, and the one without which it cannot renew it.
PROVIDERS = {"oidc": ("id-token", "refresh-token"), "gcp": ("access-token", "cmd-path")}


class AuthProvider:
    def __init__(self, name: str, settings: Mapping[str, str], folder: Path) -> None:
        if name not in PROVIDERS:
            raise ConfigError(f"the auth-provider {name!r} is not supported; use its exec plugin instead")
        self._given = name, frozenset(settings.items()), folder
        self._name, self._settings, self._folder = name, dict(settings), folder
        self._token_key, self._renewal_key = PROVIDERS[name]

    def __eq__(self, other: object) -> bool:
        """Renewals do not count, so the same kubeconfig always gives an equal `Config`."""
        return isinstance(other, AuthProvider) and self._given == other._given

    def __hash__(self) -> int:
        return hash(self._given)

    async def issue(self, clock: Clock, *, rejected: bool) -> IssuedCredential:
        if self._settings.get(self._renewal_key):
            expires = self._expiry()
            if rejected or not self._settings.get(self._token_key) or (expires and expires <= clock.now()):
                self._settings |= await self._renew(clock)
        if not (token := self._settings.get(self._token_key)):
            raise self._error(f"has no {self._token_key} and no {self._renewal_key}")
        return IssuedCredential(f"Bearer {token}", expires=self._expiry())

    def _expiry(self) -> datetime | None:
        """When the token expires. None if that is unknown, in which case it is renewed after a 401."""
        with suppress(ValueError, LookupError, TypeError, OverflowError, OSError):
            if self._name == "gcp":
                return datetime.fromisoformat(self._settings["expiry"]).astimezone(UTC)
            claims = base64.urlsafe_b64decode(self._settings["id-token"].split(".")[1] + "==")
            return datetime.fromtimestamp(json.loads(claims)["exp"], UTC)
        return None

    async def _renew(self, clock: Clock) -> dict[str, str]:
        """Renew the token, and return the settings that have changed."""
        with clock.move_on_after(PLUGIN_TIMEOUT):
            try:
                return await (self._renew_gcp() if self._name == "gcp" else self._renew_oidc())
            except ConfigError:
                raise
            except Exception as error:
                # Messages can quote a token, or the whole user entry.
                raise self._error(f"could not renew its token ({type(error).__name__})") from None
        raise self._error(f"did not renew its token within {PLUGIN_TIMEOUT:g} s")

    async def _renew_gcp(self) -> dict[str, str]:
        # The import takes long enough to hold up other work.
        await anyio.to_thread.run_sync(importlib.import_module, "kubernetes_asyncio")
        from kubernetes_asyncio.config.google_auth import google_auth_credentials
        from kubernetes_asyncio.config.kube_config import ConfigNode

        renewed = await google_auth_credentials(ConfigNode("gcp", {"cmd-args": "", **self._settings}))
        return {"access-token": renewed.token, "expiry": renewed.expiry}

    async def _renew_oidc(self) -> dict[str, str]:
        """Not left to kubernetes-asyncio, which sends the refresh token without checking the issuer's certificate."""
        import aiohttp

        if missing := [key for key in ("idp-issuer-url", "client-id") if key not in self._settings]:
            raise self._error(f"has no {missing[0]}")
        tls = await anyio.to_thread.run_sync(self._issuer_tls)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:

            async def ask(address: str, form: dict[str, str] | None, headers: dict[str, str]) -> dict[str, str]:
                url = URL(address)
                if url.scheme != "https" and not is_loopback(url.host):
                    raise self._error("names an issuer that does not use HTTPS")
                method, proxy = "POST" if form else "GET", proxy_for(url, None)
                async with session.request(
                    method, url, data=form, headers=headers, proxy=proxy, allow_redirects=form is None
                ) as reply:
                    if reply.status != 200:
                        raise self._error(f"could not renew its token (the issuer answered {reply.status})")
                    return dict(await reply.json(content_type=None))

            issuer = self._settings["idp-issuer-url"].rstrip("/")
            endpoint = (await ask(f"{issuer}/.well-known/openid-configuration", None, {}))["token_endpoint"]
            tokens = await ask(endpoint, *self._refresh_request())
        # Only some issuers replace the refresh token.
        return {
            "id-token": tokens["id_token"],
            "refresh-token": tokens.get("refresh_token") or self._settings["refresh-token"],
        }

    def _refresh_request(self) -> tuple[dict[str, str], dict[str, str]]:
        """The form and headers of RFC 6749: a client with a secret uses Basic authentication."""
        form = {"grant_type": "refresh_token", "refresh_token": self._settings["refresh-token"]}
        client, secret = self._settings["client-id"], self._settings.get("client-secret")
        if not secret:
            return form | {"client_id": client}, {}
        pair = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
        return form, {"Authorization": f"Basic {pair}"}

    def _issuer_tls(self) -> ssl.SSLContext:
        ca = None
        if data := self._settings.get("idp-certificate-authority-data"):
            ca = base64.b64decode(data)
        elif path := self._settings.get("idp-certificate-authority"):
            ca = read_file(self._folder / path, "idp-certificate-authority")
        return tls_context(Pems(ca, None, None), verify=True)

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"the auth-provider {self._name} {problem}; log in again, or use an exec plugin")
