"""Plays many scenarios against one manager."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ctrlrt.errors import Error
from e2e.cluster import Cluster
from e2e.manager import ManagerProcess
from e2e.roles import generated_role
from e2e.scenario import PATIENCE, Scenario, StepFailed

_FOLDER = Path(__file__).parent / "scenarios"
_AT_ONCE = 8
_LOG_LINES = 12
_MISSING_RULE = re.compile(r"manager\.permissions\(.*?\)")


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

    The manager runs under the role that `ctrlrt manifests` gives it, unless `kubeconfig` holds other credentials.
    """
    with contextlib.ExitStack() as stack:
        with cluster.installing_crds():
            role = stack.enter_context(generated_role(controller, flags, cluster))
        manager = ManagerProcess(kubeconfig or role, f"--controllers={controller}", *flags, replicas=replicas)
        stack.enter_context(manager)
        problems = play(scenario_files(controller) if files is None else files, cluster, manager, patience)
        # A scenario can pass although a request was refused, such as one for an Event.
        if rules := sorted(set(_MISSING_RULE.findall(manager.log.read_text(errors="replace")))):
            raise Error(f"the role of {controller} lacks {', '.join(rules)}")
        return problems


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
