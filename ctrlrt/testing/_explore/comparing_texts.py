"""Generalises two texts that differ into a pattern: the parts they share, with gaps where they vary."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

VARIES = "(varies)"

_IP = r"\d{1,3}(?:\.\d{1,3}){3}|(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}"
# Two samples of these often share a part by chance, such as a subnet or a DER header, so each is one token.
_WHOLE = (
    r"(?<=-----\n)[A-Za-z0-9+/=\n]+(?=\n-----END)",
    r"eyJ[\w-]+\.[\w-]+\.[\w-]*",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"(?=[a-z0-9+/]{0,40}[A-Z])[A-Za-z0-9+/]{40,}=*",
    rf"(?:{_IP})(?!\w)",
    r"\d+\.\d+",
)
_TOKEN = re.compile("|".join([*_WHOLE, r"[^\W_]+", r"."]), re.DOTALL)
# Random texts share shorter runs of whole tokens by chance.
_SHORTEST_AT_AN_END = 3
_SHORTEST_INSIDE = 5


class Pattern:
    """`literals` has one item more than `gaps`, which has what the two samples had between them."""

    def __init__(self, literals: list[str], gaps: list[tuple[str, str]]) -> None:
        self.literals, self.gaps = literals, gaps
        pieces = [f"({_filling(gap)}){re.escape(after)}" for gap, after in zip(gaps, literals[1:], strict=True)]
        # Atomic groups keep a mismatch from trying every way to fill the gaps.
        atomic = "".join(f"(?>{piece})" for piece in pieces[:-1])
        self._regex = re.compile(re.escape(literals[0]) + atomic + "".join(pieces[-1:]))

    def match(self, text: str) -> tuple[str, ...] | None:
        """What `text` has in the gaps, or None if it does not fit."""
        match = self._regex.fullmatch(text)
        return match.groups() if match else None

    def __str__(self) -> str:
        return VARIES.join(self.literals)


@lru_cache(maxsize=1024)
def pattern_of(first: str, second: str) -> Pattern:
    one, other = tokens(first), tokens(second)
    literals, gaps, position, other_position = [""], [], 0, 0
    # The last block is an empty one at the ends, which closes the last gap.
    for start, other_start, size in SequenceMatcher(None, one, other).get_matching_blocks():
        shared = "".join(one[start : start + size])
        at_start = start == other_start == 0
        at_end = (start + size, other_start + size) == (len(one), len(other))
        if len(shared) < (_SHORTEST_AT_AN_END if at_start or at_end else _SHORTEST_INSIDE) and size:
            continue
        gap = "".join(one[position:start]), "".join(other[other_position:other_start])
        if any(gap):
            gaps.append(gap)
            literals.append("")
        literals[-1] += shared
        position, other_position = start + size, other_start + size
    return Pattern(literals, gaps)


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text)


def _filling(gap: tuple[str, str]) -> str:
    """A gap may be empty, or span lines, only if a sample's did."""
    if all(re.fullmatch(_IP, sample) for sample in gap):
        return _IP
    character = r"[\s\S]" if any("\n" in sample for sample in gap) else "."
    return character + ("+?" if all(gap) else "*?")
