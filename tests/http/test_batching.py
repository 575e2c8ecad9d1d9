import asyncio

from ctrlrt._http.batching import BUSY, Batcher


def woken(batcher, count, is_reply=True):
    waiters = [asyncio.get_running_loop().create_future() for _ in range(count)]
    for waiter in waiters:
        batcher.wake(waiter, is_reply)
    return waiters


async def test_under_a_light_load_nothing_waits():
    batcher = Batcher()
    batcher.under_way = BUSY - 1
    assert woken(batcher, 1)[0].done()


async def test_under_load_news_waits_until_half_the_requests_are_answered():
    batcher = Batcher()
    batcher.under_way = 16
    held = woken(batcher, 7) + woken(batcher, 20, is_reply=False)
    assert not any(waiter.done() for waiter in held)
    held[0].cancel()
    assert all(waiter.done() for waiter in woken(batcher, 1) + held)


async def test_requests_that_are_stuck_do_not_hold_up_the_one_that_was_answered():
    batcher = Batcher()
    batcher.under_way = 100
    for _ in range(100):
        batcher.note_reply_time(3600)
    (waiter,) = woken(batcher, 1)
    assert not waiter.done()
    await asyncio.wait_for(waiter, 10)
