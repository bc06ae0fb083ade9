"""Spans. All that is done for one pod is one trace, whose id is the pod's UID."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from uuid import UUID

from opentelemetry import propagate, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Span, SpanKind

from tonnage.model.objects import Metadata

_tracer = trace.get_tracer("tonnage")
_pod_trace: ContextVar[int] = ContextVar("pod_trace", default=0)


class PodIds(RandomIdGenerator):
    """kube-scheduler sends no trace context, so the UID is all that its calls about one pod share."""

    def generate_trace_id(self) -> int:
        return _pod_trace.get() or super().generate_trace_id()


@contextmanager
def pod_span(name: str, pod: Metadata, headers: Mapping[str, str]) -> Iterator[Span]:
    """For a request about a pod. A caller's own `traceparent` comes first."""
    trace_id = 0
    with suppress(ValueError):
        trace_id = UUID(pod.uid).int
    about = {"k8s.pod.uid": pod.uid, "k8s.namespace.name": pod.namespace, "k8s.pod.name": pod.name}
    parent = propagate.extract(headers) if "traceparent" in headers else None
    token = _pod_trace.set(trace_id)
    try:
        with _tracer.start_as_current_span(name, parent, SpanKind.SERVER, about) as span:
            yield span
    finally:
        _pod_trace.reset(token)


def step(
    name: str, attributes: Mapping[str, str] | None = None, kind: SpanKind = SpanKind.CLIENT
) -> AbstractContextManager[object]:
    """A span within a trace that is being kept. Outside one, such as for a lease's renewal, it is nothing."""
    if not trace.get_current_span().get_span_context().trace_flags.sampled:
        return nullcontext()
    return _tracer.start_as_current_span(name, kind=kind, attributes=attributes)
