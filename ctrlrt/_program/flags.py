"""Flags and environment variables, from the fields of pydantic models."""

import argparse
import inspect
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from ctrlrt._objects.defaults import convert_defaults
from ctrlrt._objects.durations import Duration, format_duration
from ctrlrt._program.settings import StandardSettings
from ctrlrt.errors import ConfigError, WiringError

_RESERVED = ("help", "version", "controllers")
_COLLECTIONS = (list, set, frozenset, tuple, Sequence)


class UsageError(ConfigError):
    """The command line is wrong."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see --help")


@dataclass(frozen=True)
class Flag:
    """One field of a settings model, as a flag and as a variable."""

    field: str
    info: FieldInfo
    #: The class that declared the field, which another model must inherit to share the flag.
    origin: type

    @property
    def name(self) -> str:
        return f"--{self.field.replace('_', '-')}"

    @property
    def variable(self) -> str:
        return f"CTRLRT_{self.field.upper()}"

    @property
    def shape(self) -> Any:
        annotation = _bare(self.info.annotation)
        return get_origin(annotation) or annotation

    @property
    def takes_many(self) -> bool:
        return self.shape in (*_COLLECTIONS, dict, Mapping)

    @property
    def choices(self) -> list[str]:
        return list(map(str, get_args(_bare(self.info.annotation)))) if self.shape is Literal else []

    def value(self, texts: list[str], source: str) -> Any:
        """A collection's flag may be repeated and take commas, as in Go. For any other type, the last value counts."""
        if self.shape is timedelta:
            try:
                return timedelta(seconds=TypeAdapter(Duration).validate_python(texts[-1]))
            except ValidationError:
                raise UsageError(f"{source}: a duration is a number of seconds, or text such as 1m30s") from None
        if not self.takes_many:
            return texts[-1]
        items = [item.strip() for text in texts if text for item in text.split(",")]
        if self.shape in _COLLECTIONS:
            return items
        if not all("=" in item for item in items):
            raise UsageError(f"{source} takes pairs such as a=1,b=2")
        return {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in items)}

    def add_to(self, group: Any) -> None:
        metavar = "|".join(self.choices) or ("DURATION" if self._is_duration() else "VALUE")
        optional = (
            {"nargs": "?", "const": "true", "metavar": "true|false"} if self.shape is bool else {"metavar": metavar}
        )
        text = " ".join(filter(None, [self.info.description, self._default()])).replace("%", "%%")
        group.add_argument(self.name, action="append", dest=self.field, help=text, **optional)

    def _is_duration(self) -> bool:
        return self.shape is timedelta or get_args(Duration)[1] in self.info.metadata

    def _default(self) -> str:
        default = self.info.default
        if self.info.is_required():
            return "(required)"
        if self.info.default_factory is not None or not default:
            return ""
        if isinstance(default, timedelta):
            default = default.total_seconds()
        if isinstance(default, _COLLECTIONS) and not isinstance(default, str):
            default = ",".join(map(str, default))
        return f"(default: {format_duration(default) if self._is_duration() else default})"


class Flags:
    """Each field `some_name` of each model is the flag `--some-name` and the variable `CTRLRT_SOME_NAME`."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._flags: dict[str, Flag] = {}
        self._models: list[type[BaseModel]] = []

    def add(self, title: str, model: type[BaseModel]) -> None:
        if convert_defaults(model):
            model.model_rebuild(force=True)
        self._models.append(model)
        group = self._parser.add_argument_group(title)
        for field, info in model.model_fields.items():
            origin = next(base for base in model.__mro__ if field in inspect.get_annotations(base))
            flag = Flag(field, info, origin)
            if field in _RESERVED or (field in StandardSettings.model_fields and origin is not StandardSettings):
                raise WiringError(f"{flag.name} is a standard flag: rename {model.__name__}.{field}")
            if (known := self._flags.setdefault(field, flag)) is flag:
                flag.add_to(group)
            elif known.origin is not origin:
                raise WiringError(
                    f"{known.origin.__module__}.{known.origin.__name__} and {origin.__module__}.{origin.__name__} "
                    f"both define {flag.name}: rename one, or have both inherit the field"
                )

    def texts(self, argv: Sequence[str]) -> list[tuple[Flag, list[str]]]:
        """Every flag, with the values that `argv` gives it."""
        options, unknown = self._parser.parse_known_args(argv)
        if unknown:
            flag = next((word.partition("=")[0] for word in unknown if word.startswith("-")), None)
            self._parser.error(f"unknown flag {flag}" if flag else "a value was given without a flag")
        return [(each, getattr(options, field) or []) for field, each in self._flags.items()]

    def parse(self, argv: Sequence[str], environment: Mapping[str, str]) -> dict[type[BaseModel], BaseModel]:
        """A flag wins over its variable. Errors name the flag and never its value, which may be a credential."""
        values, sources = {}, {}
        for each, texts in self.texts(argv):
            field = each.field
            if texts:
                values[field], sources[field] = each.value(texts, each.name), each.name
            elif each.variable in environment:
                values[field], sources[field] = each.value([environment[each.variable]], each.variable), each.variable
        return {model: self._validate(model, values, sources) for model in self._models}

    def _validate(self, model: type[BaseModel], values: dict[str, Any], sources: dict[str, str]) -> BaseModel:
        given = {field: value for field, value in values.items() if field in model.model_fields}
        try:
            return model.model_validate(given, by_alias=False, by_name=True, strict=False)
        except ValidationError as error:
            problems = []
            for detail in error.errors(include_url=False, include_input=False):
                field, message = str(detail["loc"][0]) if detail["loc"] else "", detail["msg"]
                source = sources.get(field) or (self._flags[field].name if field in self._flags else "")
                problems.append(": ".join(filter(None, [source, message.removeprefix("Value error, ")])))
        raise UsageError("; ".join(problems))


def _bare(annotation: Any) -> Any:
    """Without `Annotated` and `| None`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _bare(arguments[0])
    if origin in (Union, types.UnionType) and len(others := [a for a in arguments if a is not type(None)]) == 1:
        return _bare(others[0])
    return annotation
