"""Searches for an arrangement of a pod's containers that placing them in order would miss."""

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
    """The work that may still be spent on arranging one pod, over all the nodes that are tried for it."""

    looks: int = _LOOKS_PER_POD
    # For each node's first try, before any backtracking, so that hard nodes leave some for easy ones.
    first_looks: int = _LOOKS_PER_POD
    # The last search ran out of looks, so a later search might still fit its node.
    ran_out: bool = False

    @property
    def spent(self) -> bool:
        """Whether any search so far may have been cut short."""
        return self.looks < 0 or self.first_looks <= 0


def rearrange(
    asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors, budget: SearchBudget | None
) -> Sequence[Grant]:
    """Return grants for all of one vendor's asks, or no grants if no arrangement was found in the budget."""
    budget = budget or SearchBudget()
    budget.ran_out = budget.first_looks <= 0
    if budget.ran_out or usage.inventory is None:
        return ()
    budget.first_looks -= 2 * len(asks) * len(usage.inventory.cards)
    if any(isinstance(CardSearch(ask, policy, usage, (), vendors).best(), Refusal) for ask in asks):
        return ()
    max_looks = max(min(budget.looks, _LOOKS_PER_NODE), 0)
    search = _ArrangementSearch(asks, policy, usage, vendors, max_looks)
    arrangement = search.place(search.largest_first, ())
    budget.looks -= search.looks
    budget.ran_out = not arrangement and max_looks < min(search.looks, _LOOKS_PER_NODE)
    return arrangement


class _ArrangementSearch:
    """A depth-first search that places the largest container first, and backtracks."""

    def __init__(
        self, asks: Sequence[Ask], policy: Policy, usage: NodeUsage, vendors: Vendors, max_looks: int
    ) -> None:
        self.looks = 0
        self._policy, self._usage, self._vendors, self._max_looks = policy, usage, vendors, max_looks
        cards = usage.inventory.cards if usage.inventory else ()
        self._cards = [
            card
            for card in cards
            if card.vendor == asks[0].vendor and any(not rules.unsuitable(card, ask.selector) for ask in asks)
        ]
        self._min_memory = {ask.container: min(ask.memory_on(card) for card in self._cards) for ask in asks}
        self.largest_first = sorted(
            asks, key=lambda ask: (-self._min_memory[ask.container], -ask.cores, -ask.count)
        )
        identity_matters = any(
            vendors[ask.vendor].needs_linked_cards(ask) or ask.selector != asks[0].selector for ask in asks
        )
        by_numa = asks[0].selector.same_numa
        # Cards that differ only in name are interchangeable, unless links or selectors tell them apart.
        self._models = {
            card.id: card
            if identity_matters
            else replace(card, id="", index=0, minor="", numa=by_numa and card.numa)
            for card in self._cards
        }
        self._sums = self._subset_sums()
        self._dead_ends: set[Hashable] = set()
        self._has_backtracked = False

    def place(self, unplaced: Sequence[Ask], grants: Sequence[Grant]) -> Sequence[Grant]:
        """Return `grants` with the unplaced asks added, or no grants if no way to add them is found."""
        if not unplaced:
            return grants
        kinds = self._kinds(grants)
        state = len(unplaced), frozenset(Counter(kinds.values()).items())
        if state in self._dead_ends or self._too_full(unplaced, grants):
            return ()
        search = CardSearch(unplaced[0], self._policy, self._usage, grants, self._vendors)
        for picks in search.every(lambda card: kinds[card.id], preferred_first=not self._has_backtracked):
            if self._has_backtracked:
                self.looks += len(self._cards) * (1 + len(grants) // 8)
                if self.looks > self._max_looks:
                    return ()
            if search.within_quota(picks) and (
                arrangement := self.place(unplaced[1:], in_container_order([*grants, *picks]))
            ):
                return arrangement
            self._has_backtracked = True
        self._dead_ends.add(state)
        return ()

    def _kinds(self, grants: Sequence[Grant]) -> dict[str, Hashable]:
        """Return a kind for each card, such that cards of one kind would serve the other containers alike."""
        apps = peak_loads(grant for grant in grants if grant.role is Role.APP)
        early = [grant for grant in grants if grant.role is not Role.APP]
        return {
            card.id: (
                self._models[card.id],
                self._usage.loads.get(card.id, NO_LOAD),
                apps.get(card.id),
                tuple((grant.container, grant.load) for grant in early if grant.card == card.id),
            )
            for card in self._cards
        }

    def _subset_sums(self) -> list[int]:
        """Return the amounts of memory that the last 0, 1, 2 and so on containers could fill, as bit sets.

        Bit N is set if some of those containers that run together take exactly N MiB.
        """
        sums, is_mig = [1], _any_mig(self._cards)
        for ask in reversed(self.largest_first):
            reachable, size = sums[-1], self._min_memory[ask.container]
            if ask.role is not Role.INIT and size < _MAX_SUM:
                for _ in range(ask.count if is_mig else 1):
                    reachable = _below(reachable | reachable << size, _MAX_SUM)
            sums.append(reachable)
        return sums

    def _too_full(self, unplaced: Sequence[Ask], grants: Sequence[Grant]) -> bool:
        """Return whether the unplaced containers that run together need more than the usable cards have."""
        if not (lasting := [ask for ask in unplaced if ask.role is not Role.INIT]):
            return False
        pod_loads = peak_loads(grant for grant in grants if grant.role is not Role.INIT)
        smallest = min(self._min_memory[ask.container] for ask in lasting)
        slots = memory = cores = 0
        for card in self._cards:
            load = self._usage.loads.get(card.id, NO_LOAD) + pod_loads.get(card.id, NO_LOAD)
            if load.slots < card.slots and (free := card.memory - load.memory) >= smallest:
                slots += card.slots - load.slots
                memory += (
                    _below(self._sums[len(unplaced)], free + 1).bit_length() - 1 if free < _MAX_SUM else free
                )
                cores += max(card.cores - load.cores, 0)
        return (
            sum(ask.count for ask in lasting) > slots
            or sum(ask.count * self._min_memory[ask.container] for ask in lasting) > memory
            or (sum(ask.count * ask.cores for ask in lasting) > cores and not _any_mig(self._cards))
        )


def _below(bits: int, limit: int) -> int:
    return bits & ((1 << limit) - 1)


def _any_mig(cards: Sequence[Card]) -> bool:
    """Return whether any card is in MIG mode, where a slice can have fewer cores than were asked for."""
    return any(card.is_mig for card in cards)
