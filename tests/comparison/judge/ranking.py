"""The peer's documented scores, which tell a tie from a different choice. A lower rank is better."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from tests.comparison import vendors as names
from tests.comparison.allocation import Loads, beside, charge, load_of, summed
from tests.comparison.judge.audit import mixes, numa_bound, room_of, selected, slices_for
from tests.comparison.model import Card, Load, Node, Placement, Step
from tests.comparison.pods import Ask, annotations, gpu_policy

Rank = tuple[float, ...]


def tenant_loads(tenants: Sequence[Placement], *, as_peer: bool) -> Loads:
    """The peer counts a tenant's Enflame slice as one slot, whatever its size."""
    loads = []
    for tenant in tenants:
        for card, load in charge(tenant).items():
            users = [one for one in tenant.slices if one.card == card and one.vendor == "Enflame"]
            apps = sum(one.container >= len(tenant.pod["spec"].get("initContainers", ())) for one in users)
            loads.append((card, load._replace(slots=max(1, apps)) if as_peer and users else load))
    return summed(loads)


def fullness(load: Load, size: Load, weights: Sequence[int] = (1, 1, 1)) -> float:
    if not all(size):
        return 0
    return round(10 * sum(w * used / most for w, used, most in zip(weights, load, size, strict=True)), 4)


def node_score(step: Step, name: str, *, as_peer: bool = True) -> float:
    """Without the vendor's bonus."""
    loads, cards = tenant_loads(step.tenants, as_peer=as_peer), step.case.node(name).cards
    used = summed((name, loads.get(card.id, Load())) for card in cards)[name]
    return fullness(used, summed((name, card.size) for card in cards)[name])


@dataclass(frozen=True)
class Choice:
    """One container's cards, as one side chose them."""

    step: Step
    placed: Placement
    ask: Ask
    as_peer: bool = True

    @property
    def node(self) -> Node:
        return self.step.case.node(self.placed.node)

    @property
    def cards(self) -> list[Card]:
        return [self.node.card(one.card) for one in slices_for(self.placed, self.ask)]

    @property
    def loads(self) -> Loads:
        own = beside(self.placed, self.ask.container, sidecars=not self.as_peer)
        return summed([*tenant_loads(self.step.tenants, as_peer=self.as_peer).items(), *own.items()])

    def rank(self, card: Card) -> Rank:
        pod, load = self.placed.pod, self.loads.get(card.id, Load())
        given = dict(item.split("=") for item in annotations(pod).get(names.WEIGHTS, "").split(",") if item)
        score = fullness(load, card.size, [int(given.get(name, 1)) for name in ("slot", "memory", "core")])
        policy, keys = gpu_policy(pod), {"binpack": -score, "spread": score, "numa": -card.numa}
        if len(policy) > 1 or policy == ["numa"]:
            chain = [name for name in policy if name in keys] or ["spread"]
            return (*(keys[name] for name in ["numa"] * numa_bound(pod) + chain), -card.index)
        if policy == ["mutex"]:
            return load.slots, -card.numa
        if policy == ["binpack"]:
            return (card.numa, -score) if numa_bound(pod) else (-score, -card.numa)
        return (-card.numa, score) if numa_bound(pod) else (score, -card.numa)

    def candidates(self) -> list[Card]:
        """The cards that could each have taken one of its slices."""
        pod, first, loads = self.placed.pod, slices_for(self.placed, self.ask)[0], self.loads
        found = []
        for card in self.node.cards:
            if card.vendor != first.vendor or not card.healthy or not selected(pod, card):
                continue
            load, size, need = loads.get(card.id, Load()), room_of(pod, card), load_of(first)
            if card.vendor == "NVIDIA":
                need = need._replace(memory=self.ask.memory or size.memory * self.ask.percent // 100)
            alone = "mutex" in gpu_policy(pod) or need.cores == size.cores == 100
            closed = (alone and load.slots) or (not need.cores and load.cores == size.cores)
            closed = closed or (card.cordoned and (card.vendor == "NVIDIA" or not self.as_peer))
            fits = all(used <= most for used, most in zip(load.plus(need), size, strict=True))
            if fits and not closed and mixes(pod, first, load, [t.pod for t in self._sharers(card)]):
                found.append(card)
        return found

    def merit(self) -> tuple[object, ...]:
        """Equal for two choices between which the peer has no documented preference."""
        cards, word = self.cards, self.ask.vendor.word
        ranks = sorted(map(self.rank, cards))
        if word == "NVIDIA" and "topology-aware" in gpu_policy(self.placed.pod):
            return self.linkage(cards), ranks
        if word == "Metax-SGPU" and annotations(self.placed.pod).get(names.APP_CLASS) == "online":
            return (sorted(annotations(t.pod)[names.APP_CLASS] for t in self._sharers(cards[0])),)
        if word == "Ascend910C" and len(cards) > 1:
            return (len({card.index // 2 for card in cards}),)
        exclusive = word == "Metax-SGPU" and slices_for(self.placed, self.ask)[0].cores == 100
        if cards[0].group is not None and (exclusive or (word != "Metax-SGPU" and len(cards) > 1)):
            return (self._grouping(),)
        return (ranks,)

    def linkage(self, cards: Sequence[Card]) -> int:
        links, ids = self.node.links, [card.id for card in cards]
        if len(ids) == 1:
            return sum(links.get(ids[0], {}).get(other.id, 0) for other in self.candidates())
        return -sum(links.get(a, {}).get(b, 0) for a, b in combinations(ids, 2))

    def _grouping(self) -> list[tuple[int, int, bool]]:
        """For each group drawn from: its free cards, how many were taken, and whether they were its best."""
        free, found = self.candidates(), []
        for group, taken in Counter(card.group for card in self.cards).items():
            offered = sorted(self.rank(card) for card in free if card.group == group)
            chosen = sorted(self.rank(card) for card in self.cards if card.group == group)
            found.append((-len(offered), taken, chosen != offered[:taken]))
        return sorted(found)

    def _sharers(self, card: Card) -> list[Placement]:
        return [tenant for tenant in self.step.tenants if card.id in charge(tenant)]
