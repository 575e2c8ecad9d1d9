import pytest

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.documents import documents


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tag_directives_are_refused_before_they_can_stall_the_parser(encoding):
    with pytest.raises(RenderError, match=r"cannot read a\.yaml: %TAG directives"):
        list(documents("a.yaml", "%TAG !a! tag:a\n---\na: 1\n".encode(encoding)))
    assert list(documents("a.yaml", "a: not a %TAG here".encode(encoding))) == [{"a": "not a %TAG here"}]
