"""From a Secret's bytes to manifests: Go's meanings, the limits, and text that is not what it should be."""

import json

import brotli
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt_gardener.managed_resource.decoding import limits
from ctrlrt_gardener.managed_resource.decoding.manifests import Manifest, Problem, decode_secrets

BOM = "\ufeff"


def doc(name, rest=""):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n{rest}"


def as_json(name, **more):
    return json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **more})


def decode_secret(data):
    return decode_secrets([("ns/s", data)])


def decode(text, key="k"):
    return decode_secret({key: text.encode() if isinstance(text, str) else text})


def outline(text, key="k"):
    """The name of each manifest, and the index of each problem."""
    return [item.ref.name if isinstance(item, Manifest) else item.place.position for item in decode(text, key)]


def value(text):
    [manifest] = decode(doc("a", f"data: {text}\n"))
    return manifest.body()["data"]


def problem(text, key="k"):
    [found] = decode(text, key)
    assert isinstance(found, Problem)
    return str(found)


def test_a_value_that_json_cannot_hold_is_a_problem():
    assert problem(doc("a", "data: .inf\n")).startswith("index 0 in 'k' in secret 'ns/s', line 4: ")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("# nothing\n---\n\n---\nnull\n---\n~", []),
        (f"---\n[\n---\n{doc('b')}", [0, "b"]),
        (f"# comment\n---\n[\n---\n{doc('b')}", [1, "b"]),
        (f"{doc('a')}--- # comment\n{doc('b')}".replace("\n", "\r\n"), ["a", "b"]),
        (f"{BOM}{doc('a')}---\n{BOM}{doc('b')}{BOM}---\n{doc('c')}", ["a", "b", "c"]),
        (f"{doc('a')}--- text\n{doc('b')}", ["a", 0, "b"]),
        (f"{doc('a')}----\n{doc('b')}", ["a", 0, "b"]),
        (f"{doc('a', 'x: &x 1')}\n---\n{doc('b', 'x: *x')}", ["a", 1]),
        (f"{doc('a')}---\n- a list\n---\ntext\n---\n12", ["a", 1, 2, 3]),
        (f"{doc('a')}...\n{doc('b')}...\n", ["a", "b"]),
        (f"%YAML 1.1\n---\n{doc('a')}...\n%YAML 1.2\n---\n{doc('b')}", ["a", "b"]),
        (f" \n{as_json('a')}{as_json('b')}\nnull\n{as_json('c')}", ["a", "b", "c"]),
        (f"{as_json('a')}\n[1]\n{as_json('b')}", ["a", 1, "b"]),
        (f"{as_json('a')}\n{{oops}}\n{as_json('b')}", ["a", 1]),
        (f"{as_json('a')}\n---\n{as_json('b')}", ["a", 1]),
        (f"{BOM}{as_json('a')}\n{as_json('b')}", ["a", "b"]),
        (f"{BOM}{as_json('a')}\n{{oops", [0]),
        ("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", [0]),
        ("# flow\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", ["a"]),
        (" " * 1024 + "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", ["a"]),
        (as_json("a", data=float("nan")), [0]),
        (doc("a").encode("utf-16"), ["a"]),
        (doc("a", "data: {k: caf\xe9}").encode("latin-1") + f"\n---\n{doc('b')}".encode(), [0, "b"]),
        (as_json("a", data="caf\xe9").replace("\\u00e9", "\xe9").encode("latin-1"), [0]),
    ],
)
def test_documents_are_cut_and_counted_and_none_is_dropped(text, expected):
    assert outline(text) == expected


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("apiVersion: v1\nkind: List\nitems: []", "List"),
        ("apiVersion: v1\nkind: ConfigMapList\nitems: []", "List"),
        ("apiVersion: v1\nmetadata: {name: a}", "kind is missing"),
        ("kind: ConfigMap\nmetadata: {name: a}", "apiVersion is missing"),
        ("apiVersion: a/b/c\nkind: ConfigMap\nmetadata: {name: a}", "apiVersion"),
        ("apiVersion: v1\nkind: ConfigMap\nmetadata: {generateName: a-}", "metadata.name is missing"),
        (doc("123"), "metadata.name is not a string"),
        (doc("a, namespace: no"), "metadata.namespace is not a string"),
        (doc("a, labels: {version: 1.0}"), "metadata.labels"),
        (doc("a, annotations: {keep: true}"), "metadata.annotations"),
        (doc("a, labels: [a]"), "metadata.labels"),
    ],
)
def test_a_manifest_that_names_no_object_says_what_is_wrong(text, named):
    assert named in problem(text)


