"""Chooses one container's cards on a node. This one routine serves every vendor, through its hooks."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from operator import attrgetter, or_

from msgspec import Struct

from tonnage.model.charge import Loads, concurrent_loads, in_container_order, peak_loads
from tonnage.model.devices import NO_LOAD, Ask, Card, Grant, Inventory, Load
from tonnage.model.policy import Policy
from tonnage.model.queue import fractions_of
from tonnage.model.quota import (
    QueueLimit,
    QuotaHeadroom,
    Shortfall,
    has_queue_limit,
    queue_shortfall,
    shortfall,
)
from tonnage.model.reasons import Reason
from tonnage.model.refusal import Refusal
from tonnage.placement import rules
from tonnage.placement.order import in_order
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.registry import Vendors

# A vendor's sets differ only in cost where cards differ in size, so few are worth trying against a quota.
_MAX_SETS = 1000


class NodeUsage(Struct, frozen=True):
    """What a pod is fitted into: a node's cards, what other pods hold of them, and its quota headroom."""

    inventory: Inventory | None
    loads: Loads
    headroom: QuotaHeadroom


class CardSearch:
    """One search for one container's cards.

    `others` are the grants of the pod's other containers, in container order. They stay where they are.
    """

    def __init__(
        self, ask: Ask, policy: Policy, usage: NodeUsage, others: Sequence[Grant], vendors: Vendors
    ) -> None:
        self._ask, self._headroom, self._quota_charges = ask, usage.headroom, vendors.quota_charges
        self._vendor = vendors[ask.vendor]
        self._registered = usage.inventory is not None
        pod_grants, loads = [grant for grant in others if grant.vendor == ask.vendor], usage.loads
        if pod_grants:
            pod_loads = concurrent_loads(ask.container, ask.role, pod_grants)
            loads = {**loads, **{card: loads.get(card, NO_LOAD) + load for card, load in pod_loads.items()}}
        node = usage.inventory or Inventory(())
        self._context = FitContext(node, node.by_vendor.get(ask.vendor, ()), loads, pod_grants, policy)
        # By card: the slices that it offers, which is one unless it stacks.
        self._offers: dict[str, list[Grant]] = {}
        self._refused: defaultdict[Reason, int] = defaultdict(int)
        self._shortfall: Shortfall | None = None

    def best(self) -> list[Grant] | Refusal:
        """Return the slices that the vendor and the GPU policy prefer, or why there are none."""
        ask, cards = self._ask, self._context.cards
        if not self._registered:
            return Refusal.of_node(Reason.UNREGISTERED)
        if len(cards) < ask.count and not any(card.is_mig for card in cards):
            return Refusal.of_node(Reason.TOO_FEW_CARDS, ask)
        simple = ask.count == 1 and not self._vendor.prefers_card_sets(self._context.policy)
        picks = self._first_card() if simple else self._best_set()
        if picks:
            return picks
        if self._shortfall is not None and isinstance(self._shortfall.headroom.limit, QueueLimit):
            self._refused[Reason.QUEUE_LIMIT] = self._refused.pop(Reason.QUOTA, 0)
        return Refusal.of_cards(self._refused, len(cards), ask, self._most_free(), self._shortfall)

    def every(self, kind: Callable[[Card], Hashable], *, preferred_first: bool) -> Iterator[list[Grant]]:
        """Yield every choice of slices once, counting cards of one `kind` as the same.

        The quota is not checked for a whole choice; `within_quota` does that.
        """
        groups, linked = self._numa_groups(), self._vendor.needs_linked_cards(self._ask)
        # To find the vendor's favourite can take far longer than to look at each card.
        if linked or preferred_first:
            yield from islice(self._preferred_sets(groups), None if linked else 1)
        for group in () if linked else groups:
            kinds: dict[Hashable, list[Grant]] = {}
            # The tightest fit first, which leaves the most for the containers to come.
            for card in sorted(group, key=lambda card: card.memory - self._context.load(card).memory):
                kinds.setdefault(card.id if card.is_mig else kind(card), []).extend(self._offers[card.id])
            yield from _combinations(list(kinds.values()), self._ask.count)

    def within_quota(self, picks: list[Grant]) -> bool:
        """Return whether these slices keep the pod within its quota, and record the least shortfall."""
        if not self._headroom:
            return True
        grants = in_container_order([*self._context.pod_grants, *picks])
        cards = self._context.node.by_id
        short = shortfall(self._quota_charges.cost(grants, cards, self._headroom), self._headroom)
        if short is None and has_queue_limit(self._headroom):
            short = queue_shortfall(fractions_of(peak_loads(grants), cards), self._headroom)
        if short is not None and (self._shortfall is None or short.asked < self._shortfall.asked):
            self._shortfall = short
        return short is None

    def _first_card(self) -> list[Grant]:
        """Return a slice of the first card, in the policy's order, that takes one.

        Most containers want one card, and then the later cards need no look.
        """
        context = self._context
        for card in in_order(
            context.cards, context.loads, context.policy, same_numa=self._ask.selector.same_numa
        ):
            if self._passes(card):
                return self._offers[card.id]
        return []

    def _best_set(self) -> list[Grant]:
        """Return the vendor's best set of cards within the quota; or else cards in the policy's order."""
        groups = self._numa_groups()
        for picks in islice(self._preferred_sets(groups), _MAX_SETS):
            if self.within_quota(picks):
                return picks
        if self._vendor.needs_linked_cards(self._ask) and len(self._offers) >= self._ask.count:
            blamed = Reason.QUOTA if next(self._preferred_sets(groups), None) else Reason.NUMA
            self._refused[blamed] += len(self._offers)
        elif len(picks := self._in_policy_order(groups)) == self._ask.count:
            return picks
        return []

    def _numa_groups(self) -> list[list[Card]]:
        """Return the sets from one of which all the container's cards must come, in the policy's order."""
        context, same_numa = self._context, self._ask.selector.same_numa
        groups: dict[int, list[Card]] = {}
        for card in in_order(
            filter(self._passes, context.cards), context.loads, context.policy, same_numa=same_numa
        ):
            groups.setdefault(card.numa if same_numa else 0, []).append(card)
        return list(groups.values())

    def _passes(self, card: Card) -> bool:
        """Return whether a card takes a slice, and record either its slices or the reason why not."""
        load, mutex = self._context.load(card), "mutex" in self._context.policy.gpu
        outcome = rules.unsuitable(card, self._ask.selector) or self._slice(card, load, mutex=mutex)
        if isinstance(outcome, Reason):
            self._refused[outcome] += 1
            return False
        offers = self._offers[card.id] = [outcome]
        while card.is_mig and len(offers) < self._ask.count:
            load += offers[-1].load
            if isinstance(outcome := self._slice(card, load, mutex=False), Reason):
                break
            offers.append(outcome)
        return True

    def _slice(self, card: Card, load: Load, *, mutex: bool) -> Grant | Reason:
        """Return the slice that a card would give beside `load`, or why it gives none."""
        grant = rules.occupied(card, load, mutex=mutex) or self._vendor.propose_slice(
            self._ask, card, load, self._context
        )
        if isinstance(grant, Reason):
            return grant
        if not self.within_quota([grant]):
            return Reason.QUOTA
        return rules.too_small(card, load, grant, self._vendor.needs_free_cores(self._ask)) or grant

    def _preferred_sets(self, groups: list[list[Card]]) -> Iterator[list[Grant]]:
        for cards in self._vendor.preferred_card_sets(self._ask, groups, self._context):
            yield [self._offers[card.id][0] for card in cards]

    def _in_policy_order(self, groups: list[list[Card]]) -> list[Grant]:
        """Return the first slices of the first group that has enough.

        If no group has, the result is too short, and the reasons have been counted.
        """
        picks: list[Grant] = []
        for group in groups:
            self._refused[Reason.NUMA] += len(picks)
            slices = [grant for card in group for grant in self._offers[card.id]]
            picks = self._take_within_quota(slices)
            for cost in (attrgetter("memory"), self._part_of_card):
                if len(picks) < self._ask.count <= len(slices):
                    # Only the quota is in the way, and cards of another size may cost less of it.
                    picks = self._take_within_quota(sorted(slices, key=cost))
            if len(picks) == self._ask.count:
                return picks
            self._refused[Reason.QUOTA] += len(group) - len({grant.card for grant in picks})
        self._refused[Reason.PARTIAL] = len(picks)
        return picks

    def _part_of_card(self, grant: Grant) -> float:
        return grant.memory / max(self._context.node.by_id[grant.card].memory, 1)

    def _take_within_quota(self, slices: Iterable[Grant]) -> list[Grant]:
        picks: list[Grant] = []
        for grant in slices:
            if not picks or self.within_quota([*picks, grant]):
                picks.append(grant)
            if len(picks) == self._ask.count:
                break
        return picks

    def _most_free(self) -> Load | None:
        """Return the most of each resource that is free on any card that the pod accepts."""
        free_loads = [
            Load(
                card.slots - load.slots,
                card.memory - load.memory,
                (100 if card.is_mig else card.cores) - load.cores,
            )
            for card in self._context.cards
            if rules.unsuitable(card, self._ask.selector) is None
            for load in [self._context.load(card)]
        ]
        return reduce(or_, free_loads, NO_LOAD) if free_loads else None


def _combinations(kinds: Sequence[Sequence[Grant]], count: int) -> Iterator[list[Grant]]:
    """Yield every way to take `count` slices from the fronts of the lists, most from the first first."""
    if not count:
        yield []
    elif kinds:
        first, *rest = kinds
        for taken in range(min(len(first), count), max(count - sum(map(len, rest)), 0) - 1, -1):
            for others in _combinations(rest, count - taken):
                yield [*first[:taken], *others]
