"""pytest fixtures. pytest loads this in every project that has ctrlrt installed, so it imports nothing until asked."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import AsyncIterator, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ctrlrt import Client, Config, Manager
    from ctrlrt.testing._controlplane import ControlPlane
    from ctrlrt.testing._explore.explorer import Explorer
    from ctrlrt.testing._starting import Starter


_THROWAWAY = "--throwaway-cluster"
# The note for failed tests, if the control plane lacks a program.
_LACKING = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ctrlrt")
    group.addoption(
        _THROWAWAY,
        metavar="KUBECONFIG",
        help="use this existing cluster, such as kind, instead of a local control plane; tests create and delete in it",
    )
    group.addoption("--explore-replay", metavar="RUN", help="have `explore` play only this disturbed run")
    workloads = "have the control plane make Pods, which become ready on a simulated node"
    group.addoption("--workloads", action="store_true", help=workloads)
    parser.addini("workloads", workloads, type="bool", default=False)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A test that passes must still say what `explore` left out."""
    reports = terminalreporter.getreports("passed")
    found = [(report.nodeid, text) for report in reports for name, text in report.user_properties if name == "explore"]
    if found:
        terminalreporter.section("explore")
    for test, text in found:
        terminalreporter.line(f"{test}: {text}".replace("\n", "\n    "))


def pytest_configure(config: pytest.Config) -> None:
    if (kubeconfig := config.getoption(_THROWAWAY)) is None:
        return
    from ctrlrt.errors import ConfigError
    from ctrlrt.testing._throwaway import load_named

    if not kubeconfig:
        raise pytest.UsageError(f"{_THROWAWAY} is empty: give the path of the cluster's kubeconfig")
    if config.getoption("numprocesses", None):
        raise pytest.UsageError(f"{_THROWAWAY} cannot be used with -n: one worker would delete the CRDs of another")
    try:
        load_named(_throwaway_kubeconfig(config))
    except ConfigError as error:
        raise pytest.UsageError(f"{_THROWAWAY}: {error}") from None


def _throwaway_kubeconfig(config: pytest.Config) -> Path:
    return config.invocation_params.dir / Path(config.getoption(_THROWAWAY)).expanduser()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from _explaining(item))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    return (yield from _explaining(item))


def _explaining(item: pytest.Item) -> Generator[None, object, object]:
    """Skip a test that cannot run in the throwaway cluster, and tell one that failed what the control plane lacks."""
    __tracebackhide__ = True
    try:
        return (yield)
    except Exception as error:
        if item.config.getoption(_THROWAWAY):
            from ctrlrt.testing._throwaway import NeedsOwnControlPlane

            if isinstance(error, NeedsOwnControlPlane):
                pytest.skip(str(error))
        if _LACKING in item.config.stash and "control_plane" in getattr(item, "fixturenames", ()):
            error.add_note(item.config.stash[_LACKING])
        raise


@pytest.fixture(scope="session")
def control_plane(pytestconfig: pytest.Config) -> Iterator[ControlPlane]:
    """One control plane for the whole run. It runs workloads if `--workloads` or the setting `workloads` says so."""
    from ctrlrt.testing._controlplane import ControlPlane
    from ctrlrt.testing._programs import why_missing
    from ctrlrt.testing._throwaway import ThrowawayCluster

    if pytestconfig.getoption(_THROWAWAY):
        with ThrowawayCluster(_throwaway_kubeconfig(pytestconfig)) as cluster:
            yield cluster
        return
    workloads = pytestconfig.getoption("--workloads") or pytestconfig.getini("workloads")
    no_collector = why_missing("kube-controller-manager")
    no_workloads = workloads and (no_collector or why_missing("kube-scheduler"))
    if reason := no_collector or no_workloads:
        effects = ["dependents and deleted namespaces stay"] if no_collector else []
        effects += ["workloads make no Pods"] if no_workloads else []
        pytestconfig.stash[_LACKING] = f"In this run {', and '.join(effects)}, because {reason}"
    with ControlPlane(garbage_collector=not no_collector, workloads=workloads and not no_workloads) as plane:
        yield plane


@pytest.fixture
def namespace(control_plane: ControlPlane) -> Iterator[str]:
    """The name of a new namespace. In a local control plane it stays until the run ends, as deleting takes seconds."""
    from ctrlrt.errors import Conflict, NotFound
    from ctrlrt.testing._throwaway import ThrowawayCluster

    created = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-"}})
    yield (name := created["metadata"]["name"])
    if isinstance(control_plane, ThrowawayCluster):  # Its Pods take real memory.
        with contextlib.suppress(NotFound, Conflict):
            control_plane.request("DELETE", f"/api/v1/namespaces/{name}")


@pytest.fixture
def config(control_plane: ControlPlane) -> Config:
    """An administrator's access to the control plane."""
    from ctrlrt import Config

    return Config.load(control_plane.kubeconfig)


@pytest.fixture
def manager(config: Config, namespace: str) -> Manager:
    """A manager to wire and then run with `async with`. It is limited to `namespace`, and installs declared CRDs."""
    from ctrlrt import Manager
    from ctrlrt.testing._webhooks import register_webhooks

    manager = Manager(config, namespaces=[namespace], install_crds=True)
    register_webhooks(manager, config, namespace)
    return manager


@pytest.fixture
def explore(config: Config, request: pytest.FixtureRequest) -> Explorer:
    """`await explore(setup, *steps)` plays the steps with one disturbance after another, and compares the outcomes."""
    from ctrlrt.testing._explore.explorer import Explorer

    def publish(report: str) -> None:
        request.node.user_properties.append(("explore", report))

    shared = [request.getfixturevalue("namespace")] if "namespace" in request.fixturenames else []
    return Explorer(config, request.config.getoption("--explore-replay"), publish, shared)


if importlib.util.find_spec("pytest_asyncio"):
    import pytest_asyncio

    @pytest_asyncio.fixture
    async def client(config: Config) -> AsyncIterator[Client]:
        """An administrator's client, which reads from the server."""
        from ctrlrt import Client

        async with Client(config, field_manager="test") as client:
            yield client

    @pytest_asyncio.fixture
    async def start(config: Config, namespace: str) -> AsyncIterator[Starter]:
        """`await start(setup)` gives a manager like the `manager` fixture's, wired and running until the test ends."""
        from ctrlrt.testing._starting import Starter

        starter = Starter(config, namespace)
        yield starter
        await starter.aclose()
