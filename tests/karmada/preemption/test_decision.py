import pytest

from ctrlrt_karmada.preemption.decision import CLAIMED_BY_LABEL, Preemption, Rules, decide
from ctrlrt_karmada.preemption.marks import PolicyName
from tests.karmada.preemption.objects import (
    CPP,
    DELETED,
    PP,
    by_cpp,
    by_pp,
    cpp,
    labels_of_cpp,
    labels_of_pp,
    merged,
    pp,
    selector,
    template,
)

ALWAYS = {"preemption": "Always"}
OWN = {"labels": {"app": "web"}, "annotations": {"note": "mine"}}
TAKEN = {"labels": {CLAIMED_BY_LABEL: "MultiClusterService"}}
BY_LABEL = selector(labelSelector={"matchLabels": {"app": "web"}})
ELSEWHERE = selector(name="other")
LONG = "x" * 64


def check(before, policies, after, loser=None, rules=Rules(), waiting=()):  # noqa: B008
    decision = decide(template(OWN, *before), policies, rules, waiting)
    expected = merged(OWN, *after)
    assert decision.marks == (expected["labels"], expected["annotations"])
    assert (decision.preemption and decision.preemption.loser.name) == loser


def table(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases.keys())


@table(
    {
        "no policy": ([], [], []),
        "namespaced before cluster": ([], [cpp("c", priority=9), pp("p", selector(), priority=-1)], [by_pp("p")]),
        "then priority": ([], [pp("a"), pp("b", selector(), priority=1)], [by_pp("b")]),
        "then name over labels": ([], [pp("a", BY_LABEL), pp("b", selector(), selector(name="a"))], [by_pp("b")]),
        "then labels over kind": ([], [pp("a", selector()), pp("b", selector(labelSelector={}))], [by_pp("b")]),
        "then string order": ([], [cpp("tie-9"), cpp("tie-10")], [by_cpp("tie-10")]),
        "preempting is no advantage": ([], [pp("a"), pp("b", **ALWAYS)], [by_pp("a")]),
        "not by a deleted policy": ([], [pp("a", metadata=DELETED), cpp("c")], [by_cpp("c")]),
        "not if another controller has it": ([TAKEN], [pp("a")], [TAKEN]),
        "of a terminating template": ([DELETED], [pp("a")], [by_pp("a")]),
        "an incomplete claim is none": ([{"annotations": by_pp("b")["annotations"]}], [pp("a"), pp("b")], [by_pp("a")]),
        "an empty id is none": (
            [by_pp("b"), {"labels": {PP + "permanent-id": ""}}],
            [pp("a"), pp("b")],
            [by_pp("a")],
        ),
        "the UID stands in for the id": (
            [],
            [pp("a", metadata={"labels": {}, "uid": "u"})],
            [by_pp("a"), {"labels": {PP + "permanent-id": "u"}}],
        ),
        "the label form is passed on": ([labels_of_cpp("gone")], [pp("a")], [by_pp("a"), labels_of_pp("a")]),
        "unless the name is too long": ([labels_of_cpp("gone")], [pp(LONG)], [by_pp(LONG)]),
    }
)
def test_first_claim(case):
    check(*case)


@table(
    {
        "against a better policy": ([by_cpp("c")], [cpp("c"), pp("p", priority=9)], [by_cpp("c")]),
        "present before labels": (
            [by_pp("b"), labels_of_pp("a")],
            [pp("a"), pp("b")],
            [by_pp("b"), labels_of_pp("a")],
        ),
        "cluster present before namespaced labels": (
            [by_cpp("c"), labels_of_pp("p")],
            [cpp("c"), pp("p")],
            [by_cpp("c"), labels_of_cpp("c")],
        ),
        "the other kind's marks go": ([by_pp("p"), by_cpp("c")], [cpp("c"), pp("p")], [by_pp("p")]),
        "the next claim counts": ([by_pp("gone"), by_cpp("c")], [cpp("c"), pp("p")], [by_cpp("c")]),
        "a stale id is put right": (
            [by_pp("p"), {"labels": {PP + "permanent-id": "old", PP + "uid": "old"}}],
            [pp("p"), pp("better", priority=1)],
            [by_pp("p")],
        ),
        "the label form is not rewritten": ([labels_of_pp("b")], [pp("a"), pp("b")], [labels_of_pp("b")]),
        "a terminating policy's claim goes": (
            [by_pp("a"), labels_of_pp("b")],
            [pp("a", metadata=DELETED), pp("b")],
            [labels_of_pp("b")],
        ),
        "also under another controller": ([by_pp("p"), TAKEN], [pp("p")], [by_pp("p"), TAKEN]),
        "a claim cannot undo its own selector": (
            [by_pp("p")],
            [
                pp(
                    "p",
                    selector(
                        labelSelector={"matchExpressions": [{"key": PP + "permanent-id", "operator": "DoesNotExist"}]}
                    ),
                )
            ],
            [by_pp("p")],
        ),
    }
)
def test_holder_stays(case):
    check(*case)


