"""Sharded replicas as processes. `e2e/bench/shards.py` times the same hand-overs at the default timings."""

import itertools
import math
import random
import signal
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import psutil
import pytest

from ctrlrt._controller.shards import shard_of
from tests.leaderelection.processes import SHORT, Replicas, until, version_of

MIRROR = Path(__file__).parents[1] / "examples" / "mirror.py"
SHARDS = 12
NAMES = [f"item-{number}" for number in range(24)]
SEED = 8


@pytest.fixture
def replicas(cluster):
    cluster.create_namespace(namespace := f"shards-{uuid.uuid4().hex[:8]}")
    with Replicas(cluster, namespace) as replicas:
        yield replicas


def share_evenly(replicas, processes):
    shares = {process.pid: SHARDS // len(processes) for process in processes}
    until(lambda: Counter(replicas.holders("demo-shard-")) == shares)


def test_mirrors_share_the_shards_and_serve_the_keys_of_those_that_go(replicas):
    def launch(shards=SHARDS):
        return replicas.launch(SHORT, f"--shards={shards}", "--install-crds", program=MIRROR)

    def all_mirrored(message):
        for name in NAMES:
            replicas.cluster.request("PATCH", f"{widgets}/{name}", {"spec": {"message": message}})
        until(lambda: [data.get("message") for data in replicas.data().values()].count(message) == len(NAMES))

    killed, terminated, last = mirrors = [launch() for _ in range(3)]
    share_evenly(replicas, mirrors)
    odd_one = launch(shards=8)
    widgets = replicas.cluster.path("bench.ctrlrt.dev/v1", "Widget", replicas.namespace)
    for name in NAMES:
        widget = {"apiVersion": "bench.ctrlrt.dev/v1", "kind": "Widget", "spec": {"message": ""}}
        replicas.cluster.request("POST", widgets, {**widget, "metadata": {"name": name}})
    all_mirrored("by three")
    until(lambda: "replicas disagree on the number of shards: this one has 8" in replicas.output(odd_one))
    odd_one.terminate()
    assert odd_one.wait(60) == 0

    killed.kill()
    all_mirrored("by two")
    share_evenly(replicas, [terminated, last])

    leases = replicas.record(replicas.leases)
    terminated.terminate()
    all_mirrored("by one")
    assert terminated.wait(60) == 0
    released = [lease for lease in leases() if not lease["spec"]["holderIdentity"]]
    assert len(released) == SHARDS // 2


class Chaos:
    """Three journaling replicas, the faults that strike them, and the judgement of what they did."""

    def __init__(self, replicas):
        self.replicas, self.kills, self.pauses = replicas, {}, []
        self._histories = [replicas.record(path) for path in (replicas.config_maps, replicas.leases)]
        self.running = [self._launch() for _ in range(3)]

    def strike(self, fault, position):
        victim = self.running[position]
        until(lambda: self._is_reconciling(victim.pid))
        fault(victim)
        if victim.poll() is not None:
            self.running[position] = self._launch()

    def kill(self, victim):
        victim.kill()
        victim.wait()
        self.kills[victim.pid] = time.monotonic()

    def restart(self, victim):
        victim.terminate()
        assert victim.wait(60) == 0

    def short_pause(self, victim):
        self._pause(victim, lambda: time.sleep(1))

    def long_pause(self, victim):
        self._pause(victim, lambda: until(lambda: victim.pid not in self.replicas.holders("demo-shard-")))

    def overlaps(self):
        """Reconciles of one key in two processes at once, unless one of them was cut in two by a pause."""
        runs, begun = defaultdict(list), {}
        for at, pid, what, name in self.replicas.journal():
            if what == "start":
                begun[pid, name] = at
            elif what == "end":
                runs[name].append((begun.pop((pid, name)), at, pid))
        for (pid, name), at in begun.items():
            runs[name].append((at, self.kills.get(pid, math.inf), pid))
        assert runs.keys() == set(NAMES)
        return [
            (name, first, second)
            for name, spans in runs.items()
            for first, second in itertools.combinations(sorted(spans), 2)
            if second[0] < first[1] and not self._paused_between(*first)
        ]

    def late_writes(self):
        """Writes that landed while their shard was not the writer's, unless they began before it was paused.

        One etcd numbers the versions of both kinds, so resourceVersions give the order.
        """
        replicas = self.replicas
        versions = [version for history in self._histories for version in history()]
        pids, holders, landed, late = replicas.pids(), {}, set(), []
        for version in sorted(versions, key=version_of):
            name, data = version["metadata"]["name"], version.get("data", {})
            if version["kind"] == "Lease":
                holders[name] = pids.get(version["spec"]["holderIdentity"])
            elif "writer" in data and (write := (name, int(data["writer"]), float(data["began"]))) not in landed:
                landed.add(write)
                _, writer, began = write
                holder = holders.get(f"demo-shard-{shard_of(f'{replicas.namespace}/{name}', SHARDS)}")
                if writer != holder and not self._paused_between(began, began + 1, writer):
                    late.append(write)
        assert len({writer for _, writer, _ in landed}) >= 3
        return late

    def _launch(self):
        return self.replicas.launch(SHORT, f"--shards={SHARDS}", "--reconcile-time=0.2")

    def _pause(self, victim, wait):
        victim.send_signal(signal.SIGSTOP)
        until(lambda: psutil.Process(victim.pid).status() == psutil.STATUS_STOPPED)
        self.pauses.append((victim.pid, time.monotonic()))
        wait()
        victim.send_signal(signal.SIGCONT)

    def _paused_between(self, start, end, pid):
        return any(paused == pid and start < at < end for paused, at in self.pauses)

    def _is_reconciling(self, pid):
        notes = Counter(note.what for note in self.replicas.journal() if note.pid == pid)
        return notes["start"] > notes["end"]


def keep_editing(replicas, calm):
    chance, wanted = random.Random(SEED), dict.fromkeys(NAMES, "0")
    for edit in itertools.count(1):
        if calm.wait(0.03):
            break
        name = chance.choice(NAMES)
        wanted[name] = str(edit)
        replicas.cluster.request("PATCH", f"{replicas.config_maps}/{name}", {"data": {"wanted": wanted[name]}})
    return wanted


def test_kills_pauses_and_restarts_under_load_cause_no_overlap_no_late_write_and_no_loss(replicas):
    for name in NAMES:
        replicas.create(name, wanted="0")
    chaos, chance, calm = Chaos(replicas), random.Random(SEED), Event()
    faults = [chaos.kill, chaos.restart, chaos.short_pause, chaos.long_pause]
    chance.shuffle(faults)
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(keep_editing, replicas, calm)
        try:
            share_evenly(replicas, chaos.running)
            for fault in faults:
                time.sleep(chance.uniform(0, 0.5))
                chaos.strike(fault, chance.randrange(3))
            share_evenly(replicas, chaos.running)
            until(lambda: {each.pid for each in chaos.running} <= {note.pid for note in replicas.journal()})
        finally:
            calm.set()
    wanted = load.result()

    until(lambda: {name: data.get("done") for name, data in replicas.data().items()}.items() >= wanted.items())
    assert chaos.overlaps() == []
    assert chaos.late_writes() == []
