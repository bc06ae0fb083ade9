"""Tries a pod on every node, and records how each node refused it and by how much."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.explain import Miss, RefusalGroup
from tonnage.model.charge import concurrent_loads
from tonnage.model.devices import NO_LOAD, Ask, Card, Demand, Grant, Load
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement import rules
from tonnage.placement.backtrack import SearchBudget

NAMED = 20


def listed(names: Sequence[str]) -> str:
    """Return the first three names as text, with a count of the rest."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


@dataclass
class Diagnosis:
    """What came of trying one pod on some nodes."""

    fitting: list[str] = field(default_factory=list)
    # By node: what the pod would cost there, where only the quota is in the way.
    costs: dict[str, dict[str, int]] = field(default_factory=dict)
    misses: list[Miss] = field(default_factory=list)
    # By container and reasons.
    refused: dict[tuple[str, tuple[str, ...]], list[str]] = field(default_factory=dict)
    _cards: dict[tuple[str, tuple[str, ...]], Counter[str]] = field(default_factory=dict)

    def add(self, node: str, refusal: Refusal) -> None:
        """Record that a node refused the pod."""
        counts = {reason.value: count for reason, count in refusal.counts}
        key = refusal.ask.name if refusal.ask else "", tuple(sorted(counts))
        self.refused.setdefault(key, []).append(node)
        self._cards.setdefault(key, Counter()).update(counts)

    def groups(self) -> list[RefusalGroup]:
        """Return the sets of nodes that refused the pod alike, the largest first."""
        groups = (
            RefusalGroup(dict(sorted(self._cards[key].items())), key[0], len(nodes), nodes[:NAMED])
            for key, nodes in self.refused.items()
        )
        return sorted(groups, key=lambda group: -group.count)

    def nearest(self) -> Miss | None:
        """Return the node that lacks the least, or None if some node's cards lack nothing."""
        if self.fitting or self.costs:
            return None
        return min(self.misses, key=lambda miss: miss.share, default=None)


def diagnose(snapshot: ClusterSnapshot, demand: Demand, nodes: Iterable[str]) -> Steps[Diagnosis]:
    """Try a pod on each of `nodes`, pausing before every fit."""
    diagnosis, budget = Diagnosis(), SearchBudget()
    for node in nodes:
        outcome = yield from snapshot.fit(demand, snapshot.node_usage(node, snapshot.headroom), budget)
        if not isinstance(outcome, Refusal):
            diagnosis.fitting.append(node)
            continue
        diagnosis.add(node, outcome)
        if outcome.shortfall is not None:
            # The quota is checked before a card's room, and so hides what else is wrong.
            outcome = yield from snapshot.fit(demand, snapshot.node_usage(node), budget)
        if not isinstance(outcome, Refusal):
            diagnosis.costs[node] = snapshot.vendors.quota_charges.cost(
                outcome, snapshot.nodes[node].by_id, snapshot.headroom
            )
        elif outcome.ask and (miss := (yield from _miss(snapshot, demand, outcome.ask, node, budget))):
            diagnosis.misses.append(miss)
    return diagnosis


def _miss(
    snapshot: ClusterSnapshot, demand: Demand, ask: Ask, node: str, budget: SearchBudget
) -> Steps[Miss | None]:
    """Return what a node's best cards lack for the container that did not fit.

    It is None where more room would not help, because the cards are too few or of the wrong kind.
    """
    earlier: Sequence[Grant] = ()
    usage, vendor = snapshot.node_usage(node), snapshot.vendors[ask.vendor]
    if asks := tuple(
        other_ask
        for other_ask in demand.asks
        if other_ask.vendor == ask.vendor and other_ask.container < ask.container
    ):
        placed = yield from snapshot.fit(Demand(asks, demand.policy), usage, budget)
        earlier = () if isinstance(placed, Refusal) else placed
    pod_loads = concurrent_loads(ask.container, ask.role, earlier)
    gaps = []
    for card in snapshot.nodes[node].cards:
        if card.vendor == ask.vendor and rules.unsuitable(card, ask.selector) is None:
            load = usage.loads.get(card.id, NO_LOAD) + pod_loads.get(card.id, NO_LOAD)
            if not isinstance(grant := vendor.smallest_slice(ask, card), Reason):
                gaps.append((card, _gap(card, load + grant.load)))
    best = sorted(gaps, key=lambda pair: _share(*pair))[: ask.count]
    short = [(card, gap) for card, gap in best if gap != NO_LOAD]
    if len(best) < ask.count or not short:
        return None
    card, gap = short[-1]
    for _, other in short:
        gap |= other
    ids = [card.id for card, _ in short]
    return Miss(node, ask.name, ids, gap.memory, gap.cores, gap.slots, round(_share(card, gap), 6))


def _gap(card: Card, load: Load) -> Load:
    """Return how far a load exceeds a card."""
    return Load(
        max(load.slots - card.slots, 0), max(load.memory - card.memory, 0), max(load.cores - card.cores, 0)
    )


def _share(card: Card, gap: Load) -> float:
    """Return a gap's slots, memory and cores as shares of a card, added up."""
    parts = (gap.slots, card.slots), (gap.memory, card.memory), (gap.cores, card.cores)
    return sum(part / max(whole, 1) for part, whole in parts)
