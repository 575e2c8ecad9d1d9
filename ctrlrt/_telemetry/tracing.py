"""OpenTelemetry spans. A program that has set no tracer provider pays nothing, not even the import."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer


def find_tracer() -> "Tracer | None":
    """ctrlrt's tracer, or None if the program has set no tracer provider."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    idle = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if idle else provider.get_tracer("ctrlrt")


@contextmanager
def span(tracer: "Tracer", name: str, attributes: Mapping[str, str], *, client: bool = False) -> Iterator["Span"]:
    """Run the block in a span. Only an error's type is recorded, since its text may quote an object's values."""
    from opentelemetry.trace import SpanKind, StatusCode

    kind = SpanKind.CLIENT if client else SpanKind.INTERNAL
    with tracer.start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(StatusCode.ERROR)
            raise
