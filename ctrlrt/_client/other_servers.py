"""Objects that were read from one API server and are given to the client of another."""

from collections.abc import Iterator
from contextlib import contextmanager

from ctrlrt._client.live import LiveReads
from ctrlrt._objects.envelope import identity_in
from ctrlrt._objects.kind_view import KindView
from ctrlrt._objects.resource import PartialObjectMetadata, Resource, origin_of
from ctrlrt.errors import Conflict, Forbidden, NoKindMatch, NotFound, WiringError


async def check_owner_is_here(live: LiveReads, owner: Resource) -> None:
    """The garbage collector deletes an object whose owner it cannot find."""
    if not (server := _other_server(live, owner)):
        return
    metadata, view = owner.metadata, KindView(owner.gvk, PartialObjectMetadata)
    subject = f"the owner, {owner.kind} {'/'.join(filter(None, (metadata.namespace, metadata.name)))},"
    try:
        raw = await live.fetch(view, metadata.namespace, metadata.name)
    except NoKindMatch:
        raw = None
    except Forbidden:
        raise _refusal(subject, "which may not get it to check whether the two are one") from None
    if raw is None or identity_in(raw).uid != metadata.uid:
        raise _refusal(subject, "which does not have it")
    # One server can have several addresses.
    live.other_addresses.add(server)


def _refusal(subject: str, found: str) -> WiringError:
    return WiringError(
        f"{subject} was read from another cluster than this client's, {found}. Nothing was written, since the garbage "
        "collector would delete it: write through the client that read the owner, or for a child in another cluster "
        "use children.ensure(obj, cluster=...)"
    )


@contextmanager
def naming_wrong_client(live: LiveReads, obj: object) -> Iterator[None]:
    """Add the likely cause to the errors that another cluster's object gets."""
    try:
        yield
    except (NotFound, Conflict) as error:
        if not (isinstance(obj, Resource) and _other_server(live, obj)):
            raise
        hint = f"This {obj.kind} was read from another server than this client's: use the client that read it"
        raise type(error)(
            f"{error.message}. {hint}", code=error.code, reason=error.reason, causes=error.causes
        ) from None


def _other_server(live: LiveReads, obj: Resource) -> str:
    server = origin.server if (origin := origin_of(obj)) else ""
    return "" if server == live.server or server in live.other_addresses else server
