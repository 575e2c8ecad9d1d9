import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrlrt import Error
from ctrlrt._scaffold.crd_files import read_crds

TOKENS = [
    *("a", "kind: CustomResourceDefinition\n", "kind: List\n", "items: ", "<<: ", ": ", "- ", "? ", "&a ", "*a", "  "),
    *("---\n", "!!int ", "!!bool ", "!!float ", "!!set ", "!!omap ", "!!binary ", "!x ", "0x", "1e999", "{{"),
    *"[]{},\n\t\"'|#~_-.019\\\ufeff\x00",
]


@pytest.mark.parametrize("content", [b"!!bool ", b"a: 1\nb: !!int ''"])
def test_a_value_that_does_not_fit_its_tag_is_refused_with_its_line(content):
    with pytest.raises(Error, match=f"line {len(content.splitlines())}: a value does not fit its tag"):
        read_crds(io.BytesIO(content))


@settings(max_examples=500)
@given(st.binary() | st.lists(st.sampled_from(TOKENS)).map(lambda tokens: "".join(tokens).encode()))
def test_any_bytes_give_crds_or_an_error(content):
    with suppress(Error):
        assert all(isinstance(each, dict) for each in read_crds(io.BytesIO(content)))
