"""What an exploration covered."""

from dataclasses import dataclass, field


@dataclass
class Exploration:
    """What `explore` tried and what it did not. Runs go by the names that `--explore-replay` takes."""

    ran: list[str] = field(default_factory=list)
    """The disturbances that struck and made no difference."""
    never_struck: list[str] = field(default_factory=list)
    """Those that were played, but whose moment did not come: the operator did not make that write again, say."""
    left_out: list[str] = field(default_factory=list)
    """Those for which the budget did not suffice."""
    seconds: float = 0
