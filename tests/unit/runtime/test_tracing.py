from contextvars import copy_context

import pytest
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from tonnage.model.objects import Metadata
from tonnage.runtime.tracing import join, pod_span, trace_headers, trace_id


@pytest.mark.parametrize(("flags", "is_parsed"), [("00", False), ("01", True), ("02", False), ("03", True)])
def test_only_a_sampled_trace_is_parsed_and_any_gives_the_logs_its_id(flags, is_parsed):
    def joined():
        join({"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-{flags}"})
        return trace_id(), trace.get_current_span().get_span_context().is_valid

    assert copy_context().run(joined) == ("ab" * 16, is_parsed)


def test_with_no_collector_a_pods_uid_still_reaches_the_logs_of_both_services(monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.NoOpTracerProvider)
    uid = "0a1b2c3d-1111-4222-8333-444455556666"

    with pod_span("filter", Metadata("pod", "default", uid), {}):
        here, headers = trace_id(), trace_headers()
    there = copy_context().run(lambda: (join(headers), trace_id())[1])

    assert here == there == uid.replace("-", "")
    assert (
        trace.get_current_span(TraceContextTextMapPropagator().extract(headers)).get_span_context().is_valid
    )
    assert (trace_id(), trace_headers()) == ("", {})


def test_a_uid_that_is_no_uuid_goes_into_no_header(monkeypatch):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.NoOpTracerProvider)

    with pod_span("filter", Metadata("pod", "default", "a\r\nb: " + "c" * 26), {}):
        assert trace_headers() == {}
