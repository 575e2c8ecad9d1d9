"""Plays many scenarios against one manager."""

import contextlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ctrlrt.errors import Error
from e2e.cluster import Cluster
from e2e.manager import ManagerProcess
from e2e.scenario import PATIENCE, Scenario, StepFailed

_FOLDER = Path(__file__).parent / "scenarios"
_AT_ONCE = 8
_LOG_LINES = 12


def scenario_files(controller: str = "*") -> list[Path]:
    return sorted(_FOLDER.glob(f"{controller}/*.yaml"))


def play_controller(
    controller: str,
    cluster: Cluster,
    files: Iterable[Path] | None = None,
    *,
    flags: Sequence[str] = (),
    replicas: int = 1,
    kubeconfig: Path | None = None,
    patience: float = PATIENCE,
) -> dict[Path, str]:
    """Start a controller and play its scenarios, or only `files`. Returns what went wrong, by file.

    `kubeconfig` is for the manager alone, which then needs no right to install CRDs.
    """
    chosen = f"--controllers={controller}"
    with contextlib.ExitStack() as stack:
        with cluster.installing_crds():
            if kubeconfig is None:
                flags = ["--install-crds", *flags]
            else:
                with ManagerProcess(cluster.kubeconfig, chosen, "--install-crds"):
                    pass
            manager = ManagerProcess(kubeconfig or cluster.kubeconfig, chosen, *flags, replicas=replicas)
            stack.enter_context(manager)
        return play(scenario_files(controller) if files is None else files, cluster, manager, patience)


def play(
    files: Iterable[Path], cluster: Cluster, manager: ManagerProcess, patience: float = PATIENCE
) -> dict[Path, str]:
    """Play them concurrently, and then those that must be alone. Returns what went wrong, by file."""
    scenarios = {file: Scenario(file, cluster, manager, patience=patience) for file in files}
    together = [file for file, scenario in scenarios.items() if not scenario.alone]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        problems = dict(zip(together, pool.map(lambda file: _problem(scenarios[file], manager), together), strict=True))
    for file, scenario in scenarios.items():
        if scenario.alone:
            manager.start()  # The one before may have left it stopped.
            problems[file] = _problem(scenario, manager)
    return {file: problem for file, problem in problems.items() if problem}


def _problem(scenario: Scenario, manager: ManagerProcess) -> str | None:
    try:
        scenario.play()
        # A dead manager would pass every step that expects nothing to happen.
        manager.check_running()
    except StepFailed as error:
        logged = [line for line in manager.log.read_text(errors="replace").splitlines() if scenario.namespace in line]
        return "\n".join([scenario.about, str(error), *(f"log: {line:.1500}" for line in logged[-_LOG_LINES:])])
    except Error as error:
        return str(error)
    return None
