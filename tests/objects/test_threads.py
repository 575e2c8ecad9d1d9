"""A model is built at its first use, which may come from several threads at once."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctrlrt import Model

THREADS = 8


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def use_new_models_at_once():
    class Part(Model):
        size: int = 0

    class Spec(Model):
        parts: list[Part] = []

    class Whole(Model):
        spec: Spec | None = None

    parts = [{"size": 1}]
    ways = [
        lambda: Whole.from_dict({"spec": {"parts": parts}}).spec,
        lambda: Spec().model_copy(update={"parts": parts}),
        lambda: Spec(parts=[Part(size=1)]),
    ]
    start = threading.Barrier(THREADS)

    def use(number):
        start.wait()
        return ways[number % len(ways)]().to_dict()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(use, range(THREADS)))


def test_threads_may_share_the_first_use_of_a_model(frequent_switches):
    for _ in range(100):
        assert use_new_models_at_once() == [{"parts": [{"size": 1}]}] * THREADS
