import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlrt.client import listing

# Text and nesting that look just like the place between two items.
DECOYS = st.recursive(
    st.sampled_from(['},{"a":', "", 1, None]),
    lambda inner: st.lists(st.fixed_dictionaries({"a": inner}), max_size=3),
    max_leaves=8,
)


def pieces(document):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(listing, "_PIECE_BYTES", 20)
        return list(listing._pieces(document))


@given(st.lists(st.fixed_dictionaries({"a": DECOYS}), max_size=30), st.booleans())
def test_a_list_cut_into_pieces_has_the_same_items_and_metadata(items, metadata_first):
    metadata = {"metadata": {"resourceVersion": "7", "continue": "c"}}
    document = {"kind": "L", **metadata, "items": items} if metadata_first else {"items": items, **metadata}
    pages = pieces(msgspec.json.encode(document))
    assert json.loads(msgspec.json.encode([item for page in pages for item in page.items])) == items
    assert (pages[-1].metadata.version, pages[-1].metadata.token) == ("7", "c")


def test_a_large_list_is_cut_and_one_that_ends_early_is_refused():
    document = msgspec.json.encode({"metadata": {}, "items": [{"a": "x" * 20}] * 10})
    assert len(pieces(document)) == 10
    with pytest.raises(msgspec.DecodeError):
        pieces(document[:-2])
