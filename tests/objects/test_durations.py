from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from ctrlrt import Duration, Model, Quantity, Resource, WiringError, crd_for, format_duration, parse_duration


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


@pytest.mark.parametrize("default", ["5m", timedelta(minutes=5)])
def test_a_default_is_converted_to_seconds(default):
    class Spec(Model):
        plain: Duration = default
        bounded: Duration = Field(default=default, gt=0)
        optional: Duration | None = default
        several: list[Duration] = [default]

    class Job(Resource, api_version="example.com/v1"):
        spec: Spec = Spec()
        timeout: Duration = default

    for job in (Job(), Job.from_dict({"spec": {}})):
        assert (job.timeout, job.spec.plain, job.spec.bounded, job.spec.optional) == (300, 300, 300, 300)
        assert job.spec.several == [300]
        assert job.spec.to_dict() == {}
    fields = crd_for(Job)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    assert [field["default"] for field in fields.values()] == ["5m0s", "5m0s", "5m0s", ["5m0s"]]


def test_a_quantity_default_is_converted_too():
    class Volume(Model):
        size: Quantity = "1Gi"

    assert Volume().size + 0 == 2**30


def test_a_default_that_cannot_be_written_is_refused_with_its_path():
    class Job(Resource, api_version="example.com/v1"):
        timeout: Duration = "five minutes"

    with pytest.raises(WiringError, match=r"Job\.timeout cannot go in a CRD: its default"):
        crd_for(Job)
