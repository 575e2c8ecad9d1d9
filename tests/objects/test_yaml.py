"""The YAML reader: Go's meanings, text as people save it, the limits, and errors that quote nothing."""

import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt import YamlError, YamlReader, load_yaml

# Without Y, which PyYAML writes bare and Go reads as true.
WORDS = st.just("<<") | st.text("abc XWZ:#'\"\\/\n\t[]{}&*!,\u00e9\U0001f600")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=10,
)


def value(text):
    [document] = load_yaml(f"data: {text}\n")
    return document["data"]


def refusal(text, **limits):
    with pytest.raises(YamlError) as caught:
        list(YamlReader(text, **limits))
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[y, Y, yes, Yes, YES, on, On, ON, true, True, TRUE]", [True] * 11),
        ("[n, N, no, No, NO, off, Off, OFF, false, False, FALSE]", [False] * 11),
        ("[0755, 0o755, 0x1F, 0b101, 1_000, +12, -0x10, 0, -0]", [493, 493, 31, 5, 1000, 12, -16, 0, 0]),
        ("[089, 1e3, .5, 5., 1_0.5, 2.0, -1.5e-1]", [89, 1000, 0.5, 5, 10.5, 2, -0.15]),
        ("[2024-01-01, 2024-01-01T10:00:00Z, 1:30]", ["2024-01-01", "2024-01-01T10:00:00Z", "1:30"]),
        ("[=, 1e400, !unknown 12, yEs, 1.2.3, '1', 0x, _1]", ["=", "1e400", "12", "yEs", "1.2.3", "1", "0x", "_1"]),
        ("[!!binary aGk=, !!str 12, !!int '12', !!float 1, !!bool 'yes']", ["hi", "12", 12, 1, True]),
        ("[~, null, Null, NULL, !!null '']", [None] * 5),
        ("[9223372036854775807, 1e20]", [2**63 - 1, 1e20]),
        ("{on: a, 0755: b, 1.50: c, 1e3: d, 'on': e}", {"true": "a", "493": "b", "1.5": "c", "1000": "d", "on": "e"}),
        ("[<<, {a: <<}, 1e+100, !!python/name:os.getcwd a]", ["<<", {"a": "<<"}, 1e100, "a"]),
        ("{k: 1, k: 2}", {"k": 2}),
        ("[&m {a: 1}, {a: 9, <<: *m}, {<<: *m, a: 9}]", [{"a": 1}, {"a": 1}, {"a": 9}]),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", {"a": 1, "b": 2}),
        ("{'<<': 1}", {"<<": 1}),
        ("[&x 1, *x, &x 2, *x]", [1, 1, 2, 2]),
        ("\n  k:\tv\t", {"k": "v"}),
    ],
)
def test_values_mean_what_they_mean_to_go(text, expected):
    assert json.dumps(value(text)) == json.dumps(expected)


@pytest.mark.parametrize(
    "text",
    [".inf", "-.Inf", ".nan", "{~: a}", "{[a]: b}", "{{ a }}", "*a", "&a [*a]", "{<<: 1}", "!!binary '%'", "!!int a"],
)
def test_values_that_json_cannot_hold_are_errors(text):
    assert refusal(f"a: b\n---\ndata: {text}\n").startswith("line 3: ")


@given(VALUES)
def test_a_value_is_read_back_from_json_and_from_yaml(value):
    document = {"data": value}
    for text in (json.dumps(document), json.dumps(document, ensure_ascii=False), yaml.safe_dump(document)):
        assert load_yaml(text) == [document]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a: \U0001f600\n---\nb: 2",
        "# comment\r\n---\r\na: \U0001f600\r\n---\r\n---\r\nb:\t2\t\r\n...\r\n",
        "a: \U0001f600\n\ufeff---\n\ufeffb: 2",
        '{"a": "\\ud83d\\ude00"}{\n\t"b": 2.0\n}',
        '---\n{"a": "\\ud83d\\ude00"}\n---\n{"b": 2}\n',
        '{"a": "\U0001f600"}\n---\nb: 2',
    ],
)
def test_text_gives_the_same_documents_however_it_was_saved(text, encoding):
    assert json.dumps(load_yaml(text.encode(encoding))) == json.dumps([{"a": "\U0001f600"}, {"b": 2}])


