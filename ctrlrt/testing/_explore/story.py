"""Tells a failed run as a story: the steps, the disturbance, the differences and how to replay it."""

import shlex
from collections.abc import Sequence

from ctrlrt.testing._explore.comparing import Difference

_MOST_DIFFERENCES = 8
_MOST_DETAILS = 30


def tell(run: str, steps: Sequence[str], disturbance: str, differences: Sequence[Difference]) -> str:
    """`run` is the name that replays it, `steps` are names, and `disturbance` is a sentence."""
    lines = [
        f"The run {run} ended differently from the undisturbed runs.",
        f"Steps: {', '.join(steps)}",
        f"Disturbance: {disturbance}",
        "Differences (- undisturbed, + this run):",
    ]
    for difference in differences[:_MOST_DIFFERENCES]:
        lines.append(f"  {difference.summary}")
        lines += (f"    {line}" for line in _at_most(_MOST_DETAILS, difference.details))
    if len(differences) > _MOST_DIFFERENCES:
        lines.append(f"  ... and {len(differences) - _MOST_DIFFERENCES} more differences")
    return "\n".join([*lines, f"Replay it with: --explore-replay={shlex.quote(run)}"])


def _at_most(count: int, lines: Sequence[str]) -> Sequence[str]:
    return lines if len(lines) <= count else [*lines[:count], f"... and {len(lines) - count} more lines"]
