"""Spans. All that is done for one pod is one trace, whose id is the pod's UID."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from uuid import UUID

from opentelemetry import context, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tonnage.model.objects import Metadata

PROPAGATOR = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("tonnage")
_pod_trace: ContextVar[int] = ContextVar("pod_trace", default=0)
_callers_trace: ContextVar[str] = ContextVar("callers_trace", default="")


class PodIds(RandomIdGenerator):
    """kube-scheduler sends no trace context, so the UID is all that its calls about one pod share."""

    def generate_trace_id(self) -> int:
        return _pod_trace.get() or super().generate_trace_id()


@contextmanager
def pod_span(name: str, pod: Metadata, headers: Mapping[str, str]) -> Iterator[Span]:
    """For a request about a pod. A caller's own `traceparent` comes first."""
    own_id = 0
    with suppress(ValueError):
        own_id = UUID(pod.uid).int
    about = {"k8s.pod.uid": pod.uid, "k8s.namespace.name": pod.namespace, "k8s.pod.name": pod.name}
    parent = PROPAGATOR.extract(headers) if "traceparent" in headers else None
    token = _pod_trace.set(own_id)
    try:
        span = _tracer.start_span(name, parent, SpanKind.SERVER, about)
    finally:
        _pod_trace.reset(token)
    with trace.use_span(span, end_on_exit=True):
        yield span


def join(headers: Mapping[str, str]) -> None:
    """Makes the rest of this task a part of its caller's trace."""
    parent = headers.get("traceparent", "")
    if parent.endswith("-00"):
        # Of a trace that is not kept, only the logs want anything, and parsing is a tenth of a reservation.
        _callers_trace.set(parent[3:35])
    else:
        context.attach(PROPAGATOR.extract(headers))


def trace_id() -> str:
    """Empty outside any trace."""
    current = trace.get_current_span().get_span_context()
    return trace.format_trace_id(current.trace_id) if current.is_valid else _callers_trace.get()


def child_span(
    name: str, attributes: Mapping[str, str] | None = None, kind: SpanKind = SpanKind.CLIENT
) -> AbstractContextManager[object]:
    """A span within a trace that is being kept. Outside one, such as for a lease's renewal, it is nothing."""
    if not trace.get_current_span().get_span_context().trace_flags.sampled:
        return nullcontext()
    return _tracer.start_as_current_span(name, kind=kind, attributes=attributes)
