"""Cache settings that hold for all members."""

from typing import Any

from ctrlrt._cache.cache import Cache
from ctrlrt._cache.cluster import ClusterInternals
from ctrlrt._cache.roster import Roster
from ctrlrt._clusters.member import Member, member_internals
from ctrlrt._objects.kind_view import Kind, view_of
from ctrlrt.errors import WiringError


class MembersCache(Cache):
    """Settings are noted on the template, which caches nothing. So what is cached is looked up in the members."""

    def __init__(self, template: ClusterInternals, members: Roster[Member]) -> None:
        super().__init__(template.informers, template.view_users)
        self._members = members

    def configure(self, kind: Kind, *, metadata_only: bool = False, **settings: Any) -> None:
        view, scopes = view_of(kind, metadata_only), self._informers.scopes
        was_configured, was_optional = view in scopes, view in self._informers.optional
        super().configure(kind, metadata_only=metadata_only, **settings)
        if was_configured or scopes[view] == self._informers.default:
            return
        if any(member_internals(member).informers.existing(view) for member in self._members):
            del scopes[view]
            if not was_optional:
                self._informers.optional.discard(view)
            raise WiringError(f"{view.gvk} is cached already in a member: configure it in setup, before its first use")

    def remove(self, kind: Kind, *, metadata_only: bool = False) -> None:
        for internals in map(member_internals, self._members):
            Cache(internals.informers, internals.view_users).remove(kind, metadata_only=metadata_only)
