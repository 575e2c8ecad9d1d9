"""What one pass did about a parent's children, for the parent's status."""

from dataclasses import dataclass, field

from ctrlrt._objects.resource import Resource


@dataclass
class PassOutcome:
    """Filled in as the pass goes, so it is also true of a pass that raised."""

    #: The live object of each child that `ensure` or `create_once` returned, in that order. One may be terminating.
    children: list[Resource] = field(default_factory=list)
    #: Whether `prune()` was called, with every child made or on its way.
    complete: bool = False
    #: What else keeps the parent from being ready, as in "Job migrate is being recreated". These hold no field's value.
    waiting: list[str] = field(default_factory=list)
