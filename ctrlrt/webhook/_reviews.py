"""Turns the body of a review request into the body of its response. A failure affects only that request."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from ctrlrt._objects import Json
from ctrlrt._telemetry.metrics import Metrics
from ctrlrt.errors import Error
from ctrlrt.webhook._admission import AdmissionRequest, admit, refusal
from ctrlrt.webhook._conversion import ConversionRequest
from ctrlrt.webhook._registry import CONVERSION_PATH, Hook, Registry

T = TypeVar("T")

#: Two objects of the 3 MiB that the API server accepts, and room to spare.
MAX_ADMISSION_BYTES = 7 * 2**20
#: A conversion carries a whole list.
MAX_CONVERSION_BYTES = 256 * 2**20

log = structlog.get_logger()


class _Review(msgspec.Struct, Generic[T]):
    request: T


class Reviews:
    """Admission handlers may read the cache, so they wait for `cache_running`. The cache may need conversions."""

    def __init__(self, webhooks: Registry, metrics: Metrics, cache_running: Callable[[], Awaitable[Any]]) -> None:
        self._webhooks, self._cache_running = webhooks, cache_running
        self.limits = dict.fromkeys(webhooks.hooks, MAX_ADMISSION_BYTES)
        if webhooks.conversions.kinds:
            self.limits[CONVERSION_PATH] = MAX_CONVERSION_BYTES
        prefix, by_path = "controller_runtime_webhook_", ("webhook",)
        self._total = metrics.counter(f"{prefix}requests_total", "Requests, by HTTP status.", ("webhook", "code"))
        self._seconds = metrics.histogram(f"{prefix}latency_seconds", "Time to answer a request.", by_path)
        self._in_flight = metrics.gauge(f"{prefix}requests_in_flight", "Requests being answered.", by_path)
        self._panics = metrics.counter(f"{prefix}panics_total", "Admission handlers that raised.")
        self._conversion_panics = metrics.counter(
            "controller_runtime_conversion_webhook_panics_total", "Converters that raised."
        )
        for path in self.limits:
            self._total.labels(path, "200"), self._total.labels(path, "500"), self._in_flight.labels(path)

    async def answer(self, path: str, content_type: str, body: bytes | None) -> tuple[int, bytes]:
        """The HTTP status and body. `body` is None if it was over the path's limit."""
        with self._seconds.labels(path).time(), self._in_flight.labels(path).track_inprogress():
            if path == CONVERSION_PATH:
                group, kind = "apiextensions.k8s.io", "ConversionReview"
                code, response = await self._convert(body)
            else:
                group, kind = "admission.k8s.io", "AdmissionReview"
                code, response = 200, await self._admit(self._webhooks.hooks[path], content_type, body)
        self._total.labels(path, str(code)).inc()
        return code, msgspec.json.encode({"apiVersion": f"{group}/v1", "kind": kind, "response": response})

    async def _admit(self, hook: Hook, content_type: str, body: bytes | None) -> Json:
        if body is None:
            return {"uid": "", **refusal(413, f"the request is over the limit of {MAX_ADMISSION_BYTES >> 20} MiB")}
        if content_type != "application/json" or (request := _parse(body, _Review[AdmissionRequest])) is None:
            return {"uid": "", **refusal(400, "the request is not an AdmissionReview in application/json")}
        subject = {"webhook": hook.path, "namespace": request.namespace, "name": request.name, "requestID": request.uid}
        await self._cache_running()
        with structlog.contextvars.bound_contextvars(**subject):
            try:
                response = await admit(request, hook.view, hook.handler, defaulting=hook.defaulting)
            except Exception as error:
                self._panics.inc()
                log.exception("A webhook handler failed")
                # Its text may hold what the handler read, which the requester may have no right to see.
                response = refusal(500, f"the webhook failed with {type(error).__name__}; its log has the details")
        return {"uid": request.uid, **response}

    async def _convert(self, body: bytes | None) -> tuple[int, Json]:
        if body is None:
            return 413, _failure("", f"the request is over the limit of {MAX_CONVERSION_BYTES >> 20} MiB")
        if (request := _parse(body, _Review[ConversionRequest])) is None:
            return 400, _failure("", "the request is not a ConversionReview")
        try:
            objects = await self._webhooks.conversions.convert_all(request)
        except Error as error:
            log.error("A conversion failed", error=str(error))
            return 200, _failure(request.uid, str(error))
        except Exception as error:
            self._conversion_panics.inc()
            log.exception("A conversion failed")
            return 200, _failure(
                request.uid, f"a converter failed with {type(error).__name__}; its log has the details"
            )
        return 200, {"uid": request.uid, "convertedObjects": objects, "result": {"status": "Success"}}


def _parse(body: bytes, review: type[_Review[T]]) -> T | None:
    try:
        return msgspec.json.decode(body, type=review).request
    except (ValueError, RecursionError):
        return None


def _failure(uid: str, message: str) -> Json:
    return {"uid": uid, "result": {"status": "Failure", "message": message}}
