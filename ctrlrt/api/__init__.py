"""Models of Kubernetes' built-in kinds, under the names of their Go packages: `ctrlrt.api.apps.v1.Deployment`."""

from typing import TYPE_CHECKING

from ctrlrt.api._lazy import lazy_submodules

if not TYPE_CHECKING:
    __getattr__ = lazy_submodules(__name__)
