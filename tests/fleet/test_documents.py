import json
from contextlib import suppress

import pytest
import yaml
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
WORDS = st.just("<<") | st.text("abc XYZ:#'\"\\/\n\t[]{}&*!,\u00e9\U0001f600")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=10,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tag_directives_are_refused_before_they_can_stall_the_parser(encoding):
    with pytest.raises(RenderError, match=r"cannot read a\.yaml: %TAG directives"):
        list(documents("a.yaml", "%TAG !a! tag:a\n---\na: 1\n".encode(encoding)))
    assert list(documents("a.yaml", "a: not a %TAG here".encode(encoding))) == [{"a": "not a %TAG here"}]


@settings(max_examples=500)
@given(st.binary() | st.lists(st.sampled_from(TOKENS)).map(lambda tokens: "".join(tokens).encode()))
def test_any_bytes_give_json_values_or_a_render_error(content):
    with suppress(RenderError):
        for document in documents("a.yaml", content):
            assert json.loads(to_json(document)) == document
        identities("a.yaml", content)


@given(VALUES)
def test_a_value_is_read_back_from_json_and_from_yaml(value):
    document = {"data": value}
    for text in (json.dumps(document), json.dumps(document, ensure_ascii=False), yaml.safe_dump(document)):
        assert list(documents("a.yaml", text.encode())) == [document]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{<<: {a: 1}}", {"a": 1}),
        ('{"<<": {a: 1}}', {"<<": {"a": 1}}),
        ("[<<, {a: <<}]", ["<<", {"a": "<<"}]),
        ("[1e+100, 1e999]", [1e100, "1e999"]),
        ("[!!binary aGk=, !!int '1', !!float 2, !!bool 'yes', !!str 1, !own 1]", ["hi", 1, 2, True, "1", "1"]),
    ],
)
def test_merge_keys_exponents_and_tags_mean_what_yaml_says(text, value):
    assert list(documents("a.yaml", text.encode())) == [value]


@pytest.mark.parametrize("text", ["!!int secret", "!!binary secret*"])
def test_a_value_that_does_not_fit_its_tag_is_refused_and_not_quoted(text):
    with pytest.raises(RenderError) as caught:
        list(documents("a.yaml", text.encode()))
    assert "secret" not in str(caught.value)
