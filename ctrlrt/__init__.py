"""Kubernetes' controller-runtime, for Python.

Names and submodules are imported on first use, so a program pays only for the parts that it needs.
"""

import gc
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
    from ctrlrt.cache.cache import Cache
    from ctrlrt.cache.cluster import Cluster
    from ctrlrt.cache.scope import Transform
    from ctrlrt.client.client import Client
    from ctrlrt.client.config import Config
    from ctrlrt.client.conflicts import retry_on_conflict
    from ctrlrt.client.deleting import DeleteOptions
    from ctrlrt.client.discovery import APIResource, Discovery, OnFailure
    from ctrlrt.client.files import FilePath
    from ctrlrt.client.plugins import CredentialPlugin, IssuedCredential
    from ctrlrt.client.reader import ListOptions, OnInvalid, Reader
    from ctrlrt.client.sending import WriteOptions
    from ctrlrt.client.watching import Changes
    from ctrlrt.client.writer import Patch
    from ctrlrt.controller.builder import Builder
    from ctrlrt.controller.channel import Channel
    from ctrlrt.controller.controller import Controller, Source
    from ctrlrt.controller.event import Event, Handler, Predicate
    from ctrlrt.controller.finalizer import Finalizer
    from ctrlrt.controller.result import Result
    from ctrlrt.controller.triggers import Trigger, triggers
    from ctrlrt.controller.watch import Watch
    from ctrlrt.controller.workers import Reconciler
    from ctrlrt.crds.definition import crd_for
    from ctrlrt.crds.markers import CelRule, ListType, PrinterColumn, ScaleSubresource, crd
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
    from ctrlrt.events.recorder import Recorder
    from ctrlrt.manager.leases.options import LeaderElection
    from ctrlrt.manager.manager import Manager
    from ctrlrt.manager.plugins import Setup
    from ctrlrt.manager.probes import Check
    from ctrlrt.manager.running import run
    from ctrlrt.objects.conditions import find_condition, remove_condition, set_condition
    from ctrlrt.objects.durations import Duration, format_duration, parse_duration
    from ctrlrt.objects.envelope import Metadata, Owner
    from ctrlrt.objects.form import Kind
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
    from ctrlrt.objects.selectors import Fields, FieldSelector, Labels, Selector
    from ctrlrt.objects.times import MicroTime, Time
    from ctrlrt.telemetry.clock import Clock, Timer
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
    "cache.cache": ("Cache",),
    "cache.cluster": ("Cluster",),
    "cache.scope": ("Transform",),
    "client.client": ("Client",),
    "client.config": ("Config",),
    "client.conflicts": ("retry_on_conflict",),
    "client.deleting": ("DeleteOptions",),
    "client.discovery": ("APIResource", "Discovery", "OnFailure"),
    "client.files": ("FilePath",),
    "client.plugins": ("IssuedCredential", "CredentialPlugin"),
    "client.reader": ("ListOptions", "OnInvalid", "Reader"),
    "client.sending": ("WriteOptions",),
    "client.watching": ("Changes",),
    "client.writer": ("Patch",),
    "controller.builder": ("Builder",),
    "controller.channel": ("Channel",),
    "controller.controller": ("Controller", "Source"),
    "controller.event": ("Event", "Handler", "Predicate"),
    "controller.finalizer": ("Finalizer",),
    "controller.result": ("Result",),
    "controller.triggers": ("Trigger", "triggers"),
    "controller.watch": ("Watch",),
    "controller.workers": ("Reconciler",),
    "crds.definition": ("crd_for",),
    "crds.markers": ("CelRule", "ListType", "PrinterColumn", "ScaleSubresource", "crd"),
    "events.recorder": ("Recorder",),
    "manager.leases.options": ("LeaderElection",),
    "manager.manager": ("Manager",),
    "manager.plugins": ("Setup",),
    "manager.probes": ("Check",),
    "manager.running": ("run",),
    "objects.conditions": ("find_condition", "remove_condition", "set_condition"),
    "objects.durations": ("Duration", "format_duration", "parse_duration"),
    "objects.envelope": ("Metadata", "Owner"),
    "objects.form": ("Kind",),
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
    "objects.selectors": ("FieldSelector", "Fields", "Labels", "Selector"),
    "objects.times": ("MicroTime", "Time"),
    "telemetry.clock": ("Clock", "Timer"),
    "telemetry.logs": ("add_reconcile_fields",),
    "telemetry.metrics": ("Metrics",),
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
        return [*__all__, *_SUBMODULES]
