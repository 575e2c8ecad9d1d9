"""Rewrites Fleet's `${ }` templates as helm's `{{ }}`, keeping Fleet's functions and its errors for missing keys."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ctrlrt_fleet.bundle.errors import RenderError
from ctrlrt_fleet.bundle.render.functions import ALLOWED
from ctrlrt_fleet.bundle.render.programs import MIB

PARSE_FAILURE = "failed to parse helm values template: "
MAX_TEMPLATE_SIZE = 4 * MIB  # Helm refuses files of 5 MiB.

_COMMENT_START = re.compile(r"(-[ \t\r\n])?/\*")
_COMMENT_END = re.compile(r"\*/([ \t\r\n]-)?}")
_TOKEN = re.compile(
    r"""
      (?P<space>[ \t\r\n]+-(?=})|[ \t\r\n]+|(?<=\$\{)-[ \t\r\n]+)
    | (?P<literal>"(?:[^"\\\n]|\\.)*+"|`[^`]*`|'(?:[^'\\\n]|\\.)*+'|\.?[0-9](?:[eEpP][-+]|[\w.])*+)
    | (?P<chain>(?:\$\w*|\.(?![0-9])\w+)(?:\.(?![0-9])\w+)*+)
    | (?P<word>\w+)
    | (?P<sign>[^"`'}])
    """,
    re.VERBOSE,
)
_BEFORE_COMMAND = frozenset({"", "(", "|", "=", "if", "range", "with"})
_AFTER_COMMAND = frozenset({"", ")", "|"})
_SUBJECT = "$ctrlrt_subject"


class _Token(NamedTuple):
    kind: str
    text: str


def translate(template: str) -> str:
    pieces, size = [], 0
    for piece in _pieces(template):
        pieces.append(piece)
        size = _within_limit(size + len(piece))
    return "".join(pieces)


def _pieces(template: str) -> Iterator[str]:
    position = 0
    while (start := template.find("${", position)) >= 0:
        yield _text(template[position:start])
        if comment := _COMMENT_START.match(template, start + 2):
            position = _after_comment(template, comment.end())
            yield "{{" + template[start + 2 : position] + "}"
        else:
            tokens, position = _tokens(template, start + 2)
            yield "{{" + _action(tokens) + "}}"
    yield _text(template[position:])


def _text(text: str) -> str:
    """Keep helm from taking a brace for the start of an action."""
    return re.sub(r"\{(?=\{|\Z)", '{{"{"}}', text)


def _after_comment(template: str, position: int) -> int:
    if (end := template.find("*/", position)) < 0:
        raise RenderError(f"{PARSE_FAILURE}unclosed comment")
    if (closing := _COMMENT_END.match(template, end)) is None:
        raise RenderError(f"{PARSE_FAILURE}comment ends before closing delimiter")
    return closing.end()


def _tokens(template: str, position: int) -> tuple[list[_Token], int]:
    """The tokens of an action, and where it ends."""
    tokens = []
    while found := _TOKEN.match(template, position):
        tokens.append(_Token(found.lastgroup or "", found[0]))
        position = found.end()
    if position == len(template):
        raise RenderError(f"{PARSE_FAILURE}unclosed action")
    if template[position] != "}":
        raise RenderError(f"{PARSE_FAILURE}unterminated quoted string")
    return tokens, position + 1


def _action(tokens: list[_Token]) -> str:
    output: list[str] = []
    opened: list[tuple[int, str]] = []  # For each open parenthesis: its place in `output`, and the token before it.
    closed = None
    previous, size = "", 0
    for index, (kind, text) in enumerate(tokens):
        piece = text
        if kind == "word":
            piece = _function(text)
        elif kind == "chain" and "." in text and not _follows_function(tokens, index):
            group = closed if text.startswith(".") and tokens[index - 1].text == ")" else None
            if not _is_call(group[1] if group else previous, tokens[index + 1 : index + 3]):
                piece = _checked(text) if group is None else _checked_group(output, group[0], text)
        elif text == "(":
            opened.append((len(output), previous))
        elif text == ")":
            closed = opened.pop() if opened else None
        output.append(piece)
        size = _within_limit(size + len(piece))
        previous = previous if kind == "space" else text
    return "".join(output)


def _function(name: str) -> str:
    if name not in ALLOWED:
        raise RenderError(f'{PARSE_FAILURE}function "{name[:100]}" not defined')
    return "mustFromJson" if name == "fromJson" else name  # Helm's own takes only maps.


def _follows_function(tokens: list[_Token], index: int) -> bool:
    """As in `now.Year`."""
    return index > 0 and tokens[index - 1].kind == "word" and tokens[index - 1].text not in _BEFORE_COMMAND


def _is_call(previous: str, following: list[_Token]) -> bool:
    """Whether a chain between these tokens gets arguments, and so ends in a method."""
    after = next((token.text for token in following if token.kind != "space"), "")
    return previous == "|" or (previous in _BEFORE_COMMAND and after not in _AFTER_COMMAND)


def _checked(chain: str) -> str:
    """An expression with the chain's value, which fails where Go's `missingkey=error` would."""
    subject, *keys = chain.split(".")
    checks, size = [], 0
    for key in keys:
        checks.append(_check(subject or ".", key))
        size = _within_limit(size + len(checks[-1]))
        subject = f"{subject}.{key}"
    return f"(and {' '.join(checks)} {chain})"


def _checked_group(output: list[str], start: int, chain: str) -> str:
    """For `(pipeline).key`, whose pipeline is already in `output` and must be evaluated only once."""
    output[start] = f"(and (list ({_SUBJECT} := ("
    return f")) {_checked(_SUBJECT + chain)})"


def _check(subject: str, key: str) -> str:
    # `hasKey` takes only one type of map. Others, such as the one from `split`, go through JSON.
    return (
        f'(or (and (typeIs "map[string]interface {{}}" {subject}) (hasKey {subject} "{key}"))'
        f' (not (has (kindOf {subject}) (list "map" "invalid")))'
        f' (hasKey (mustFromJson (toJson {subject})) "{key}")'
        f' (fail `map has no entry for key "{key}"`))'
    )


def _within_limit(size: int) -> int:
    if size > MAX_TEMPLATE_SIZE:
        raise RenderError(f"{PARSE_FAILURE}with its checks, it is larger than {MAX_TEMPLATE_SIZE // MIB} MiB")
    return size
