import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlrt import Duration, Model, format_duration, parse_duration


class Settings(Model):
    period: Duration


@pytest.mark.parametrize(
    ("text", "seconds", "printed"),
    [
        ("0", 0, "0s"),
        ("-0", 0, "0s"),
        ("1ns", 1e-9, "1ns"),
        ("1.5us", 1.5e-6, "1.5µs"),
        ("2\N{GREEK SMALL LETTER MU}s", 2e-6, "2µs"),
        ("100ms", 0.1, "100ms"),
        (".5s", 0.5, "500ms"),
        ("+5.s", 5, "5s"),
        ("90s", 90, "1m30s"),
        ("-1.5h", -5400, "-1h30m0s"),
        ("1s1h1ms", 3601.001, "1h0m1.001s"),
        ("0.3333333333333333333h", 1199.999999999, "19m59.999999999s"),
        ("2562047h", 2562047 * 3600, "2562047h0m0s"),
    ],
)
def test_reading_and_printing(text, seconds, printed):
    assert parse_duration(text) == seconds
    assert format_duration(seconds) == printed


@pytest.mark.parametrize("text", ["", "5", "s", ".s", "1d", "1 s", "1s\n", "1h-1m", "\u0661s", "2562048h", "1s" * 9999])
def test_refused(text):
    with pytest.raises(ValueError, match="a duration"):
        parse_duration(text)


@given(st.integers(-(10**15), 10**15))
def test_printing_loses_no_nanosecond(nanos):
    assert parse_duration(format_duration(nanos / 10**9)) == nanos / 10**9


@given(st.text() | st.text("0123456789.+-hmsnue") | st.floats() | st.integers() | st.booleans() | st.none())
def test_any_setting_is_refused_or_survives_printing(value):
    try:
        settings = Settings(period=value)
    except ValueError as error:
        assert "a duration" in str(error)
    else:
        assert parse_duration(settings.to_dict()["period"]) == pytest.approx(settings.period, abs=1e-9)


@pytest.mark.parametrize("value", ["1m30s", "90", 90, 90.0])
def test_a_model_holds_seconds_and_writes_text(value):
    assert Settings(period=value).period == 90
    assert Settings(period=value).to_dict() == {"period": "1m30s"}
