"""What slices cost a namespace's quotas, for every vendor alike."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.charge import Loads, held_loads, peak_loads
from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.quota import QuotaHeadroom, shortfall
from tonnage.model.scopes import matches_model
from tonnage.vendors.base import Vendor

Cards = Mapping[str, Card]  # a node's, by id


class QuotaCharges:
    def __init__(self, vendors: Mapping[str, Vendor]) -> None:
        self._vendors = vendors
        self._resources = {word: vendor.spec.quota_resources for word, vendor in vendors.items()}
        # Each resource that a quota can limit, with its vendor.
        self.resources = {
            name: vendor for vendor in vendors.values() for name in vendor.spec.quota_resources if name
        }

    def unit(self, account: str) -> str:
        """What an account is counted in. It is empty for a resource that is not ours."""
        resource = account.partition("[")[0]
        if (vendor := self.resources.get(resource)) is None:
            return ""
        return (vendor.spec.count_unit, "MiB", "cores")[vendor.spec.quota_resources.index(resource)]

    def billed_loads(
        self, grants: Sequence[Grant], cards: Cards, *, init_done: bool = False
    ) -> dict[str, Load]:
        """What the pod holds of each card, as quotas count it.

        A slice with no cap on its cores may use them all. If it cost none, a cores quota would limit only the
        pods that chose to be limited, so it counts as its share of the card's memory.
        """
        return held_loads(
            [
                grant
                if grant.cores
                else replace(grant, cores=self._share(grant.vendor, grant.memory, cards.get(grant.card)))
                for grant in grants
            ],
            init_done=init_done,
        )

    def charge_by_resource(self, grants: Sequence[Grant], billed: Loads) -> dict[str, int]:
        """By resource: the sum of `billed` over the grants' cards."""
        charge: dict[str, int] = {}
        for card, word in {grant.card: grant.vendor for grant in grants}.items():
            if load := billed.get(card):
                for name, value in zip(
                    self._resources[word], (load.slots, load.memory, load.cores), strict=True
                ):
                    if name:
                        charge[name] = charge.get(name, 0) + value
        return charge

    def cost(
        self, grants: Sequence[Grant], cards: Cards, room: QuotaHeadroom = (), *, init_done: bool = False
    ) -> dict[str, int]:
        """By account: what the grants cost, under the narrowed accounts of `room` too."""
        billed = self.billed_loads(grants, cards, init_done=init_done)
        return self.with_narrowed_accounts(self.charge_by_resource(grants, billed), billed, cards, room)

    def with_narrowed_accounts(
        self, charge: dict[str, int], billed: Loads, cards: Cards, room: QuotaHeadroom
    ) -> dict[str, int]:
        """The charge, with its part in each narrowed account of `room`. An unknown card may be any model."""
        narrowed, known = {}, billed and billed.keys() <= cards.keys()
        for each in room:
            if (whole := charge.get(each.limit.of)) is None:
                continue
            if not (each.limit.models and known):
                narrowed[each.resource] = whole
                continue
            own = [cards[id_] for id_ in billed if each.limit.of in self._resources[cards[id_].vendor]]
            if counted := [card for card in own if matches_model(card.type, each.limit.models)]:
                part = sum(self._amount(each.limit.of, card, billed[card.id]) for card in counted)
                rest = sum(self._amount(each.limit.of, card, billed[card.id]) for card in own) - part
                # The two come to the whole, unless a claim's slices are not known. Then the part may be more
                # than it can have, or leave out the cores of an uncapped slice.
                narrowed[each.resource] = min(max(part, whole - rest), whole)
        return charge | narrowed if narrowed else charge

    def min_charge(self, asks: Iterable[Ask]) -> dict[str, int]:
        """A floor under the charge on any node. A share of a card not yet chosen counts as 1 MiB or core."""
        return self._of_all(
            _as_one(ask, ask.vendor, Load(ask.slices or 1, ask.memory or 1, ask.cores or 1)) for ask in asks
        )

    def min_charge_on(self, asks: Iterable[Ask], largest: Cards) -> dict[str, int]:
        """As `least`, with each uncapped slice's share of the vendor's largest card."""

        def priced(ask: Ask) -> Ask:
            card = largest.get(ask.vendor)
            if ask.cores or card is None or not card.memory or card.profiles:
                return ask
            return replace(ask, cores=self._share(ask.vendor, ask.memory_on(card), card))

        return self.min_charge(map(priced, asks))

    def max_charge(self, asks: Iterable[Ask], largest: Cards) -> dict[str, int]:
        """A ceiling on the charge: no two containers share a card, and each card is its vendor's largest."""
        return self._of_all(
            _as_one(ask, str(n), self._most_of(ask, largest.get(ask.vendor))) for n, ask in enumerate(asks)
        )

    def breakable_limits(self, asks: Iterable[Ask], largest: Cards, room: QuotaHeadroom) -> QuotaHeadroom:
        """The limits that these asks could break on some choice of cards."""
        most = self.with_narrowed_accounts(self.max_charge(asks, largest), {}, {}, room)
        return tuple(headroom for headroom in room if shortfall(most, (headroom,)))

    def _of_all(self, grants: Iterable[Grant]) -> dict[str, int]:
        grants = list(grants)
        return self.charge_by_resource(grants, peak_loads(grants))

    def _most_of(self, ask: Ask, card: Card | None) -> Load:
        memory = ask.memory_on(card) if card else ask.memory or min(ask.percent, 1)
        asked = Load(ask.slices or 1, memory, ask.cores)
        if card and (card.profiles or self._vendors[ask.vendor].spec.rounds_up):
            asked |= Load(card.slots if card.profiles and not card.is_mig else 1, card.memory, card.cores)
        # An uncapped slice costs most on the smallest card, whose size is not known here.
        return replace(asked, cores=asked.cores or self._share(ask.vendor, memory, None))

    def _amount(self, resource: str, card: Card, load: Load) -> int:
        cores = load.cores or self._share(card.vendor, load.memory, card)
        return (load.slots, load.memory, cores)[self._resources[card.vendor].index(resource)]

    def _share(self, word: str, memory: int, card: Card | None) -> int:
        """The cores that go with this much of a card's memory, rounded up; all, if its size is unknown."""
        layout = self._vendors[word].spec.capacity_layout
        cores = layout.cores if layout else 100
        return min(-(-cores * memory // card.memory), cores) if card and card.memory else cores


def update_largest_cards(largest: dict[str, Card], cards: Iterable[Card]) -> dict[str, Card]:
    """Keeps, for each vendor, an imaginary card that is as large in every way as any of these."""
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


def _as_one(ask: Ask, card: str, each: Load) -> Grant:
    """All of a container's slices as one, on an imaginary card."""
    return replace(
        ask.grant(card, each.memory * ask.count, each.cores * ask.count), slots=each.slots * ask.count
    )
