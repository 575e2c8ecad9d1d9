"""Kubernetes' controller-runtime, for Python.

Names are imported on first use, so a program pays only for the parts that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlrt.errors import (
        AlreadyExists,
        AlreadyOwned,
        ApiError,
        BadRequest,
        ConfigError,
        Conflict,
        DecodeError,
        Error,
        Forbidden,
        Gone,
        Invalid,
        LeaseLost,
        NoKindMatch,
        NotFound,
        ServerError,
        TerminalError,
        TooManyRequests,
        TransportError,
        Unauthorized,
        WiringError,
    )
    from ctrlrt.objects.gvk import GroupVersionKind
    from ctrlrt.objects.model import Model, Wire
    from ctrlrt.objects.request import Request
    from ctrlrt.objects.resource import PartialObjectMetadata, Resource, Unstructured
    from ctrlrt.objects.times import MicroTime, Time
    from ctrlrt.telemetry.clock import Clock
    from ctrlrt.telemetry.metrics import Metrics

__all__ = [
    "AlreadyExists",
    "AlreadyOwned",
    "ApiError",
    "BadRequest",
    "Clock",
    "ConfigError",
    "Conflict",
    "DecodeError",
    "Error",
    "Forbidden",
    "Gone",
    "GroupVersionKind",
    "Invalid",
    "LeaseLost",
    "Metrics",
    "MicroTime",
    "Model",
    "NoKindMatch",
    "NotFound",
    "PartialObjectMetadata",
    "Request",
    "Resource",
    "ServerError",
    "TerminalError",
    "Time",
    "TooManyRequests",
    "TransportError",
    "Unauthorized",
    "Unstructured",
    "Wire",
    "WiringError",
]

_MODULES = {
    "objects.gvk": ("GroupVersionKind",),
    "objects.model": ("Model", "Wire"),
    "objects.request": ("Request",),
    "objects.resource": ("PartialObjectMetadata", "Resource", "Unstructured"),
    "objects.times": ("MicroTime", "Time"),
    "telemetry.clock": ("Clock",),
    "telemetry.metrics": ("Metrics",),
}

if not TYPE_CHECKING:  # Seeing it, a type checker would accept any name.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'ctrlrt' has no attribute {name!r}")
        module = next((module for module, names in _MODULES.items() if name in names), "errors")
        value = globals()[name] = getattr(import_module(f"ctrlrt.{module}"), name)
        return value

    def __dir__():
        return __all__
