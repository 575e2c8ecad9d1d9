"""What an exploration covered."""

from collections import Counter
from dataclasses import dataclass, field

_MOST_NAMED = 5


@dataclass
class Exploration:
    """What `explore` tried and what it did not. Runs go by the names that `--explore-replay` takes."""

    ran: list[str] = field(default_factory=list)
    """The disturbances that struck and made no difference."""
    never_struck: dict[str, str] = field(default_factory=dict)
    """Those that were played but tested nothing, each with the reason."""
    left_out: list[str] = field(default_factory=list)
    """Those for which the budget did not suffice."""
    seconds: float = 0

    def __str__(self) -> str:
        lines = [f"{_runs(self.ran)} made no difference, in {self.seconds:.0f} s{_by_sort(self.ran)}"]
        if self.left_out:
            lines.append(f"The budget left out {_runs(self.left_out)}{_by_sort(self.left_out)}")
        lines += [f"{name} never struck: {why}" for name, why in list(self.never_struck.items())[:_MOST_NAMED]]
        if len(self.never_struck) > _MOST_NAMED:
            lines.append(f"{len(self.never_struck) - _MOST_NAMED} more never struck")
        return "\n".join(lines)


def _runs(names: list[str]) -> str:
    return f"{len(names)} disturbed run{'' if len(names) == 1 else 's'}"


def _by_sort(names: list[str]) -> str:
    counts = Counter(name.partition(":")[0] for name in names)
    return f" ({', '.join(f'{sort} {count}' for sort, count in sorted(counts.items()))})" if names else ""
