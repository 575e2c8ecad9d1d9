"""One exchange of a ResourceInterpreterContext with a webhook."""

import base64
import ssl
import uuid
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import aiohttp
import anyio
import msgspec

from ctrlrt import Clock, Error, GroupVersionKind, Reader, apply_json_patch
from ctrlrt.api.core.v1 import Service
from ctrlrt_karmada.api.config import Webhook, WebhookClientConfig
from ctrlrt_karmada.interpreter.errors import InterpreterError, blaming
from ctrlrt_karmada.interpreter.fields import Field, Json, without_empty
from ctrlrt_karmada.interpreter.references import Dependencies
from ctrlrt_karmada.interpreter.webhooks.routing import Endpoint, Hook, service_endpoint, url_endpoint

AGGREGATE_STATUS = "AggregateStatus"
INTERPRET_DEPENDENCY = "InterpretDependency"

REPLY_LIMIT = 4 * 2**20
_VERSION = "v1alpha1"
_DEFAULT_TIMEOUT = 10
_MESSAGE_LIMIT = 1000


class Webhooks:
    """Calls webhooks over connections that stay open until the `async with` ends."""

    def __init__(self, reader: Reader, clock: Clock) -> None:
        self._reader, self._clock = reader, clock
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._session is not None:
            with anyio.CancelScope(shield=True):
                await self._session.close()

    async def dependencies(self, hook: Hook, workload: Json) -> Dependencies:
        with blaming(f"webhook {hook.name}"):
            response = await self._ask(hook.spec, INTERPRET_DEPENDENCY, workload)
            return Dependencies.answered(response.get("dependencies"))

    async def status(self, hook: Hook, template: Json, items: Sequence[Json] | None) -> Any:
        with blaming(f"webhook {hook.name}"):
            response = await self._ask(hook.spec, AGGREGATE_STATUS, template, items)
            return _patched(template, response).get("status")

    async def _ask(self, webhook: Webhook, operation: str, obj: Json, items: Sequence[Json] | None = None) -> Field:
        if _VERSION not in webhook.interpreter_context_versions:
            raise InterpreterError(f"interpreterContextVersions must include {_VERSION}")
        uid, metadata = str(uuid.uuid4()), obj["metadata"]
        request = {
            "uid": uid,
            "kind": GroupVersionKind.parse(obj["apiVersion"], obj["kind"])._asdict(),
            "name": metadata["name"],
            "operation": operation,
            "object": obj,
            "replicas": 0,  # Karmada sends it with every operation.
            **without_empty({"namespace": metadata.get("namespace"), "aggregatedStatus": items}),
        }
        body = {"apiVersion": f"config.karmada.io/{_VERSION}", "kind": "ResourceInterpreterContext", "request": request}
        timeout = webhook.timeout_seconds or _DEFAULT_TIMEOUT
        with self._clock.move_on_after(timeout):
            reply = await self._post(webhook.client_config, msgspec.json.encode(body), timeout)
            return _response(reply, uid)
        raise InterpreterError(f"no answer within {timeout} s")

    async def _post(self, config: WebhookClientConfig, body: bytes, timeout: int) -> bytes:
        endpoint = await self._endpoint(config)
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if endpoint.server_name:
            headers["Host"] = f"{endpoint.server_name}:{endpoint.url.port}"
        if self._session is None:
            # No limit on connections: under one, a webhook that hangs would use up those of the others.
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
            )
        try:
            async with self._session.post(
                endpoint.url.update_query(timeout=f"{timeout}s"),
                data=body,
                headers=headers,
                ssl=_trusting(config.ca_bundle),
                server_hostname=endpoint.server_name,
                allow_redirects=False,  # The object goes only to the address that was configured.
            ) as reply:
                if not 200 <= reply.status < 300:
                    raise InterpreterError(f"answered with HTTP status {reply.status}")
                content = bytearray()
                async for chunk in reply.content.iter_any():
                    content += chunk
                    if len(content) > REPLY_LIMIT:
                        raise InterpreterError(f"the answer is larger than {REPLY_LIMIT >> 20} MiB")
                return bytes(content)
        except aiohttp.ClientConnectorError as error:
            raise InterpreterError(str(error)) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            # These messages can quote the whole URL, whose path or query may hold a credential.
            raise InterpreterError(f"the call failed with {type(error).__name__}") from None

    async def _endpoint(self, config: WebhookClientConfig) -> Endpoint:
        if (reference := config.service) is None:
            return url_endpoint(config.url)
        try:
            service = await self._reader.find(Service, reference.name, namespace=reference.namespace)
        except (Error, ValueError) as error:
            raise InterpreterError(f"cannot look up clientConfig.service: {error}") from None
        return service_endpoint(reference, service)


@lru_cache(maxsize=64)
def _trusting(ca_bundle: str) -> ssl.SSLContext:
    """Only the bundle's authorities or, if it is empty, the system's."""
    try:
        pem = base64.b64decode(ca_bundle).decode("ascii", errors="ignore") if ca_bundle else None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if pem is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(cadata=pem)
    except (ValueError, ssl.SSLError):
        raise InterpreterError("clientConfig.caBundle is not a set of PEM certificates in base64") from None
    # As in Go, any certificate in the bundle is trusted, a root or not.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _response(reply: bytes, uid: str) -> Field:
    response = Field(_decode(reply, "the answer", dict)).get("response").required()
    if response.get("uid").text() != uid:
        raise response.get("uid").error("is not the request's")
    if not response.get("successful").flag():
        status = response.get("status").required()
        message = status.get("message").text()[:_MESSAGE_LIMIT]
        raise InterpreterError(f"failed with code {status.get('code').number()}: {message}")
    return response


def _patched(template: Json, response: Field) -> Json:
    patch, patch_type = response.get("patch"), response.get("patchType")
    if not patch.text() and patch_type.value is None:
        return template
    if patch_type.text() != "JSONPatch":
        raise patch_type.error("must be JSONPatch")
    try:
        operations = _decode(base64.b64decode(patch.text()), patch.path, list | None)
        result = apply_json_patch(template, operations or ())
    except ValueError as error:
        raise patch.error(f"cannot be applied: {error}") from None
    if not isinstance(result, dict) or result.get("kind") != template["kind"]:
        raise patch.error("must leave the object its kind")
    return result


def _decode(text: bytes, subject: str, shape: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InterpreterError(f"{subject} is not the JSON that was expected: {error}") from None
