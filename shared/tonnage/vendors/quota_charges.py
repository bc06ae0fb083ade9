"""Prices a pod's slices for its namespace's quotas, in the same way for every vendor.

A charge is a dict by account. A plain account is a resource, such as `nvidia.com/gpumem`. A narrowed account
belongs to a quota that counts only some card models or pods, such as `nvidia.com/gpumem[H100]`.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.charge import Loads, held_loads, peak_loads
from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.queue import CARD
from tonnage.model.quota import QueueLimit, QuotaHeadroom, shortfall
from tonnage.model.scopes import matches_model
from tonnage.vendors.base import Vendor

Cards = Mapping[str, Card]  # a node's, by id


class QuotaCharges:
    """Computes the quota charge of grants, and bounds on the charge of asks that are not yet placed."""

    def __init__(self, vendors: Mapping[str, Vendor]) -> None:
        self._vendors = vendors
        self._resources = {name: vendor.spec.quota_resources for name, vendor in vendors.items()}
        # Each resource that a quota can limit, with its vendor.
        self.resources = {
            name: vendor for vendor in vendors.values() for name in vendor.spec.quota_resources if name
        }

    def slices(self, charge: Mapping[str, int]) -> int:
        """Return how many slices a charge is for, or 0 if it does not say."""
        return sum(charge.get(names[0], 0) for names in self._resources.values())

    def unit(self, account: str) -> str:
        """Return the unit that an account is counted in, or "" if its resource is no vendor's."""
        resource = account.partition("[")[0]
        if (vendor := self.resources.get(resource)) is None:
            return ""
        return (vendor.spec.count_unit, "MiB", "cores")[vendor.spec.quota_resources.index(resource)]

    def billed_loads(
        self, grants: Sequence[Grant], cards: Cards, *, init_done: bool = False
    ) -> dict[str, Load]:
        """Return what the pod holds of each card, as quotas count it."""
        return held_loads([self._with_billed_cores(grant, cards) for grant in grants], init_done=init_done)

    def _with_billed_cores(self, grant: Grant, cards: Cards) -> Grant:
        """Return the grant with the cores that quotas count for it.

        A slice with no cap on its cores may use them all. If it cost none, a cores quota would limit only the
        pods that chose to be limited, so it counts as its share of the card's memory.
        """
        if grant.cores:
            return grant
        return replace(grant, cores=self._cores_for_memory(grant.vendor, grant.memory, cards.get(grant.card)))

    def charge_by_resource(self, grants: Sequence[Grant], billed: Loads) -> dict[str, int]:
        """Return the charge in the plain accounts: the sum of `billed` over the grants' cards."""
        charge: dict[str, int] = {}
        for card, vendor in {grant.card: grant.vendor for grant in grants}.items():
            if load := billed.get(card):
                amounts = load.slots, load.memory, load.cores
                for name, value in zip(self._resources[vendor], amounts, strict=True):
                    if name:
                        charge[name] = charge.get(name, 0) + value
        return charge

    def cost(
        self, grants: Sequence[Grant], cards: Cards, headrooms: QuotaHeadroom = (), *, init_done: bool = False
    ) -> dict[str, int]:
        """Return the grants' whole charge: in the plain accounts, and in the narrowed ones of `headrooms`."""
        billed = self.billed_loads(grants, cards, init_done=init_done)
        return self.with_narrowed_accounts(self.charge_by_resource(grants, billed), billed, cards, headrooms)

    def with_narrowed_accounts(
        self, charge: dict[str, int], billed: Loads, cards: Cards, headrooms: QuotaHeadroom
    ) -> dict[str, int]:
        """Return `charge` with the part of it that falls in each narrowed account of `headrooms`.

        A card that is not in `cards` may be of any model, so then the whole charge falls in each.
        """
        narrowed, all_cards_known = {}, billed and billed.keys() <= cards.keys()
        for headroom in headrooms:
            limit = headroom.limit
            if (total := charge.get(limit.of)) is None:
                continue
            if not (limit.models and all_cards_known):
                narrowed[headroom.resource] = total
                continue
            charged = [cards[id_] for id_ in billed if limit.of in self._resources[cards[id_].vendor]]
            if matching := [card for card in charged if matches_model(card.type, limit.models)]:
                part = sum(self._amount_on_card(limit.of, card, billed[card.id]) for card in matching)
                rest = sum(self._amount_on_card(limit.of, card, billed[card.id]) for card in charged) - part
                # `part + rest` is `total`, unless a claim's slices are not known. Then `part` may be more
                # than the claim can have, or leave out the cores of an uncapped slice.
                narrowed[headroom.resource] = min(max(part, total - rest), total)
        return charge | narrowed if narrowed else charge

    def min_charge(self, asks: Iterable[Ask]) -> dict[str, int]:
        """Return a lower bound on the asks' charge on any node.

        An amount that depends on a card which is not yet chosen counts as 1 MiB or 1 core.
        """
        return self._peak_charge(
            _merged_grant(ask, ask.vendor, Load(ask.slices or 1, ask.memory or 1, ask.cores or 1))
            for ask in asks
        )

    def min_charge_on(self, asks: Iterable[Ask], largest: Cards) -> dict[str, int]:
        """Return a tighter `min_charge`, with each uncapped slice priced on its vendor's largest card."""

        def with_cores(ask: Ask) -> Ask:
            card = largest.get(ask.vendor)
            if ask.cores or card is None or not card.memory or card.profiles:
                return ask
            return replace(ask, cores=self._cores_for_memory(ask.vendor, ask.memory_on(card), card))

        return self.min_charge(map(with_cores, asks))

    def max_charge(self, asks: Iterable[Ask], largest: Cards) -> dict[str, int]:
        """Return an upper bound on the asks' charge, given each vendor's largest card.

        It assumes that no two containers share a card, and that every card is the largest.
        """
        return self._peak_charge(
            _merged_grant(ask, str(n), self._max_load(ask, largest.get(ask.vendor)))
            for n, ask in enumerate(asks)
        )

    def breakable_limits(
        self, asks: Sequence[Ask], largest: Cards, headrooms: QuotaHeadroom
    ) -> QuotaHeadroom:
        """Return those of `headrooms` that the asks could exceed on some choice of cards."""
        most = self.with_narrowed_accounts(self.max_charge(asks, largest), {}, {}, headrooms)
        whole_cards = CARD * sum(ask.count for ask in asks)
        return tuple(
            left
            for left in headrooms
            if (left.free < whole_cards if isinstance(left.limit, QueueLimit) else shortfall(most, (left,)))
        )

    def _peak_charge(self, grants: Iterable[Grant]) -> dict[str, int]:
        grants = list(grants)
        return self.charge_by_resource(grants, peak_loads(grants))

    def _max_load(self, ask: Ask, card: Card | None) -> Load:
        """Return the most that one slice of `ask` can take, where `card` is its vendor's largest."""
        memory = ask.memory_on(card) if card else ask.memory or min(ask.percent, 1)
        asked = Load(ask.slices or 1, memory, ask.cores)
        if card and (card.profiles or self._vendors[ask.vendor].spec.rounds_up):
            asked |= Load(card.slots if card.profiles and not card.is_mig else 1, card.memory, card.cores)
        # An uncapped slice costs most on the smallest card, whose size is not known here.
        return replace(asked, cores=asked.cores or self._cores_for_memory(ask.vendor, memory, None))

    def _amount_on_card(self, resource: str, card: Card, load: Load) -> int:
        cores = load.cores or self._cores_for_memory(card.vendor, load.memory, card)
        return (load.slots, load.memory, cores)[self._resources[card.vendor].index(resource)]

    def _cores_for_memory(self, vendor: str, memory: int, card: Card | None) -> int:
        """Return the cores in proportion to `memory`, rounded up, or all if the card's size is unknown."""
        layout = self._vendors[vendor].spec.capacity_layout
        cores = layout.cores if layout else 100
        return min(-(-cores * memory // card.memory), cores) if card and card.memory else cores


def update_largest_cards(largest: dict[str, Card], cards: Iterable[Card]) -> dict[str, Card]:
    """Update and return `largest`: by vendor, an imaginary card as large in every way as any real one."""
    for card in cards:
        known = largest.setdefault(card.vendor, card)
        sizes = card.slots > known.slots, card.memory > known.memory, card.cores > known.cores
        if any(sizes) or (card.profiles and not known.profiles):
            largest[card.vendor] = replace(
                known,
                slots=max(card.slots, known.slots),
                memory=max(card.memory, known.memory),
                cores=max(card.cores, known.cores),
                profiles=known.profiles or card.profiles,
            )
    return largest


def _merged_grant(ask: Ask, card: str, per_card: Load) -> Grant:
    """Return all of a container's slices as one grant, on an imaginary card."""
    return replace(
        ask.grant(card, per_card.memory * ask.count, per_card.cores * ask.count),
        slots=per_card.slots * ask.count,
    )
