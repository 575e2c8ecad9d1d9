"""How replicas share the work."""

import re
from dataclasses import dataclass

from ctrlrt.errors import ConfigError

MAX_SHARDS = 1024
MAX_SECONDS = 86400

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAMESPACE = re.compile(_LABEL)
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


@dataclass(frozen=True, kw_only=True)
class LeaderElection:
    """One replica works at a time or, with `shards`, each works on its share of the keys. Times are in seconds."""

    id: str
    """The name of the Lease, or the start of the Leases' names. Replicas with the same id and namespace cooperate."""
    namespace: str = ""
    """Where the Leases are. By default in the pod's namespace and in the kubeconfig context's, if there are both."""
    lease_duration: float = 15
    """How long others wait after the last renewal that they saw. Rounded up to whole seconds."""
    renew_deadline: float = 10
    """How long a holder may work after sending a renewal that succeeded."""
    retry_period: float = 2
    """The time between renewals, and between attempts after a failure."""
    shards: int | None = None

    def __post_init__(self) -> None:
        if self.shards is not None and (type(self.shards) is not int or not 1 <= self.shards <= MAX_SHARDS):
            raise ConfigError(
                f"the number of shards must be a whole number from 1 to {MAX_SHARDS}, not {self.shards!r}"
            )
        if not self.id:
            raise ConfigError("leader election and sharding need a name for their Leases; pass --leader-election-id")
        # With shards, the id is also the value of a label.
        _check_name("id", self.id, _NAME, "'-' and '.'", 63 if self.shards else 253)
        if self.namespace != "":
            _check_name("namespace", self.namespace, _NAMESPACE, "'-'", 63)
        self._check_timings()

    def _check_timings(self) -> None:
        lease, deadline, retry = self.lease_duration, self.renew_deadline, self.retry_period
        for name, seconds in (("lease duration", lease), ("renew deadline", deadline), ("retry period", retry)):
            if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= MAX_SECONDS:
                raise ConfigError(
                    f"the {name} must be a number of seconds above 0 and up to {MAX_SECONDS}, not {seconds!r}"
                )
        if lease <= deadline:
            raise ConfigError(f"the lease duration ({lease:g} s) must be over the renew deadline ({deadline:g} s)")
        if deadline <= 1.2 * retry:
            raise ConfigError(
                f"the renew deadline ({deadline:g} s) must be over 1.2 times the retry period ({retry:g} s)"
            )


def _check_name(what: str, value: object, pattern: re.Pattern[str], marks: str, limit: int) -> None:
    if not (isinstance(value, str) and len(value) <= limit and pattern.fullmatch(value)):
        raise ConfigError(
            f"the leader election {what} {value!r:.80} is not valid: use at most {limit} lower-case letters and "
            f"digits, with {marks} only between them"
        )
