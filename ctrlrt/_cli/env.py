"""Run etcd and kube-apiserver on loopback until interrupted. The path of their kubeconfig goes to standard output."""

import argparse
import contextlib
import shlex
import signal
import sys

from ctrlrt.errors import ConfigError
from ctrlrt.testing._controlplane import ControlPlane
from ctrlrt.testing._programs import program_path, why_missing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--garbage-collector",
        action=argparse.BooleanOptionalAction,
        help="run the garbage collector, namespace and PVC-protection controllers too (the default, if available)",
    )
    parser.add_argument(
        "--workloads",
        action="store_true",
        help="run the workload controllers, the scheduler and a simulated node too, so that Pods become ready",
    )


def run(options: argparse.Namespace) -> int:
    if options.workloads and options.garbage_collector is False:
        raise ConfigError("workloads need the garbage collector: drop --workloads or --no-garbage-collector")
    collects = options.garbage_collector
    if collects is None:
        collects = options.workloads or can_have("kube-controller-manager", "the garbage collector")
    with until_interrupted(), ControlPlane(garbage_collector=collects, workloads=options.workloads) as plane:
        announce(plane)
        plane.wait()
    return 0


def can_have(program: str, feature: str) -> bool:
    """If the program cannot be had, say that the feature is off, and why."""
    if reason := why_missing(program):
        print(f"Running without {feature}: {reason}", file=sys.stderr)
    return not reason


def until_interrupted() -> contextlib.AbstractContextManager[None]:
    # SIGINT too, since a shell starts its background jobs with it ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    return contextlib.suppress(KeyboardInterrupt)


def announce(plane: ControlPlane) -> None:
    example = shlex.join([str(program_path("kubectl")), f"--kubeconfig={plane.kubeconfig}", "get", "namespaces"])
    print(plane.kubeconfig, flush=True)
    print(f"The control plane is ready. Ctrl-C stops it and deletes its data. Try:\n  {example}", file=sys.stderr)
