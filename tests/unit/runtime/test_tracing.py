from contextvars import copy_context

import pytest
from opentelemetry import trace

from tonnage.runtime.tracing import join, trace_id


@pytest.mark.parametrize(("flags", "is_parsed"), [("00", False), ("01", True), ("02", False), ("03", True)])
def test_only_a_sampled_trace_is_parsed_and_any_gives_the_logs_its_id(flags, is_parsed):
    def joined():
        join({"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-{flags}"})
        return trace_id(), trace.get_current_span().get_span_context().is_valid

    assert copy_context().run(joined) == ("ab" * 16, is_parsed)
