import asyncio

from ctrlrt import Invalid, LeaseLost, TransportError
from ctrlrt.testing import eventually
from ctrlrt_karmada.dependencies.batching import Batcher, Turns


class Syncs:
    """One task for each letter, which submits that letter. `hindrance` runs at the start of each call."""

    def __init__(self, letters, hindrance=None):
        self.calls, self.hindrance, self.turns = [], hindrance, Turns(1)
        self.batcher = Batcher(self.turns, self.run)
        self.tasks = {letter: asyncio.create_task(self.sync(letter)) for letter in letters}

    async def run(self, key, items):
        self.calls.append(call := "".join(items))
        if self.hindrance:
            await self.hindrance(call)
        return call

    async def sync(self, letter):
        async with self.turns.taken():
            await asyncio.sleep(0)
            return await self.batcher.submit(letter.isupper(), letter)

    async def outcomes(self):
        outcomes = await asyncio.gather(*self.tasks.values(), return_exceptions=True)
        return [each if isinstance(each, str) else type(each) for each in outcomes]


async def test_waiting_syncs_share_a_call_for_each_key_in_order_of_arrival():
    syncs = Syncs("aXbYc")
    assert await syncs.outcomes() == ["abc", "XY", "abc", "XY", "abc"]
    assert syncs.calls == ["abc", "XY"]


async def test_a_refused_item_fails_alone():
    async def refuse(call):
        if "c" in call:
            raise Invalid("no")

    assert await Syncs("abcd", refuse).outcomes() == ["ab", "ab", Invalid, "d"]


async def test_an_outage_fails_all_with_one_call():
    async def fail(call):
        raise TransportError("no answer")

    syncs = Syncs("abc", fail)
    assert await syncs.outcomes() == [TransportError] * 3
    assert syncs.calls == ["abc"]


async def test_a_lost_lease_fails_only_the_sync_that_wrote():
    async def guard(call):
        if call.startswith("a"):
            raise LeaseLost("lost")

    assert await Syncs("abc", guard).outcomes() == [LeaseLost, "bc", "bc"]


async def test_a_cancelled_sync_stops_the_call_and_the_others_go_on_without_it():
    async def stall(call):
        if len(call) > 2:
            await asyncio.Event().wait()

    syncs = Syncs("abcd", stall)
    for letter, call in (("b", "abcd"), ("a", "acd")):
        await eventually(lambda call=call: call in syncs.calls)
        syncs.tasks[letter].cancel()
    assert await syncs.outcomes() == [asyncio.CancelledError, asyncio.CancelledError, "cd", "cd"]
