"""Scalars and keys as go-yaml v2 resolves them, which is neither YAML 1.1 nor 1.2."""

import base64
import math
import re
import struct
from decimal import Decimal

from ctrlrt.errors import YamlError

Scalar = str | int | float | bool | None

CORE_TAG = "tag:yaml.org,2002:"


def _spellings(words: str, value: Scalar) -> dict[str, Scalar]:
    return {form: value for word in words.split() for form in (word, word.lower(), word.upper())}


_WORDS: dict[str, Scalar] = {
    "": None,
    **_spellings("Y Yes On True", True),
    **_spellings("N No Off False", False),
    **_spellings("~ Null", None),
    **_spellings(".NaN", math.nan),
    **_spellings(".Inf +.Inf", math.inf),
    **_spellings("-.Inf", -math.inf),
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"([-+]?)(?:0x([0-9a-f]+)|0o?([0-7]+)|0b([01]+)|(0|[1-9][0-9]{0,19}))", re.IGNORECASE)
_INTEGER_BASES = {2: 16, 3: 8, 4: 2, 5: 10}  # By the group that matched.
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TIMESTAMP = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}([Tt ].*)?")
_TYPES_OF_TAG: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
}


def resolve_plain(text: str) -> Scalar:
    """The value of a scalar with no quotes and no tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or text.startswith("._"):
        return text
    digits = text.replace("_", "")
    if (integer := _integer(digits)) is not None:
        return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return text


def _integer(digits: str) -> int | None:
    match = _INTEGER.fullmatch(digits)
    if not match or not match.lastindex:
        return None
    value = int(match[1] + match[match.lastindex], _INTEGER_BASES[match.lastindex])
    return value if -(2**63) <= value < 2**64 else None


def resolve_tagged(tag: str, text: str) -> Scalar:
    """The value of a scalar with a tag. A tag that go-yaml does not know leaves a string."""
    name = tag.removeprefix(CORE_TAG)
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise YamlError("a !!binary value is not base64") from None
    if name == "timestamp" and not _TIMESTAMP.fullmatch(text):
        raise YamlError("a value does not fit its tag !!timestamp")
    if name not in _TYPES_OF_TAG:
        return text
    value = resolve_plain(text)
    if type(value) not in _TYPES_OF_TAG[name]:
        raise YamlError(f"a value does not fit its tag !!{name}")
    return value


def json_number(number: float) -> int | float:
    """Whole numbers are sent as integers, since the server refuses `2.0` for a count."""
    if not math.isfinite(number):
        raise YamlError("JSON has no infinite or undefined numbers")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def json_key(key: object) -> str:
    """A resolved key, printed as Go prints it."""
    if isinstance(key, str):
        return key
    if isinstance(key, int):
        return str(key).lower()
    if isinstance(key, float):
        return _float_key(key)
    raise YamlError("a key is null, a map or a list (is a template left unrendered?)")


def _float_key(number: float) -> str:
    """The fewest digits that identify the number in single precision, in Go's `g` format."""
    single = _single(number)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    candidates = (f"{single:.{digits}e}" for digits in range(9))
    shortest = next(text for text in candidates if _single(float(text)) == single)
    exponent = int(shortest.partition("e")[2])
    return f"{Decimal(shortest):f}" if -4 <= exponent < 6 else shortest


def _single(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
