"""One case for each scenario. A controller's selected scenarios are all played while its first case is set up."""

import pytest

from e2e.runner import play_controller, scenario_files

CASES = [pytest.param(file.parent.name, file, id=f"{file.parent.name}/{file.stem}") for file in scenario_files()]


@pytest.fixture(scope="module")
def problems(request, cluster):
    controller, options = request.param, request.config.option
    selected = [item.callspec.params["file"] for item in request.session.items if item.path == request.path]
    return play_controller(
        controller,
        cluster,
        [file for file in selected if file.parent.name == controller],
        flags=options.manager_flag,
        replicas=options.replicas,
        kubeconfig=options.manager_kubeconfig,
        patience=options.patience,
    )


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("problems", "file"), CASES, indirect=["problems"], scope="module")
def test_scenario(problems, file):
    if file in problems:
        pytest.fail(problems[file], pytrace=False)
