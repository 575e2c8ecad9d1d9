"""Users' patterns in Go's dialect, such that Go matches no text that pydantic would not."""

import re

from ctrlrt._crds.keywords import Inexpressible, Schema, require

SPACE = "\\t-\\r\\x1c-\\x20\\x85\\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
# Go's classes hold only ASCII. That is on the safe side until one is negated.
_UNICODE = {"d": r"\p{Nd}", "s": SPACE, "w": "\\p{L}\\p{M}\\p{N}\\p{Pc}\u200c\u200d\u24b6-\u24e9\U0001f130-\U0001f189"}
_ESCAPE = r"\\(?:[pPxu]\{[^}]*\}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_MEMBER = re.compile(rf"{_ESCAPE}|\[:\^?[a-z]+:\]|.", re.DOTALL)
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[\^?\]?(?:\\.|\[:\^?[a-z]+:\]|[^]\\])*\]|\(\?(?:P?<\w+>|[a-zA-Z-]*[:)]|.)|\{{\d*,?\d*\}}\+?|[*+?]\+|.",
    re.DOTALL,
)
_NOT_IN_GO = re.compile(r"\\[1-9<>N]|\(\?(?![imsU-]*[:)]|P?<\w).*|[*+?{].*\+|\{(\d*,)?0*(?!1000\D)[1-9]\d{3,}.*")
_MORE_THAN_A_CLASS = re.compile(r"[^[^](&&|--|~~)[^]]")


def require_pattern(schema: Schema, pattern: str) -> None:
    """Raises `Inexpressible` if Go has no such pattern."""
    tokens = _TOKEN.findall(pattern)
    for token in tokens:
        if _NOT_IN_GO.fullmatch(token) or (token[0] == "[" and _MORE_THAN_A_CLASS.search(token)):
            raise Inexpressible(f"Go's regular expressions lack the {token} of its pattern; check that in a validator")
    require(schema, pattern="".join(_class(token) if token[0] == "[" else _token(token) for token in tokens))
    if {r"\b", r"\B"} & set(tokens):
        # Go would find the end of a word at any other letter.
        require(schema, pattern=r"^[\x00-\x7f]*$")


def _token(token: str) -> str:
    if token in (r"\D", r"\S", r"\W"):
        return f"[^{_UNICODE[token[1].lower()]}]"
    if token[:2] in (r"\u", r"\U"):
        return rf"\x{{{token[2:].strip('{}')}}}"
    if token.startswith("(?<"):
        return f"(?P{token[2:]}"
    if token.startswith("{,"):
        return f"{{0{token[1:]}"
    return r"\z" if token == r"\Z" else token


def _class(token: str) -> str:
    negated = token.startswith("[^")
    members = _MEMBER.findall(token[1 + negated : -1])
    complements = [member for member in members if member in (r"\D", r"\S", r"\W")]
    if not (negated or complements):
        return f"[{''.join(map(_token, members))}]"
    kept = [member for member in members if negated or member not in complements]
    body = "".join(_wide(member) for member in kept)
    if negated:
        return f"[^{body}]"
    return f"(?:{'|'.join([*map(_token, complements), *([f'[{body}]'] if body else [])])})"


def _wide(member: str) -> str:
    if member in (r"\d", r"\s", r"\w"):
        return _UNICODE[member[1]]
    if member in (r"\D", r"\S", r"\W"):
        return member
    return r"\^" if member == "^" else _token(member)
