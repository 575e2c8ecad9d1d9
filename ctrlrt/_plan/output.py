"""A plan as text, as JSON and as an exit code."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ctrlrt._client.ensure.wanted import ANNOTATION_PREFIX
from ctrlrt._plan.changes import Json, ShownChange, shown_changes
from ctrlrt._plan.diff import diff
from ctrlrt._plan.output_secrets import SecretValues
from ctrlrt._plan.output_terminal import printable
from ctrlrt._plan.result import KeyProblem, Plan

_NO_CHANGE, _FAILED, _CHANGES = 0, 1, 3
_COLOURS = {"+": "32", "-": "31"}
_BOLD = "1"
_DELETED_WITH = {"Namespace": "all that is in it", "CustomResourceDefinition": "all objects of its kind"}

# A line, and the colour that it has on a terminal.
_Styled = tuple[str, str]


def exit_code(plan: Plan) -> int:
    """A key that never became quiet may have more to do, so with one the answer is never that nothing changes."""
    if plan.failed or not plan.controllers:
        return _FAILED
    if plan.changes:
        return _CHANGES
    return _FAILED if plan.unquiet else _NO_CHANGE


def as_json(plan: Plan, secrets: SecretValues) -> str:
    """In ASCII, so it holds no control character."""
    changes = [
        {
            "action": each.change.action,
            "kind": each.change.kind,
            "namespace": each.change.namespace,
            "name": each.change.name,
            "apiVersion": each.change.api_version,
            "cluster": each.change.cluster,
            "controllers": each.change.controllers,
            "generatedName": each.change.generated_name,
            "restartsPods": each.restarts_pods,
            "recreate": each.recreate,
            "unverified": secrets.hide_in_text(each.change.unverified),
            "before": None if each.change.action == "create" else each.before,
            "after": each.after,
        }
        for each in shown_changes(plan.changes, secrets)
    ]

    def problems(found: list[KeyProblem]) -> list[dict[str, str]]:
        return [problem._replace(message=secrets.hide_in_text(problem.message))._asdict() for problem in found]

    document = {
        "changes": changes,
        "failed": problems(plan.failed),
        "unquiet": problems(plan.unquiet),
        "controllers": plan.controllers,
        "skipped": plan.skipped,
        "keys": plan.keys,
        "notes": list(map(secrets.hide_in_text, plan.notes)),
    }
    return json.dumps(document, indent=2) + "\n"


def as_text(plan: Plan, secrets: SecretValues, *, colour: bool = False) -> str:
    # A recreated object is shown once, at its `create`.
    changes = [c for c in shown_changes(plan.changes, secrets) if not (c.recreate and c.change.action == "delete")]
    paragraphs = [
        *(_change(each, secrets) for each in changes),
        _problems("Failed", plan.failed, secrets),
        _problems("Never became quiet, so a real run may change more", plan.unquiet, secrets),
        ((f"Note: {secrets.hide_in_text(note)}", "") for note in plan.notes),
        _summary(plan, changes),
    ]

    def render(text: str, style: str) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m\n" if colour and style else f"{printable(text)}\n"

    return "\n".join(filter(None, ("".join(render(*line) for line in lines) for lines in paragraphs)))


def _change(shown: ShownChange, secrets: SecretValues) -> Iterator[_Styled]:
    change = shown.change
    yield _heading(shown), _BOLD
    if change.unverified:
        yield f"    The server could not check this: {secrets.hide_in_text(change.unverified)}", ""
    if change.action == "delete":
        if change.kind in _DELETED_WITH:
            yield f"    This also deletes {_DELETED_WITH[change.kind]}.", ""
        if shown.after and (finalizers := shown.after["metadata"].get("finalizers")):
            yield f"    It stays until these finalizers are removed: {', '.join(finalizers)}", ""
        return
    before, after = _essence(shown.before), _essence(shown.after)
    if shown.recreate:
        before.pop("status", None)
    if change.action == "create" and _is_blank(after.get("status")):
        after.pop("status", None)
    lines = list(diff(before, after))
    yield from ((f"  {sign} {text}", _COLOURS.get(sign, "")) for sign, text in lines)
    if not lines and change.action == "update":
        yield "    Only the record of who applied its fields changes.", ""


def _heading(shown: ShownChange) -> str:
    change = shown.change
    marks = {
        "deletes": change.action == "delete" or shown.recreate,
        "restarts Pods": shown.restarts_pods,
        "changes later Pods": shown.changes_pod_template and not shown.restarts_pods,
        "generated name": change.generated_name,
        "unverified": bool(change.unverified),
    }
    words = [
        _action(shown),
        change.kind,
        "/".join(filter(None, [change.namespace, change.name])),
        *([f"in {change.cluster}"] if change.cluster else []),
        *(f"[{mark}]" for mark, applies in marks.items() if applies),
    ]
    return " ".join(words)


def _action(shown: ShownChange) -> str:
    return "recreate" if shown.recreate else shown.change.action


def _essence(obj: Json | None) -> Json:
    """Without what the heading says, and without the digest of `ensure`, which changes whenever anything else does."""
    if obj is None:
        return {}
    metadata = {field: value for field, value in obj["metadata"].items() if field not in ("name", "namespace")}
    annotations = metadata.pop("annotations", None) or {}
    if kept := {name: text for name, text in annotations.items() if not name.startswith(ANNOTATION_PREFIX)}:
        metadata["annotations"] = kept
    rest = {field: value for field, value in obj.items() if field not in ("apiVersion", "kind", "metadata")}
    return rest | ({"metadata": metadata} if metadata else {})


def _is_blank(status: Any) -> bool:
    return all(map(_is_blank, status.values())) if isinstance(status, dict) else not status


def _problems(title: str, problems: list[KeyProblem], secrets: SecretValues) -> Iterator[_Styled]:
    if problems:
        yield f"{title}:", _BOLD
    for problem in problems:
        first, *rest = secrets.hide_in_text(problem.message).split("\n")
        yield f"  {' '.join(filter(None, [problem.controller, problem.key]))}: {first}", ""
        yield from ((f"    {line}", "") for line in rest)


def _summary(plan: Plan, changes: list[ShownChange]) -> Iterator[_Styled]:
    if plan.skipped:
        yield f"Skipped, as they lack plannable=True: {', '.join(plan.skipped)}", ""
    if not plan.controllers:
        yield "No controller ran, so this plan says nothing about what they would change.", _BOLD
        return
    actions = Counter(map(_action, changes))
    counts = [f"{actions[each]} to {each}" for each in ("create", "update", "recreate", "delete") if actions[each]]
    warnings = {
        "Changes that restart Pods": sum(each.restarts_pods for each in changes),
        "Unverified": sum(bool(each.change.unverified) for each in changes),
        "Failed keys": len(plan.failed),
        "Keys that never became quiet": len(plan.unquiet),
    }
    verdict = "Incomplete plan" if plan.failed or plan.unquiet else "Plan"
    sentences = [
        f"{verdict} for {plan.keys} {'key' if plan.keys == 1 else 'keys'}: {', '.join(counts) or 'no changes'}.",
        *(f"{label}: {count}." for label, count in warnings.items() if count),
        "Nothing was stored.",
    ]
    yield " ".join(sentences), _BOLD
