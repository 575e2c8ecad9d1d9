from ctrlrt.workqueue import ExponentialBackoff, Pausable


def test_a_pause_keeps_the_count_through_one_success():
    limiter = Pausable(ExponentialBackoff(1))
    assert limiter.when("a") == 1
    limiter.pause("a")
    limiter.forget("a")
    assert limiter.failures("a") == 1
    limiter.forget("a")
    assert limiter.failures("a") == 0


def test_a_failure_ends_the_pause():
    limiter = Pausable(ExponentialBackoff(1))
    limiter.pause("a")
    limiter.when("a")
    limiter.forget("a")
    assert limiter.failures("a") == 0
