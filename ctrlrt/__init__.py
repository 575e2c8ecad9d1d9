"""Kubernetes' controller-runtime, for Python.

Names are imported on first use, so a program pays only for the parts that it needs.
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlrt.cache.cache import Cache
    from ctrlrt.cache.cluster import Cluster
    from ctrlrt.client.client import Client
    from ctrlrt.client.config import Config
    from ctrlrt.client.conflicts import retry_on_conflict
    from ctrlrt.client.discovery import APIResource, Discovery
    from ctrlrt.client.reader import Reader
    from ctrlrt.controller.builder import Builder
    from ctrlrt.controller.channel import Channel
    from ctrlrt.controller.controller import Controller
    from ctrlrt.controller.event import Event
    from ctrlrt.controller.finalizer import Finalizer
    from ctrlrt.controller.result import Result
    from ctrlrt.controller.triggers import Trigger, triggers
    from ctrlrt.controller.watch import Watch
    from ctrlrt.crds.definition import crd_for
    from ctrlrt.crds.markers import CelRule, ListType, PrinterColumn, ScaleSubresource, crd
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
    from ctrlrt.events.recorder import Recorder
    from ctrlrt.manager.leases.options import LeaderElection
    from ctrlrt.manager.manager import Manager
    from ctrlrt.manager.running import run
    from ctrlrt.objects.conditions import find_condition, remove_condition, set_condition
    from ctrlrt.objects.durations import Duration, format_duration, parse_duration
    from ctrlrt.objects.envelope import Metadata
    from ctrlrt.objects.gvk import GroupVersionKind
    from ctrlrt.objects.model import Model, Wire
    from ctrlrt.objects.owners import (
        controller_of,
        is_controlled_by,
        remove_owner_reference,
        set_controller_reference,
        set_owner_reference,
    )
    from ctrlrt.objects.patches import apply_json_patch, apply_merge_patch, json_patch, merge_patch
    from ctrlrt.objects.quantity import Quantity
    from ctrlrt.objects.request import Request
    from ctrlrt.objects.resource import PartialObjectMetadata, Resource, Unstructured
    from ctrlrt.objects.selectors import FieldSelector, Selector
    from ctrlrt.objects.times import MicroTime, Time
    from ctrlrt.telemetry.clock import Clock
    from ctrlrt.telemetry.logs import add_reconcile_fields
    from ctrlrt.telemetry.metrics import Metrics

__all__ = [
    "APIResource",
    "AlreadyExists",
    "AlreadyOwned",
    "ApiError",
    "BadRequest",
    "Builder",
    "Cache",
    "CelRule",
    "Channel",
    "Client",
    "Clock",
    "Cluster",
    "Config",
    "ConfigError",
    "Conflict",
    "Controller",
    "DecodeError",
    "Discovery",
    "Duration",
    "Error",
    "Event",
    "FieldSelector",
    "Finalizer",
    "Forbidden",
    "Gone",
    "GroupVersionKind",
    "Invalid",
    "LeaderElection",
    "LeaseLost",
    "ListType",
    "Manager",
    "Metadata",
    "Metrics",
    "MicroTime",
    "Model",
    "NoKindMatch",
    "NotFound",
    "PartialObjectMetadata",
    "PrinterColumn",
    "Quantity",
    "Reader",
    "Recorder",
    "Request",
    "Resource",
    "Result",
    "ScaleSubresource",
    "Selector",
    "ServerError",
    "TerminalError",
    "Time",
    "TooManyRequests",
    "TransportError",
    "Trigger",
    "Unauthorized",
    "Unstructured",
    "Watch",
    "Wire",
    "WiringError",
    "add_reconcile_fields",
    "apply_json_patch",
    "apply_merge_patch",
    "controller_of",
    "crd",
    "crd_for",
    "find_condition",
    "format_duration",
    "is_controlled_by",
    "json_patch",
    "merge_patch",
    "parse_duration",
    "remove_condition",
    "remove_owner_reference",
    "retry_on_conflict",
    "run",
    "set_condition",
    "set_controller_reference",
    "set_owner_reference",
    "triggers",
]

_MODULES = {
    "cache.cache": ("Cache",),
    "cache.cluster": ("Cluster",),
    "client.client": ("Client",),
    "client.config": ("Config",),
    "client.conflicts": ("retry_on_conflict",),
    "client.discovery": ("APIResource", "Discovery"),
    "client.reader": ("Reader",),
    "controller.builder": ("Builder",),
    "controller.channel": ("Channel",),
    "controller.controller": ("Controller",),
    "controller.event": ("Event",),
    "controller.finalizer": ("Finalizer",),
    "controller.result": ("Result",),
    "controller.triggers": ("Trigger", "triggers"),
    "controller.watch": ("Watch",),
    "crds.definition": ("crd_for",),
    "crds.markers": ("CelRule", "ListType", "PrinterColumn", "ScaleSubresource", "crd"),
    "events.recorder": ("Recorder",),
    "manager.leases.options": ("LeaderElection",),
    "manager.manager": ("Manager",),
    "manager.running": ("run",),
    "objects.conditions": ("find_condition", "remove_condition", "set_condition"),
    "objects.durations": ("Duration", "format_duration", "parse_duration"),
    "objects.envelope": ("Metadata",),
    "objects.gvk": ("GroupVersionKind",),
    "objects.model": ("Model", "Wire"),
    "objects.owners": (
        "controller_of",
        "is_controlled_by",
        "remove_owner_reference",
        "set_controller_reference",
        "set_owner_reference",
    ),
    "objects.patches": ("apply_json_patch", "apply_merge_patch", "json_patch", "merge_patch"),
    "objects.quantity": ("Quantity",),
    "objects.request": ("Request",),
    "objects.resource": ("PartialObjectMetadata", "Resource", "Unstructured"),
    "objects.selectors": ("FieldSelector", "Selector"),
    "objects.times": ("MicroTime", "Time"),
    "telemetry.clock": ("Clock",),
    "telemetry.logs": ("add_reconcile_fields",),
    "telemetry.metrics": ("Metrics",),
}

if not TYPE_CHECKING:  # Seeing it, a type checker would accept any name.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'ctrlrt' has no attribute {name!r}")
        module = next((module for module, names in _MODULES.items() if name in names), "errors")
        # Imports make much that lasts and next to no garbage, so collecting during them only slows the start.
        collecting = gc.isenabled()
        gc.disable()
        try:
            value = globals()[name] = getattr(import_module(f"ctrlrt.{module}"), name)
        finally:
            if collecting:
                gc.enable()
        return value

    def __dir__():
        return __all__
