"""The docs' code runs as printed, their links lead somewhere, and the API reference pins the public API."""

import ast
import inspect
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from ctrlrt._program.plugins import Plugin
from ctrlrt.testing import settled
from tools import api_reference

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
}
BLOCKS = {name: re.findall(r"^```python\n(.*?)^```", text, re.M | re.S) for name, text in sorted(PAGES.items())}
SESSION = "docs/client.md"
# Its test needs a control plane with workloads, so tests/testing/test_workloads.py runs it.
WORKLOADS = "docs/workloads.md"


def load(page, count):
    """A page's blocks build on each other. One that starts an event loop is a script, and runs by itself."""
    module = sys.modules[page] = types.ModuleType(page)
    for block in BLOCKS[page][:count]:
        if "asyncio.run(" not in block:
            exec(compile(block, page, "exec"), vars(module))
    return module


def defining(pattern):
    return [
        pytest.param((page, number, name), id=f"{page}-{number}-{name}")
        for page, blocks in BLOCKS.items()
        for number, block in enumerate(blocks, 1)
        for name in re.findall(pattern, block, re.M)
        if page != WORKLOADS
    ]


@pytest.fixture
def example(request):
    page, number, name = request.param
    function = getattr(load(page, number), name)
    if name == "setup":
        return function
    arguments = {name: request.getfixturevalue(name) for name in inspect.signature(function).parameters}
    return lambda: function(**arguments)


@pytest.mark.parametrize("example", defining(r"^async def (test_\w+)"), indirect=True)
@pytest.mark.control_plane
async def test_each_test_in_the_docs_passes(example):
    await example()


@pytest.mark.parametrize("example", defining(r"^def (setup)\("), indirect=True)
async def test_each_setup_in_the_docs_runs_in_a_manager(example, start):
    model = Plugin.of(example).settings
    required = [name for name, field in model.model_fields.items() if field.is_required()] if model else []
    await settled(await start(example, model and model(**dict.fromkeys(required, "a"))))


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks and page != SESSION])
def test_each_page_runs(page, control_plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    load(page, None)
    for script in (block for block in BLOCKS[page] if "asyncio.run(" in block):
        assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout


async def test_the_client_guide_runs_as_one_session(control_plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    session = {}
    await eval(compile("\n".join(BLOCKS[SESSION]), SESSION, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), session)
    async with session["client"]:
        assert session["settings"].data == {"color": "blue", "visits": "1"}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = ((ROOT / page).parent / path) if path else ROOT / page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor and target.is_file() else []
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page}: {path}#{anchor}")
    assert broken == []


def test_the_public_api_is_what_the_reference_says():
    """Whatever this shows as removed or changed may break users. For an addition, run the tool and commit."""
    assert api_reference.page().splitlines() == api_reference.PAGE.read_text().splitlines()
