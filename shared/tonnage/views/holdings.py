"""What a pod on a node holds of each model, and how much of that it is measured to use.

All amounts are billionths of a card. A pod costs what it costs a queue, whether or not queues are on.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tonnage.model.charge import Loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Card, Role
from tonnage.model.queue import CARD, fractions_of
from tonnage.model.use import SliceUse
from tonnage.vendors.registry import Vendors
from tonnage.views.card_hours import UNKNOWN_MODEL

_MAX_MODEL_LENGTH = 200


class Rates(NamedTuple):
    """A pod's hold on the cards of one model."""

    granted: int
    measured: int = 0  # the part of `granted` whose use is known
    used: int = 0
    memory_used: int = 0


def is_on_node(claim: Claim) -> bool:
    """Return whether a claim is of a pod that has its cards, as opposed to one that is on its way."""
    return claim.state is State.BOUND or claim.state is State.MOVING


def model_of(card_type: str) -> str:
    """Return the name under which cards of this type are counted."""
    return card_type[:_MAX_MODEL_LENGTH] or UNKNOWN_MODEL


def cost_by_model(loads: Loads, cards: Mapping[str, Card], most_cards: int = 0) -> dict[str, int]:
    """Return the larger of the loads' memory and their cores, for each model."""
    costs: dict[str, int] = {}
    for key, amount in fractions_of(loads, cards, most_cards).items():
        model = model_of(key.partition("/")[2])
        costs[model] = max(costs.get(model, 0), amount)
    return costs


def granted_by_model(claim: Claim, cards: Mapping[str, Card], vendors: Vendors) -> dict[str, int]:
    """Return what a claim costs of each model. `cards` are its node's."""
    return cost_by_model(claim.cards, cards, vendors.quota_charges.slices(claim.quota))


def rates_by_model(
    claim: Claim, cards: Mapping[str, Card], granted: Mapping[str, int], uses: Sequence[SliceUse]
) -> dict[str, Rates]:
    """Return what a pod is granted, with its use. A slice whose compute is unknown counts as not measured."""
    sums: dict[str, tuple[int, float, float]] = {}
    for use in uses:
        if use.cores is not None and use.card in claim.cards and (card := cards.get(use.card)):
            count, cores, memory = sums.get(model := model_of(card.type), (0, 0.0, 0.0))
            share = min(use.memory / card.memory, 1) if card.memory else 0
            sums[model] = count + 1, cores + use.cores / 100, memory + share
    rates = {}
    for model, amount in granted.items():
        count, cores, memory = sums.get(model, (0, 0, 0))
        measured = amount * count // max(count, _lasting_slices(claim, cards, model)) if count else 0
        rates[model] = Rates(amount, measured, round(CARD * cores), round(CARD * memory))
    return rates


def _lasting_slices(claim: Claim, cards: Mapping[str, Card], model: str) -> int:
    if len(claim.grants) == 1:
        return 1
    lasting = (cards.get(grant.card) for grant in claim.grants if grant.role is not Role.INIT)
    return sum(card is not None and model_of(card.type) == model for card in lasting)
