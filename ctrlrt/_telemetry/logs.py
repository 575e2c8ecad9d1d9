"""structlog, set up for a manager: for people on a terminal, and as JSON elsewhere."""

import logging
import sys
from collections.abc import MutableMapping
from typing import Any, Literal

import structlog

from ctrlrt._telemetry.reconciliation import current_reconciliation

LogFormat = Literal["auto", "console", "json"]
LogLevel = Literal["debug", "info", "warning", "error"]


def add_reconcile_fields(logger: Any, method: str, line: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """A structlog processor that names the running reconcile, for programs that configure structlog themselves."""
    if (reconciliation := current_reconciliation.get()) is not None:
        for name, value in reconciliation.log_fields().items():
            line.setdefault(name, value)
    return line


def configure_logging(style: LogFormat = "auto", level: LogLevel = "info") -> None:
    """Send structlog's output to stderr. Tracebacks never show local variables, which may hold a Secret's data."""
    terminal = sys.stderr.isatty()
    rendering: list[Any] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer(default=_text)]
    if style == "console" or (style == "auto" and terminal):
        rendering = [structlog.dev.ConsoleRenderer(colors=terminal, exception_formatter=structlog.dev.plain_traceback)]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            add_reconcile_fields,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *rendering,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def hide_local_variables() -> None:
    """If the program configured structlog itself, replace the default traceback formatter with a plain one.

    With rich installed, the default one prints every frame's variables, and blocks the event loop while it does.
    """
    console = structlog.dev.ConsoleRenderer
    for each in structlog.get_config()["processors"]:
        if isinstance(each, console) and each.exception_formatter is console(colors=each.colors).exception_formatter:
            each.exception_formatter = structlog.dev.plain_traceback


def forward_standard_logging(level: LogLevel) -> None:
    """Send the `logging` module's records to structlog, but never debug ones: HTTP libraries log whole bodies there."""
    logging.basicConfig(handlers=[_Forwarder()], level="INFO" if level == "debug" else level.upper())
    logging.captureWarnings(True)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
            structlog.get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)
        except Exception:
            self.handleError(record)


def _text(value: object) -> str:
    return repr(value) if type(value).__str__ is object.__str__ else str(value)
