"""Rewrites the two constructs in which C's Lua differs from Karmada's and offers no hook. Line numbers are kept.

`a .. b` becomes `a .. __joint__ .. b`, so that prelude.lua can print numbers as Karmada does.
`{x, k = v}` becomes `__table__({x, [-1]="k",[-2] = v}, 1)`, so that order.lua learns the order of the keys.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

_TOKEN = re.compile(
    r"""(?P<comment> --\[(?P<c>=*)\[.*?\](?P=c)\] | --[^\r\n]* )
    | \[(?P<s>=*)\[.*?\](?P=s)\] | "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | \.\.\.? | == | \w+ | \S""",
    re.DOTALL | re.VERBOSE | re.ASCII,
)
_OPENERS = {"(", "[", "{", "do", "function", "if", "repeat"}
_CLOSERS = {")", "]", "}", "end", "until"}
_BEFORE_EXPRESSION = {"and", "elseif", "if", "in", "not", "or", "return", "until", "while"}
_END_OF_CALLEE = re.compile(r"""[\w)\]}"']\Z""")


@dataclass
class _Nesting:
    """An open bracket or block."""

    opener: str
    closing: str = ""
    """What takes the place of the `]` after a key, or follows a constructor that is a call's argument."""
    keyed: int = 0

    def next_field(self) -> tuple[str, str]:
        """What goes before and after the key of a constructor's next keyed field."""
        self.keyed += 1
        return f"[{1 - 2 * self.keyed}]=", f",[{-2 * self.keyed}]"


@lru_cache(maxsize=32)
def rewritten(script: str) -> bytes:
    """The script as the sandbox runs it. Syntax errors are left for Lua to report."""
    matches = [match for match in _TOKEN.finditer(script) if not match["comment"]]
    tokens = _rewrite([match[0] for match in matches])
    parts: list[str] = []
    end = 0
    for match, token in zip(matches, tokens, strict=True):
        parts += script[end : match.start()], token
        end = match.end()
    return "".join([*parts, script[end:]]).encode()


def _rewrite(tokens: list[str]) -> list[str]:
    result = tokens.copy()
    nestings = [_Nesting("")]
    for at, (before, token, after) in enumerate(zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)):
        inner = nestings[-1]
        starts_field = inner.opener == "{" and before in ("{", ",", ";")
        if token in _OPENERS:
            nestings.append(_Nesting(token))
        elif token in _CLOSERS and inner.opener:
            nestings.pop()

        if token == "..":
            result[at] = " .. __joint__ .. "
        elif token == "{":
            result[at] = " __table__({"
            if before not in _BEFORE_EXPRESSION and _END_OF_CALLEE.match(before[-1:]):
                result[at - 1] += "("  # Lua refuses a call whose parenthesis is on a later line.
                nestings[-1].closing = ")"
        elif token == "}" and inner.opener == "{":
            # A statement that begins with a parenthesis must not turn into a call of the table.
            result[at] = f"}}, {inner.keyed})" + (inner.closing or (";" if after == "(" else ""))
        elif token == "[" and starts_field:
            result[at], nestings[-1].closing = inner.next_field()
        elif token == "]" and inner.opener == "[":
            result[at] = inner.closing or token
        elif starts_field and after == "=" and token.isidentifier():
            result[at] = f'"{token}"'.join(inner.next_field())
    return result
