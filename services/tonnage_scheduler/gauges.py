"""The gauges that a Prometheus scrape reads from the scheduler."""

from tonnage.bus.replica import Replica
from tonnage.runtime.metrics import gauge
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods


def register(replica: Replica, nodes: NodeWatch, pending: PendingPods) -> None:
    """Register the gauges of the replica's lag, stuck nodes and unschedulable pods."""
    gauge(
        "tonnage.replica.lag", "Time since its copy of the ledger was current", lambda: replica.lag, unit="s"
    )
    gauge(
        "tonnage.nodes.stuck", "Nodes that are passed over for a lock that stays", lambda: nodes.stuck_count
    )
    gauge(
        "tonnage.pods.waiting",
        "Pods that were refused, and wait for room",
        lambda: len(pending.waiting),
    )
