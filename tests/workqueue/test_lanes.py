import random
from collections import Counter

import anyio

from ctrlrt.workqueue._lanes import LanedQueue


async def takeable(queue):
    with anyio.move_on_after(0):
        return (await queue.get())[0]
    return None


async def test_every_lane_runs_as_many_keys_as_it_may_whatever_the_others_do(monkeypatch):
    monkeypatch.setattr("ctrlrt.workqueue._queue._TIME_SLICE", 1e9)
    chance, queue = random.Random(1), LanedQueue(lambda key: key[0], 2)
    queue._slice_ends = float("inf")
    ready, held = set(), set()
    for _ in range(3000):
        key = chance.choice("abc") + chance.choice("1234")
        match chance.randrange(4):
            case 0:
                queue.add(key, priority=chance.randrange(3))
                ready.add(key)
            case 1:
                queue.done(key)
                held.discard(key)
            case 2 if chance.random() < 0.3:
                queue.discard(key)
                ready.discard(key)
            case _:
                busy = Counter(each[0] for each in held)
                free = {each for each in ready - held if busy[each[0]] < 2}
                taken = await takeable(queue)
                assert taken in (free or {None})
                ready.discard(taken)
                held |= {taken} - {None}
        assert len(queue) == len(ready)


async def test_a_waiting_worker_is_woken_when_a_lane_has_room_again():
    queue, taken = LanedQueue(lambda key: key[0], 1), []
    for key in ("a1", "a2"):
        queue.add(key)

    async def take():
        taken.append((await queue.get())[0])

    await take()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(take)
        await anyio.wait_all_tasks_blocked()
        assert taken == ["a1"]
        queue.done("a1")
    assert taken == ["a1", "a2"]
