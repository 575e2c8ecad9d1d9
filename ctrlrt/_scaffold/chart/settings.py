"""Which of an operator's settings a release may choose, and which are fixed when its chart is written."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from ctrlrt._program.flags import Flag, Flags, Parser
from ctrlrt._program.plugins import Plugin
from ctrlrt._program.settings import StandardSettings
from ctrlrt.errors import Error

# The other standard settings shape the roles or the Pod, or say which Leases keep old and new replicas apart.
_FREE_STANDARD = (
    "log_level",
    "log_format",
    "cache_sync_timeout",
    "leader_election_lease_duration",
    "leader_election_renew_deadline",
    "leader_election_retry_period",
)
# Whether these are given shapes the roles, but their values do not.
_FREE_IF_GIVEN = ("shards", "namespace_selector")
_STAND_IN = "stand-in-for-a-secret-that-the-release-provides"


@dataclass(frozen=True)
class Setting:
    """A flag, and the values that it was given when the chart was written."""

    flag: Flag
    given: Sequence[str]

    @property
    def name(self) -> str:
        return self.flag.name.removeprefix("--")

    @property
    def secret(self) -> bool:
        return _holds_secret(self.flag.info.annotation)

    @property
    def kind(self) -> str:
        """For the templates. YAML may have changed what it read as a number or a boolean, so `text` takes neither."""
        if self.secret:
            return "secret"
        if self.flag.takes_many:
            return "collection"
        return "scalar" if self.flag.shape in (bool, int, float, timedelta) else "text"

    @property
    def required(self) -> bool:
        """Whether a release must set it. A secret that was given is not kept, but the operator was wired for one.

        Nor can it drop a namespace selector, which would mean every namespace.
        """
        kept = self.secret or self.flag.field == "namespace_selector"
        return self.flag.info.is_required() or (kept and bool(self.given))

    @property
    def arguments(self) -> list[str]:
        """What the operator is wired with. A secret that it requires need not be known yet."""
        stand_in = f"key={_STAND_IN}" if self.flag.takes_many else _STAND_IN
        texts = self.given or ([stand_in] if self.secret and self.required else [])
        return [f"{self.flag.name}={text}" for text in texts]


def _holds_secret(annotation: Any) -> bool:
    """At any depth, as in `list[SecretStr]`."""
    base = get_origin(annotation) or annotation
    if isinstance(base, type) and issubclass(base, SecretStr | SecretBytes | Secret):
        return True
    return any(map(_holds_secret, get_args(annotation)))


def read_settings(plugins: Sequence[Plugin], argv: Sequence[str]) -> list[Setting]:
    """Every setting of the operator."""
    flags = Flags(Parser())
    models: list[type[BaseModel] | None] = [StandardSettings, *(plugin.settings for plugin in plugins)]
    for model in filter(None, models):
        flags.add(model.__name__, model)
    return [Setting(flag, texts) for flag, texts in flags.texts(argv)]


def free_settings(settings: Sequence[Setting], shape_of: Callable[[list[str]], object]) -> list[Setting]:
    """Those that change nothing but the manager's arguments. `shape_of` gives all the rest, for a command line.

    Only `setup` knows what its own settings do, so it is run with other values of each.
    """
    arguments = {each.name: each.arguments for each in settings}

    def shape_with(changes: dict[str, list[str]]) -> object:
        return shape_of([argument for each in (arguments | changes).values() for argument in each])

    def is_free(setting: Setting, folder: str) -> bool:
        if setting.flag.origin is StandardSettings:
            return setting.flag.field in _FREE_STANDARD or (
                setting.flag.field in _FREE_IF_GIVEN and bool(setting.given)
            )
        if setting.secret and setting.required:
            return True
        for trial in _trials(setting, folder):
            # A value that the operator refuses shows nothing.
            with suppress(Error):
                if shape_with({setting.name: trial}) != usual:
                    return False
        return True

    usual = shape_with({})
    with tempfile.TemporaryDirectory() as folder:
        return [each for each in settings if is_free(each, folder)]


def _trials(setting: Setting, folder: str) -> Iterator[list[str]]:
    flag = setting.flag
    if setting.given:
        yield []
    if flag.shape is bool:
        texts = ["true", "false"]
    elif flag.shape is Path:
        texts = [f"{folder}/trial"]
    else:
        texts = flag.choices or ["0", "7", "trial", "trial=trial", "https://trial.invalid"]
    yield from ([f"{flag.name}={text}"] for text in texts)