def test_a_null_label_is_empty():
    [manifest] = decode(doc("a, labels: {k: }"))
    assert manifest.labels == manifest.body()["metadata"]["labels"] == {"k": ""}


def test_a_problem_gives_the_line_in_the_whole_key():
    found = decode(f"{doc('a')}---\n{doc('b', 'data: *x')}")[1]
    assert str(found).startswith("index 1 in 'k' in secret 'ns/s', line 8: ")


def test_keys_are_read_in_order_and_only_br_is_decompressed():
    packed = brotli.compress(doc("b").encode())
    decoded = decode_secret({"z": doc("z").encode(), "b.br": packed, "c": packed})
    assert [getattr(item, "source", None) for item in decoded] == [packed, None, doc("z").encode()]


@pytest.mark.parametrize("spoil", [lambda good: good[:-3], lambda good: good + b"more", lambda good: b"\xff" * 9])
def test_a_bad_brotli_stream_is_one_error_and_yields_nothing(spoil):
    assert "Brotli" in problem(spoil(brotli.compress(f"{doc('a')}---\n{doc('b')}".encode())), "k.br")


def test_decompressed_size_is_limited():
    def padded(size):
        return brotli.compress(doc("a").encode().ljust(size - 1, b"#") + b"\n", quality=1)

    assert outline(padded(limits.MAX_KEY_BYTES), "k.br") == ["a"]
    too_large = padded(limits.MAX_KEY_BYTES + 1)
    assert "more than 16 MiB" in problem(too_large, "k.br")
    last = decode_secret({f"{number:02}.br": too_large for number in range(50)})[-1]
    assert "more than 64 MiB" in str(last)


@pytest.mark.parametrize(
    "wrap", [lambda text: doc("a", f"data: {text}"), lambda text: as_json("a")[:-1] + f',"d":{text}}}']
)
def test_nesting_is_limited(wrap):
    def nested(depth):
        return wrap("[" * depth + "]" * depth)

    assert outline(nested(limits.MAX_DEPTH - 1)) == ["a"]
    assert "nested more than 128" in problem(nested(limits.MAX_DEPTH))
    assert "nest" in problem(nested(400_000))  # Some releases of libyaml notice it first.


def test_aliases_count_towards_nesting():
    half = "[" * 100, "]" * 100
    assert "nested" in problem(doc("a", f"x: &x {''.join(half)}\ny: {'*x'.join(half)}"))


def test_alias_expansion_is_limited():
    laughs = "l0: &l0 [a, a]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(30))
    assert "excessive aliasing" in problem(doc("a", laughs))
    assert "excessive aliasing" in problem(doc("a", f"x: &x {'a' * 100_000}\ny: [{'*x, ' * 50}]"))
    assert len(value(f"[&x {{a: [1, 2]}}, {'*x, ' * 500}]")) == 501


def test_the_size_and_number_of_manifests_are_limited():
    assert "larger than 3 MiB" in problem(doc("a", f"data: {'a' * limits.MAX_MANIFEST_BYTES}"))
    assert "more than 10000 documents" in problem("#\n---\n" * 200_000)
    assert "more than 1000000 values" in problem(as_json("a", data=[0] * 1_000_001))


