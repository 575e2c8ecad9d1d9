"""pytest fixtures. pytest loads this in every project that has ctrlrt installed, so it imports nothing until asked."""

from __future__ import annotations

import importlib.util
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ctrlrt import Client, Config, Manager
    from ctrlrt.testing._controlplane import ControlPlane
    from ctrlrt.testing._explore.explorer import Explorer
    from ctrlrt.testing._starting import Starter


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--explore-replay", metavar="RUN", help="have `explore` play only this disturbed run")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A test that passes must still say what `explore` left out."""
    reports = terminalreporter.getreports("passed")
    found = [(report.nodeid, text) for report in reports for name, text in report.user_properties if name == "explore"]
    if found:
        terminalreporter.section("explore")
    for test, text in found:
        terminalreporter.line(f"{test}: {text}".replace("\n", "\n    "))


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """One control plane for the whole run. Its garbage collector finds new CRDs only every 30 s."""
    from ctrlrt.testing._controlplane import ControlPlane

    with ControlPlane(garbage_collector=True) as plane:
        yield plane


@pytest.fixture
def namespace(control_plane: ControlPlane) -> str:
    """The name of a new namespace. It stays until the run ends, since deleting one takes seconds."""
    created = control_plane.request("POST", "/api/v1/namespaces", {"metadata": {"generateName": "test-"}})
    return str(created["metadata"]["name"])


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
