"""Finds a parent's attached bindings, without decoding a widely shared one anew for each of its parents."""

from ctrlrt import Manager
from ctrlrt_karmada.api.work import ResourceBinding
from ctrlrt_karmada.dependencies.batching import Batcher, Turns
from ctrlrt_karmada.dependencies.names import DEPENDED_BY_PREFIX, depended_by_label

_INDEX = "dependencies-distributor/parent"
# A binding with this many parents is widely shared, and this many parents read all such bindings of their namespace.
_MANY = 8

_Label = tuple[str, str]


class BindingsByParent:
    def __init__(self, manager: Manager, turns: Turns) -> None:
        self._client = manager.client
        self._batcher = Batcher(turns, self._find_all)
        manager.cache.add_index(ResourceBinding, _INDEX, _terms)

    async def find(self, parent: ResourceBinding) -> list[ResourceBinding]:
        """Look up in a batch. This can miss a binding that is widely shared for only part of the batch."""
        label = depended_by_label(parent.metadata)
        return (await self._batcher.submit(parent.metadata.namespace, label))[label]

    async def find_alone(self, parent: ResourceBinding) -> list[ResourceBinding]:
        """Look up in one read of the cache, which misses no binding."""
        namespace = parent.metadata.namespace
        return await self._list(namespace, _term("any", namespace, depended_by_label(parent.metadata)))

    async def _find_all(self, namespace: str, labels: list[_Label]) -> dict[_Label, list[ResourceBinding]]:
        if len(labels) < _MANY:
            return {label: await self._list(namespace, _term("any", namespace, label)) for label in labels}
        found: dict[_Label, dict[str, ResourceBinding]] = {label: {} for label in labels}

        async def gather(term: str) -> None:
            for binding in await self._list(namespace, term):
                for label in found.keys() & binding.metadata.labels.items():
                    found[label][binding.metadata.name] = binding

        # Widely shared bindings are read twice, as one that gains or loses parents changes its index terms.
        await gather(namespace)
        for label in found:
            await gather(_term("few", namespace, label))
        await gather(namespace)
        return {label: [*bindings.values()] for label, bindings in found.items()}

    async def _list(self, namespace: str, term: str) -> list[ResourceBinding]:
        return await self._client.list(ResourceBinding, namespace=namespace, index=(_INDEX, term))


def _terms(binding: ResourceBinding) -> list[str]:
    """Index a widely shared binding by its namespace, and any other by each of its parents."""
    namespace = binding.metadata.namespace
    labels = [label for label in binding.metadata.labels.items() if label[0].startswith(DEPENDED_BY_PREFIX)]
    by_size = [namespace] if len(labels) >= _MANY else [_term("few", namespace, label) for label in labels]
    return by_size + [_term("any", namespace, label) for label in labels]


def _term(group: str, namespace: str, label: _Label) -> str:
    key, value = label
    return f"{group} {namespace}/{key.removeprefix(DEPENDED_BY_PREFIX)}={value}"