@pytest.mark.parametrize("text", ["a: 1\n---\n---\nb: 2", '{"a": 1}\n\n\n{"b": 2}'])
def test_a_reader_gives_each_document_with_its_line_and_counts_them(text):
    reader = YamlReader(text)
    assert list(reader) == [(1, {"a": 1}), (4, {"b": 2})]
    assert reader.values >= 6


def test_a_reader_gives_the_documents_before_a_fault_and_load_yaml_gives_none():
    text = "a: 1\n---\nb: ]"
    assert next(iter(YamlReader(text))) == (1, {"a": 1})
    with pytest.raises(YamlError, match="line 3: invalid YAML"):
        load_yaml(text)


def test_editing_an_aliased_value_leaves_the_others():
    first, second, merged = value("[&a {k: [1]}, *a, {<<: *a}]")
    first["k"].append(2)
    assert second == merged == {"k": [1]}


@pytest.mark.parametrize(
    ("text", "limits", "expected"),
    [
        ("[" * 129 + "]" * 129, {}, "line 1: nested more than 128 levels"),
        ("- " * 129, {}, "line 1: nested more than 128 levels"),
        ("a: &a [[1]]\nb: [*a]", {"max_depth": 3}, "line 2: nested more than 3 levels"),
        ('{"a": 1, "b": 2}', {"max_values": 4}, "more than 4 values"),
        ("a: 1\n---\nb: 2", {"max_values": 4}, "line 3: the text expands to more than 4 values"),
        (f"a: &a [{'1, ' * 500}]\nb: [{'*a, ' * 500}]", {}, "line 2: excessive aliasing"),
        (b"a: 1\nb: caf\xe9", {}, "line 2: the text is not UTF-8"),
        ('{"a": "\\ud83d"}', {}, "half of a surrogate pair"),
        ("a:\xa01\nb: 2", {}, "no-break space"),
        ("#\n%TAG ! a\n---", {}, "line 2: %TAG"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_refusal_names_its_cause(text, limits, expected):
    assert expected in refusal(text, **limits)


def test_size_is_limited_before_and_after_aliases_are_expanded():
    assert "larger than 32 MiB" in refusal(b"#" * ((32 << 20) + 1))
    assert "more than 32 MiB" in refusal(f"[&a {'a' * 100_000}, {'*a, ' * 25}]\n---\n" * 15)


TOKENS = [
    *("hunter2", "hunter2: ", "<<: ", ": ", "- ", "? ", "&a ", "*a", "---\n", "...\n", "!!int ", "!!binary ", "!%ff "),
    *("1e999", "NaN", "\\ud83d", "9" * 5000, "%YAML 1.1\n", *"[]{},\n\t \"'|#&*!@%\\\ufeff\x00\ud800"),
]


@settings(max_examples=500)
@given(st.binary() | st.lists(st.sampled_from(TOKENS)).map("".join))
def test_any_text_gives_json_values_or_an_error_that_quotes_nothing(text):
    try:
        documents, message = load_yaml(text), ""
    except YamlError as error:
        documents, message = [], str(error)
    assert "hunter2" not in message
    assert json.loads(json.dumps(documents, ensure_ascii=False, allow_nan=False).encode()) == documents


def test_pyyaml_is_imported_only_when_it_is_needed():
    program = "import sys, ctrlrt; ctrlrt.Manager, ctrlrt.YamlError; assert 'yaml' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("read", [load_yaml, YamlReader])
def test_a_path_is_refused_with_advice(read, tmp_path):
    with pytest.raises(TypeError, match=r"not \w+Path; for a file, pass path.read_bytes\(\)"):
        read(tmp_path / "a.yaml")
