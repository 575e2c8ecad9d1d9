"""On the real server: a generated CRD refuses a value or the model reads it, and takes what the model writes."""

import base64
import enum
import ipaddress
import itertools
import random
import re
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from pydantic import AfterValidator, Field, StringConstraints, create_model

from ctrlrt import ApiError, CelRule, DecodeError, Duration, Model, Quantity, Resource, crd_for
from ctrlrt._crds.encoded import require_base64
from ctrlrt._crds.validation import fits
from ctrlrt.api.core.v1 import Container, ContainerPort, EnvVar, PodTemplateSpec
from ctrlrt.api.meta.v1 import Time

GROUP = "values.crds.example"
NUMBERS = itertools.count()


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 3


class Colour(enum.Enum):
    RED = "red"


class Ratio(enum.Enum):
    WHOLE = 1.0
    MORE = 2.5


NAME_EMAIL = {"type": "string", "format": "name-email"}


def name_and_address(text):
    if not re.fullmatch(r"[^<>@ ]+@[^<>@ ]+|[^,<>@]*<[^<>@ ]+@[^<>@ ]+>", text):
        raise ValueError("not an address")
    return text


def limited(annotation, **constraints):
    return Annotated[annotation, Field(**constraints)]


# Each type with values that must be accepted, and then with awkward ones.
CASES = {
    "duration": (Duration, ["1h30m", "0", "90", "-1.5µs", "2500000h59m59.5s"], ["1d", "2562048h", "9" * 19 + "ns"]),
    "durationRange": (limited(Duration, gt=0, le=60), ["1m", "1ns", "30"], ["0s", "0.1ns", "61", "1m1ns", "-1s"]),
    "optionalDuration": (limited(Duration | None, ge=1), ["1s"], ["999ms"]),
    "delta": (timedelta, ["PT5M", "-P1Y35DT1.5S", "01:30:00", "1d"], ["5m", "P", "PT", "P1DT", "P999999Y999999W"]),
    "deltaRange": (limited(timedelta, gt=timedelta(0), le=timedelta(days=1)), ["P1D", "PT0.5S"], ["PT24H1S", "P1W"]),
    "quantity": (Quantity, ["1.5Gi", 2, "1e3", ".5"], ["1e1.5", "1e1001", "1" * 1001, "1K", 1.5]),
    "positiveQuantity": (limited(Quantity, gt=0), ["1n", 1, "0.1"], ["0", "0e5", "-1m", 0, "0.0Ki"]),
    "quantityRange": (limited(Quantity, ge=0.5, le=1024), ["500m", "1Ki", 1], ["499m", "1025", 1025, 0]),
    "decimal": (Decimal, ["1.50", "-1E+3", "1E-7"], ["NaN", "Infinity", "1,5", "1e" + "9" * 20]),
    "share": (
        limited(Decimal, ge=0, le=1),
        ["0", "1", "1.00", "0." + "9" * 28, "1E-7"],
        ["7", "1." + "0" * 25 + "1", "-1e-400", "-0.1"],
    ),
    "price": (limited(Decimal, ge=Decimal("2.5"), lt=1000), ["2.50", "1E+2"], ["2.4" + "9" * 25, "1E+3"]),
    "money": (limited(Decimal, max_digits=5, decimal_places=2), ["999.99", "1.500", "1E+2"], ["1000", "0.001"]),
    "digits": (limited(Decimal, max_digits=3), ["999", "0.001", "1.25"], ["1000", "0.0001", "12.34", "1E+3"]),
    "fractional": (limited(Decimal, max_digits=2, decimal_places=2), ["0.25", "0.00"], ["0", "1", "0.", "0.000"]),
    "places": (limited(Decimal, decimal_places=8), ["12345.5", "1E-8", "1.5E+3"], ["1E-9", "1.5E-8"]),
    "step": (limited(Decimal, multiple_of=Decimal("0.05")), ["1.05", "2", "0.10"], ["1.01", "0.051"]),
    "date": (date, ["2024-02-29"], ["2023-02-29", "0000-01-01", "2024-1-1"]),
    "dateRange": (limited(date, gt=date(2020, 1, 1)), ["2020-01-02"], ["2020-01-01"]),
    "moment": (
        datetime,
        ["2024-02-29T23:59:59.123456789+02:00", "0001-01-01T00:00:00Z"],
        ["2024-01-01T00:00:00+99:00", "0000-01-01T00:00:00Z", "2024-01-01T00:00:00x5Z", "2024-01-01T00:00:00ZTx"],
    ),
    "momentRange": (
        limited(Time, gt=datetime(2020, 1, 1, tzinfo=UTC)),
        ["2020-01-01T00:00:01Z"],
        ["2020-01-01T00:00:00.0000001Z", "2020-01-01T00:30:00+01:00"],
    ),
    "time": (time, ["09:30", "23:59:59.5Z"], ["24:00", "9:30", "12:00:60"]),
    "timeRange": (limited(time, gt=time(9)), ["09:00:01"], ["09:00:00", "09:00:00.000000", "08:59:59"]),
    "zone": (ZoneInfo, ["UTC"], ["Mars/Olympus"]),
    "uuid": (uuid.UUID, [str(uuid.UUID(int=5))], ["00000000-000000000000000000000005"]),
    "uuid4": (pydantic.UUID4, [str(uuid.UUID(int=5, version=4))], [str(uuid.UUID(int=5))]),
    "ipv4": (ipaddress.IPv4Address, ["10.0.0.255"], ["010.0.0.1", "::ffff:1.2.3.4"]),
    "ipv6": (ipaddress.IPv6Address, ["::", "1::8", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8"], ["00001::", "1::2::3"]),
    "address": (pydantic.IPvAnyAddress, ["1.2.3.4", "fe80::1"], ["localhost"]),
    "interface": (pydantic.IPvAnyInterface, ["10.0.0.1/8", "fe80::1/64"], ["10.0.0.1/33"]),
    "network": (pydantic.IPvAnyNetwork, ["10.0.0.0/8", "fd00::/8", "10.0.0.1"], ["10.0.0.1/8", "fd00::1/8"]),
    "networks": (ipaddress.IPv4Network | ipaddress.IPv6Network, ["10.0.0.0/8", "::/0"], ["10.0.0.1/8"]),
    "http": (
        pydantic.HttpUrl,
        ["https://u:p@a.example:8443/x?y#z", "http://[::1]/", "http://10.0.0.1", "http://svc"],
        ["/path", "ftp://a", "http://", "http://a:99999", "http://1.2.3.999", "http://a.0x1", "http://a.1"],
    ),
    "url": (
        pydantic.AnyUrl,
        ["s3://bucket/key", "file:///etc/hosts", "mailto:a@b.example", "oci://r.example/a:1"],
        ["/path", "file://a:1/x", "http:1.2.3.999", "https:///"],
    ),
    "dsn": (pydantic.PostgresDsn, ["postgres://u:p@a:5432,b:5432/db"], ["mysql://a/db", "postgres:///db"]),
    "path": (Path, ["/a/b", "c"], ["", "\x00"]),
    "size": (pydantic.ByteSize, ["1.5GiB", 5], ["1 parsec", -1, "1Gi"]),
    "complex": (complex, ["1+2j"], ["i"]),
    "bytes": (bytes, ["", "+/8=", "YQ=="], ["YR==", "YQ", "a"]),
    "fewBytes": (limited(bytes, min_length=2, max_length=4), ["YWE=", "YWFhYQ=="], ["YQ==", "YWFhYWE=", ""]),
    # The schema of pydantic's NameEmail, which itself needs a package that ctrlrt does not.
    "nameEmail": (
        Annotated[str, AfterValidator(name_and_address), pydantic.WithJsonSchema(NAME_EMAIL)],
        ["a.b@c.example", "Zoë B. <a@c.example>"],
        ["A, B <a@c.example>", "A <a@c.example", "A"],
    ),
    "encoded": (limited(pydantic.Base64Bytes, max_length=2), ["", "+/8="], ["YWFh", "a", "YQ"]),
    "urlEncoded": (pydantic.Base64UrlBytes, ["-_8="], ["YQ"]),
    "encodedText": (pydantic.Base64Str, ["", "aGk=", "w6nigqzwn5iA"], ["/w==", "ww==", "YWHD", "gA==", "7aCA"]),
    "naive": (
        pydantic.NaiveDatetime,
        ["2024-02-29T23:59:59.5", "2000-02-29T00:00:00"],
        ["2024-01-01T00:00:00Z", "1900-02-29T00:00:00", "0000-01-01T00:00:00", "2024-04-31T00:00:00"],
    ),
    "naiveRange": (
        limited(pydantic.NaiveDatetime, gt=datetime.fromisoformat("2020-01-01")),
        ["2020-01-01T00:00:01"],
        ["2020-01-01T00:00:00"],
    ),
    "regex": (
        re.Pattern,
        ["", r"(?i)^(a|b)+[^a-z\d_-]{1,3}\.(?:x*?)$"],
        ["(", "a)", "[z-a]", "a{2,1}", "^*", r"\pL", "a(?i)", r"[\d-x]", "a**", "[^]", "{,3}", "(*)"],
    ),
    "anySet": (set[Any], [[1, "a", None]], [[[]], [[1]], [{}], [{"a": 1}]]),
    "dateOrNever": (limited(date, gt=date(2020, 1, 1)) | Literal["never"], ["2020-01-02", "never"], ["2020-01-01"]),
    "intOrMoment": (
        int | limited(datetime, le=datetime(2020, 1, 1, tzinfo=UTC)),
        [1, "2020-01-01T00:00:00Z"],
        ["2020-01-01T00:00:01Z"],
    ),
    "int": (limited(int, gt=0, ge=5, le=2**63 - 1), [5, 2**63 - 1], [1, 5.5, 1e30]),
    "checkedInt": (Annotated[int, AfterValidator(int), Field(gt=0, multiple_of=2)], [2], [0, 3]),
    "float": (limited(float, gt=0, lt=1, multiple_of=0.25), [0.5], [0, 1, 0.3]),
    "half": (limited(float, ge=0.5, lt=2.5), [0.5, 1, 2], [0, 0.4, 2.5, 3]),
    "minusHalf": (limited(float, gt=-2.5, le=-0.5), [-0.5, -2], [0, -2.5, -3]),
    "vast": (limited(float, ge=-1e30, le=1e30), [1, -1, 1e29], [1e31]),
    "stride": (limited(float, multiple_of=2.5), [5, -7.5], [2, 4, 2.6]),
    "strictFloat": (pydantic.StrictFloat, [1.0, 1.5], [1]),
    "strictInt": (pydantic.StrictInt, [1], [1.0]),
    "number": (limited(int | float, ge=0), [0, 0.5], [-1, -0.5]),
    "numbers": (limited(int, ge=10) | limited(float, le=1), [10, 0.5], [5, 10.5]),
    "level": (Level, [1], [2, 1.5]),
    "ratio": (Ratio, [2.5, 1], [1.5, 2]),
    "mixed": (Literal[1, "a"], [1, "a"], [2, 97, "b"]),
    "texts": (limited(str, max_length=2) | limited(str, min_length=5), ["ab", "abcde"], ["abc"]),
    "durationOrNever": (limited(Duration, ge=1) | Literal["never"], ["1s", "never"], ["1d", "1ms"]),
    "shortOrLong": (limited(Duration, le=1) | limited(Duration, ge=10), ["1s", "10s"], ["5s"]),
    "intOrDuration": (int | limited(Duration, ge=1), [0, "1s"], ["1ms", "x"]),
    "intOrDate": (limited(int, ge=0) | date, [1, "2024-01-01"], ["2024-13-01", -1]),
    "quantityOrMax": (Quantity | Literal["max"], ["1Gi", 1, "max"], ["min"]),
    "pair": (tuple[Duration, Duration], [["1s", "2s"]], [["1s"], ["1s", "1d"]]),
    "set": (limited(set[int | str], min_length=2), [[1, "a"]], [[1, 1]]),
    "nulls": (list[Colour | None], [["red", None]], [["blue"]]),
    "intKeys": (dict[limited(int, gt=0), str], [{"80": "a"}], [{"http": "a"}, {"0": "a"}]),
    "enumKeys": (dict[Colour, int], [{"red": 1}], [{"blue": 1}]),
    "enumKeysOfAny": (dict[Colour, Any], [{"red": [1]}], [{"blue": 1}]),
    "patternKeys": (dict[limited(str, pattern=r"^\S+$", max_length=3), int], [{"a": 1}], [{"a\xa0": 1}, {"abcd": 1}]),
    "dateKeys": (dict[date, int], [{"2024-02-29": 1}], [{"2023-02-29": 1}]),
    "shortMap": (Annotated[dict[str, int], AfterValidator(dict), Field(max_length=1)], [{}], [{"a": 1, "b": 2}]),
    "noSpace": (limited(str, pattern=r"^[^\s]\S\D\W$"), ["aéa-"], ["\xa0aa-", "a\x0ba-", "aa٣-", "aaaé"]),
    "anything": (limited(str, pattern=r"^[\s\S]\u00e9$"), ["\xa0é"], ["ae"]),
    "word": (limited(str, pattern=r"\bcat\b"), ["a cat"], ["écat"]),
    "flags": (limited(str, pattern=re.compile(r"^a\Z", re.IGNORECASE)), ["A"], ["b"]),
    "stripped": (Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)], ["a b"], [" ", "\u3000"]),
    "env": (list[EnvVar], [[{"name": "A"}]], [[{"name": None}]]),
}
ALPHABET = "0019.:-+/eEhmsTZPd@[]= xé\n"


