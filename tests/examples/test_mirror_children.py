import ctrlrt
from ctrlrt.api.core.v1 import ConfigMap
from ctrlrt.testing import FakeClient
from e2e.bench.widgets import widget
from examples.mirror_children import Widget, reconcile


async def test_it_mirrors_a_widget_in_one_write():
    # Its CRD has the name of mirror.py's, so the two cannot share the control plane.
    client = FakeClient(kinds=[Widget])
    parent = Widget.model_validate(widget(0))
    parent.metadata.namespace = "default"
    parent = await client.create(parent)
    for _ in range(2):
        await reconcile(parent, ctrlrt.Children(client, parent, owns=[ConfigMap]))
    assert [each.data for each in await client.list(ConfigMap)] == [{"message": "hello 0", "replicas": "10"}]
    assert len(client.writes("*/configmaps*")) == 1
