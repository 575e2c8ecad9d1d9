"""An interpreter webhook on loopback."""

import base64
import json
import ssl

import trustme
from aiohttp import web

from ctrlrt_karmada.api.config import Webhook


def encoded(value):
    return base64.b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).decode()


def patching(*operations):
    return {"patchType": "JSONPatch", "patch": encoded(operations)}


def rule(group="*", version="*", kind="*", operation="*"):
    return {"apiGroups": [group], "apiVersions": [version], "kinds": [kind], "operations": [operation]}


def webhook(name="hook", **fields):
    defaults = {"name": name, "clientConfig": {}, "interpreterContextVersions": ["v1alpha1"], "rules": [rule()]}
    return Webhook.from_dict(defaults | fields)


class WebhookServer:
    """`answer` is merged into a successful response, or is a whole HTTP response. While `gate` is set, calls wait."""

    def __init__(self, name="127.0.0.1"):
        authority = trustme.CA()
        self.ca_bundle = encoded(authority.cert_pem.bytes())
        self.answer, self.gate, self.requests = {}, None, []
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(name).configure_cert(self._tls)

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.client_config = {"url": f"https://127.0.0.1:{self.port}/interpret", "caBundle": self.ca_bundle}
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _handle(self, request):
        body = await request.json()
        self.requests.append((request.url, body))
        if self.gate:
            await self.gate.wait()
        if isinstance(self.answer, web.Response):
            return self.answer
        return web.json_response({"response": {"uid": body["request"]["uid"], "successful": True} | self.answer})
