"""The two verbs that read an object first, and write it only if it differs: `ensure` and `create_or_update`."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import msgspec

from ctrlrt._client import writing
from ctrlrt._client.ensure.memory import Memory, one_body
from ctrlrt._client.ensure.steps import Ensuring
from ctrlrt._client.ensure.wanted import Wanted, body_of
from ctrlrt._client.live import ReadSource, Stored, Target
from ctrlrt._client.other_servers import check_owner_is_here
from ctrlrt._client.paths import namespace_for
from ctrlrt._client.sending import APPLY_PATCH, Sender, WriteOptions, checked, reply_for
from ctrlrt._objects import Json
from ctrlrt._objects.edits import Edits
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.patches import same
from ctrlrt._objects.resource import R, Resource, Unstructured
from ctrlrt._telemetry.reconciliation import current_reconciliation, manager_names


async def ensure(
    sender: Sender,
    source: ReadSource,
    memory: Memory,
    obj: R,
    owner: Resource | None,
    replaces: Iterable[str],
    options: WriteOptions,
) -> R:
    if owner is not None:
        await check_owner_is_here(sender.live, owner)
    resource = await sender.live.resource(obj.gvk)
    wanted = Wanted(body_of(obj, owner, resource.namespaced), sender.field_manager(checked(options)))
    target = Target(resource, namespace_for(resource, wanted.body["metadata"].get("namespace")), obj.metadata.name)
    view, names = KindView(obj.gvk, type(obj)), manager_names(replaces)
    stored = await source.stored(view, target, managed_fields=True)
    return reply_for(sender, obj, await converge(sender, source, memory, view, target, wanted, stored, names, options))


async def converge(
    sender: Sender,
    source: ReadSource,
    memory: Memory,
    view: KindView,
    target: Target,
    wanted: Wanted,
    stored: Stored | None,
    replaces: tuple[str, ...],
    options: WriteOptions,
    check: Callable[[Json], Awaitable[None]] | None = None,
) -> bytes:
    """The writes of an `ensure`, from what is `stored`. `view` is the one whose reads must find the object."""
    reconciliation, dry_run, gvk = current_reconciliation.get(), sender.dry(options), view.gvk
    fetch = partial(sender.live.stored, KindView(gvk, Unstructured), target, managed_fields=True)

    async def patch(body: Any, content_type: str, field_manager: str, dry_run: bool) -> bytes:
        chosen: WriteOptions = {**options, "field_manager": field_manager, "dry_run": dry_run}
        force = "true" if content_type == APPLY_PATCH else ""
        return (await sender.save("PATCH", target, body, chosen, content_type, force=force)).raw

    replaces += reconciliation.field_manager.replaces if reconciliation else ()
    former, key = sender.former_field_manager(options), reconciliation.key if reconciliation else None
    steps = Ensuring(wanted, replaces, former, key, dry_run, memory, fetch, patch, check)
    if not source.surely_selects(view, wanted.body, stored.raw if stored else None):
        source.check_selected(view, await replace(steps, dry_run=True).run(stored))
    subject = sender.live.rest, gvk.group, gvk.kind, target.namespace, target.name, wanted.field_manager
    with one_body(
        None if dry_run or reconciliation is None else reconciliation.ensured,
        subject,
        wanted,
        exists=stored is not None,
    ):
        raw = await steps.run(stored)
    if not dry_run:
        sender.listener.relied_on(target, raw)
    return raw


async def create_or_update(
    sender: Sender, source: ReadSource, obj: R, mutate: Callable[[R], object], options: WriteOptions
) -> tuple[R, Literal["created", "updated", "unchanged"]]:
    target = await sender.live.target(obj)
    if not target.name:
        raise ValueError(
            f"create_or_update needs the {obj.kind}'s name to look it up; "
            "with only generate_name, each call would make another one, so use create for that"
        )
    view = KindView(obj.gvk, type(obj))
    stored = await source.stored(view, target, managed_fields=False)
    raw = stored.raw if stored else None
    current = obj.model_copy(deep=True) if raw is None else reply_for(sender, obj, raw)
    if inspect.isawaitable(outcome := mutate(current)):
        await outcome
    if await sender.live.target(current) != target:
        raise ValueError("mutate must not change the object's name or namespace")
    if raw is not None and same(*Edits(current).to_patch("all")):
        source.check_selected(view, raw)
        sender.listener.relied_on(target, raw)
        return reply_for(sender, obj, raw), "unchanged"
    version = current.metadata.resource_version

    async def save(options: WriteOptions) -> R:
        if raw is None:
            return await writing.create(sender, current, options)
        return await writing.patch(sender, current, "", None, strategic=False, guarded=True, options=options)

    if not source.surely_selects(view, current.to_dict(), None):
        preview = (await save({**options, "dry_run": True})).to_dict()
        # The status is saved by a write of its own, below.
        if (status := current.to_dict().get("status")) is not None:
            preview["status"] = status
        source.check_selected(view, msgspec.json.encode(preview))
    saved = await save(options)
    if "status" in target.resource.subresources and not sender.dry(options):
        saved = await writing.patch(sender, current, "status", None, strategic=False, guarded=True, options=options)
    if raw is None:
        return saved, "created"
    # The server may find that nothing changes, once it has filled in its defaults.
    return saved, "updated" if sender.dry(options) or saved.metadata.resource_version != version else "unchanged"
