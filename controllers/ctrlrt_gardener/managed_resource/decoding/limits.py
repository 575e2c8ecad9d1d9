"""What one ManagedResource may cost to decode. A megabyte of Brotli or of YAML aliases can stand for gigabytes."""

MIB = 1 << 20

MAX_DEPTH = 128
MAX_MANIFEST_BYTES = 3 * MIB  # The API server refuses larger requests.
MAX_KEY_BYTES = 16 * MIB
MAX_TOTAL_BYTES = 64 * MIB
MAX_TOTAL_DOCUMENTS = 10_000
MAX_TOTAL_VALUES = 1_000_000


class Malformed(Exception):
    """Something cannot be decoded. The text is the Secret's, so `reason` never quotes it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class OverBudget(Malformed):
    """The Secrets together are too large, so there is no use in reading on."""


class Budget:
    """Counts the work spent on one ManagedResource, whether or not it led to a manifest."""

    def __init__(self) -> None:
        self._documents = self._values = self._size = 0

    def spend(self, *, documents: int = 0, values: int = 0, size: int = 0) -> None:
        self._documents += documents
        self._values += values
        self._size += size
        if self._documents > MAX_TOTAL_DOCUMENTS:
            raise OverBudget(f"the Secrets hold more than {MAX_TOTAL_DOCUMENTS} documents")
        if self._values > MAX_TOTAL_VALUES:
            raise OverBudget(f"the Secrets hold more than {MAX_TOTAL_VALUES} values")
        if self._size > MAX_TOTAL_BYTES:
            raise OverBudget(f"the Secrets expand to more than {MAX_TOTAL_BYTES // MIB} MiB")