def test_many_references_to_a_secret_share_one_budget():
    [found] = decode_secrets([("ns/s", {"k": b"#" * limits.MIB})] * 50_000)
    assert "more than 64 MiB" in str(found)


def test_what_aliases_add_counts_towards_the_budget():
    manifest = doc("a", f"x: &x {'a' * 100_000}\ny: [{'*x, ' * 25}]\n---\n")
    assert "more than 64 MiB" in str(decode(manifest * 30)[-1])


FRAGMENTS = [
    *["---", "...", "\n", "\n", "\r\n", "\r", "\t", " ", "  ", BOM, "%YAML 1.1", "%TAG ! x", "#", "\x00", "\x85"],
    *["{", "}", "[", "]", ",", ": ", "- ", "? ", "'", '"', "\\", "|", ">", "&", "*", "&a ", "*a", "<<: ", "!", "!!"],
    *["!!binary ", "!!int ", "!!float ", "!%ff ", "0x", "1e999", ".inf", "9" * 5000, "\\ud800", "null", "hunter2"],
    *[doc("a"), as_json("b"), "metadata: ", "labels: ", "kind: ", "hunter2: "],
]
TEXTS = st.lists(st.sampled_from([text.encode() for text in FRAGMENTS]) | st.binary(max_size=3), max_size=25)


@settings(max_examples=500)
@given(TEXTS.map(b"".join), st.sampled_from(["k", "k", "k", "k.br"]))
def test_any_text_gives_manifests_or_problems_that_quote_nothing(text, key):
    for item in decode(text, key):
        if isinstance(item, Problem):
            assert "hunter2" not in str(item)
        else:
            assert item.body()["metadata"]["name"] == item.ref.name


@settings(max_examples=200)
@given(TEXTS.map(b"".join))
def test_a_broken_piece_spares_its_neighbours(text):
    names = outline(f"{doc('first')}---\n".encode() + text + f"\n---\n{doc('last')}".encode())
    assert (names[0], names[-1]) == ("first", "last")


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


class QuotingDumper(yaml.SafeDumper):
    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"')


QuotingDumper.add_representer(str, QuotingDumper.represent_str)


@given(JSON_VALUES)
def test_any_json_value_survives_every_form(data):
    obj = json.loads(as_json("a", data=data))
    forms = {"json": json.dumps(obj).encode(), "yaml": yaml.dump(obj, Dumper=QuotingDumper).encode()}
    forms["yaml.br"] = brotli.compress(forms["yaml"], quality=1)
    assert [manifest.body() for manifest in decode_secret(forms)] == [obj] * 3


def test_a_version_directive_may_follow_a_byte_order_mark():
    text = b"\xef\xbb\xbf%YAML 1.1\n---\napiVersion: v1\nkind: A\nmetadata: {name: a}\n"
    assert [item.ref.name for item in decode_secrets([("ns/s", {"k": text})])] == ["a"]


@pytest.mark.parametrize("start", ["", "\ufeff", "#\n", "#\r", "#\x85", "#\u2028", "#\u2029"])
def test_tag_directives_never_reach_the_parser_whose_work_on_them_is_quadratic(start):
    [problem] = decode_secrets([("ns/s", {"k": f"{start}%TAG !a! b\n".encode()})])
    assert problem.reason == "%TAG directives are not supported"


def test_one_piece_cannot_switch_to_another_encoding():
    [problem] = decode_secrets([("ns/s", {"k": b"---\n" + "%TAG !a! b\n".encode("utf-16")})])
    assert problem.reason == "the text is not UTF-8; save it as UTF-8"


def test_a_tag_directive_inside_a_value_is_text():
    text = b"apiVersion: v1\nkind: A\nmetadata: {name: a}\nx: |\n  %TAG !a! b\n"
    assert decode_secrets([("ns/s", {"k": text})])[0].body()["x"] == "%TAG !a! b\n"
