"""A manager as a whole process: flags, logs, signals and the exit code."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from ctrlrt._program.flags import UsageError
from ctrlrt._program.plugins import Plugin, Setup
from ctrlrt._program.program import Program
from ctrlrt._telemetry.logs import configure_logging, forward_standard_logging
from ctrlrt.errors import ConfigError, Error, WiringError

if TYPE_CHECKING:
    from ctrlrt._manager.manager import Manager

# After the grace period: for releasing Leases, writing Events and closing connections.
_WIND_UP_SECONDS = 30

log = structlog.get_logger()


def run(*setups: Setup, argv: Sequence[str] | None = None) -> None:
    """Run `setup(manager)` functions as a program, with the standard flags, until SIGTERM or Ctrl-C.

    It returns after a clean stop. Otherwise it exits: with 2 for a wrong flag, and 1 for anything else.
    """
    with exit_on_error():
        if not setups:
            raise WiringError("ctrlrt.run needs at least one setup function")
        serve(Program([Plugin.of(setup) for setup in setups], sys.argv[1:] if argv is None else argv, os.environ))


@contextmanager
def exit_on_error() -> Iterator[None]:
    try:
        yield
    except Error as error:
        print(f"{Path(sys.argv[0]).name}: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UsageError) else 1) from None
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None


def serve(program: Program, adapt: Callable[["Manager"], None] = lambda manager: None) -> None:
    from ctrlrt._manager.manager import manager_internals

    if not structlog.is_configured():
        configure_logging(program.standard.log_format, program.standard.log_level)
        # Not otherwise: a program's own structlog may write through `logging`, and each line would go round and round.
        forward_standard_logging(program.standard.log_level)
    raise_open_files_limit()
    manager = program.wire()
    adapt(manager)
    if program.standard.install_crds and not manager_internals(manager).lifecycle.crds:
        log.warning("--install-crds has nothing to install: declare your kinds in setup, with manager.crds(Kind)")
    try:
        with (
            _last_resort(manager),
            asyncio.Runner(loop_factory=_loop_factory()) as runner,
            _signals(manager, runner.get_loop()),
        ):
            runner.run(manager.run())
    except (ConfigError, WiringError):
        raise
    except Exception as error:
        text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        log.error("manager failed", error=text, exc_info=None if isinstance(error, Error) else error)
        raise SystemExit(1) from None
    log.info("manager stopped")


def raise_open_files_limit() -> None:
    """Each watch of a kind in a namespace takes a connection, and the soft limit is often 1,024. Go does the same."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses a soft one above its OPEN_MAX.
    wanted = max(soft, 10240) if hard == resource.RLIM_INFINITY else hard
    if soft != resource.RLIM_INFINITY:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _last_resort(manager: "Manager") -> Iterator[None]:
    """A thread cannot be cancelled, and a process that has lost its Lease gets no SIGKILL: it would linger for ever."""
    from ctrlrt._manager.manager import manager_internals

    def give_up() -> None:
        log.error("manager failed", error="work that cannot be cancelled, such as a thread, outlasted the grace period")
        os._exit(1)

    countdown = threading.Timer(
        min(manager_internals(manager).lifecycle.grace + _WIND_UP_SECONDS, threading.TIMEOUT_MAX), give_up
    )
    countdown.daemon = True
    manager_internals(manager).lifecycle.ending = cache(countdown.start)
    try:
        yield
    finally:
        countdown.cancel()


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:
        return None
    return uvloop.new_event_loop


@contextmanager
def _signals(manager: "Manager", loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Plain handlers and not the loop's, so that a second signal ends the process even while the loop is blocked."""
    received = False

    def handle(*_: object) -> None:
        nonlocal received
        if received:
            os._exit(1)
        received = True
        loop.call_soon_threadsafe(manager.stop)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
