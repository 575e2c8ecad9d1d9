"""Test controllers against a real API server, with no Docker. Needs the extra `testing`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctrlrt.testing._clock import ManualClock as ManualClock
    from ctrlrt.testing._controlplane import ControlPlane as ControlPlane
    from ctrlrt.testing._crashes import crash_after_each_write as crash_after_each_write
    from ctrlrt.testing._explore.explorer import Explorer as Explorer
    from ctrlrt.testing._explore.report import Exploration as Exploration
    from ctrlrt.testing._fake.client import FakeClient as FakeClient
    from ctrlrt.testing._fake.refusals import NotImitated as NotImitated
    from ctrlrt.testing._faults import Fault as Fault
    from ctrlrt.testing._faults import Selection as Selection
    from ctrlrt.testing._node.images import simulate_image as simulate_image
    from ctrlrt.testing._programs import program_path as program_path
    from ctrlrt.testing._proxy import FaultProxy as FaultProxy
    from ctrlrt.testing._round_trips import check_round_trips as check_round_trips
    from ctrlrt.testing._settling import settled as settled
    from ctrlrt.testing._starting import Starter as Starter
    from ctrlrt.testing._traffic import ProxiedRequest as ProxiedRequest
    from ctrlrt.testing._waiting import eventually as eventually

# Loaded on first use, since pytest imports this package in every project that has ctrlrt installed.
_MODULES = {
    "ControlPlane": "_controlplane",
    "Exploration": "_explore.report",
    "Explorer": "_explore.explorer",
    "FakeClient": "_fake.client",
    "Fault": "_faults",
    "FaultProxy": "_proxy",
    "ManualClock": "_clock",
    "NotImitated": "_fake.refusals",
    "ProxiedRequest": "_traffic",
    "Selection": "_faults",
    "Starter": "_starting",
    "check_round_trips": "_round_trips",
    "crash_after_each_write": "_crashes",
    "eventually": "_waiting",
    "program_path": "_programs",
    "settled": "_settling",
    "simulate_image": "_node.images",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