@table(
    {
        "higher": ([by_pp("h")], [pp("h"), pp("c", priority=1, **ALWAYS)], [by_pp("c")], "h"),
        "not equal": ([by_pp("h")], [pp("h"), pp("c", **ALWAYS)], [by_pp("h")]),
        "absent beats negative": ([by_pp("h")], [pp("h", priority=-1), pp("c", **ALWAYS)], [by_pp("c")], "h"),
        "namespaced beats cluster": (
            [by_cpp("h")],
            [cpp("h", priority=9), pp("c", priority=-9, **ALWAYS), cpp("d", priority=99, **ALWAYS)],
            [by_pp("c")],
            "h",
        ),
        "cluster never beats namespaced": ([by_pp("h")], [pp("h"), cpp("c", priority=9, **ALWAYS)], [by_pp("h")]),
        "straight to the top challenger": (
            [by_pp("h")],
            [pp("h"), pp("a", priority=1, **ALWAYS), pp("z", priority=2, **ALWAYS), pp("y", priority=2, **ALWAYS)],
            [by_pp("y")],
            "h",
        ),
        "not by labels": ([by_pp("h")], [pp("h"), pp("c", BY_LABEL, priority=1, **ALWAYS)], [by_pp("h")]),
        "not without the namespace": (
            [by_cpp("h")],
            [cpp("h"), cpp("c", selector(name="a"), priority=1, **ALWAYS)],
            [by_cpp("h")],
        ),
        "a namespaced policy's own namespace stands in": (
            [by_pp("h")],
            [pp("h"), pp("c", selector(name="a"), priority=1, **ALWAYS)],
            [by_pp("c")],
            "h",
        ),
        "a cluster-scoped template": (
            [by_cpp("h"), {"namespace": ""}],
            [cpp("h", selector()), cpp("c", selector(name="a"), priority=1, **ALWAYS)],
            [by_cpp("c")],
            "h",
        ),
        "not a terminating template": ([by_cpp("h"), DELETED], [cpp("h"), pp("c", **ALWAYS)], [by_cpp("h")]),
        "not another controller's": ([by_cpp("h"), TAKEN], [cpp("h"), pp("c", **ALWAYS)], [by_cpp("h"), TAKEN]),
        "in both forms": (
            [labels_of_cpp("h"), {"labels": {CPP + "uid": "u"}}],
            [cpp("h"), pp("c", **ALWAYS)],
            [by_pp("c"), labels_of_pp("c")],
            "h",
        ),
    }
)
def test_preemption(case):
    check(*case)


@table(
    {
        "a missing policy": ([by_pp("gone"), labels_of_cpp("gone"), {"labels": {PP + "uid": "u"}}], [], []),
        "a deleted policy": ([by_pp("p")], [pp("p", metadata=DELETED)], []),
        "changed selectors": ([by_pp("p")], [pp("p", ELSEWHERE)], []),
        "half a claim": ([{"annotations": {CPP + "name": "c"}}], [], []),
        "a claim from another namespace": ([by_pp("p", "bank")], [pp("p", selector(), namespace="bank")], []),
        "under another controller": ([by_pp("gone"), TAKEN], [pp("p")], [TAKEN]),
        "and a first claim in one": ([by_pp("gone")], [pp("a", priority=1), pp("b", **ALWAYS)], [by_pp("a")]),
    }
)
def test_release(case):
    check(*case)


@table(
    {
        "nobody claims, and leftovers go": ([by_pp("gone")], [pp("best", priority=1), pp("next")], []),
        "a holder stays": ([by_pp("best")], [pp("best")], [by_pp("best")]),
        "a challenger does not wait": ([by_cpp("h")], [cpp("h"), pp("best", **ALWAYS)], [by_pp("best")], "h"),
        "only the winner counts": ([], [pp("best"), pp("top", priority=1)], [by_pp("top")]),
    }
)
def test_missing_override(case):
    check(*case, waiting={PolicyName("shop", "best")})


@table(
    {
        "no preemption": ([by_cpp("h")], [cpp("h"), pp("c", **ALWAYS)], [by_cpp("h")]),
        "first claims go on": ([], [pp("c", **ALWAYS)], [by_pp("c")]),
    }
)
def test_feature_gate_off(case):
    check(*case, rules=Rules(preemption=False))


@table(
    {
        "preempts": ([by_cpp("h")], [cpp("h"), pp("c", **ALWAYS)], [by_pp("c")], "h"),
        "takes an abandoned claim": ([by_pp("gone")], [pp("c", **ALWAYS), pp("b", priority=9)], [by_pp("c")]),
        "no first claim": ([], [pp("c", **ALWAYS)], []),
        "no release": ([by_pp("gone")], [pp("b")], [by_pp("gone")]),
        "no repair": ([by_pp("p"), by_cpp("c")], [pp("p")], [by_pp("p"), by_cpp("c")]),
        "leaves a policy that stopped matching": ([by_pp("p")], [pp("p", ELSEWHERE), pp("c", **ALWAYS)], [by_pp("p")]),
        "leaves a terminating policy": ([by_pp("p")], [pp("p", metadata=DELETED), pp("c", **ALWAYS)], [by_pp("p")]),
    }
)
def test_preemption_only(case):
    check(*case, rules=Rules(claiming=False))


def test_event_messages():
    preemption = Preemption(PolicyName("shop", "new"), PolicyName("", "old"))
    assert (
        preemption.succeeded() == "Propagation policy(shop/new) preempted cluster propagation policy(old) successfully"
    )
    assert Preemption(preemption.loser, preemption.winner).failed(ValueError("Frozen")) == (
        "Cluster propagation policy(old) failed to preempt propagation policy(shop/new): Frozen"
    )
