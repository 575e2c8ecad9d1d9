import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.documents import documents, identities, to_json

TOKENS = [
    *("a", "kind: K\n", "apiVersion: v1\n", "metadata: ", "items: ", "<<: ", ": ", "- ", "? ", "&a ", "*a", "  "),
    *(
        "---\n",
        "...\n",
        "!!int ",
        "!!binary ",
        "!x ",
        "0x",
        "0b",
        "1e99",
        "\\ud83d",
        "\\ude00",
        "\\U00110000",
    ),
    "%YAML 1.1\n",
    *"[]{},\n\t\"'|#~_-.019\\\ufeff\x00",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tag_directives_are_refused_before_they_can_stall_the_parser(encoding):
    with pytest.raises(RenderError, match=r"cannot read a\.yaml: line 1: %TAG directives"):
        list(documents("a.yaml", "%TAG !a! tag:a\n---\na: 1\n".encode(encoding)))
    assert list(documents("a.yaml", "a: not a %TAG here".encode(encoding))) == [{"a": "not a %TAG here"}]


@settings(max_examples=500)
@given(st.binary() | st.lists(st.sampled_from(TOKENS)).map(lambda tokens: "".join(tokens).encode()))
def test_any_bytes_give_json_values_or_a_render_error(content):
    with suppress(RenderError):
        for document in documents("a.yaml", content):
            assert json.loads(to_json(document)) == document
        identities("a.yaml", content)
