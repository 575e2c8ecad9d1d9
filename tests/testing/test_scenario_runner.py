"""The scenario runner must be able to fail."""

import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import ctrlrt
from e2e import measure
from e2e.cluster import open_cluster
from e2e.manager import ManagerProcess
from e2e.matching import MISSING, mismatch
from e2e.runner import play, scenario_files

IDLE = (sys.executable, "-c", "import sys, time; print('manager started', *sys.argv[2:], flush=True); time.sleep(600)")
CREATE = {"create": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "$(ns)"}}}
A = "v1 ConfigMap a"


@pytest.mark.parametrize(
    ("want", "fitting", "wrong"),
    [
        ({"a": 1}, [{"a": 1, "b": 2}], [{"a": 2}, {"a": True}, {"a": "1"}, {}, [], None, MISSING]),
        ({}, [{}, {"a": 1}], [MISSING, []]),
        ([1, {"a": 1}], [[1, {"a": 1, "b": 2}]], [[1], [{"a": 1}, 1], [1, {"a": 1}, 2], MISSING]),
        ({"a": {"$absent": True}}, [{}, MISSING], [{"a": None}, {"a": ""}]),
        ({"$absent": False}, [None, 0], [MISSING]),
        ({"$empty": True}, [MISSING, 0, "", []], [1, [0]]),
        ({"$exact": {"a": 1}}, [{"a": 1}], [{"a": 1, "b": 2}]),
        ({"$not": {"a": 1}}, [{"a": 2}, MISSING], [{"a": 1}]),
        ({"$regex": "^a.c"}, ["abcd"], ["xabc", MISSING, 1]),
        ({"$json": {"a": 1}}, ['{"a": 1, "b": 2}'], ['{"a": 2}', "{", {"a": 1}]),
        ({"$len": 0}, [[], MISSING], [[1]]),
        ({"$contains": [{"a": 1}, {"a": 1, "b": 2}]}, [[{"a": 1, "b": 2}, 0, {"a": 1}]], [[{"a": 1, "b": 2}], MISSING]),
        ({"$unordered": [1, 2]}, [[2, 1]], [[1, 1], [1, 2, 3]]),
    ],
)
def test_matching(want, fitting, wrong):
    assert [mismatch(want, have) for have in fitting] == [None] * len(fitting)
    assert all(mismatch(want, have) for have in wrong)


def test_a_mismatch_says_where():
    assert mismatch({"a": [{"b": 1}]}, {"a": [{}]}) == ".a[0].b: want 1, have nothing"
    with pytest.raises(ValueError, match="unknown matcher"):
        mismatch({"$absnet": True}, MISSING)


def test_pytest_plays_each_controllers_scenarios_once():
    command = [sys.executable, "-m", "pytest", "--setup-plan", "e2e/test_scenarios.py"]
    plan = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert plan.count("SETUP    M problems") == len({file.parent for file in scenario_files()})


@pytest.fixture(scope="module")
def cluster(control_plane):
    with open_cluster(control_plane.kubeconfig_for(certificate=control_plane.client_certificate())) as cluster:
        yield cluster


@pytest.fixture
def problems_of(cluster, tmp_path):
    def run(manager, **scenarios):
        for name, steps in scenarios.items():
            document = {"about": "What it is about.", "steps": [CREATE, *steps]}
            (tmp_path / name).write_text(yaml.safe_dump(document, sort_keys=False))
        problems = play([tmp_path / name for name in scenarios], cluster, manager, patience=0)
        return {file.name: problem for file, problem in problems.items()}

    return run


def test_each_wrong_expectation_fails_and_the_right_ones_pass(cluster, problems_of):
    right = [
        {"let": "uid", "from": A, "path": "metadata.uid"},
        {"patch": A, "with": {"data": {"uid": "is $(uid)"}}},
        {"expect": A, "has": {"data": {"k": "$(ns)", "uid": {"$regex": "^is [-0-9a-f]{36}$"}}}, "for": 0.2},
        {"list": "v1 ConfigMap", "has": [{"metadata": {"uid": "$(uid)"}}]},
        {"quiet": A, "for": 0},
        {"delete": A},
        {"absent": A},
    ]
    wrong = {
        ".data.k: want 'other'": {"expect": A, "has": {"data": {"k": "other"}}},
        "it does not exist": {"expect": "v1 ConfigMap b"},
        "it exists": {"absent": A},
        "want []": {"list": "v1 ConfigMap", "has": []},
        "$contains": {"event": "Never", "about": "ConfigMap a"},
        "it has no data.x": {"let": "x", "from": A, "path": "data.x"},
        "already exists": CREATE,
        "no such step": {"expcet": A},
        "no key hsa": {"expect": A, "hsa": {"data": {"k": "other"}}},
    }
    with ManagerProcess(cluster.kubeconfig, command=IDLE) as manager:
        problems = problems_of(manager, right=right, **{words: [step] for words, step in wrong.items()})
    assert problems.keys() == wrong.keys()
    for words, problem in problems.items():
        assert problem.startswith("What it is about.\nstep 2 ") and words in problem


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"quiet": A, "for": 0}, "written again"),
        ({"expect": A, "has": {"data": {"k": "$(ns)"}}, "for": 60}, "held at first"),
    ],
)
def test_a_change_during_a_step_that_forbids_it_fails(cluster, problems_of, monkeypatch, step, words):
    request, reads = cluster.request, []

    def meddling(method, path, body=None):
        if method == "GET" and path.endswith("/configmaps/a"):
            if reads:
                request("PATCH", path, {"data": {"k": "changed"}})
            reads.append(path)
        return request(method, path, body)

    monkeypatch.setattr(cluster, "request", meddling)
    with ManagerProcess(cluster.kubeconfig, command=IDLE) as manager:
        assert words in problems_of(manager, changed=[step])["changed"]


def test_replicas_get_their_flags_and_are_restarted_together(cluster, problems_of):
    with ManagerProcess(cluster.kubeconfig, "--flag", command=IDLE, replicas=2) as manager:
        first = manager.processes
        assert problems_of(manager, one=[{"stop": "controller"}], two=[{"stop": "controller"}, {"start": ""}]) == {}
        assert [process.poll() for process in (*first, *manager.processes)] == [-9, -9, None, None]
        assert manager.log.read_text().count("--flag") == 6


def test_a_dead_manager_fails_a_scenario_that_expects_nothing_of_it(cluster, problems_of):
    with ManagerProcess(cluster.kubeconfig, command=IDLE) as manager:
        manager.processes[0].kill()
        manager.processes[0].wait()
        assert "exited with -9" in problems_of(manager, idle=[])["idle"]
    with pytest.raises(ctrlrt.Error, match="exited with 1:\nno good"):
        ManagerProcess(cluster.kubeconfig, command=(sys.executable, "-c", "raise SystemExit('no good')")).__enter__()


def test_measurements_see_the_work(cluster, namespace):
    work = "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.3: pass\n" + IDLE[2]
    with ManagerProcess(cluster.kubeconfig, command=(sys.executable, "-c", work)) as manager:
        measure.wait_until_idle(manager, quiet=0.2)
        assert measure.cpu_seconds(manager) > 0.25 and 80 < measure.peak_rss_mib(manager) < 160
    before = measure.write_requests(cluster, "limitranges")
    limits = [{"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name}} for name in "abc"]
    measure.in_parallel(lambda obj: cluster.create(obj, namespace), limits)
    cluster.request("GET", cluster.path("v1", "LimitRange", namespace))
    assert measure.write_requests(cluster, "limitranges") == before + 3
