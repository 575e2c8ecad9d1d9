"""Leader election at the default timings, on the real server and a manual clock."""

import socket
import uuid
from datetime import timedelta

import pytest
from structlog.testing import capture_logs

from ctrlrt import LeaseLost
from ctrlrt.testing import eventually


async def test_the_first_replica_leads_at_once_and_the_second_stands_by_on_a_watch(group):
    leader, standby = await group.start(), await group.start()
    await group.run_for(20)

    assert (leader.history, standby.history) == ([("gained", 0)], [])
    assert [request.watch for request in standby.proxy.requests] == [False, True]
    assert [replica.metric("master_status", "demo") for replica in (leader, standby)] == [1, 0]
    holder = group.holders()["demo"]
    host, _, unique = holder.rpartition("_")
    assert (host, uuid.UUID(unique).version) == (socket.gethostname(), 4)
    lease = f"{group.namespace}/demo"
    assert leader.coordinator.held() == [
        {"lease": lease, "shard": 0, "holder": holder, "heldSeconds": 20, "remainingSeconds": 10}
    ]
    assert standby.coordinator.held() == []


async def test_a_renewal_is_one_update_each_retry_period(group):
    leader = await group.start()
    first = group.lease()["spec"]
    leader.proxy.requests.clear()
    await group.run_for(6)

    assert [request.method for request in leader.proxy.requests] == ["PUT"] * 3
    renewed = group.lease()["spec"]
    assert renewed.pop("renewTime") > first.pop("renewTime")
    assert renewed == first
    assert (first["leaseDurationSeconds"], first["leaseTransitions"]) == (15, 0)
    assert leader.metric("slowpath_total", "demo") == 0


