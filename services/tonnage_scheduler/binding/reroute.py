"""Sends a pod that waits behind a slow node lock to another node that fits it.

Filter passes over a node whose lock is slow, but a burst of pods is filtered before the lock has grown old.
"""

from contextlib import suppress
from dataclasses import dataclass

from tonnage.api.accounting import Refused
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.model.claims import State
from tonnage.model.devices import Demand
from tonnage.model.objects import Pod
from tonnage_scheduler.binding.node_locks import LockStuck
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.queue.pods import PendingPods

_ATTEMPTS = 8
_CATCH_UP_SECONDS = 0.25


@dataclass(frozen=True)
class Rerouter:
    """Moves the hold of a pod that waits for a slow node's lock."""

    replica: Replica
    ledger_client: LedgerClient
    nodes: NodeWatch
    pending: PendingPods
    filter: Filter
    hold_seconds: float

    async def reroute_if_slow(self, pod: Pod, demand: Demand, node: str) -> None:
        """Move the pod's hold and raise `LockStuck`, if its node is slow and the pod fits another.

        The failed bind makes kube-scheduler filter the pod again, and filter answers with the node on which
        the pod holds cards. Because the hold moves first, the pod cannot lose its cards or its quota in
        between.
        """
        # A gang's members have their nodes as a whole.
        if demand.gang is not None:
            return
        # With accounting away, the pod stays in the queue.
        with suppress(Unavailable):
            for _ in range(_ATTEMPTS):
                if (other := self._other_node(pod, demand, node)) is None:
                    return
                reply = await self.ledger_client.reserve(
                    pod.metadata, other, demand, self.hold_seconds, self.ledger_client.new_attempt()
                )
                if reply.refused is None:
                    raise LockStuck(
                        f"the device plugin of node {node} is slow to take an earlier pod, "
                        f"so this one goes to node {other}"
                    )
                if reply.refused is not Refused.NO_FIT:
                    return
                await self.replica.catch_up(reply, _CATCH_UP_SECONDS)

    def _other_node(self, pod: Pod, demand: Demand, node: str) -> str | None:
        planner, meta = self.replica.planner, pod.metadata
        if node not in (slow := self.nodes.slow(demand)) or not self.replica.synced.is_set():
            return None
        # Once a Binding may have been sent, the cards stay where they are.
        if (claim := planner.accounts.claims.get(meta.uid)) is None or claim.state is not State.HELD:
            return None
        entry = self.pending.all.get(pod.metadata.uid)
        plan = entry and self.filter.may_go_to(entry, demand, slow)
        return plan.node if plan else None
