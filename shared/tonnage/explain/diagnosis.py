"""Tries a pod on every node, and says how each refused it and by how much."""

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
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


@dataclass
class Diagnosis:
    fitting: list[str] = field(default_factory=list)
    # By node: what the pod would cost there, where only the quota is in the way.
    costs: dict[str, dict[str, int]] = field(default_factory=dict)
    misses: list[Miss] = field(default_factory=list)
    # By container and reasons.
    refused: dict[tuple[str, tuple[str, ...]], list[str]] = field(default_factory=dict)
    _cards: dict[tuple[str, tuple[str, ...]], Counter[str]] = field(default_factory=dict)

    def add(self, node: str, refusal: Refusal) -> None:
        counts = {reason.value: count for reason, count in refusal.counts}
        key = refusal.ask.name if refusal.ask else "", tuple(sorted(counts))
        self.refused.setdefault(key, []).append(node)
        self._cards.setdefault(key, Counter()).update(counts)

    def groups(self) -> list[RefusalGroup]:
        """The largest first."""
        groups = (
            RefusalGroup(dict(sorted(self._cards[key].items())), key[0], len(nodes), nodes[:NAMED])
            for key, nodes in self.refused.items()
        )
        return sorted(groups, key=lambda group: -group.count)

    def nearest(self) -> Miss | None:
        """None if some node lacks nothing."""
        if self.fitting or self.costs:
            return None
        return min(self.misses, key=lambda miss: miss.share, default=None)


def diagnose(snapshot: ClusterSnapshot, demand: Demand, nodes: Iterable[str]) -> Steps[Diagnosis]:
    found, budget = Diagnosis(), SearchBudget()
    for node in nodes:
        outcome = yield from snapshot.fit(demand, snapshot.node_usage(node, snapshot.headroom), budget)
        if not isinstance(outcome, Refusal):
            found.fitting.append(node)
            continue
        found.add(node, outcome)
        if outcome.shortfall is not None:
            # The quota is checked before a card's room, and so hides what else is wrong.
            outcome = yield from snapshot.fit(demand, snapshot.node_usage(node), budget)
        if not isinstance(outcome, Refusal):
            found.costs[node] = snapshot.vendors.quota_charges.cost(
                outcome, snapshot.nodes[node].by_id, snapshot.headroom
            )
        elif outcome.ask and (miss := (yield from _miss(snapshot, demand, outcome.ask, node, budget))):
            found.misses.append(miss)
    return found


def _miss(
    snapshot: ClusterSnapshot, demand: Demand, ask: Ask, node: str, budget: SearchBudget
) -> Steps[Miss | None]:
    """None where more room would not help, for the cards are too few or of the wrong kind."""
    earlier: Sequence[Grant] = ()
    usage, vendor = snapshot.node_usage(node), snapshot.vendors[ask.vendor]
    if asks := tuple(a for a in demand.asks if a.vendor == ask.vendor and a.container < ask.container):
        placed = yield from snapshot.fit(Demand(asks, demand.policy), usage, budget)
        earlier = () if isinstance(placed, Refusal) else placed
    own = concurrent_loads(ask.container, ask.role, earlier)
    gaps = []
    for card in snapshot.nodes[node].cards:
        if card.vendor == ask.vendor and rules.unsuitable(card, ask.selector) is None:
            load = usage.loads.get(card.id, NO_LOAD) + own.get(card.id, NO_LOAD)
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
    return Load(
        max(load.slots - card.slots, 0), max(load.memory - card.memory, 0), max(load.cores - card.cores, 0)
    )


def _share(card: Card, gap: Load) -> float:
    parts = (gap.slots, card.slots), (gap.memory, card.memory), (gap.cores, card.cores)
    return sum(part / max(whole, 1) for part, whole in parts)
