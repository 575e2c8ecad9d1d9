import pytest

from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import FakeClient


@pytest.mark.parametrize("index", [{"n": "1"}, {"a": "1", "b": "2"}, "ab", ("n",)])
async def test_an_index_is_a_name_and_a_value(index):
    with pytest.raises(TypeError, match="the name of an index and a value"):
        await FakeClient().list(ConfigMap, index=index)
