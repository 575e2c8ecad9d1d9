"""How long a watch waits after a failure."""

import random

from ctrlrt.errors import ApiError


class Backoff:
    """client-go's: 0.8 s doubling to 30 s, each wait stretched by up to as much again."""

    def __init__(self) -> None:
        self._step = 0.0

    def next(self, error: Exception) -> float:
        self._step = min(max(self._step * 2, 0.8), 30)
        asked = error.retry_after if isinstance(error, ApiError) else None
        return max(self._step * random.uniform(1, 2), min(asked or 0, 60))