def install(plane, fields):
    spec = create_model("Spec", __base__=Model, **fields)
    kind = f"Value{next(NUMBERS)}"
    model = create_model(kind, __base__=Resource, __cls_kwargs__={"api_version": f"{GROUP}/v1"}, spec=(spec, ...))
    definition = crd_for(model)
    plane.install_crds([definition])
    path = f"/apis/{GROUP}/v1/namespaces/default/{definition['spec']['names']['plural']}?dryRun=All"

    def store(**values):
        document = {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": "a"}, "spec": values}
        return model.from_dict(plane.request("POST", path, document))

    return store


@pytest.fixture(scope="module")
def store(control_plane):
    return install(control_plane, {name: (case[0], None) for name, case in CASES.items()})


def mutations(texts, rng):
    for _ in range(25 if texts else 0):
        text = rng.choice(texts)
        at = rng.randrange(len(text) + 1)
        yield text[:at] + rng.choice(["", *ALPHABET]) * rng.choice([1, 1, 1, 3]) + text[at + rng.randrange(3) :]


@pytest.mark.parametrize("name", CASES)
def test_the_server_refuses_a_value_or_the_model_reads_it(store, name):
    _, good, awkward = CASES[name]
    texts = [value for value in good + awkward if isinstance(value, str)]
    unreadable = []
    for value in [*awkward, *mutations(texts, random.Random(name))]:
        try:
            store(**{name: value})
        except DecodeError:
            unreadable.append(value)
        except ApiError as error:
            if error.code != 422:
                raise
    assert not unreadable


@pytest.mark.parametrize("name", CASES)
def test_the_server_takes_ordinary_values_and_what_the_model_writes(store, name):
    for value in CASES[name][1]:
        read = store(**{name: value})

        assert store(**read.to_dict()["spec"]).to_dict()["spec"] == read.to_dict()["spec"]


@pytest.mark.parametrize("names", [list(CASES)[start::4] for start in range(4)], ids=range(4))
def test_the_rules_are_affordable_in_lists_and_maps_without_limits(control_plane, names):
    store = install(control_plane, {name: (dict[str, list[CASES[name][0]]], {}) for name in names})

    store(**{name: {"a": CASES[name][1]} for name in names})


@pytest.mark.parametrize(
    "name",
    [
        *("durationRange", "deltaRange", "quantityRange", "price", "momentRange", "network", "patternKeys", "dateKeys"),
        *("regex", "naiveRange", "dateOrNever"),
    ],
)
def test_a_rule_is_affordable_when_it_has_the_whole_budget(control_plane, name):
    annotation, good, _ = CASES[name]

    install(control_plane, {"value": (list[annotation], [])})(value=good)


def test_a_default_that_its_own_field_would_refuse_is_left_to_the_model(control_plane):
    defaults = {
        "blob": (bytes, b""),
        "checked": (Annotated[bytes, CelRule("self != b'no'")], b""),
        "name": (limited(str, min_length=1), ""),
        "port": (limited(int, gt=0), 0),
        "wait": (limited(Duration, gt=0), 0),
        "ceiling": (float, float("inf")),
        "hosts": (list[limited(str, pattern="^a")], ["b"]),
        "target": (ContainerPort, ContainerPort()),
        "env": (list[EnvVar], [EnvVar(value="a")]),
    }

    read = install(control_plane, defaults)()

    assert vars(read.spec) == {name: default for name, (_, default) in defaults.items()}


def test_the_pattern_of_encoded_text_takes_exactly_utf8():
    schema, rng = {}, random.Random(0)
    require_base64(schema, "base64url", of_text=True)
    edges = bytes.fromhex("007f808f909fa0bfc0c1c2dfe0e1edeff0f1f4f5f7f8ff")
    pieces = [bytes([byte]) for byte in edges] + [c.encode() for c in "a\x80\u0800\ud7ff\U00010000\U0010ffff"] * 8
    for _ in range(20_000):
        raw = bytearray(b"".join(rng.choices(pieces, k=rng.randrange(1, 5))))
        if rng.random() < 0.5:
            raw[rng.randrange(len(raw))] = rng.choice(edges)

        assert fits(base64.urlsafe_b64encode(raw).decode(), schema) == (raw.decode(errors="ignore").encode() == raw)


def test_null_is_kept_where_the_default_is_something_else(control_plane):
    fields = {"count": (int | None, 5), "colour": (Colour | None, Colour.RED), "mode": (Literal["a", None], "a")}
    store = install(control_plane, fields)

    assert vars(store(count=None, colour=None, mode=None).spec) == dict.fromkeys(fields)
    with pytest.raises(ApiError, match=r"spec\.colour"):
        store(colour="blue")


def test_built_in_types_keep_their_required_fields_and_list_keys(control_plane):
    store = install(control_plane, {"main": (Container | None, None), "pod": (PodTemplateSpec, PodTemplateSpec())})
    ports = [{"containerPort": 53}, {"containerPort": 53, "protocol": "UDP"}]

    store(main={"name": "a", "ports": ports}, pod={"metadata": {"labels": {"a": "b"}}})
    for values, complaint in [
        ({"main": {"image": "a"}}, "spec.main.name: Required"),
        ({"main": {"name": "a", "env": [{"value": "b"}]}}, "env[0].name: Required"),
        ({"main": {"name": "a", "ports": [*ports, {"containerPort": 53, "protocol": "TCP"}]}}, "Duplicate"),
        ({"pod": {"spec": {"containers": [{"name": "a"}, {"name": "a", "image": "b"}]}}}, "Duplicate"),
    ]:
        with pytest.raises(ApiError, match=re.escape(complaint)):
            store(**values)