async def test_one_standby_takes_a_released_lease_at_once(group):
    leader, *standbys = [await group.start() for _ in range(3)]
    await group.run_for(3)
    await leader.terminate()

    assert await group.time_until(lambda: any(standby.shards for standby in standbys)) == 0
    assert sorted(len(standby.history) for standby in standbys) == [0, 1]
    assert not leader.may_write()
    assert leader.metric("master_status", "demo") == 0
    assert group.lease()["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("skew", [timedelta(days=-1), timedelta(days=1)])
async def test_a_killed_leader_is_replaced_a_lease_duration_after_its_last_renewal_whatever_its_clock(group, skew):
    leader = await group.prepare()
    leader.clock.skew = skew
    leader.start()
    await group.settle()
    standby = await group.start()
    await group.run_for(17)
    await leader.kill()

    assert await group.time_until(standby.may_write) == 14


async def test_a_new_candidate_waits_the_full_duration_that_the_lease_states(group):
    await (await group.start(lease_duration=20.5)).kill()
    await group.run_for(100)

    assert await group.time_until((await group.start()).may_write) == 21


async def test_renewals_show_while_the_time_of_day_stands_still(group):
    leader, standby = await group.start(), await group.start()
    leader.clock.stuck_at = group.clock.now()

    assert await group.time_until(standby.may_write, limit=20) is None


@pytest.mark.parametrize(
    "fault",
    [
        lambda requests: requests.reset(),
        lambda requests: requests.answer(503),
        lambda requests: requests.answer(429, headers={"Retry-After": "3"}),
        lambda requests: requests.answer(200, "<html>Sign in</html>"),
        lambda requests: requests.answer(200, {"kind": "Status", "metadata": {}}),
    ],
    ids=["reset", "503", "429", "html", "other-json"],
)
async def test_a_leader_that_cannot_renew_stops_at_the_deadline_before_a_standby_starts(group, fault):
    leader, standby = await group.start(), await group.start()
    fault(leader.proxy.when())

    assert await group.time_until(leader.task.done) == 10
    assert isinstance(leader.error(), LeaseLost)
    assert "renew deadline" in str(leader.error())
    assert leader.had("lost") == [0]
    assert leader.metric("master_status", "demo") == 0
    assert await group.time_until(standby.may_write) == 5


async def test_the_deadline_counts_from_when_a_renewal_was_sent_and_a_hung_request_does_not_stretch_it(group):
    leader = await group.start()
    leader.wire.stalled = True
    with leader.proxy.when("PUT").hold() as slow:
        await group.run_for(2)
        await eventually(lambda: slow.hits)
        await group.run_for(4)
        hung = leader.proxy.when().silence()
    await eventually(lambda: hung.hits)

    assert await group.time_until(leader.task.done) == 6
    assert isinstance(leader.error(), LeaseLost)


async def test_after_a_pause_the_guard_fails_before_any_timer_fires_and_nothing_more_is_sent(group):
    leader = await group.start()
    leader.proxy.requests.clear()
    leader.clock.missed = 9.999
    assert leader.may_write()
    leader.clock.missed = 10
    with pytest.raises(LeaseLost, match=f"{group.namespace}/demo"):
        leader.guards[0]()

    await group.time_until(leader.task.done)
    assert isinstance(leader.error(), LeaseLost)
    assert leader.proxy.requests == []


async def test_a_renewal_that_is_answered_after_the_deadline_does_not_revive_the_term(group):
    leader = await group.start()
    with leader.proxy.when("PUT").hold() as slow:
        await group.clock.advance(2)
        await eventually(lambda: slow.hits)
        leader.clock.missed = 9
    await group.settle()

    assert not leader.may_write()
    assert isinstance(leader.error(), LeaseLost)


async def test_the_leader_rides_out_a_short_outage_and_a_lost_reply(group):
    leader = await group.start()
    with leader.proxy.when().answer(500):
        await group.run_for(7)
    leader.proxy.when("PUT", times=1).drop_reply()
    await group.run_for(12)

    assert leader.may_write()
    assert leader.metric("slowpath_total", "demo") == 4


@pytest.mark.parametrize(("holder", "reason"), [("usurper", "taken by usurper"), ("", "somebody else released it")])
async def test_a_leader_stops_at_its_next_renewal_if_the_holder_was_changed(group, holder, reason):
    leader = await group.start()
    group.write("PATCH", "demo", {"spec": {"holderIdentity": holder}})

    assert await group.time_until(leader.task.done) == 2
    assert reason in str(leader.error())
    await leader.coordinator.release()
    assert group.lease()["spec"]["leaseDurationSeconds"] == 15


async def test_other_peoples_metadata_survives_and_does_not_count_as_a_renewal(group):
    leader, standby = await group.start(), await group.start()
    theirs = {"labels": {"team": "a"}, "annotations": {"note": "b"}, "finalizers": ["example.com/keep"]}
    group.write("PATCH", "demo", {"metadata": theirs})
    await group.run_for(2)
    assert group.lease()["metadata"].items() >= theirs.items()

    await leader.kill()
    await group.run_for(10)
    group.write("PATCH", "demo", {"metadata": {"labels": {"team": "c"}}})
    assert await group.time_until(standby.may_write) == 5


async def test_deleting_the_lease_does_not_make_two_leaders(group):
    leader, standby = await group.start(), await group.start()
    before = group.holders()
    group.delete("demo")
    await group.run_for(18)

    assert (leader.shards, standby.history, group.holders()) == ({0}, [], before)


async def test_a_lease_won_without_an_answer_is_taken_up_without_waiting(group):
    replica = await group.prepare()
    dropped = replica.proxy.when("POST", times=1).drop_reply()
    replica.start()

    assert await group.time_until(replica.may_write) <= 4.4
    assert dropped.hits == 1


async def test_a_release_after_an_unanswered_renewal_still_frees_the_lease(group):
    leader = await group.start()
    with leader.proxy.when("PUT").hold() as slow:
        await group.clock.advance(2)
        await eventually(lambda: slow.hits)
        await leader.kill()
    await leader.coordinator.release()

    assert group.holders() == {"demo": ""}


async def test_a_release_that_fails_is_logged_and_not_raised(group):
    leader = await group.start()
    leader.proxy.when().answer(500)
    with capture_logs() as logs:
        await leader.terminate()

    assert [line["event"] for line in logs] == ["Could not release the Lease, so it will expire"]


async def test_stopping_replicas_keep_what_they_hold_and_gain_nothing(group):
    leader, standby = await group.start(), await group.start()
    for replica in (leader, standby):
        replica.coordinator.stop_campaigning()
    await group.run_for(12)
    assert leader.may_write()

    await leader.terminate()
    await group.run_for(4)
    await standby.terminate()
    assert standby.proxy.writes() == []


async def test_a_standby_whose_watch_went_silent_still_notices_a_release(group):
    leader, standby = await group.start(), await group.start()
    await eventually(lambda: [request for request in standby.proxy.seen(watch=True) if request.status])
    standby.wire.deaf = True
    standby.proxy.when(watch=True).silence()
    await leader.terminate()

    assert await group.time_until(standby.may_write) == 4.4


async def test_a_role_without_list_and_watch_is_enough(group):
    leader, standby = await group.start(), await group.prepare()
    standby.wire.deaf = True
    refused = standby.proxy.when("GET", "*/leases").answer(403)
    standby.start()
    await eventually(lambda: refused.hits)
    await leader.terminate()

    assert await group.time_until(standby.may_write) <= 4.4


async def test_a_missing_namespace_is_named_in_the_log_once(group):
    with capture_logs() as logs:
        replica = await group.start(namespace="absent")
        await group.run_for(10)

    assert [line["error"] for line in logs if "error" in line] == ['namespaces "absent" not found']
    assert not replica.task.done()
