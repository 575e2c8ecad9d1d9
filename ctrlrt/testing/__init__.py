"""Test controllers against a real API server, with no Docker. Needs the extra `testing`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctrlrt.testing.clock import ManualClock as ManualClock
    from ctrlrt.testing.controlplane import ControlPlane as ControlPlane
    from ctrlrt.testing.crashes import crash_after_each_write as crash_after_each_write
    from ctrlrt.testing.fake.client import FakeClient as FakeClient
    from ctrlrt.testing.fake.refusals import NotImitated as NotImitated
    from ctrlrt.testing.faults import Fault as Fault
    from ctrlrt.testing.faults import Selection as Selection
    from ctrlrt.testing.programs import program_path as program_path
    from ctrlrt.testing.proxy import FaultProxy as FaultProxy
    from ctrlrt.testing.settling import settled as settled
    from ctrlrt.testing.starting import Starter as Starter
    from ctrlrt.testing.traffic import ProxiedRequest as ProxiedRequest
    from ctrlrt.testing.waiting import eventually as eventually

# Loaded on first use, since pytest imports this package in every project that has ctrlrt installed.
_MODULES = {
    "ControlPlane": "controlplane",
    "FakeClient": "fake.client",
    "Fault": "faults",
    "FaultProxy": "proxy",
    "ManualClock": "clock",
    "NotImitated": "fake.refusals",
    "ProxiedRequest": "traffic",
    "Selection": "faults",
    "Starter": "starting",
    "crash_after_each_write": "crashes",
    "eventually": "waiting",
    "program_path": "programs",
    "settled": "settling",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
