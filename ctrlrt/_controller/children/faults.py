"""What went wrong in member clusters during one reconcile. A fault in one must not end the work in the others."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import structlog

from ctrlrt._clusters.clusters import Clusters
from ctrlrt._clusters.member import Member
from ctrlrt._controller.children.marks import Name
from ctrlrt._controller.children.messages import message_for
from ctrlrt._controller.children.verdicts import listed, shortened
from ctrlrt._controller.failure_events import ShowableError
from ctrlrt.errors import AlreadyExists, ClusterUnavailable, ConfigError, Conflict, Error, LeaseLost, WiringError

_MAX_LOGGED = 3

log = structlog.get_logger()


class _Fault(NamedTuple):
    text: str
    #: None if the parent will be woken when the fault ends, so that a retry would be in vain.
    error: BaseException | None


class Faults:
    def __init__(self, members: Clusters, parent: Name) -> None:
        self._members, self._parent = members, {"metadata": {"namespace": parent.namespace, "name": parent.name}}
        self._by_member: dict[str, dict[Hashable, _Fault]] = {}

    def __contains__(self, name: str) -> bool:
        return bool(self._by_member.get(name))

    @property
    def texts(self) -> list[str]:
        """One for each member."""
        return [min(fault.text for fault in faults.values()) for faults in self._by_member.values() if faults]

    def is_of(self, member: Member, error: BaseException) -> bool:
        """A mistake in the program and a lost Lease are the pass's own, and would be the same in each member."""
        if not isinstance(error, Error) or isinstance(error, LeaseLost):
            return False
        return not isinstance(error, WiringError) or self.has_left(member)

    def has_left(self, member: Member) -> bool:
        return member.name not in self._members or self._members[member.name] is not member

    def note(self, member: Member, error: BaseException, child: Name | None = None) -> None:
        retried: BaseException | None = error
        if self.has_left(member):
            why, retried = "it left or got new credentials during the pass", None
        elif not isinstance(error, Exception):
            why = f"the write of {child} was cancelled"
        elif isinstance(error, ClusterUnavailable | ConfigError) or error is member.problem:
            # These errors' texts hold no credential, and nothing of an object.
            why = str(member.problem or error).removeprefix(f"the cluster {member.name} is ")
            retried = None if member.problem else error
        else:
            why = message_for(error, self._parent, ())
            why = why if child is None or str(child) in why else f"{child}: {why}"
        self._by_member.setdefault(member.name, {})[child] = _Fault(shortened(f"Cluster {member.name}: {why}"), retried)

    def cured(self, member: Member, child: Name) -> None:
        self._by_member.get(member.name, {}).pop(child, None)

    def clear(self) -> None:
        self._by_member.clear()

    @contextmanager
    def caught(self, member: Member) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if not self.is_of(member, error):
                raise
            self.note(member, error)

    def check_none_to_retry(self) -> None:
        """Raise one error for all, unless each fault's end will wake the parent."""
        faults = self._by_member.items()
        errors = [(name, fault.error) for name, each in faults for fault in each.values() if fault.error is not None]
        if not errors:
            return
        if all(isinstance(error, Conflict | AlreadyExists) for _, error in errors):
            raise Conflict(listed(self.texts), code=409, reason="Conflict")
        for name, error in errors[:_MAX_LOGGED]:
            log.warning("The work in a member cluster failed", cluster=name, error=str(error))
        raise ShowableError(listed(self.texts))
