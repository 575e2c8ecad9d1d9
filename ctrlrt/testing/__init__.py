"""Test controllers against a real API server, with no Docker. Needs the extra `testing`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctrlrt.testing.clock import ManualClock as ManualClock
    from ctrlrt.testing.controlplane import ControlPlane as ControlPlane
    from ctrlrt.testing.exchange import ProxiedRequest as ProxiedRequest
    from ctrlrt.testing.faults import Fault as Fault
    from ctrlrt.testing.programs import program_path as program_path
    from ctrlrt.testing.proxy import FaultProxy as FaultProxy
    from ctrlrt.testing.waiting import eventually as eventually

# Loaded on first use, since pytest imports this package in every project that has ctrlrt installed.
_MODULES = {
    "ControlPlane": "controlplane",
    "Fault": "faults",
    "FaultProxy": "proxy",
    "ManualClock": "clock",
    "ProxiedRequest": "exchange",
    "eventually": "waiting",
    "program_path": "programs",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
