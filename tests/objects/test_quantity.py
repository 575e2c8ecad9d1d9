import math
import random
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlrt import Model, Quantity

FACTORS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)},
    "e3": 1000,
    "E-2": Fraction(1, 100),
    "e+6": 10**6,
}
numbers = st.from_regex(r"[+-]?([0-9]{1,3}(\.[0-9]{0,12})?|\.[0-9]{1,12})", fullmatch=True)
quantities = st.builds(lambda number, suffix: Quantity(number + suffix), numbers, st.sampled_from(list(FACTORS)))


@given(numbers, st.sampled_from(list(FACTORS)))
def test_the_value_is_exact_down_to_a_nano_and_then_rounded_away_from_zero(number, suffix):
    nanos = Fraction(Decimal(number)) * FACTORS[suffix] * 10**9
    quantity = Quantity(number + suffix)
    assert Fraction(quantity.value) * 10**9 == (math.ceil(nanos) if nanos > 0 else math.floor(nanos))
    assert str(quantity) == number + suffix


@given(st.text() | st.text("0123456789.+-eEinumkKMG _") | st.floats() | st.integers() | st.decimals())
def test_anything_is_refused_or_survives_printing(value):
    try:
        quantity = Quantity(value)
    except ValueError as error:
        assert "a quantity" in str(error)
    else:
        assert Quantity(str(quantity)) == quantity


@pytest.mark.parametrize(
    "value", ["", ".", "Gi", "1 Gi", "1K", "1gi", "1e", "1\n", "1_0", "\u0661", "1e9999999999", "9" * 5000, True, None]
)
def test_refused(value):
    with pytest.raises(ValueError, match="a quantity"):
        Quantity(value)


@given(quantities, quantities)
def test_arithmetic_and_order_are_exact(a, b):
    assert Fraction(Quantity(str(a + b)).value) == Fraction(a.value) + Fraction(b.value)
    assert a + b - b == a
    assert a * 3 == a + a + a
    assert (a < b) == (a.value < b.value)


def test_comparing_and_converting():
    assert {Quantity("1Ki"), Quantity("1024"), Quantity("1.024k"), 1024} == {1024}
    assert repr(sum([Quantity("1Gi"), Quantity("512Mi")])) == "Quantity('1536Mi')"
    assert str(1 - Quantity("250m") * 0.5) == "875m"
    assert (int(Quantity("1001m")), float(Quantity("1500m")), bool(Quantity("0Gi"))) == (2, 1.5, False)
    assert Quantity("9Ei") == 2**63 - 1
    assert Quantity("1") != "1"


def test_a_float_counts_as_the_number_that_was_written():
    assert Quantity("100m") == 0.1
    assert Quantity("100m") >= 0.1
    assert not Quantity("300m") > 0.3
    assert Quantity("1E") < math.inf


def test_a_model_keeps_the_text_and_accepts_numbers():
    class Limits(Model):
        limits: dict[str, Quantity]

    model = Limits(limits={"memory": "1.5Gi", "cpu": 2})
    model.limits["pods"] = 3
    assert model.to_dict() == {"limits": {"memory": "1.5Gi", "cpu": "2", "pods": "3"}}


def test_results_print_as_the_server_prints_them(control_plane, namespace):
    chance = random.Random(0)
    texts = [
        chance.choice(["1", "1.5", "0.001", "1000", "1024", "12.345678912", "0"]) + suffix
        for suffix in chance.choices([suffix for suffix in FACTORS if suffix not in ("E", "P")], k=150)
    ]
    hard = {f"example.com/r{index}": text for index, text in enumerate(texts)}
    claim = {"type": "example.com/x", "max": hard}
    body = {"metadata": {"name": "l"}, "spec": {"limits": [claim]}}
    stored = control_plane.request("POST", f"/api/v1/namespaces/{namespace}/limitranges", body)["spec"]["limits"][0]
    # The server rounds a limit up to thousandths, and keeps some spellings as they came.
    exact = {text: stored["max"][name] for name, text in hard.items() if Quantity(text).value * 1000 % 1 == 0}
    rewritten = {text: theirs for text, theirs in exact.items() if theirs != text}
    assert len(rewritten) > 30
    assert {text: str(Quantity(text) * 1) for text in rewritten} == rewritten
