"""The order in which a GPU policy tries a node's cards."""

from collections.abc import Callable, Iterable
from itertools import repeat

from tonnage.model.charge import Loads
from tonnage.model.devices import NO_LOAD, Card, Load
from tonnage.model.policy import GpuPolicy, Policy


def _score(card: Card, load: Load, policy: Policy) -> float:
    slots, cores, memory = policy.weights
    if not (card.slots and card.cores and card.memory):
        # Such cards are filled in order, which keeps the others whole.
        return 0
    return (
        slots * load.slots / card.slots + cores * load.cores / card.cores + memory * load.memory / card.memory
    )


_MEASURES: dict[str, Callable[[Card, Load, Policy], float]] = {
    "spread": _score,
    "binpack": lambda card, load, policy: -_score(card, load, policy),
    "numa": lambda card, load, policy: -card.numa,
    "low-numa": lambda card, load, policy: card.numa,
    "idle": lambda card, load, policy: load.in_use,
    "tight": lambda card, load, policy: card.memory - load.memory,
}


def in_order(cards: Iterable[Card], loads: Loads, policy: Policy, *, same_numa: bool) -> list[Card]:
    cards = list(cards)
    held = [loads.get(card.id, NO_LOAD) for card in cards]
    columns = [map(_MEASURES[key], cards, held, repeat(policy)) for key in _keys(policy.gpu, same_numa)]
    rows = zip(*columns, [-card.index for card in cards], range(len(cards)), strict=True)
    return [cards[row[-1]] for row in sorted(rows)]


def _keys(chain: tuple[GpuPolicy, ...], same_numa: bool) -> list[str]:
    match chain:
        case ("binpack",):
            return ["low-numa", "binpack"] if same_numa else ["binpack", "numa"]
        case ("spread",) | ("topology-aware",):
            return ["numa", "spread"] if same_numa else ["spread", "numa"]
        case ("mutex",):
            return ["idle", "numa"]
    keys: list[str] = [name for name in chain if name in ("binpack", "spread", "numa", "tight")] or ["spread"]
    return ["numa", *keys] if same_numa else keys
