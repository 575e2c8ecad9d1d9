"""The pytest plug-in behind `make test-unit`. It deselects the tests that need a control plane, and lets none start."""

import shlex

import pytest

FIXTURES = {"control_plane", "cluster"}
ADVICE = "This test starts a control plane. Use the fixture `control_plane`, or add `@pytest.mark.control_plane`."


def needs_control_plane(item):
    # The contract tests' `client` requests the fixture that its parameter names, which `fixturenames` does not show.
    client = item.callspec.params.get("client") if hasattr(item, "callspec") else None
    marked = item.get_closest_marker("control_plane") is not None
    return marked or client in ("real", "cached") or not FIXTURES.isdisjoint(item.fixturenames)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if needs_control_plane(item)])
    items[:] = [item for item in items if not needs_control_plane(item)]


@pytest.fixture(scope="session", autouse=True)
def etcd_attempt(tmp_path_factory):
    """Replaces etcd, for child processes too, with a script that creates this file and fails."""
    folder = tmp_path_factory.mktemp("no-control-plane")
    attempt, etcd = folder / "attempt", folder / "etcd"
    etcd.write_text(f"#!/bin/sh\n: > {shlex.quote(str(attempt))}\necho {shlex.quote(ADVICE)}\nexit 1\n")
    etcd.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBEBUILDER_ASSETS", str(folder))
        yield attempt


@pytest.fixture(autouse=True)
def no_control_plane(etcd_attempt):
    """Fails the test even if it ignored the error. A fixture of wider scope that tried has failed its own tests."""
    etcd_attempt.unlink(missing_ok=True)
    yield
    if etcd_attempt.exists():
        pytest.fail(ADVICE, pytrace=False)
