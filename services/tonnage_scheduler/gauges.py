"""The gauges that a Prometheus scrape reads from the scheduler."""

from collections import Counter
from collections.abc import Iterator, Mapping

from tonnage.bus.replica import Replica
from tonnage.runtime.card_metrics import gauge_heading, label_text
from tonnage.runtime.metrics import gauge
from tonnage_scheduler.clock import unix_time
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.questions.lineup import waiting_since
from tonnage_scheduler.queue.pods import PendingPods

_ITEMS_AT_ONCE = 500


def register(replica: Replica, nodes: NodeWatch, pending: PendingPods) -> None:
    """Register the gauges of the replica's lag, stuck nodes and waiting pods."""
    gauge(
        "tonnage.replica.lag", "Time since its copy of the ledger was current", lambda: replica.lag, unit="s"
    )
    gauge(
        "tonnage.nodes.stuck", "Nodes that are passed over for a lock that stays", lambda: nodes.stuck_count
    )
    gauge("tonnage.pods.waiting", "Pods of Tonnage's that have no node", lambda: len(pending.all))


def waiting_metrics(pending: PendingPods, tenants: bool) -> Iterator[str]:
    """Yield the gauges that take a look at every waiting pod, as pieces of Prometheus's text format.

    An empty piece is only a pause. Without `tenants`, no series names a namespace.
    """
    now, counts, ages = unix_time(), Counter[str](), dict[str, float]()
    for number, entry in enumerate(list(pending.all.values()), 1):
        namespace = entry.pod.metadata.namespace
        counts[namespace] += 1
        ages[namespace] = max(ages.get(namespace, 0), round(now - waiting_since(entry), 3))
        if number % _ITEMS_AT_ONCE == 0:
            yield ""
    yield gauge_heading("tonnage_oldest_wait_seconds", "Age of the oldest waiting pod")
    yield f"tonnage_oldest_wait_seconds {max(ages.values(), default=0)}\n"
    if tenants:
        yield from _by_namespace("tonnage_namespace_pods_waiting", "The namespace's waiting pods", counts)
        yield from _by_namespace(
            "tonnage_namespace_oldest_wait_seconds", "Age of its oldest waiting pod", ages
        )


def _by_namespace(name: str, description: str, values: Mapping[str, float]) -> Iterator[str]:
    yield gauge_heading(name, description)
    for namespace, value in values.items():
        yield f"{name}{{{label_text(namespace=namespace)}}} {value}\n"
