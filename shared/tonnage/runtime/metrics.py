"""What the services count and time. docs/reference/telemetry.md describes each metric."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from opentelemetry.metrics import CallbackOptions, Histogram, Observation, get_meter
from prometheus_client import generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_meter = get_meter("tonnage")
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)
# One timing costs several times as much to record alone as among others, and a filter call would wait for it.
_TIMINGS_AT_ONCE = 64
_timings: list[tuple[Histogram, float, dict[str, str]]] = []


def _timer(name: str, description: str) -> Histogram:
    return _meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS)


FILTER = _timer("tonnage.filter.duration", "Filter calls, with their reservation")
BIND = _timer("tonnage.bind.duration", "Bind calls, with their wait for the node")
CYCLE = _timer("tonnage.cycle.duration", "Scheduling cycles that had waiting work")
LOCK_WAIT = _timer("tonnage.lock.wait", "Waits behind other binds, and for a node's lock")
RATE_LIMITER_WAIT = _timer("tonnage.rate_limiter.wait", "Waits for the limit on Kubernetes requests")
REFUSALS = _meter.create_counter("tonnage.refusals", description="Filters that found no node, by each reason")
SEARCHES = _meter.create_counter("tonnage.cycle.searches", description="Searches for room or for victims")
ADMISSIONS = _meter.create_counter("tonnage.admissions", description="Pods that the webhook reviewed")
TAKEOVERS = _meter.create_counter("tonnage.ledger.takeovers", description="Times that it became the writer")
TOPOLOGY_PASSES = _meter.create_counter("tonnage.topology.passes", description="Passes of any engine")


@contextmanager
def timed(histogram: Histogram, **labels: str) -> Iterator[dict[str, str]]:
    """Record how long the block takes. The labels are yielded, so that the block can still change them."""
    start = time.perf_counter()
    try:
        yield labels
    finally:
        _timings.append((histogram, time.perf_counter() - start, labels))
        if len(_timings) >= _TIMINGS_AT_ONCE:
            _record_timings()


def _record_timings() -> None:
    while _timings:
        histogram, seconds, labels = _timings.pop()
        histogram.record(seconds, labels)


def gauge(
    name: str,
    description: str,
    read: Callable[[], float | Mapping[str, float] | None],
    *,
    label: str = "",
    unit: str = "",
) -> None:
    """Register a gauge whose value comes from calling `read` at each scrape.

    `read` returns a value, a mapping of values by `label`, or None for no series.
    """

    def observe(_: CallbackOptions) -> Iterable[Observation]:
        value = read()
        if isinstance(value, Mapping):
            return [Observation(amount, {label: key}) for key, amount in value.items()]
        return [] if value is None else [Observation(value)]

    _meter.create_observable_gauge(name, [observe], unit, description)


def exposition() -> bytes:
    """Return the process's OpenTelemetry metrics in Prometheus's text format."""
    _record_timings()
    return generate_latest()
