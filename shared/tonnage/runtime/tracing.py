"""Spans. All that is done for one pod is one trace, whose id is the pod's UID."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import NoOpTracerProvider, Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tonnage.model.objects import Metadata

_PROPAGATOR = TraceContextTextMapPropagator()
# The flags that end the `traceparent` of a trace that is not kept. The second says that its id is random.
_NOT_SAMPLED = "-00", "-02"
_TRACE_ID = re.compile("[0-9a-f]{32}")
_tracer = trace.get_tracer("tonnage")
_pod_trace: ContextVar[int] = ContextVar("pod_trace", default=0)
_unrecorded_trace: ContextVar[str] = ContextVar("unrecorded_trace", default="")


class PodIds(RandomIdGenerator):
    """A generator of trace ids that uses the pod's UID inside `pod_span`.

    kube-scheduler sends no trace context, so the UID is all that its calls about one pod share.
    """

    def generate_trace_id(self) -> int:
        """Return the current pod's UID as a number, or a random id if there is no pod."""
        return _pod_trace.get() or super().generate_trace_id()


@contextmanager
def pod_span(name: str, pod: Metadata, headers: Mapping[str, str]) -> Iterator[Span]:
    """Open the span for a request about a pod, in the caller's trace if there is one, or else the pod's."""
    if "traceparent" in headers or not isinstance(trace.get_tracer_provider(), NoOpTracerProvider):
        with trace.use_span(_start_span(name, pod, headers), end_on_exit=True) as span:
            yield span
        return
    # With nowhere to send a span, only the logs want anything.
    token = _unrecorded_trace.set(_as_trace_id(pod.uid))
    try:
        yield trace.INVALID_SPAN
    finally:
        _unrecorded_trace.reset(token)


def _start_span(name: str, pod: Metadata, headers: Mapping[str, str]) -> Span:
    attributes = {"k8s.pod.uid": pod.uid, "k8s.namespace.name": pod.namespace, "k8s.pod.name": pod.name}
    token = _pod_trace.set(int(_as_trace_id(pod.uid) or "0", 16))
    try:
        return _tracer.start_span(name, _PROPAGATOR.extract(headers), SpanKind.SERVER, attributes)
    finally:
        _pod_trace.reset(token)


def _as_trace_id(uid: str) -> str:
    """Return a pod's UID as a trace id, or an empty string if it is not a UUID."""
    digits = uid.replace("-", "").lower()
    return digits if _TRACE_ID.fullmatch(digits) else ""


def trace_headers() -> dict[str, str]:
    """Return the headers that make a request a part of the current trace, if there is one."""
    if unrecorded := _unrecorded_trace.get():
        return {"traceparent": f"00-{unrecorded}-{unrecorded[16:]}-00"}
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers


def join(headers: Mapping[str, str]) -> None:
    """Make the rest of this task a part of the trace that the request's headers name."""
    parent = headers.get("traceparent", "")
    if parent.endswith(_NOT_SAMPLED):
        # Of a trace that is not kept, only the logs want anything, and parsing is a tenth of a reservation.
        _unrecorded_trace.set(parent[3:35])
    else:
        context.attach(_PROPAGATOR.extract(headers))


def trace_id() -> str:
    """Return the id of the current trace, or an empty string outside any trace."""
    current = trace.get_current_span().get_span_context()
    return trace.format_trace_id(current.trace_id) if current.is_valid else _unrecorded_trace.get()


def child_span(
    name: str, attributes: Mapping[str, str] | None = None, kind: SpanKind = SpanKind.CLIENT
) -> AbstractContextManager[object]:
    """Return a span within the current trace if that is being recorded, or else a context that does nothing.

    So work outside any trace, such as a lease's renewal, starts no trace of its own.
    """
    if _unrecorded_trace.get() or not trace.get_current_span().get_span_context().trace_flags.sampled:
        return nullcontext()
    return _tracer.start_as_current_span(name, kind=kind, attributes=attributes)
