"""`/healthz` and `/readyz`. They answer from the event loop, so a loop that is blocked for good fails both."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import structlog

from ctrlrt._cache.cluster import cluster_internals
from ctrlrt._cache.informer import Informer, Unserved
from ctrlrt._controller.user_errors import run_task
from ctrlrt._manager.lifecycle import Lifecycle
from ctrlrt._manager.watch_health import is_followed
from ctrlrt._server.serving import NOT_FOUND, Reply
from ctrlrt.errors import Error, Forbidden, WiringError

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest

Check = Callable[[], Awaitable[bool | None] | bool | None]

#: Longer than a quiet watch lasts, so a healthy one never gets there.
MAX_STALENESS = 30.0

log = structlog.get_logger()


class _Explained(Error):
    """A failure that anybody who can reach the port may read: its message has only kinds, namespaces and fixed text."""


class Probes:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._checks: dict[str, dict[str, Check]] = {
            "healthz": {"ping": lambda: None},
            "readyz": {"started": self._check_started, "watches": self._check_watches},
        }
        self._failing: set[tuple[str, str]] = set()

    def add(self, probe: str, name: str, check: Check) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name):
            raise WiringError(
                f"a check's name may hold only letters, digits, dots, dashes and underscores, not {name!r}"
            )
        if name in self._checks[probe]:
            raise WiringError(f"/{probe} has a check named {name!r} already: choose another name")
        if not callable(check):
            raise WiringError(f"the check {name} must be a function without arguments")
        self._checks[probe][name] = check

    async def handle(self, request: "BaseRequest") -> Reply:
        probe, _, only = request.path.strip("/").partition("/")
        if self._lifecycle.has_webhooks():
            self._checks["readyz"].setdefault("serving", self._check_serving)
        checks = self._checks.get(probe)
        if checks is None or (only and only not in checks):
            return NOT_FOUND
        excluded = (
            set() if only else {n.strip() for names in request.query.getall("exclude", ()) for n in names.split(",")}
        )
        lines, failed = [], False
        for name in [only] if only else sorted(checks):
            if name in excluded:
                lines.append(f"[+]{name} excluded: ok")
            elif reason := await self._run(probe, name):
                lines.append(f"[-]{name} failed: {reason}")
                failed = True
            else:
                lines.append(f"[+]{name} ok")
        if not failed and "verbose" not in request.query:
            return Reply(200, "ok")
        if unknown := sorted(excluded - checks.keys()):
            lines.append(f"warn: no check to exclude is named {', '.join(map(ascii, unknown))}")
        lines.append(f"{probe} check {'failed' if failed else 'passed'}\n")
        return Reply(500 if failed else 200, "\n".join(lines))

    async def _run(self, probe: str, name: str) -> str:
        """Run a check, and return the message for the caller if it fails.

        The full reason is logged when it starts to fail.
        """
        try:
            await run_task(partial(_require, self._checks[probe][name]), "the check")
        except Exception as error:
            if (probe, name) not in self._failing:
                self._failing.add((probe, name))
                text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
                report = log.info if (probe, name) in (("readyz", "started"), ("readyz", "serving")) else log.warning
                report("A health check is failing", probe=probe, check=name, error=text)
            return str(error) if isinstance(error, _Explained) else "reason withheld"
        self._failing.discard((probe, name))
        return ""

    def _check_started(self) -> None:
        lifecycle = self._lifecycle
        if not (lifecycle.serving if lifecycle.converted() else lifecycle.synced.is_set()):
            kinds = [str(informer.gvk) for informer in self._informers() if not informer.synced]
            raise _Explained(f"waiting for the first list of {'; '.join(kinds)}" if kinds else "still starting")

    def _check_serving(self) -> None:
        """Handlers may rely on the start functions. But those wait for lists, which may need our conversion."""
        lifecycle = self._lifecycle
        if not lifecycle.serving or (lifecycle.hooks and not lifecycle.prepared and not lifecycle.converted()):
            raise _Explained("still starting")

    def _check_watches(self) -> None:
        if stale := [informer for informer in self._informers() if _is_behind(informer)]:
            # A kind may have several informers. Of those with the same problem, report the one furthest behind.
            ages = {_trouble(each): each.staleness() for each in sorted(stale, key=Informer.staleness)}
            raise _Explained("; ".join(f"{trouble} ({age:.0f} s behind)" for trouble, age in sorted(ages.items())))

    def _informers(self) -> list[Informer]:
        """The API server calls only pods that are ready, so readiness must not depend on a kind that we convert."""
        converted = self._lifecycle.converted()
        return [
            informer
            for cluster in self._lifecycle.clusters
            for informer in cluster_internals(cluster).informers
            if is_followed(cluster, informer) and (informer.gvk.group, informer.gvk.kind) not in converted
        ]


async def _require(check: Check) -> None:
    outcome = check()
    if inspect.isawaitable(outcome):
        outcome = await outcome
    if outcome is not None and not outcome:
        raise Error("it returned false")


def _is_behind(informer: Informer) -> bool:
    """A forbidden namespace counts at once, since `started` does not wait for it."""
    return informer.staleness() > MAX_STALENESS or bool(informer.forbidden_namespaces)


def _trouble(informer: Informer) -> str:
    forbidden = [name for name, each in informer.reflectors.items() if name and isinstance(each.problem(), Forbidden)]
    if informer.absent or isinstance(informer.failure, Unserved):
        state = "not served"
    elif forbidden:
        state = f"forbidden in {', '.join(forbidden)}"
    elif informer.failure is None:
        state = "silent"
    else:
        state = "forbidden" if isinstance(informer.failure, Forbidden) else "failing"
    return f"{informer.gvk} is {state}"
