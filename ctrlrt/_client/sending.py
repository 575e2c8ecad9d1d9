"""What every write has in common: its options, its request, and telling the cache how it ended."""

import re
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import msgspec

from ctrlrt._client.live import LiveReads, Target, parts_in, whole
from ctrlrt._client.paths import path_to
from ctrlrt._client.unknown_fields import explained
from ctrlrt._objects import Json
from ctrlrt._objects.envelope import Parts, parts_of
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import PartialObjectMetadata, R, decode
from ctrlrt._objects.selectors import FieldSelector, Selector
from ctrlrt._telemetry.reconciliation import MAX_NOTED_WRITES, Write, current_reconciliation, summary_of
from ctrlrt.errors import ApiError, LeaseLost, NotFound

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"

# The server reads an apply as YAML, which refuses or folds these: DEL, C1 controls, U+2028/9, U+FEFF and U+FFFE/F.
_NOT_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")


class WriteOptions(TypedDict, total=False):
    """The keyword arguments that writes share. `Client` and `with_options` take defaults for them."""

    dry_run: bool
    field_manager: str
    field_validation: Literal["Strict", "Warn", "Ignore"]


class Reply(msgspec.Struct, gc=False):
    """The response to a write. Its parsed `parts` are shared, and must not be changed."""

    raw: bytes
    parts: Parts


class WriteListener:
    """Is told how each write ended. This one ignores that; the cache's uses it to serve our own writes at once."""

    def wrote(self, target: Target, reply: Reply) -> None:
        """The server now holds this object."""

    def deleted(self, target: Target, uid: str) -> None:
        """The object with this UID is gone."""

    def doubt(self, target: Target) -> None:
        """The target may have changed, and the next read must ask the server."""

    def doubt_matching(self, target: Target, labels: Selector, fields: FieldSelector) -> None:
        """Every object that matches has been deleted, by us or by somebody else."""

    def relied_on(self, target: Target, raw: bytes) -> None:
        """The caller counts on this object being there, whether or not it had to be written."""


@dataclass(frozen=True)
class Sender:
    """Sends write requests with a client's default options, and tells the listener how they ended."""

    live: LiveReads
    listener: WriteListener
    defaults: WriteOptions

    def field_manager(self, options: WriteOptions) -> str:
        if named := options.get("field_manager") or self.defaults.get("field_manager"):
            return named
        reconciliation = current_reconciliation.get()
        return reconciliation.field_manager.name if reconciliation else "ctrlrt"

    def former_field_manager(self, options: WriteOptions) -> str:
        reconciliation = current_reconciliation.get()
        return (
            reconciliation.field_manager.former
            if reconciliation and self.field_manager(options) == reconciliation.field_manager.name
            else ""
        )

    def dry(self, options: WriteOptions) -> bool:
        return options.get("dry_run", self.defaults.get("dry_run", False))

    def chosen_validation(self, options: WriteOptions) -> str:
        return options.get("field_validation") or self.defaults.get("field_validation", "")

    def query(self, options: WriteOptions, **more: str) -> dict[str, str]:
        checked(options)
        return {
            "fieldManager": self.field_manager(options),
            "fieldValidation": self.chosen_validation(options) or "Strict",
            "dryRun": "All" if self.dry(options) else "",
            **more,
        }

    async def send(self, method: str, target: Target, path: str, body: Any, content_type: str = JSON) -> Reply:
        resource = target.resource
        secret = resource.plural == "secrets" and not resource.gvk.group
        encoded = encode_body(body, content_type)
        try:
            try:
                response = await self.live.rest.request(method, path, encoded, content_type=content_type, secret=secret)
            except NotFound:
                with self.live.served(resource):
                    raise
            except ApiError as refusal:
                if (clearer := explained(refusal, resource)) is None:
                    raise
                raise clearer from None
            reply = Reply(response.body, parts_in(response.body))
        except BaseException as error:
            # A 404 or 409 shows that the cache is behind. After a 5xx, or no answer, the write may have landed.
            refused = isinstance(error, ApiError) and error.code < 500 and error.code not in (404, 409)
            if not (refused or isinstance(error, LeaseLost)):
                self.listener.doubt(target)
            _note_write(self.live.rest.member, method, content_type, target, body, b"", summary_of(error))
            raise
        _note_write(self.live.rest.member, method, content_type, target, body, reply.raw, "")
        return reply

    async def save(
        self,
        method: str,
        target: Target,
        body: Any,
        options: WriteOptions,
        content_type: str = JSON,
        subresource: str = "",
        **query: str,
    ) -> Reply:
        """A write that is answered with the object itself."""
        name = None if method == "POST" else target.name
        path = path_to(target.resource, target.namespace, name, subresource, self.query(options, **query))
        reply = await self.send(method, target, path, body, content_type)
        if not self.dry(options):
            self.listener.wrote(target, reply)
        return reply


def encode_body(body: Any, content_type: str) -> bytes:
    encoded = msgspec.json.encode(body)
    if content_type == APPLY_PATCH and (not encoded.isascii() or b"\x7f" in encoded):
        encoded = _NOT_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), encoded)
    return encoded


def checked(options: WriteOptions) -> WriteOptions:
    """Raise `TypeError` for an unknown option, so that a misspelt `dry_run` does not become a real write."""
    if unknown := options.keys() - WriteOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    return options


def _note_write(
    member: str, method: str, content_type: str, target: Target, body: Any, reply: bytes, error: str
) -> None:
    if (reconciliation := current_reconciliation.get()) is not None and len(reconciliation.writes) < MAX_NOTED_WRITES:
        subject = target.resource.gvk.kind, target.namespace, target.name
        reconciliation.writes.append(Write(method, content_type, *subject, body, reply, error, member))


def in_view_of(obj: R, raw: bytes) -> bytes:
    return whole(KindView(obj.gvk, type(obj)))(parts_of(raw)) if isinstance(obj, PartialObjectMetadata) else raw


def reply_for(sender: Sender, obj: R, raw: bytes) -> R:
    return decode(type(obj), in_view_of(obj, raw), server=sender.live.server)


def with_guard(patch: Json | list[Json], version: str) -> Json | list[Json]:
    """The patch, made to fail with a `Conflict` unless the object is at this resourceVersion."""
    if isinstance(patch, list):
        # A failed `test` would be a 422; a stale resourceVersion is the usual 409.
        return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}, *patch]
    metadata: Json = patch.get("metadata") or {}
    return {**patch, "metadata": {**metadata, "resourceVersion": version}}
