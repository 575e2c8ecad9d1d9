import math

import pytest

from ctrlrt.testing import ManualClock
from ctrlrt.workqueue import Capped, ExponentialBackoff, FastSlow, MaxOf, TokenBucket


def waits(limiter, count, key="a"):
    return [limiter.when(key) for _ in range(count)]


def test_the_default_doubles_from_5_ms_to_1000_s_and_never_overflows():
    delays = waits(ExponentialBackoff(), 3000)
    assert delays[:4] == [0.005, 0.01, 0.02, 0.04]
    assert delays[17] == 655.36
    assert set(delays[18:]) == {1000}
    assert waits(ExponentialBackoff(1e30, 1e31), 2000)[-1] == 1e31


@pytest.mark.parametrize(
    ("limiter", "expected"),
    [
        (ExponentialBackoff(1, 5), [1, 2, 4, 5]),
        (FastSlow(1, 10, fast_attempts=2), [1, 1, 10, 10]),
        (MaxOf(ExponentialBackoff(1, 100), FastSlow(3, 5, 2)), [3, 3, 5, 8]),
        (Capped(ExponentialBackoff(1, 100), 3), [1, 2, 3, 3]),
    ],
)
def test_each_key_has_its_own_count_until_forgotten(limiter, expected):
    assert waits(limiter, 4) == waits(limiter, 4, "b") == expected
    limiter.forget("a")
    assert (limiter.failures("a"), limiter.failures("b")) == (0, 4)
    assert waits(limiter, 4) == expected


async def test_a_token_bucket_is_shared_by_all_keys_and_refills_up_to_its_burst():
    clock = ManualClock()
    bucket = TokenBucket(rate=2, burst=3, clock=clock)
    assert [bucket.when(key) for key in range(5)] == [0, 0, 0, 0.5, 1]
    bucket.forget(4)
    await clock.advance(1)
    assert (bucket.when(4), bucket.failures(4)) == (0.5, 0)
    await clock.advance(1000)
    assert waits(bucket, 4) == [0, 0, 0, 0.5]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ExponentialBackoff(-1), "base"),
        (lambda: ExponentialBackoff(1, math.nan), "maximum"),
        (lambda: FastSlow(1, math.inf, 1), "slow"),
        (lambda: TokenBucket(0), "rate"),
        (lambda: TokenBucket(1, -1), "burst"),
        (lambda: Capped(ExponentialBackoff(), -1), "maximum"),
    ],
)
def test_senseless_arguments_are_refused_by_name(make, name):
    with pytest.raises(ValueError, match=name):
        make()
