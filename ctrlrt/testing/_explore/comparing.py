"""Learns from two undisturbed runs what varies, and finds how another run differs from them."""

from dataclasses import dataclass

from ctrlrt.testing._explore.observing import Record


@dataclass(frozen=True)
class Difference:
    """One way in which a run differs. It holds no Secret's value."""

    summary: str
    """Such as `ConfigMap a is missing`."""
    details: tuple[str, ...] = ()
    """The lines of a diff."""


class Baseline:
    """What two undisturbed runs have in common."""

    def __init__(self, first: Record, second: Record) -> None:
        self._first, self._second = first, second

    def differences(self, run: Record, *, same_history: bool = True) -> list[Difference]:
        """How `run` differs. It may create and delete less than the undisturbed runs did, but never more.

        Turn `same_history` off for a run of the last spec alone: then only end states and `observe` are compared.
        """
        raise NotImplementedError
