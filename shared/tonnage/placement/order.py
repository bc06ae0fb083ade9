"""The GPU policies: the order in which a node's cards are tried.

To add a policy, name it in `GpuPolicy` in `tonnage.model.policy`, give it a measure in `_SORT_KEYS`, and let
`_sort_keys` choose that measure.
"""

from collections.abc import Callable, Iterable
from itertools import repeat

from tonnage.model.charge import Loads
from tonnage.model.devices import NO_LOAD, Card, Load
from tonnage.model.policy import GpuPolicy, Policy


def _fullness(card: Card, load: Load, policy: Policy) -> float:
    """Return the weighted sum of the shares of a card's slots, cores and memory that are taken."""
    slots, cores, memory = policy.weights
    if not (card.slots and card.cores and card.memory):
        # Such cards are filled in order, which keeps the others whole.
        return 0
    return (
        slots * load.slots / card.slots + cores * load.cores / card.cores + memory * load.memory / card.memory
    )


# By name: a measure of a card. The card with the lowest measure is tried first.
_SORT_KEYS: dict[str, Callable[[Card, Load, Policy], float]] = {
    "spread": _fullness,
    "binpack": lambda card, load, policy: -_fullness(card, load, policy),
    "numa": lambda card, load, policy: -card.numa,
    "low-numa": lambda card, load, policy: card.numa,
    "idle": lambda card, load, policy: load.in_use,
    "tight": lambda card, load, policy: card.memory - load.memory,
}


def in_order(cards: Iterable[Card], loads: Loads, policy: Policy, *, same_numa: bool) -> list[Card]:
    """Return the cards in the order in which the pod's GPU policy tries them.

    With `same_numa`, the cards of one NUMA node stay together. Ties go to the highest index.
    """
    cards = list(cards)
    card_loads = [loads.get(card.id, NO_LOAD) for card in cards]
    columns = [
        map(_SORT_KEYS[key], cards, card_loads, repeat(policy)) for key in _sort_keys(policy.gpu, same_numa)
    ]
    rows = zip(*columns, [-card.index for card in cards], range(len(cards)), strict=True)
    return [cards[row[-1]] for row in sorted(rows)]


def _sort_keys(chain: tuple[GpuPolicy, ...], same_numa: bool) -> list[str]:
    """Return the names of the measures to sort by, the most significant first."""
    match chain:
        case ("binpack",):
            return ["low-numa", "binpack"] if same_numa else ["binpack", "numa"]
        case ("spread",) | ("topology-aware",):
            return ["numa", "spread"] if same_numa else ["spread", "numa"]
        case ("mutex",):
            return ["idle", "numa"]
    keys: list[str] = [name for name in chain if name in ("binpack", "spread", "numa", "tight")] or ["spread"]
    return ["numa", *keys] if same_numa else keys
