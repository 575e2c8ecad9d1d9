"""Runs a provider, and checks what it yields. A fault of the provider never makes a member leave."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, nullcontext

import anyio.lowlevel
import structlog

from ctrlrt._cache.backoff import Backoff
from ctrlrt._clusters.member import MemberConfig
from ctrlrt._config.config import Config
from ctrlrt._objects.resource import Resource
from ctrlrt._telemetry.clock import Clock
from ctrlrt._telemetry.tasks import sole
from ctrlrt.errors import ConfigError, Error, WiringError

Snapshot = Mapping[str, Config | MemberConfig]

#: Room for `NAMESPACE/NAME` of any object.
MAX_NAME = 317
# A provider that has run for this long had recovered, so its backoff begins anew.
_RECOVERED_SECONDS = 60

log = structlog.get_logger()


class Snapshots:
    def __init__(self, provide: Callable[[], AsyncIterator[Snapshot]], clock: Clock) -> None:
        self.last_failure = ""
        self._provide, self._clock = provide, clock
        self.latest: dict[str, MemberConfig] | None = None
        self._bad_names: set[str] = set()

    async def follow(self, changed: Callable[[], Awaitable[None]]) -> None:
        """Await `changed` for each new `latest`, until the provider ends.

        Raises only a `WiringError` that comes before the first snapshot.
        """
        backoff = Backoff()
        while True:
            began = self._clock.monotonic()
            try:
                return await self._run(changed)
            except (Exception, asyncio.CancelledError) as raised:
                # A provider that awaits something cancelled has failed. It is not this task that was cancelled.
                await anyio.lowlevel.checkpoint_if_cancelled()
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                error = sole(raised)
                if isinstance(error, WiringError) and self.latest is None:
                    raise error from None
                if self._clock.monotonic() - began > _RECOVERED_SECONDS:
                    backoff = Backoff()
                delay = backoff.next(error if isinstance(error, Error) else Error())
                self.last_failure = f"it raised {type(error).__name__}: {error}"
                log.error(
                    "The provider of member clusters failed, and its members stay",
                    error=self.last_failure,
                    retry_in=round(delay, 1),
                    exc_info=not isinstance(error, Error),
                )
            await self._clock.sleep(delay)

    async def _run(self, changed: Callable[[], Awaitable[None]]) -> None:
        stream: object = self._provide()
        if not isinstance(stream, AsyncIterable):
            if inspect.iscoroutine(stream):
                stream.close()
            raise WiringError("a provider's members must be an async generator: use `async def` and `yield`")
        async with aclosing(stream) if isinstance(stream, AsyncGenerator) else nullcontext():
            async for snapshot in stream:
                self.latest = self._checked(snapshot)
                await changed()
        if self.latest is None:
            raise WiringError("a provider ended without naming its members: if it has none, yield an empty mapping")

    def _checked(self, snapshot: object) -> dict[str, MemberConfig]:
        """One bad entry must not keep the others from joining or leaving."""
        if not isinstance(snapshot, Mapping):
            raise WiringError(f"a provider yields a mapping of names to configurations, not a {_type(snapshot)}")
        checked, bad_names = {}, set()
        for name, given in snapshot.items():
            if isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable():
                checked[name] = self._member(name, given)
            else:
                bad_names.add(repr(name[:80]) if isinstance(name, str) else f"a {_type(name)}")
        for name in sorted(bad_names - self._bad_names):
            log.error(f"A cluster is left out: its name must be 1 to {MAX_NAME} printable characters", name=name)
        self._bad_names = bad_names
        return checked

    def _member(self, name: str, given: object) -> MemberConfig:
        """A copy, since the provider may go on to change its labels, and an error's traceback may hold a credential."""
        if isinstance(given, Config | ConfigError):
            given = MemberConfig(given)
        if not (fault := _fault_in(given)):
            assert isinstance(given, MemberConfig)
            config = ConfigError(str(given.config)) if isinstance(given.config, ConfigError) else given.config
            return MemberConfig(config, dict(given.labels), given.source)
        # Losing its labels would deselect it, and have its children deleted.
        known = (self.latest or {}).get(name)
        error = ConfigError(f"its provider gave {fault}")
        return MemberConfig(error, known.labels, known.source) if known else MemberConfig(error)


def _fault_in(given: object) -> str:
    if not isinstance(given, MemberConfig):
        return f"a {_type(given)} in place of a ctrlrt.Config or MemberConfig"
    config: object = given.config
    labels: object = given.labels
    source: object = given.source
    if not isinstance(config, Config | ConfigError):
        return f"a {_type(config)} in place of a ctrlrt.Config"
    if not (isinstance(labels, Mapping) and all(isinstance(each, str) for pair in labels.items() for each in pair)):
        return "labels that are not a mapping of strings to strings"
    if not (source is None or isinstance(source, Resource)):
        return f"a {_type(source)} as the source, in place of an object of the main cluster"
    return ""


def _type(value: object) -> str:
    return type(value).__name__
