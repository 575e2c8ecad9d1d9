"""Kubernetes' controller-runtime, for Python.

Each import below is carried out on first use, so a program loads only the parts that it needs.
"""

from typing import TYPE_CHECKING

from ctrlrt._lazy import defer_imports as _defer_imports

if TYPE_CHECKING or not _defer_imports(globals()):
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
    from ctrlrt._client.live import OnInvalid
    from ctrlrt._client.reader import ListOptions, Reader
    from ctrlrt._client.sending import WriteOptions
    from ctrlrt._client.watching import Changes
    from ctrlrt._client.writing import Patch
    from ctrlrt._clusters.clusters import Clusters
    from ctrlrt._clusters.member import Member, MemberConfig
    from ctrlrt._config.config import Config
    from ctrlrt._config.files import FilePath
    from ctrlrt._config.plugins import CredentialPlugin, IssuedCredential
    from ctrlrt._controller.builder import Builder
    from ctrlrt._controller.channel import Channel
    from ctrlrt._controller.children.children import Children
    from ctrlrt._controller.controller import Controller, Source
    from ctrlrt._controller.dynamic_watches import DynamicWatches
    from ctrlrt._controller.event import Event, Handler, Predicate
    from ctrlrt._controller.finalizer import Finalizer
    from ctrlrt._controller.member_controller import current_member
    from ctrlrt._controller.result import Result
    from ctrlrt._controller.triggers import Trigger, triggers
    from ctrlrt._controller.watch import Watch
    from ctrlrt._controller.workers import Reconciler
    from ctrlrt._crds.definition import crd_for
    from ctrlrt._crds.markers import CelRule, ListType, PrinterColumn, ScaleSubresource, crd
    from ctrlrt._health.rules import health
    from ctrlrt._health.state import Health
    from ctrlrt._leaderelection.options import LeaderElection
    from ctrlrt._manager.kubeconfig_secrets import KubeconfigSecrets
    from ctrlrt._manager.manager import Manager
    from ctrlrt._manager.probes import Check
    from ctrlrt._manager.providers import ClusterProvider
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
    from ctrlrt._objects.ready_status import ReadyStatus
    from ctrlrt._objects.request import ClusterRequest, Request
    from ctrlrt._objects.resource import PartialObjectMetadata, Resource, Unstructured
    from ctrlrt._objects.selectors import Fields, FieldSelector, Labels, Selector
    from ctrlrt._objects.times import MicroTime, Time
    from ctrlrt._objects.yaml_reader import YamlReader, load_yaml
    from ctrlrt._program.plugins import Setup
    from ctrlrt._program.running import run
    from ctrlrt._recorder.recorder import Recorder
    from ctrlrt._telemetry.clock import Clock, Timer
    from ctrlrt._telemetry.logs import add_reconcile_fields
    from ctrlrt._telemetry.metrics import Metrics
    from ctrlrt.errors import (
        AlreadyExists,
        AlreadyOwned,
        ApiError,
        BadRequest,
        Cause,
        ClusterUnavailable,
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
        OutOfView,
        ServerError,
        TerminalError,
        TooManyRequests,
        TransportError,
        Unauthorized,
        Unhealthy,
        WaitTimeout,
        WiringError,
        YamlError,
    )

# Written out, as type checkers read it. It has no submodules, so `import *` hides no program's own `api` or `handlers`.
__all__ = [
    "APIResource", "AlreadyExists", "AlreadyOwned", "ApiError", "BadRequest", "Builder", "Cache", "Cause", "CelRule",
    "Changes", "Channel", "Check", "Children", "Client", "Clock", "Cluster", "ClusterProvider", "ClusterRequest",
    "ClusterUnavailable", "Clusters", "Config", "ConfigError", "Conflict", "Controller", "CredentialPlugin",
    "DecodeError", "DeleteOptions", "Discovery", "Duration", "DynamicWatches", "Error", "Event", "FieldSelector",
    "Fields", "FilePath", "Finalizer", "Forbidden", "Gone", "GroupVersionKind", "Handler", "Health", "Invalid",
    "IssuedCredential", "Kind", "KubeconfigSecrets", "Labels", "LeaderElection", "LeaseLost", "ListOptions", "ListType",
    "Manager", "Member", "MemberConfig", "Metadata", "Metrics", "MicroTime", "Model", "NoKindMatch", "NotFound",
    "OnFailure", "OnInvalid", "OutOfView", "Owner", "PartialObjectMetadata", "Patch", "Predicate", "PrinterColumn",
    "Quantity", "Reader", "ReadyStatus", "Reconciler", "Recorder", "Request", "Resource", "Result", "ScaleSubresource",
    "Selector", "ServerError", "Setup", "Source", "TerminalError", "Time", "Timer", "TooManyRequests", "Transform",
    "TransportError", "Trigger", "Unauthorized", "Unhealthy", "Unstructured", "WaitTimeout", "Watch", "Wire",
    "WiringError", "WriteOptions", "YamlError", "YamlReader", "add_reconcile_fields", "apply_json_patch",
    "apply_merge_patch", "controller_of", "crd", "crd_for", "current_member", "find_condition", "format_duration",
    "health", "is_controlled_by", "json_patch", "load_yaml", "merge_patch", "parse_duration", "remove_condition",
    "remove_owner_reference", "retry_on_conflict", "run", "set_condition", "set_controller_reference",
    "set_owner_reference", "triggers",
]  # fmt: skip
