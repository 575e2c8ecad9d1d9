"""The status that kstatus, Flux, Argo CD and `kubectl wait` can read."""

from ctrlrt._objects.meta import Condition
from ctrlrt._objects.model import Model


class ReadyStatus(Model):
    """What the controller last saw, and whether the object was ready then."""

    # The docstrings become descriptions in CRDs, so they speak to the cluster's users.

    observed_generation: int = -1
    """The generation that the conditions describe, or -1 until the object has been reconciled."""
    conditions: list[Condition] = []
    """Ready. While that is false, Reconciling if the controller keeps trying, or Stalled if it needs a change."""
