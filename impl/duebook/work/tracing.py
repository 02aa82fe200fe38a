"""OpenTelemetry: an attempt is a span, linked to the span in which its schedule was added.

Nothing here imports OpenTelemetry unless the application has.
"""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from duebook.work.attempt import Attempt

MODULE = "opentelemetry.trace"


def current_trace() -> str | None:
    """The current span as a W3C `traceparent`, to keep beside a schedule."""
    if MODULE not in sys.modules:
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")


def is_set_up() -> bool:
    trace = sys.modules.get(MODULE)
    return trace is not None and not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def span(attempt: Attempt) -> AbstractContextManager[Any]:
    """A link and not a parent, since a schedule may fire for years after the request that added it."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carried = TraceContextTextMapPropagator().extract({"traceparent": attempt.call.trace or ""})
    adder = trace.get_current_span(carried).get_span_context()
    return trace.get_tracer("duebook").start_as_current_span(
        attempt.task.name,
        kind=trace.SpanKind.CONSUMER,
        links=[trace.Link(adder)] if adder.is_valid else [],
        attributes={
            "messaging.system": "duebook",
            "messaging.operation.type": "process",
            "messaging.destination.name": attempt.queue,
            "messaging.message.id": str(attempt.fire_id),
            "duebook.schedule_id": attempt.schedule_id,
            "duebook.attempt": attempt.attempt,
        },
    )
