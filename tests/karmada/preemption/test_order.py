"""The outcome does not depend on the order of events.

A holder is sticky by design, so two cases are left to arrival: policies that do not preempt, and challengers that tie.
"""

from hypothesis import given
from hypothesis import strategies as st

from ctrlrt_karmada.preemption.decision import Rules, decide
from ctrlrt_karmada.preemption.marks import Marks, PolicyName
from ctrlrt_karmada.preemption.matching import selector_term, selectors_of, specificity, template_terms
from tests.karmada.preemption.objects import (
    DELETED,
    by_cpp,
    by_pp,
    cpp,
    labels_of_cpp,
    labels_of_pp,
    pp,
    selector,
    template,
)

names = st.sampled_from("pqrs")
labels = st.dictionaries(st.sampled_from(["app", "tier"]), st.sampled_from(["web", "db"]))
selectors = st.fixed_dictionaries(
    {},
    optional={
        "namespace": st.sampled_from(["shop", "shop", "bank"]),
        "name": st.sampled_from("aab"),
        "labelSelector": st.builds(dict, matchLabels=labels),
    },
).map(lambda fields: selector(**fields))
policies = st.builds(
    lambda kind, name, entries, **fields: kind(name, *entries, **fields),
    st.sampled_from([pp, cpp]),
    names,
    st.lists(selectors, max_size=2),
    priority=st.integers(-1, 2),
    preemption=st.sampled_from(["Always", "Never"]),
    metadata=st.sampled_from([{}, {}, {}, DELETED]),
)
policy_sets = st.lists(policies, max_size=6, unique_by=PolicyName.of)
claims = st.builds(lambda form, name: form(name), st.sampled_from([by_pp, by_cpp, labels_of_pp, labels_of_cpp]), names)
templates = st.builds(lambda own, marks: template({"labels": own}, *marks), labels, st.lists(claims, max_size=3))
rule_sets = st.builds(Rules, st.booleans(), st.booleans())


def reconciled(before, current, rules=Rules()):  # noqa: B008
    return template(decide(before, current, rules).marks._asdict())


def holder(obj):
    return Marks.of(obj.metadata).claims()[0].policy


@given(templates, policy_sets, rule_sets, st.data())
def test_the_order_in_which_policies_are_listed_is_irrelevant(obj, current, rules, data):
    assert decide(obj, data.draw(st.permutations(current)), rules) == decide(obj, current, rules)


@given(templates, policy_sets, rule_sets)
def test_one_write_settles_a_template(obj, current, rules):
    settled = reconciled(obj, current, rules)
    assert decide(settled, current, rules) == (Marks.of(settled.metadata), None)


@given(st.data())
def test_the_top_challenger_wins_however_events_and_reconciles_interleave(data):
    """Each policy is edited at random, or deleted, before it takes its last form. Reconciles may miss any step."""
    challengers = [
        kind(f"c{priority}", priority=priority, preemption="Always")
        for kind, priority in data.draw(
            st.lists(st.tuples(st.sampled_from([pp, cpp]), st.integers(1, 5)), min_size=1, unique=True)
        )
    ]
    histories = {PolicyName.of(policy): [policy] for policy in challengers}
    for name, history in histories.items():
        kind = pp if name.namespace else cpp
        drafts = st.builds(kind, st.just(name.name), selectors, priority=st.integers(-9, 9))
        history[:0] = data.draw(st.lists(drafts | st.none(), max_size=2))
    for bystander in data.draw(policy_sets):
        histories[PolicyName.of(bystander)] = [bystander, None]

    obj, current = data.draw(templates), {}
    for name in data.draw(st.permutations([name for name, history in histories.items() for _ in history])):
        current[name] = histories[name].pop(0)
        if data.draw(st.booleans()):
            obj = reconciled(obj, filter(None, current.values()))
    obj = reconciled(obj, filter(None, current.values()))

    top = max(challengers, key=lambda policy: (bool(policy.metadata.namespace), policy.spec.priority))
    assert holder(obj) == PolicyName.of(top)


@given(templates, policy_sets, st.data())
def test_deleting_every_policy_in_any_order_leaves_no_mark(obj, current, data):
    obj = reconciled(obj, current)
    remaining = list(data.draw(st.permutations(current)))
    while remaining:
        remaining.pop()
        obj = reconciled(obj, remaining)
    assert not [key for key in obj.metadata.labels | obj.metadata.annotations if "karmada" in key]


@given(templates, policy_sets)
def test_a_terminating_policy_is_left_with_no_claim(obj, current):
    terminating = {PolicyName.of(policy) for policy in current if policy.metadata.deletion_timestamp}
    assert terminating.isdisjoint(claim.policy for claim in decide(obj, current, Rules()).marks.claims())


@given(templates, policies)
def test_the_index_finds_every_matching_policy(obj, policy):
    found = any(selector_term(*each) in template_terms(obj.gvk, obj.metadata) for each in selectors_of(policy))
    assert found or not specificity(policy, obj)
