"""A conversion that loses nothing: what the converters would not bring back travels in an annotation."""

from collections.abc import Callable
from typing import Any

import anyio.lowlevel
import structlog

from ctrlrt._crds.keywords import Schema
from ctrlrt._objects import Json
from ctrlrt.webhook._marks import Mark, add_marks, encode_mark, take_marks
from ctrlrt.webhook._merging import ABSENT, Path, differing, merge
from ctrlrt.webhook._schemas import body_of, completed, member_schema, version_schema
from ctrlrt.webhook._step import Step

log = structlog.get_logger()


async def convert_keeping(step: Step, document: Json, storage: str | None) -> Json:
    """Convert, put back what was kept of the target version, and keep what the source version would lose.

    `storage` is the storage version, if it is known.
    """
    ends = step.source.gvk.version, step.target.gvk.version
    source, marks = take_marks(document, stored=storage in (None, ends[0]))
    mark = marks[ends[1]][1] if ends[1] in marks else None
    if completed(source, version_schema(step.source), 0) != source:
        converted = await _convert_part(step, source, mark)
    else:
        converted = await step.run(source)
        if mark:
            converted = await _restore(step, source, converted, mark)
    passing = [text for version, (text, _) in marks.items() if version not in ends]
    base, kept = differing(await _way_back(step, converted) or {}, body_of(source))
    if not _adds_only_defaults(base, kept, version_schema(step.source)):
        passing.append(encode_mark(ends[0], converted, base, kept))
    return add_marks(converted, passing, stored=storage in (None, ends[1]))


async def _convert_part(step: Step, source: Json, mark: Mark | None) -> Json:
    """Convert an object that lacks required fields, as the server asks when it works out what an apply removes.

    The converter runs with two sets of stand-ins for those fields, and only what both results share is used.
    """
    schema, body = version_schema(step.source), {}
    if "spec" in source or "spec" not in schema.get("required", ()):
        body = _common(*[body_of(await step.run(completed(source, schema, choice))) for choice in (0, 1)])
    if mark:
        body = merge(mark.base, mark.kept, body, version_schema(step.target), lambda _: True)
    return step.document(source.get("metadata", {}), body_of(body))


def _adds_only_defaults(base: Any, kept: Any, schema: Schema) -> bool:
    """Converters spell out the defaults that an object left unsaid. That alone is not worth an annotation."""
    if isinstance(base, dict) and isinstance(kept, dict):
        members = ((base.get(key, ABSENT), kept.get(key, ABSENT), member_schema(schema, key)) for key in base | kept)
        return all(_adds_only_defaults(*member) for member in members)
    return bool(base == kept or (kept is ABSENT and base == schema.get("default", ABSENT)))


def _common(first: Any, second: Any) -> Any:
    """What two values agree on, or None."""
    if first == second:
        return first
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: both for key, value in first.items() if (both := _common(value, second.get(key))) is not None}
    if isinstance(first, list) and isinstance(second, list):
        return [both for both in map(_common, first, second) if both is not None]
    return None


async def _way_back(step: Step, converted: Json) -> Json | None:
    """The body that the converter alone makes of `converted` in the source version, or None if it cannot."""
    try:
        return body_of(await step.reversed().run(converted))
    except Exception as error:
        # Nobody asked for this conversion, so it must not fail the one that was asked for.
        log.debug("An object does not convert back", error=type(error).__name__)
        return None


async def _restore(step: Step, source: Json, converted: Json, mark: Mark) -> Json:
    """Put back all the kept parts that leave the object valid, and leave it as the client wrote it in its version."""
    schema = version_schema(step.target)
    parts: list[Path] = []
    accepted: set[Path] = set()

    def restored(take: Callable[[Path], bool]) -> Json:
        merged: Json = merge(body_of(mark.base), body_of(mark.kept), converted, schema, take)
        return merged

    def note(path: Path) -> bool:
        parts.append(path)
        return True

    async def accept(some: list[Path]) -> None:
        await anyio.lowlevel.checkpoint()
        view = await _way_back(step, restored(accepted.union(some).__contains__))
        if view is not None and _shows(view, body_of(source), plain):
            accepted.update(some)
        elif len(some) > 1:
            await accept(some[: len(some) // 2])
            await accept(some[len(some) // 2 :])

    restored(note)
    if not parts:
        return converted
    plain = await _way_back(step, converted)
    await accept(parts)
    return restored(accepted.__contains__)


def _shows(view: Any, written: Any, plain: Any) -> bool:
    """Whether `view` has each value that the client wrote, as far as `plain`, the view without kept parts, has it."""
    if view in (written, plain):
        return True
    if isinstance(written, dict) and isinstance(plain, dict):
        view = view if isinstance(view, dict) else {}
        return all(_shows(*(each.get(key, ABSENT) for each in (view, written, plain))) for key in {*view, *written})
    if isinstance(written, list) and isinstance(plain, list) and len(written) == len(plain):
        return isinstance(view, list) and len(view) == len(written) and all(map(_shows, view, written, plain))
    # A field that the client removed comes back from the converters as its default.
    return bool(written != plain and (written is not ABSENT or plain))
