"""`make test-unit` selects by fixtures and marks, and lets no other test start a control plane."""

import subprocess
import sys
from pathlib import Path

SAMPLE = """
import subprocess, sys, pytest

def test_plain(): pass

def test_indirect_fixture(namespace): pass

@pytest.mark.control_plane
def test_marked(): pass

def test_unmarked():
    subprocess.run([sys.executable, "-c", "import ctrlrt.testing; ctrlrt.testing.ControlPlane().__enter__()"])
"""


def test_it_deselects_by_fixture_and_mark_and_fails_a_test_that_starts_one_in_a_child(tmp_path):
    (sample := tmp_path / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.unit_only", f"--rootdir={tmp_path}", sample]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert "ERROR at teardown of test_unmarked" in output
    assert "2 passed, 2 deselected" in output and "1 error" in output
