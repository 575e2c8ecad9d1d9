"""The schema of a `Decimal`, which is text on the wire, so that the server's own bounds do not apply."""

from collections.abc import Mapping
from decimal import Decimal

from ctrlrt._crds.bounds import OPERATORS, demand
from ctrlrt._crds.keywords import Inexpressible, Schema, check, limit_length, require

_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)"
_MAX_FRACTIONS = 200


def constrain_decimal(result: Schema, source: Schema, bounds: Mapping[str, object]) -> None:
    # With two digits of exponent and a limited length, a value is never too large or too small for a double.
    require(result, pattern=f"^{_PLAIN}([eE][+-]?[0-9]{{1,{2 if bounds else 5}}})?$")
    digits, places = source.get("max_digits"), source.get("decimal_places")
    if digits is not None or places is not None:
        require(result, pattern=_digits_pattern(digits, places))
    if "multiple_of" in source:
        require(result, pattern=_multiples_pattern(Decimal(str(source["multiple_of"]))))
    for name, bound in bounds.items():
        limit_length(result, 64)
        check(result, _bound_rule(name, Decimal(str(bound))), demand(name, bound))


def _bound_rule(name: str, bound: Decimal) -> str:
    """A CEL rule that compares doubles. If they are equal, the exact value may still be outside, so digits decide."""
    number = repr(float(bound))
    if name in ("gt", "lt") or not bound:
        return f"double(self) {OPERATORS[name]} {number}"
    digits = "".join(map(str, bound.as_tuple().digits)).rstrip("0")
    start = f"^[-+0.]*{'[.]?'.join(digits)}"
    if (name == "ge") == (bound > 0):
        inside = f"self.matches('{start}')"
    else:
        inside = f"self.matches('{start}[0.]*($|[eE])')"
        inside += f" || !self.matches('{start}')" if len(digits) <= 15 else ""
    return f"double(self) {OPERATORS[name][0]} {number} || double(self) == {number} && ({inside})"


def _digits_pattern(digits: int | None, places: int | None) -> str:
    """Plain numbers, and the exponents that Python writes for round numbers and for those below a millionth."""
    if digits is None:
        forms = [rf"[0-9]*(\.[0-9]{{0,{places}}}0*)?", r"[0-9]E\+[0-9]+"]
        forms += [rf"[0-9]\.[0-9]{{1,{power}}}E\+({'|'.join(map(str, range(power, 21)))})" for power in range(1, 10)]
    else:
        splits = range(digits + 1) if places is None else [min(places, digits)]
        forms = [_split(digits - after, after) for after in splits]
        forms += [rf"[1-9](\.[0-9]{{0,{power}}})?E\+{power}" for power in range(1, digits - (places or 0))]
    finest = min(limit for limit in (digits, places) if limit is not None)
    forms += [rf"[0-9](\.[0-9]{{0,{finest - power}}})?E-{power}" for power in range(7, finest + 1)]
    return f"^[+-]?({'|'.join(forms)})$"


def _split(before: int, after: int) -> str:
    if before:
        return rf"0*[0-9]{{0,{before}}}(\.[0-9]{{0,{after}}}0*)?"
    # pydantic counts a bare 0 as a whole digit.
    return rf"0*\.([0-9]{{0,{after - 1}}}[1-9]0*|0{{1,{after}}})"


def _multiples_pattern(step: Decimal) -> str:
    if not 0 < step <= 1 or 1 % step:
        raise Inexpressible("multiple_of of a Decimal must divide 1, as 0.25 does; check it in a validator")
    # Zeros after the point leave any digit free, so only the last places need a list.
    free = -step.adjusted() - 1 if step < 1 else 0
    scaled = step.scaleb(free)
    if 1 % scaled or 1 / scaled > _MAX_FRACTIONS:
        free, scaled = 0, step
    if 1 / scaled > _MAX_FRACTIONS:
        raise Inexpressible("multiple_of of a Decimal has too many digits; check it in a validator")
    endings = "|".join(f"{scaled * count:f}"[2:].rstrip("0") for count in range(int(1 / scaled)))
    return rf"^[+-]?[0-9]{{0,18}}(\.([0-9]{{0,{free}}}|[0-9]{{{free}}}({endings})0*))?$"
