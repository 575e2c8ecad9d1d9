"""The code in the guides to the client and to testing runs as printed."""

import ast
import inspect
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def code_of(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    return compile("\n".join(blocks), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


TESTING_GUIDE = {"__name__": __name__}
exec(code_of("testing.md"), TESTING_GUIDE)


@pytest.fixture
def example(request):
    test = TESTING_GUIDE[request.param]
    arguments = {name: request.getfixturevalue(name) for name in inspect.signature(test).parameters}
    return lambda: test(**arguments)


@pytest.mark.parametrize("example", [name for name in TESTING_GUIDE if name.startswith("test_")], indirect=True)
async def test_the_testing_guide(example):
    await example()


async def test_the_client_guide(control_plane, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    session = {}
    await eval(code_of("client.md"), session)
    async with session["client"]:
        assert session["settings"].data == {"color": "blue", "visits": "1"}
