"""What one pass did about a parent's children, for the parent's status."""

from dataclasses import dataclass, field

from ctrlrt._objects.resource import Resource


@dataclass
class PassOutcome:
    """Filled in as the pass goes, so it is also true of a pass that raised."""

    #: Each child as `ensure` or `create_once` last returned it, by its member cluster and UID. One may be terminating.
    children: dict[tuple[str, str], Resource] = field(default_factory=dict)
    #: Whether `prune()` was called, with every child made or on its way.
    complete: bool = False
    #: What else keeps the parent from being ready, as in "Job migrate is being recreated". These hold no field's value.
    waiting: list[str] = field(default_factory=list)
    #: For each member cluster whose children could not be seen to, its name and the reason.
    unavailable: list[str] = field(default_factory=list)
    #: The clusters that may hold children, and are no longer members.
    departed: list[str] = field(default_factory=list)
