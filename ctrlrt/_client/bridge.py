"""A kubernetes-asyncio client with our credentials. Importing this module imports all of kubernetes-asyncio."""

import re
from collections.abc import Mapping
from typing import Any, cast

import aiohttp
import anyio.lowlevel
from aiohttp.client import _WSRequestContextManager
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.stream import WsApiClient
from yarl import URL

from ctrlrt._config.credentials import Credential
from ctrlrt._config.urls import proxy_for
from ctrlrt._http.diversion import check_only_reads, current_diversion
from ctrlrt._http.guard import write_guard
from ctrlrt._http.rest import Rest

_WEBSOCKET_PATH = re.compile(r"/api/v1/namespaces/[^/]+/pods/[^/]+/(?:exec|attach|portforward)$")


def api_client(rest: Rest) -> ApiClient:
    """Needs a running event loop, and the caller closes it."""
    rest.check()
    configuration = Configuration(host=rest.config.server)
    configuration.trust_env = False
    client = _Client(configuration)
    # Its own session fixes one TLS context for good, and can hold only one value for each header.
    client.rest_client.pool_manager = cast(aiohttp.ClientSession, _Session(rest, client.rest_client.pool_manager))
    return client


class _Client(WsApiClient):
    """Uses a WebSocket only where one is needed, so that one client serves every call."""

    async def request(self, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        base: Any = WsApiClient if _WEBSOCKET_PATH.search(url) else ApiClient
        return await base.request(self, method, url, *args, **kwargs)


async def _check_write(_session: object, _context: object, request: aiohttp.TraceRequestHeadersSentParams) -> None:
    """Exec, attach and port-forward begin with a GET, but can change anything in the pod."""
    is_write = request.method not in ("GET", "HEAD", "OPTIONS") or "Upgrade" in request.headers
    if is_write:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if guard := write_guard.get():
            guard()


class _Session:
    """The part of `aiohttp.ClientSession` that kubernetes-asyncio uses, with the current credential on each call."""

    def __init__(self, rest: Rest, session: aiohttp.ClientSession) -> None:
        self._rest, self._credentials, self._session = rest, rest.credentials, session
        self._proxy = proxy_for(URL(rest.config.server), rest.config.proxy_url)
        self._server_name = rest.config.tls_server_name
        # This hook runs after every wait for credentials or a connection, and before the first byte is written.
        hooks = aiohttp.TraceConfig()
        hooks.on_request_headers_sent.append(_check_write)
        hooks.freeze()
        session.trace_configs.append(hooks)

    async def request(self, headers: Mapping[str, str], **options: Any) -> aiohttp.ClientResponse:
        async def send(credential: Credential) -> aiohttp.ClientResponse:
            return await self._session.request(allow_redirects=False, **options | self._options(credential, headers))

        self._rest.check()
        self._check_plan(options["method"], options["url"])
        credential = self._credentials.fresh() or await self._credentials.load()
        response = await send(credential)
        if response.status == 401:
            await response.read()
            if renewed := await self._credentials.replace(credential):
                return await send(renewed)
        return response

    def ws_connect(self, url: str, headers: Mapping[str, str], **options: Any) -> Any:
        return _WSRequestContextManager(self._ws_connect(url, headers, options))

    async def close(self) -> None:
        await self._session.close()

    async def _ws_connect(self, url: str, headers: Mapping[str, str], options: Mapping[str, Any]) -> Any:
        self._rest.check()
        self._check_plan("CONNECT", url)
        credential = self._credentials.fresh() or await self._credentials.load()
        try:
            return await self._session.ws_connect(url, **options, **self._options(credential, headers))
        except aiohttp.WSServerHandshakeError as error:
            if error.status != 401 or not (renewed := await self._credentials.replace(credential)):
                raise
        return await self._session.ws_connect(url, **options, **self._options(renewed, headers))

    def _check_plan(self, method: str, url: str) -> None:
        if self._rest.diversion or current_diversion():
            check_only_reads(method, URL(url).path.removeprefix(URL(self._rest.config.server).path.rstrip("/")))

    def _options(self, credential: Credential, headers: Mapping[str, str]) -> dict[str, Any]:
        return {
            "headers": [*headers.items(), *credential.headers],
            "ssl": credential.tls or True,
            "server_hostname": self._server_name if credential.tls else None,
            "proxy": self._proxy,
        }
