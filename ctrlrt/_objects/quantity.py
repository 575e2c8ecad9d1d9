"""Kubernetes' fixed-point amounts, such as `100m` and `1.5Gi`."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from functools import total_ordering
from typing import Any, Literal

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import core_schema

MAX_LENGTH = 1000
MAX_EXPONENT = 1000

_Notation = Literal["decimal", "binary", "exponent"]
_Number = int | float | Decimal

_NANOS = 10**9
_MAX_BINARY_NANOS = (2**63 - 1) * _NANOS
_POWERS_OF_10 = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIXES = {power: suffix for suffix, power in _POWERS_OF_10.items()}
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SYNTAX = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*+)\.?([0-9]*+)(?:[eE]([+-]?[0-9]+)|([KMGTPE]i)|([numkMGTPE]?))")

# controller-gen's pattern also takes exponents such as `1e1.5`, which neither Go nor this module can read.
_SCHEMA_PATTERN = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]{1,3}|1000))?$"


@total_ordering
class Quantity:
    """An immutable amount, compared by value: `Quantity("1Ki") == Quantity("1024")`.

    `str()` gives back the text it was made from; results of arithmetic print as Go prints them.
    As on the server, anything finer than `1n` is rounded away from zero. Raises `ValueError` for a malformed amount.
    """

    __slots__ = ("_nanos", "_notation", "_text")

    def __init__(self, value: "str | int | float | Decimal | Quantity") -> None:
        if not isinstance(value, str | _Number | Quantity):
            raise ValueError(f"a quantity is a string or a number, not {type(value).__name__}")
        self._text = str(value)
        self._nanos, self._notation = _parse(self._text)

    @property
    def value(self) -> Decimal:
        """The exact amount."""
        digits, power = _factor_out(self._nanos, 10, at_most=9)
        return Decimal(f"{digits}e{power - 9}")

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Quantity({self._text!r})"

    def __int__(self) -> int:
        """Rounded away from zero, like Go's `Value`."""
        return _round_away(Fraction(self._nanos, _NANOS))

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return self._nanos != 0

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Quantity):
            return self._nanos == other._nanos
        return self.value == _as_written(other) if isinstance(other, _Number) else NotImplemented

    def __lt__(self, other: "Quantity | _Number") -> bool:
        if isinstance(other, Quantity):
            return self._nanos < other._nanos
        return self.value < _as_written(other) if isinstance(other, _Number) else NotImplemented

    def __neg__(self) -> "Quantity":
        return _computed(-self._nanos, self._notation)

    def __add__(self, other: "Quantity | _Number") -> "Quantity":
        if isinstance(other, _Number):
            other = Quantity(other)
        if not isinstance(other, Quantity):
            return NotImplemented
        return _computed(self._nanos + other._nanos, self._notation if self else other._notation)

    def __sub__(self, other: "Quantity | _Number") -> "Quantity":
        return self + -other if isinstance(other, Quantity | _Number) else NotImplemented

    def __rsub__(self, other: _Number) -> "Quantity":
        return -self + other

    def __mul__(self, factor: _Number) -> "Quantity":
        if not isinstance(factor, _Number):
            return NotImplemented
        Quantity(factor)  # refuses nan, infinity and huge exponents
        return _computed(_round_away(self._nanos * Fraction(str(factor))), self._notation)

    __radd__ = __add__
    __rmul__ = __mul__

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        as_text = core_schema.plain_serializer_function_ser_schema(_serialize, return_schema=core_schema.str_schema())
        return core_schema.no_info_plain_validator_function(cls, serialization=as_text)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "format": "quantity",
            "maxLength": MAX_LENGTH,
            "pattern": _SCHEMA_PATTERN,
            "x-kubernetes-int-or-string": True,
        }


def _as_written(number: _Number) -> int | Decimal:
    """The float 0.1 is slightly more than a tenth, but whoever compares it with `100m` means a tenth."""
    return Decimal(str(number)) if isinstance(number, float) else number


def _serialize(value: Any) -> str:
    """Editing a map in place skips validation, so `value` may still be a plain string or number."""
    return str(value if isinstance(value, Quantity) else Quantity(value))


def _parse(text: str) -> tuple[int, _Notation]:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a quantity has at most {MAX_LENGTH} characters")
    match = _SYNTAX.fullmatch(text)
    if match is None:
        raise ValueError("a quantity is a number with an optional suffix, such as 2, 100m, 1.5Gi or 1e3")
    sign, whole, fraction, exponent, binary, decimal = match.groups()
    digits, power = int(whole + fraction), 9 - len(fraction)
    notation: _Notation
    if binary:
        nanos = min(_scale(digits * 1024 ** _BINARY_SUFFIXES.index(binary), power), _MAX_BINARY_NANOS)
        notation = "decimal" if 0 < nanos < _NANOS else "binary"
    elif exponent:
        if abs(int(exponent)) > MAX_EXPONENT:
            raise ValueError(f"a quantity's exponent is between -{MAX_EXPONENT} and {MAX_EXPONENT}")
        nanos, notation = _scale(digits, power + int(exponent)), "exponent"
    else:
        nanos, notation = _scale(digits, power + _POWERS_OF_10[decimal]), "decimal"
    return -nanos if sign == "-" else nanos, notation


def _scale(digits: int, power: int) -> int:
    factor: int = 10 ** abs(power)
    return digits * factor if power >= 0 else -(-digits // factor)


def _round_away(amount: Fraction) -> int:
    return math.ceil(amount) if amount > 0 else math.floor(amount)


def _computed(nanos: int, notation: _Notation) -> Quantity:
    quantity = object.__new__(Quantity)
    quantity._nanos, quantity._notation, quantity._text = nanos, notation, _canonical(nanos, notation)
    return quantity


def _canonical(nanos: int, notation: _Notation) -> str:
    """No fraction, and the largest suffix that loses nothing."""
    if nanos == 0:
        return "0"
    if notation == "binary" and nanos % _NANOS == 0 and 1024 * _NANOS <= abs(nanos) <= _MAX_BINARY_NANOS:
        digits, power = _factor_out(nanos // _NANOS, 1024)
        return f"{digits}{_BINARY_SUFFIXES[power]}"
    digits, thousands = _factor_out(nanos, 1000)
    power = 3 * thousands - 9
    if power and (notation == "exponent" or power not in _DECIMAL_SUFFIXES):
        return f"{digits}e{power}"
    return f"{digits}{_DECIMAL_SUFFIXES[power]}"


def _factor_out(number: int, base: int, at_most: float = math.inf) -> tuple[int, int]:
    times = 0
    while times < at_most and number % base == 0:
        number, times = number // base, times + 1
    return number, times
