"""Server-side apply: which field manager owns which field, and what an apply therefore changes."""

from ctrlrt._objects import Json
from ctrlrt.errors import Conflict, ServerError
from ctrlrt.testing._fake import fields, unions
from ctrlrt.testing._fake.fields import Branch, Path
from ctrlrt.testing._fake.kinds import ServedKind
from ctrlrt.testing._fake.managed_fields import Claim, FieldManager, Owners, owners_in
from ctrlrt.testing._fake.refusals import NotImitated, refusal
from ctrlrt.testing._fake.schemas import check_nulls

_BEFORE_FIRST_APPLY = FieldManager("before-first-apply", False, "")
_UNOWNED: set[Path] = {("f:apiVersion",), ("f:kind",), ("f:metadata",)} | {
    ("f:metadata", f"f:{name}")
    for name in ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
}


def after_create(kind: ServedKind, by: FieldManager, sent: Json, new: Json, now: str) -> Owners:
    """`sent` is the metadata in the request, which may bring managedFields of its own."""
    return _after_change(kind, owners_in(sent), by, {}, new, now)


def after_update(kind: ServedKind, by: FieldManager, sent: Json, old: Json, new: Json, now: str) -> Owners:
    """As `after_create`. An object that has no managedFields gets none until it is applied."""
    if not by.subresource and sent.get("managedFields") in ([], [{}]):
        return {}
    owners = ({} if by.subresource else owners_in(sent)) or owners_in(old["metadata"])
    return _after_change(kind, owners, by, old, new, now) if owners else {}


def _after_change(kind: ServedKind, owners: Owners, by: FieldManager, old: Json, new: Json, now: str) -> Owners:
    """Whoever changes a field, other than by apply, takes it."""
    changed, removed = fields.compare(_tree(kind, old), _tree(kind, new))
    owners = _less(owners, changed | removed)
    if taken := changed - _UNOWNED:
        owners[by] = Claim(taken | (owners[by].paths if by in owners else set()), kind.gvk.api_version, now)
    return owners


def apply(kind: ServedKind, by: FieldManager, live: Json, body: Json, now: str, *, force: bool) -> tuple[Json, Owners]:
    """The merged document, before defaults and validation, and its owners."""
    others = owners_in(live.get("metadata", {})) or after_create(kind, _BEFORE_FIRST_APPLY, {}, live, now)
    last = others.pop(by, Claim(set(), "", None))
    current, wanted = _tree(kind, live), _tree(kind, body)
    if duplicate := _first_duplicate(wanted):
        raise refusal(ServerError, f"failed to create typed patch object: duplicate entries for key {duplicate}")
    if duplicate := _first_duplicate(current):
        raise NotImitated(f"an apply to an object that has {duplicate} twice")
    if keyless := next((path for path, _, _ in fields.walk(current) if path[-1] == "k:{}"), None):
        raise NotImitated(f"an apply to an object with an item of {_dotted(keyless[:-1])} that has no key")
    named = fields.applied_fields(wanted)
    owned = named.union(_UNOWNED, *(claim.paths for claim in others.values()))
    merged = fields.prune(fields.merge(current, wanted), last.paths, owned)
    changed, removed = fields.compare(current, merged)
    for manager, claim in others.items():
        if not force and (contested := claim.paths & changed):
            raise refusal(Conflict, f'Apply failed: conflict with "{manager.name}": {_dotted(min(contested))}')
    if rule := next(unions.ruled_together(current, merged, wanted, kind.merge_rules), None):
        raise NotImitated(f"whether what two field managers wrote meets the rule {rule}")
    document = fields.document_of(merged)
    if kind.model is None:
        check_nulls(document | {"metadata": {}}, kind.merge_rules)
    elif mixed := set(unions.clashes(document, kind.merge_rules)) - set(unions.clashes(body, kind.merge_rules)):
        raise NotImitated(f"an apply that leaves a {min(mixed)} with fields that exclude each other")
    mine = Claim(named - _UNOWNED, kind.gvk.api_version, now if changed or removed else last.time)
    return document, _less(others, changed | removed) | {by: mine}


def _tree(kind: ServedKind, document: Json) -> Branch:
    tree: Branch = fields.tree_of(document, kind.merge_rules)
    return tree


def _less(owners: Owners, paths: set[Path]) -> Owners:
    return {manager: claim._replace(paths=claim.paths - paths) for manager, claim in owners.items()}


def _first_duplicate(tree: Branch) -> str | None:
    branches = ((path, node) for path, node, _ in fields.walk(tree) if isinstance(node, Branch))
    return next((_dotted((*path, step)) for path, branch in branches for step in branch.duplicates), None)


def _dotted(path: Path) -> str:
    return "".join(f".{step[2:]}" if step.startswith("f:") else f"[{step[2:]}]" for step in path)
