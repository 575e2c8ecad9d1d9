from collections import Counter
from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from ctrlrt._leaderelection.balance import assign

holders = st.lists(st.sampled_from(["", *"abcdef"]), min_size=1, max_size=24)
replicas = st.lists(st.sampled_from("abcde"), min_size=1, unique=True)


@given(holders, replicas)
def test_every_shard_gets_a_replica_and_shares_differ_by_one_at_most(holders, replicas):
    plan = assign(holders, replicas)
    shares = [plan.count(replica) for replica in replicas]
    assert sum(shares) == len(holders)
    assert max(shares) - min(shares) <= 1
    assert plan == assign(holders, replicas[::-1])


@given(holders, replicas)
def test_no_even_split_moves_fewer_shards(holders, replicas):
    held, (share, left_over) = Counter(holders), divmod(len(holders), len(replicas))
    best = max(
        sum(min(held[replica], share + (replica in larger)) for replica in replicas)
        for larger in combinations(replicas, left_over)
    )
    assert sum(old == new for old, new in zip(holders, assign(holders, replicas), strict=True)) == best


@given(holders, replicas, st.data())
def test_the_plan_stands_while_it_is_carried_out(holders, replicas, data):
    plan = assign(holders, replicas)
    midway = [
        old if old == new else data.draw(st.sampled_from([old, "", new]))
        for old, new in zip(holders, plan, strict=True)
    ]
    assert assign(midway, replicas) == plan


def test_shard_zero_stays_when_others_join():
    assert assign(["z"] * 3, {"a", "b", "z"}) == ["z", "a", "b"]
