"""The scenario about `--keep-garbage-collectable`, played with that flag. The other runs leave it off."""

import pytest

from e2e.runner import play_controller, scenario_files


@pytest.mark.timeout(300)
def test_the_label_spares_no_other_kind(cluster, pytestconfig):
    options = pytestconfig.option
    (file,) = (file for file in scenario_files() if file.stem == "collectable-label-only-keeps-config")
    assert not play_controller(
        "managed-resource",
        cluster,
        [file],
        flags=[*options.manager_flag, "--keep-garbage-collectable"],
        replicas=options.replicas,
        kubeconfig=options.manager_kubeconfig,
        patience=options.patience,
    )
