import re

import pytest

from ctrlrt import Error
from e2e.runner import play_controller

PEEKING = """
import ctrlrt
from ctrlrt.api.core.v1 import Secret

def setup(manager):
    async def peek():
        try:
            await manager.api_reader.find(Secret, "key", namespace="default")
        except ctrlrt.Forbidden as error:
            print(error, flush=True)

    manager.on_start(peek)
"""


def test_a_request_beyond_the_generated_role_fails_the_run(cluster, tmp_path):
    (tmp_path / "peeking.py").write_text(PEEKING)

    with pytest.raises(Error, match=re.escape('lacks manager.permissions("secrets", verbs=["get"])')):
        play_controller(f"{tmp_path}/peeking.py:setup", cluster, [])
