"""Answers "where would this pod go?" over NATS. It holds nothing."""

from dataclasses import dataclass, field
from functools import partial

from tonnage.bus.replica import Replica
from tonnage.bus.rpc import SingleFile
from tonnage.model.devices import Grant
from tonnage.model.errors import Invalid
from tonnage.model.message import Message
from tonnage.model.objects import Pod
from tonnage_scheduler.locks import Locks
from tonnage_scheduler.pending import Pending
from tonnage_scheduler.words import refusals

_NAMED_NODES = 20
_AT_ONCE = 256


class Place(Message, frozen=True):
    pod: Pod
    nodes: list[str] | None = None  # by default, every node that has cards


class Placement(Message, frozen=True):
    node: str | None
    grants: tuple[Grant, ...]
    # If there is no node: each reason, with the first few nodes to which it applies.
    refused: dict[str, list[str]]


@dataclass(frozen=True)
class Placer:
    replica: Replica
    locks: Locks
    pending: Pending
    _file: SingleFile = field(
        default_factory=partial(SingleFile, _AT_ONCE, "too many placements are waiting")
    )

    async def answer(self, request: Place) -> Placement:
        await self.replica.wait_until_synced(1)
        async with self._file.turn():
            return self._place(request)

    def _place(self, request: Place) -> Placement:
        demand, meta = self.pending.demand(request.pod), request.pod.metadata
        if demand is None:
            raise Invalid("the pod asks for no device")
        planner = self.replica.planner
        offered = planner.books.nodes if request.nodes is None else request.nodes
        if plan := planner.plan(meta.uid, meta.namespace, demand, offered, self.locks.stuck(demand)):
            return Placement(plan.node, plan.grants, {})
        refused: dict[str, list[str]] = {}
        for node, reason in sorted(refusals(planner, request.pod, demand, offered).items()):
            refused.setdefault(reason, []).append(node)
        return Placement(None, (), {reason: nodes[:_NAMED_NODES] for reason, nodes in refused.items()})
