"""What becomes of a leader's process, and of the reconcile that it is running."""

import signal

import pytest

from tests.leaderelection.processes import LONG, SHORT, Replicas, until


@pytest.fixture
def replicas(control_plane, namespace):
    with Replicas(control_plane, namespace) as replicas:
        yield replicas


def busy_leader_and_standby(replicas, timings, *flags, how="await"):
    both = [replicas.launch(timings, "--leader-elect", *flags) for _ in range(2)]
    until(lambda: all("Waiting for the Lease" in replicas.output(each) for each in both))
    [pid] = until(lambda: [pid for pid in replicas.holders("demo") if pid])
    replicas.create("item", wanted="1", **{how: str(pid)})
    until(replicas.journal)
    return sorted(both, key=lambda each: each.pid != pid)


def writer(replicas, name="item"):
    return int(until(lambda: replicas.data()[name].get("writer")))


def test_on_sigterm_the_leader_drains_releases_and_exits_0(replicas):
    leader, standby = busy_leader_and_standby(replicas, LONG)
    leader.terminate()
    until(lambda: "manager stopping" in replicas.output(leader))
    replicas.create("later", wanted="1")
    renewed = replicas.cluster.request("GET", f"{replicas.leases}/demo")["spec"]
    until(lambda: replicas.cluster.request("GET", f"{replicas.leases}/demo")["spec"] != renewed)
    assert replicas.holders("demo") == [leader.pid]
    (replicas.folder / "go").touch()

    assert leader.wait(60) == 0
    assert (writer(replicas), writer(replicas, "later")) == (leader.pid, standby.pid)
    assert [note.pid for note in replicas.journal()[:3]] == [leader.pid, leader.pid, standby.pid]


def test_a_leader_whose_work_outlasts_the_grace_period_does_not_release(replicas):
    leader, _ = busy_leader_and_standby(replicas, LONG, "--graceful-shutdown-timeout=0.1")
    leader.terminate()

    assert leader.wait(60) == 1
    assert replicas.holders("demo") == [leader.pid]


def test_a_standby_finishes_the_work_of_a_killed_leader(replicas):
    leader, standby = busy_leader_and_standby(replicas, SHORT)
    leader.kill()

    assert writer(replicas) == standby.pid


def test_a_paused_leader_wakes_to_write_nothing_and_exit(replicas):
    leader, standby = busy_leader_and_standby(replicas, SHORT)
    leader.send_signal(signal.SIGSTOP)
    assert writer(replicas) == standby.pid
    (replicas.folder / "go").touch()
    leader.send_signal(signal.SIGCONT)

    assert leader.wait(60) == 1
    assert "no longer holds the Lease" in replicas.output(leader)
    assert writer(replicas) == standby.pid


def test_a_write_straight_after_a_blocked_event_loop_is_refused(replicas):
    leader, standby = busy_leader_and_standby(replicas, SHORT, how="block")
    assert writer(replicas) == standby.pid
    (replicas.folder / "go").touch()

    assert leader.wait(60) == 1
    assert writer(replicas) == standby.pid
    assert [note.what for note in replicas.journal() if note.pid == leader.pid] == ["start", "refused", "end"]
