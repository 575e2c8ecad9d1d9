"""Karmada's three controllers in one manager, where they share caches and act on each other's writes."""

from pathlib import Path

from e2e.runner import play_controller

CONTROLLERS = "dependencies-distributor,binding-status,policy-preemption"


def test_one_workload_through_all_three(cluster):
    assert play_controller(CONTROLLERS, cluster, [Path(__file__).with_name("karmada_together.yaml")], patience=40) == {}
