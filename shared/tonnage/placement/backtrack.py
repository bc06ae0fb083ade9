"""Looks for an arrangement of a pod's containers that placing them in order would miss."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.charge import in_container_order, peak_loads
from tonnage.model.devices import NO_LOAD, Ask, Card, Grant, Role
from tonnage.model.policy import Policy
from tonnage.model.refusal import Refusal
from tonnage.placement import rules
from tonnage.placement.search import CardSearch, NodeUsage
from tonnage.vendors.registry import Vendors

# This is bin packing, and kube-scheduler waits for it, so it is bounded. The unit is one look at one card.
_LOOKS_PER_NODE = 10_000
_LOOKS_PER_POD = 30_000
# For a pod that is only imagined. A fit cannot pause, and what a short search finds, a full one finds too.
TRIAL_LOOKS = 500
# Free memory below this many MiB is checked for how much of it the containers could fill.
_MAX_SUM = 1 << 18


@dataclass(slots=True)
class SearchBudget:
    """What is left for one pod, over all of the nodes that are tried for it."""

    looks: int = _LOOKS_PER_POD
    # For each node's first way down, so that a few hard nodes leave something for the easy ones.
    first_looks: int = _LOOKS_PER_POD
    # The last search ended for want of these, so its refusal is not the node's last word.
    ran_out: bool = False

    @property
    def spent(self) -> bool:
        """Whether any search so far may have ended that way."""
        return self.looks < 0 or self.first_looks <= 0


def rearrange(
    asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None
) -> Sequence[Grant]:
    """For one vendor's asks. Empty if no arrangement was found."""
    budget = budget or SearchBudget()
    budget.ran_out = budget.first_looks <= 0
    if budget.ran_out or usage.inventory is None:
        return ()
    budget.first_looks -= 2 * len(asks) * len(usage.inventory.cards)
    if any(isinstance(CardSearch(ask, policy, usage, (), vendors).best(), Refusal) for ask in asks):
        return ()
    most = max(min(budget.looks, _LOOKS_PER_NODE), 0)
    tree = _Tree(asks, policy, usage, vendors, most)
    found = tree.place(tree.largest_first, ())
    budget.looks -= tree.looks
    budget.ran_out = not found and most < min(tree.looks, _LOOKS_PER_NODE)
    return found


class _Tree:
    def __init__(
        self, asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors, most: int
    ) -> None:
        self.looks = 0
        self._policy, self._site, self._vendors, self._most = policy, usage, vendors, most
        cards = usage.inventory.cards if usage.inventory else ()
        self._cards = [
            card
            for card in cards
            if card.vendor == asks[0].vendor and any(not rules.unsuitable(card, a.selector) for a in asks)
        ]
        self._least = {ask.container: min(ask.memory_on(card) for card in self._cards) for ask in asks}
        self.largest_first = sorted(asks, key=lambda a: (-self._least[a.container], -a.cores, -a.count))
        named = any(vendors[a.vendor].needs_linked_cards(a) or a.selector != asks[0].selector for a in asks)
        by_numa = asks[0].selector.same_numa
        self._makes = {
            card.id: card if named else replace(card, id="", index=0, minor="", numa=by_numa and card.numa)
            for card in self._cards
        }
        self._sums = self._subset_sums()
        self._dead_ends: set[Hashable] = set()
        self._turned_back = False

    def place(self, left: Sequence[Ask], grants: Sequence[Grant]) -> Sequence[Grant]:
        if not left:
            return grants
        kinds = self._kinds(grants)
        state = len(left), frozenset(Counter(kinds.values()).items())
        if state in self._dead_ends or self._too_full(left, grants):
            return ()
        search = CardSearch(left[0], self._policy, self._site, grants, self._vendors)
        for picks in search.every(lambda card: kinds[card.id], preferred_first=not self._turned_back):
            if self._turned_back:
                self.looks += len(self._cards) * (1 + len(grants) // 8)
                if self.looks > self._most:
                    return ()
            if search.within_quota(picks) and (
                found := self.place(left[1:], in_container_order([*grants, *picks]))
            ):
                return found
            self._turned_back = True
        self._dead_ends.add(state)
        return ()

    def _kinds(self, grants: Sequence[Grant]) -> dict[str, Hashable]:
        """Two cards of one kind would serve the remaining containers alike."""
        apps = peak_loads(grant for grant in grants if grant.role is Role.APP)
        early = [grant for grant in grants if grant.role is not Role.APP]
        return {
            card.id: (
                self._makes[card.id],
                self._site.loads.get(card.id, NO_LOAD),
                apps.get(card.id),
                tuple((grant.container, grant.load) for grant in early if grant.card == card.id),
            )
            for card in self._cards
        }

    def _subset_sums(self) -> list[int]:
        """By how many containers are left: bit N is set if some of those that run together take N MiB."""
        sums, is_mig = [1], _any_stack(self._cards)
        for ask in reversed(self.largest_first):
            reach, size = sums[-1], self._least[ask.container]
            if ask.role is not Role.INIT and size < _MAX_SUM:
                for _ in range(ask.count if is_mig else 1):
                    reach = _below(reach | reach << size, _MAX_SUM)
            sums.append(reach)
        return sums

    def _too_full(self, left: Sequence[Ask], grants: Sequence[Grant]) -> bool:
        """Whether those that will all run together need more than the cards with any use left have in all."""
        if not (lasting := [ask for ask in left if ask.role is not Role.INIT]):
            return False
        own = peak_loads(grant for grant in grants if grant.role is not Role.INIT)
        smallest = min(self._least[ask.container] for ask in lasting)
        slots = memory = cores = 0
        for card in self._cards:
            load = self._site.loads.get(card.id, NO_LOAD) + own.get(card.id, NO_LOAD)
            if load.slots < card.slots and (free := card.memory - load.memory) >= smallest:
                slots += card.slots - load.slots
                memory += (
                    _below(self._sums[len(left)], free + 1).bit_length() - 1 if free < _MAX_SUM else free
                )
                cores += max(card.cores - load.cores, 0)
        return (
            sum(ask.count for ask in lasting) > slots
            or sum(ask.count * self._least[ask.container] for ask in lasting) > memory
            or (sum(ask.count * ask.cores for ask in lasting) > cores and not _any_stack(self._cards))
        )


def _below(bits: int, limit: int) -> int:
    return bits & ((1 << limit) - 1)


def _any_stack(cards: Sequence[Card]) -> bool:
    """An instance can have fewer cores than were asked for."""
    return any(card.is_mig for card in cards)
