"""Keeps the objects that ManagedResources describe alive in a target cluster, as gardener-resource-manager does."""

from ctrlrt_gardener.managed_resource.settings import Settings
from ctrlrt_gardener.managed_resource.wiring import setup

__all__ = ["Settings", "setup"]
