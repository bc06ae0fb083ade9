"""What a scrape reads from the scheduler."""

from tonnage.bus.replica import Replica
from tonnage.runtime.metrics import gauge
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.queue.pods import PendingPods


def register(replica: Replica, locks: NodeLocks, pending: PendingPods) -> None:
    gauge(
        "tonnage.replica.lag", "Time since its copy of the ledger was current", lambda: replica.lag, unit="s"
    )
    gauge(
        "tonnage.nodes.stuck", "Nodes that are passed over for a lock that stays", lambda: locks.stuck_nodes
    )
    gauge("tonnage.pods.waiting", "Pods that were refused, and wait for room", lambda: len(pending.waiting))
