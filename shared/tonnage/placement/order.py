"""The order in which a GPU policy tries a node's cards."""

from collections.abc import Iterable

from tonnage.model.charge import Loads
from tonnage.model.devices import IDLE, Card, Load
from tonnage.model.policy import GpuPolicy, Policy


def in_order(cards: Iterable[Card], loads: Loads, policy: Policy, *, same_numa: bool) -> list[Card]:
    keys = _keys(policy.gpu, same_numa)

    def rank(card: Card) -> list[float]:
        load = loads.get(card.id, IDLE)
        score = _score(card, load, policy)
        values = {
            "spread": score,
            "binpack": -score,
            "numa": -card.numa,
            "low-numa": card.numa,
            "idle": load.slots,
            "tight": card.memory - load.memory,
        }
        return [*(values[key] for key in keys), -card.index]

    return sorted(cards, key=rank)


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


def _score(card: Card, load: Load, policy: Policy) -> float:
    slots, cores, memory = policy.weights
    if not (card.slots and card.cores and card.memory):
        # Such cards are filled in order, which keeps the others whole.
        return 0
    return (
        slots * load.slots / card.slots + cores * load.cores / card.cores + memory * load.memory / card.memory
    )
