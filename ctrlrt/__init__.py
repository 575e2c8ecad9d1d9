"""Kubernetes' controller-runtime, for Python.

Names and submodules are imported on first use, so a program pays only for the parts that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlrt import api as api
    from ctrlrt import handlers as handlers
    from ctrlrt import predicates as predicates
    from ctrlrt import sources as sources
    from ctrlrt import testing as testing
    from ctrlrt import webhook as webhook
    from ctrlrt import workqueue as workqueue
    from ctrlrt._cache.cache import Cache
    from ctrlrt._cache.cluster import Cluster
    from ctrlrt._cache.scope import Transform
    from ctrlrt._client.client import Client
    from ctrlrt._client.conflicts import retry_on_conflict
    from ctrlrt._client.deleting import DeleteOptions
    from ctrlrt._client.discovery import APIResource, Discovery, OnFailure
    from ctrlrt._client.reader import ListOptions, OnInvalid, Reader
    from ctrlrt._client.sending import WriteOptions
    from ctrlrt._client.watching import Changes
    from ctrlrt._client.writer import Patch
    from ctrlrt._config.config import Config
    from ctrlrt._config.files import FilePath
    from ctrlrt._config.plugins import CredentialPlugin, IssuedCredential
    from ctrlrt._controller.builder import Builder
    from ctrlrt._controller.channel import Channel
    from ctrlrt._controller.controller import Controller, Source
    from ctrlrt._controller.event import Event, Handler, Predicate
    from ctrlrt._controller.finalizer import Finalizer
    from ctrlrt._controller.result import Result
    from ctrlrt._controller.triggers import Trigger, triggers
    from ctrlrt._controller.watch import Watch
    from ctrlrt._controller.workers import Reconciler
    from ctrlrt._crds.definition import crd_for
    from ctrlrt._crds.markers import CelRule, ListType, PrinterColumn, ScaleSubresource, crd
    from ctrlrt._leaderelection.options import LeaderElection
    from ctrlrt._manager.manager import Manager
    from ctrlrt._objects.conditions import find_condition, remove_condition, set_condition
    from ctrlrt._objects.durations import Duration, format_duration, parse_duration
    from ctrlrt._objects.envelope import Metadata, Owner
    from ctrlrt._objects.gvk import GroupVersionKind
    from ctrlrt._objects.kind_view import Kind
    from ctrlrt._objects.model import Model, Wire
    from ctrlrt._objects.owners import (
        controller_of,
        is_controlled_by,
        remove_owner_reference,
        set_controller_reference,
        set_owner_reference,
    )
    from ctrlrt._objects.patches import apply_json_patch, apply_merge_patch, json_patch, merge_patch
    from ctrlrt._objects.quantity import Quantity
    from ctrlrt._objects.request import Request
    from ctrlrt._objects.resource import PartialObjectMetadata, Resource, Unstructured
    from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
    from ctrlrt._objects.times import MicroTime, Time
    from ctrlrt._program.plugins import Setup
    from ctrlrt._program.running import run
    from ctrlrt._recorder.recorder import Recorder
    from ctrlrt._server.probes import Check
    from ctrlrt._telemetry.clock import Clock, Timer
    from ctrlrt._telemetry.logs import add_reconcile_fields
    from ctrlrt._telemetry.metrics import Metrics
    from ctrlrt.errors import (
        AlreadyExists,
        AlreadyOwned,
        ApiError,
        BadRequest,
        Cause,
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

__all__ = [
    "APIResource",
    "AlreadyExists",
    "AlreadyOwned",
    "ApiError",
    "BadRequest",
    "Builder",
    "Cache",
    "Cause",
    "CelRule",
    "Changes",
    "Channel",
    "Check",
    "Client",
    "Clock",
    "Cluster",
    "Config",
    "ConfigError",
    "Conflict",
    "Controller",
    "CredentialPlugin",
    "DecodeError",
    "DeleteOptions",
    "Discovery",
    "Duration",
    "Error",
    "Event",
    "FieldSelector",
    "Fields",
    "FilePath",
    "Finalizer",
    "Forbidden",
    "Gone",
    "GroupVersionKind",
    "Handler",
    "Invalid",
    "IssuedCredential",
    "Kind",
    "Labels",
    "LeaderElection",
    "LeaseLost",
    "ListOptions",
    "ListType",
    "Manager",
    "Metadata",
    "Metrics",
    "MicroTime",
    "Model",
    "NoKindMatch",
    "NotFound",
    "OnFailure",
    "OnInvalid",
    "Owner",
    "PartialObjectMetadata",
    "Patch",
    "Predicate",
    "PrinterColumn",
    "Quantity",
    "Reader",
    "Reconciler",
    "Recorder",
    "Request",
    "Resource",
    "Result",
    "ScaleSubresource",
    "Selector",
    "ServerError",
    "Setup",
    "Source",
    "TerminalError",
    "Time",
    "Timer",
    "TooManyRequests",
    "Transform",
    "TransportError",
    "Trigger",
    "Unauthorized",
    "Unstructured",
    "Watch",
    "Wire",
    "WiringError",
    "WriteOptions",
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
    "_cache.cache": ("Cache",),
    "_cache.cluster": ("Cluster",),
    "_cache.scope": ("Transform",),
    "_client.client": ("Client",),
    "_config.config": ("Config",),
    "_client.conflicts": ("retry_on_conflict",),
    "_client.deleting": ("DeleteOptions",),
    "_client.discovery": ("APIResource", "Discovery", "OnFailure"),
    "_config.files": ("FilePath",),
    "_config.plugins": ("IssuedCredential", "CredentialPlugin"),
    "_client.reader": ("ListOptions", "OnInvalid", "Reader"),
    "_client.sending": ("WriteOptions",),
    "_client.watching": ("Changes",),
    "_client.writer": ("Patch",),
    "_controller.builder": ("Builder",),
    "_controller.channel": ("Channel",),
    "_controller.controller": ("Controller", "Source"),
    "_controller.event": ("Event", "Handler", "Predicate"),
    "_controller.finalizer": ("Finalizer",),
    "_controller.result": ("Result",),
    "_controller.triggers": ("Trigger", "triggers"),
    "_controller.watch": ("Watch",),
    "_controller.workers": ("Reconciler",),
    "_crds.definition": ("crd_for",),
    "_crds.markers": ("CelRule", "ListType", "PrinterColumn", "ScaleSubresource", "crd"),
    "_recorder.recorder": ("Recorder",),
    "_leaderelection.options": ("LeaderElection",),
    "_manager.manager": ("Manager",),
    "_program.plugins": ("Setup",),
    "_server.probes": ("Check",),
    "_program.running": ("run",),
    "_objects.conditions": ("find_condition", "remove_condition", "set_condition"),
    "_objects.durations": ("Duration", "format_duration", "parse_duration"),
    "_objects.envelope": ("Metadata", "Owner"),
    "_objects.kind_view": ("Kind",),
    "_objects.gvk": ("GroupVersionKind",),
    "_objects.model": ("Model", "Wire"),
    "_objects.owners": (
        "controller_of",
        "is_controlled_by",
        "remove_owner_reference",
        "set_controller_reference",
        "set_owner_reference",
    ),
    "_objects.patches": ("apply_json_patch", "apply_merge_patch", "json_patch", "merge_patch"),
    "_objects.quantity": ("Quantity",),
    "_objects.request": ("Request",),
    "_objects.resource": ("PartialObjectMetadata", "Resource", "Unstructured"),
    "_objects.selectors": ("FieldSelector", "Fields", "Labels", "Selector"),
    "_objects.times": ("MicroTime", "Time"),
    "_telemetry.clock": ("Clock", "Timer"),
    "_telemetry.logs": ("add_reconcile_fields",),
    "_telemetry.metrics": ("Metrics",),
}
# Not in `__all__`, since `from ctrlrt import *` would then hide a program's own `api` or `handlers`.
_SUBMODULES = ("api", "handlers", "predicates", "sources", "testing", "webhook", "workqueue")

if not TYPE_CHECKING:  # Seeing it, a type checker would accept any name.

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"ctrlrt.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'ctrlrt' has no attribute {name!r}")
        module = next((module for module, names in _MODULES.items() if name in names), "errors")
        value = globals()[name] = getattr(import_module(f"ctrlrt.{module}"), name)
        return value

    def __dir__():
        return [*__all__, *_SUBMODULES]
