"""Answers an autoscaler: on which of these nodes, real or planned, would the pod fit? It reserves nothing.

An autoscaler asks first about the nodes that exist, and adds one only if the pod fits none. So those are
judged as loaded as they are. Any other node is a template for a new one, whose cards are idle.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.accounts.changes import NodeChange, QuotaChange
from tonnage.bus.replica import Replica
from tonnage.deviceplugin.nodes import read_inventory
from tonnage.model.charge import peak_loads
from tonnage.model.devices import Demand, Inventory
from tonnage.model.errors import Invalid
from tonnage.model.objects import Node, Pod
from tonnage.model.queue import fractions_of
from tonnage.model.quota import queue_shortfall
from tonnage.model.reasons import Reason
from tonnage.model.refusal_messages import describe_shortfall
from tonnage.scheduling.planner import Planner
from tonnage.vendors.node_template import (
    MEMORY_LABEL,
    CardSharing,
    dashed,
    demand_on_new_node,
    inventory_of_new_node,
    template_cards,
)
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.filter import Verdict
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.refusal_messages import NodeMessage, escape_percent, refusals

_NVIDIA = "NVIDIA"
_SYNC_SECONDS = 1.0
# Twice what Kubernetes supports. Without a bound, one request could hold up every filter.
MAX_NODES = 10_000


@dataclass(frozen=True)
class Autoscaling:
    """Simulates filter on real nodes and on the templates of nodes that an autoscaler could add."""

    vendors: Vendors
    replica: Replica
    pending: PendingPods
    # The names of the nodes that exist.
    real_nodes: Container[str]
    sharing: CardSharing
    # The labels without which a new node would get no agent.
    agent_labels: Mapping[str, str]

    async def filter(self, pod: Pod, nodes: Sequence[Node]) -> Verdict:
        """Return the best node that fits, or all that fit for a pod whose preferences should choose."""
        demand = self.pending.demand(pod)
        if demand is None:
            return Verdict([node.metadata.name for node in nodes], {})
        await self.replica.wait_until_synced(_SYNC_SECONDS)
        real = [node.metadata.name for node in nodes if self._exists(node)]
        verdict = _try_nodes(self.replica.planner, pod, demand, real)
        if not verdict.nodes:
            new = self._on_templates(pod, demand, [node for node in nodes if not self._exists(node)])
            verdict = new if new.nodes else Verdict([], {**verdict.refused, **new.refused})
        return verdict if pod.spec.has_preferences else Verdict(verdict.nodes[:1], verdict.refused)

    def _exists(self, node: Node) -> bool:
        name = node.metadata.name
        return name in self.real_nodes or name in self.replica.accounts.nodes

    def _on_templates(self, pod: Pod, demand: Demand, templates: Sequence[Node]) -> Verdict:
        """Try the pod on the templates as idle nodes, under its namespace's real quota."""
        planner, real, meta = Planner(self.vendors), self.replica.accounts, pod.metadata
        unusable: dict[str, NodeMessage] = {}
        for node in templates:
            try:
                planner.accounts.apply(NodeChange(node.metadata.name, self._inventory(node, demand)))
            except Invalid as error:
                text = f"{Reason.UNREGISTERED} ({escape_percent(error)})"
                unusable[node.metadata.name] = NodeMessage(text, (Reason.UNREGISTERED,), public_text=text)
        # No new node helps a pod that is out of quota.
        planner.accounts.apply(QuotaChange(meta.namespace, real.limits.get(meta.namespace, {})))
        planner.accounts.used[meta.namespace] = real.what_if(without=[meta.uid]).used.get(meta.namespace, {})
        demand, names = demand_on_new_node(demand), [node.metadata.name for node in templates]
        unusable |= self._past_its_queue(pod, demand, planner, names)
        verdict = _try_nodes(planner, pod, demand, [name for name in names if name not in unusable])
        return verdict if verdict.nodes else Verdict([], {**verdict.refused, **unusable})

    def _past_its_queue(
        self, pod: Pod, demand: Demand, planner: Planner, names: Sequence[str]
    ) -> dict[str, NodeMessage]:
        """Return a message for each template whose cards the pod's queue may not use.

        The pod's gate was lifted while its queue had room, and Kubernetes lets nobody put one back.
        """
        meta, refused = pod.metadata, {}
        accounts = self.replica.accounts.what_if(without=[meta.uid])
        lasting, tree = (
            accounts.queue_headroom(meta.namespace, demand.traits, lasting=True),
            accounts.queues.tree,
        )
        types = {dashed(each): each for each in tree.pools} if tree else {}
        for plan in planner.plans(meta.uid, meta.namespace, demand, names) if lasting else ():
            cards = planner.accounts.cards(plan.node).values()
            as_registered = {
                card.id: replace(card, type=types.get(dashed(card.type), card.type)) for card in cards
            }
            fractions = fractions_of(peak_loads(plan.grants), as_registered)
            if short := queue_shortfall(fractions, lasting):
                refused[plan.node] = NodeMessage.of_reason(Reason.QUEUE_LIMIT, describe_shortfall(short))
        return refused

    def _inventory(self, template: Node, demand: Demand) -> Inventory | None:
        """Return the cards that a node made from the template would have.

        A template that was copied from a real node registers its cards. Others are read from their labels.
        """
        inventory = read_inventory(self.vendors, template)[0] or self._from_labels(template, demand)
        return inventory_of_new_node(inventory) if inventory else None

    def _from_labels(self, template: Node, demand: Demand) -> Inventory | None:
        if _NVIDIA not in self.vendors:
            return None
        described = template_cards(template, self.vendors[_NVIDIA].spec, self.sharing)
        if not described.cards:
            return None
        for key, value in self.agent_labels.items():
            if template.metadata.labels.get(key) != value:
                raise Invalid(f"the agent runs only on nodes with the label {key}={value}")
        if not described.sized and any(ask.memory for ask in demand.asks):
            raise Invalid(f"the size of the template's cards is not known; label it with {MEMORY_LABEL}")
        return Inventory(described.cards)


def _try_nodes(planner: Planner, pod: Pod, demand: Demand, names: Sequence[str]) -> Verdict:
    plans = planner.plans(pod.metadata.uid, pod.metadata.namespace, demand, names)
    if plans:
        return Verdict([plan.node for plan in plans], {})
    return Verdict([], refusals(planner, pod, demand, names))
