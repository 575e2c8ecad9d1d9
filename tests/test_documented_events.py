"""The manual lists each Event that the library records."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_table_has_each_reason_that_the_library_records():
    source = "".join(path.read_text() for path in (ROOT / "ctrlrt").rglob("*.py"))
    recorded = set(re.findall(r'\.warn\([^"{]*?"(\w+)"', source))
    table = (ROOT / "docs/events.md").read_text().partition("## Events that ctrlrt records")[2].partition("###")[0]
    assert recorded and recorded <= set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE))
