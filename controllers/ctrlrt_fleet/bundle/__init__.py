"""Rancher Fleet's Bundle controller: a BundleDeployment for each Bundle and each cluster that it targets."""

from ctrlrt_fleet.bundle.wiring import Settings, setup

__all__ = ["Settings", "setup"]
