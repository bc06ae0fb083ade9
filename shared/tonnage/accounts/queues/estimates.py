"""What a pod that has no cards yet would cost its queue, on each type of card that it accepts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from tonnage.accounts.queues.tree import Amounts, QueueTree
from tonnage.model.charge import peak_loads
from tonnage.model.devices import Ask, Card, Grant
from tonnage.model.queue import ABSENT_TYPE, CARD, DIMENSIONS, Fractions, fractions_of, part
from tonnage.model.quota import (
    QueueLimit,
    QuotaHeadroom,
    Shortfall,
    queue_shortfall,
    total,
)
from tonnage.placement.rules import type_accepted
from tonnage.vendors.registry import Vendors


class Estimate(Struct, frozen=True):
    """A pod's possible charges: for each vendor that it asks, one for each kind of card that it accepts."""

    by_vendor: tuple[tuple[Fractions, ...], ...]
    cards: int  # the least that it costs, in whichever pool
    # In every pool that it accepts, the most that it may cost there: as a charge, and by pool.
    most: Fractions
    by_pool: Amounts

    def least(self, limit: QueueLimit) -> int:
        """Return the least that the pod would take of a limit."""
        return sum(min(total(each, limit.parts) for each in options) for options in self.by_vendor)

    def shortfall(self, headroom: QuotaHeadroom) -> Shortfall | None:
        """Return a queue's limit that is in the way, if some limit is on every kind of card."""
        for options in self.by_vendor:
            if all(broken := [queue_shortfall(each, headroom) for each in options]):
                return broken[0]
        return None


def estimate(tree: QueueTree, vendors: Vendors, asks: tuple[Ask, ...]) -> Estimate:
    """Return what these asks may cost."""
    if (known := tree.memo.get(asks)) is None:
        known = tree.memo[asks] = _estimate(tree, vendors, asks)
    return cast(Estimate, known)


def joint_shortfall(pods: Iterable[tuple[Estimate, int]], headroom: QuotaHeadroom) -> Shortfall | None:
    """Return a queue's limit that so many of each pod would break on any cards."""
    needs = Counter[int]()
    for each, count in pods:
        if short := each.shortfall(headroom):
            return short
        for position, left in enumerate(headroom):
            if isinstance(left.limit, QueueLimit) and left.limit.adds_up:
                needs[position] += count * each.least(left.limit)
    broken = (position for position, need in needs.items() if need > max(headroom[position].free, 0))
    return next((Shortfall(needs[position], headroom[position]) for position in broken), None)


def _estimate(tree: QueueTree, vendors: Vendors, asks: tuple[Ask, ...]) -> Estimate:
    by_vendor = defaultdict[str, list[Ask]](list)
    for ask in asks:
        by_vendor[ask.vendor].append(ask)
    options = []
    for vendor, own in by_vendor.items():
        accepted = (
            card for card in tree.samples if card.vendor == vendor and type_accepted(card, own[0].selector)
        )
        known = tuple(filter(None, (_on_cards_like(card, vendors, own) for card in accepted)))
        # An autoscaler may yet bring such cards, and the pod must not get past its queue's limit meanwhile.
        guess = {part(each, ABSENT_TYPE): max(ask.count for ask in own) * CARD for each in DIMENSIONS}
        options.append(known or (guess,))
    dearest: dict[str, Fractions] = {}  # by pool
    for option in (option for each in options for option in each):
        for pool, amount in tree.by_pool(option).items():
            if amount > tree.by_pool(dearest.get(pool, {})).get(pool, 0):
                dearest[pool] = option
    most = {key: amount for option in dearest.values() for key, amount in option.items()}
    cards = sum(min(max(option.values()) for option in each) for each in options)
    return Estimate(tuple(options), cards, most, tree.by_pool(most))


def _on_cards_like(card: Card, vendors: Vendors, asks: Sequence[Ask]) -> Fractions:
    """Return the asks' charge on cards like this one, or nothing if such a card is too small for one."""
    grants: list[Grant] = []
    for ask in asks:
        grant = vendors[ask.vendor].smallest_slice(ask, card)
        if not isinstance(grant, Grant) or grant.memory > card.memory:
            return {}
        grants += (replace(grant, card=str(number), units=()) for number in range(ask.count))
    loads = peak_loads(grants)
    return fractions_of(loads, dict.fromkeys(loads, card))
