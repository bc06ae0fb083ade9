"""Sets up OpenTelemetry for one process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

from tonnage.runtime.settings import TelemetrySettings
from tonnage.runtime.tracing import PodIds

_EXPORT_SECONDS = 5
_FLUSH_SECONDS = 1


@contextmanager
def telemetry(service: str, settings: TelemetrySettings) -> Iterator[None]:
    """Set up the process's metrics and traces, and flush the traces when the block ends."""
    resource = Resource.create({"service.name": f"tonnage-{service}", "service.version": version("tonnage")})
    reader = PrometheusMetricReader(scope_info_enabled=False)
    metrics.set_meter_provider(MeterProvider([reader], resource, AlwaysOffExemplarFilter(), False))
    if not settings.otlp_endpoint:
        trace.set_tracer_provider(trace.NoOpTracerProvider())
        yield
        return
    sampler, limits = ParentBased(_ByUid(settings.trace_ratio)), SpanLimits(max_attribute_length=1024)
    tracing = TracerProvider(
        sampler, resource, shutdown_on_exit=False, id_generator=PodIds(), span_limits=limits
    )
    exporter = OTLPSpanExporter(f"{settings.otlp_endpoint.rstrip('/')}/v1/traces", timeout=_EXPORT_SECONDS)
    tracing.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=1000))
    trace.set_tracer_provider(tracing)
    try:
        yield
    finally:
        # A collector that is away must not hold up a stop.
        flush = threading.Thread(target=tracing.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)


class _ByUid(TraceIdRatioBased):
    """A sampler for trace ids that are pod UIDs.

    The stock sampler reads an id's low 64 bits, and in a UUID the first two of those never change.
    """

    TRACE_ID_LIMIT = (1 << 62) - 1
