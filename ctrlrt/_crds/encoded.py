"""The schemas of pydantic's `Base64Bytes`, `Base64Str` and their URL-safe forms."""

import re
import string

from ctrlrt._crds.formats import PATTERNS
from ctrlrt._crds.keywords import Schema, require

_LAST_DIGITS = {"base64": "+/", "base64url": "-_"}
_BYTE = "." * 8
# The bits of each lead byte, and of all but the last of the continuation bytes that it calls for.
_UNFINISHED = ("11......", "111....." + _BYTE, "1111...." + 2 * _BYTE)
_FINISHED = ("0.......", "110....." + _BYTE, "1110...." + 2 * _BYTE, "11110..." + 3 * _BYTE)
_NO_UTF8 = (
    *(start + other for start in _UNFINISHED for other in ("0", "11")),
    *(character + "10" for character in _FINISHED),
    # Overlong forms, surrogates, and what is beyond U+10FFFF.
    *("1100000", "11100000100", "111100001000", "11101101101"),
    *("11110100101", "111101001001", "11110101", "1111011", "11111"),
)


def require_base64(result: Schema, form: str, *, of_text: bool) -> None:
    """With `of_text`, the bytes must also be UTF-8: no sequence that it forbids may start at any of them."""
    last = _LAST_DIGITS[form]
    require(result, pattern=f"^({PATTERNS['byte'].replace('+/', re.escape(last))})$")
    if of_text:
        alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits + last
        anywhere = "|".join(_spelt(place * _BYTE + bits, alphabet) for place in range(3) for bits in _NO_UTF8)
        require(result, **{"not": {"pattern": f"^{_spelt('10', alphabet)}|^(....)*({anywhere})"}})


def _spelt(bits: str, alphabet: str) -> str:
    """The base64 digits that hold `bits`, where a dot is either bit. Padding and the end count as zeros."""
    digits = []
    for start in range(0, len(bits), 6):
        six = bits[start : start + 6]
        members = re.escape("".join(digit for n, digit in enumerate(alphabet) if re.match(six, f"{n:06b}")))
        digits.append(f"[{members}]" if "1" in six else f"([{members}=]|$)" if "0" in six else "(.|$)")
    return "".join(digits)
