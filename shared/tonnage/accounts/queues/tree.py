"""The queues as the writer has worked them out from the Queue objects and the fleet. Replicas get a copy.

A pool is a set of card types that every queue treats alike. If no queue names a model, there is one pool.
Guarantees and shares are by pool. All amounts are billionths of a card.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cached_property

from msgspec import Struct

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Card
from tonnage.model.queue import DIMENSIONS, Fractions, part
from tonnage.model.quota import total

# The names of a queue and its ancestors, from the top of the tree down.
Path = tuple[str, ...]
# By pool.
Amounts = dict[str, int]
OTHER_MODELS = "other"
_ESTIMATES_KEPT = 4096


class _Value(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Ceiling(_Value, frozen=True):
    """The `limit` of one entry of a queue's `cards`, which counts several pools together."""

    amount: int
    model: str  # empty for every model that the queue does not name
    pools: tuple[str, ...]


class Movable(_Value, frozen=True):
    """The part of a queue's guarantee that may be on any of several pools, and that no child of it has."""

    amounts: Amounts  # as it is spread until the queue needs any
    within: str  # the nearest ancestor whose guarantee does not move with it, or "" for the fleet


class Problem(_Value, frozen=True):
    """Why a queue is not what its object says."""

    reason: str  # one word, for the object's condition
    message: str


class QueueNode(_Value, frozen=True):
    """One queue, with what it inherits filled in and its guarantee cut to what there is."""

    path: Path
    weight: float = 1
    min_runtime: float = 0
    max_per_pod: int | None = None
    guarantee: Amounts = {}
    reserved: Amounts = {}
    ceilings: tuple[Ceiling, ...] = ()
    problems: tuple[Problem, ...] = ()
    movable: tuple[Movable, ...] = ()
    scaled_from: int = 0  # its guarantee in all, as it would be on a larger fleet; 0 if it has that now


class QueueTree(_Value, frozen=True, dict=True):
    """All queues by name, each after its parent, and the fleet that they divide."""

    queues: dict[str, QueueNode]
    pools: dict[str, str]  # by card type
    capacity: Amounts  # the cards that are in service
    samples: tuple[Card, ...]  # one card of each type and size, by which a waiting pod is priced

    @property
    def is_in_use(self) -> bool:
        """Whether any Queue exists. Until one does, all pods are scheduled as if queues were off."""
        return len(self.queues) > 1

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        """The names of each queue's children. Those of "" are the queues at the top."""
        children = defaultdict(list)
        for name, queue in self.queues.items():
            children[queue.path[-2] if len(queue.path) > 1 else ""].append(name)
        return dict(children)

    @cached_property
    def memo(self) -> BoundedDict[Hashable, object]:
        """Room for `estimate` to keep its answers, which hold for as long as the tree does."""
        return BoundedDict(_ESTIMATES_KEPT)

    @cached_property
    def reserving(self) -> Mapping[str, list[str]]:
        """By pool: the queues that have cards of it which are never lent."""
        by_pool = {
            pool: [name for name, queue in self.queues.items() if pool in queue.reserved]
            for pool in self.capacity
        }
        return {pool: names for pool, names in by_pool.items() if names}

    @cached_property
    def parts(self) -> Mapping[tuple[str, str], tuple[str, ...]]:
        """By pool and dimension, the keys under which a claim's fractions count there."""
        parts = defaultdict[tuple[str, str], tuple[str, ...]](tuple)
        for card_type, pool in self.pools.items():
            for dimension in DIMENSIONS:
                parts[pool, dimension] += (part(dimension, card_type),)
        return dict(parts)

    def by_pool(self, fractions: Fractions) -> Amounts:
        """Return how much of each pool some fractions come to: the larger of their memory and their cores."""
        amounts: Amounts = {}
        for (pool, _), parts in self.parts.items():
            if (amount := total(fractions, parts)) > amounts.get(pool, 0):
                amounts[pool] = amount
        return amounts


class Share(_Value, frozen=True):
    """One queue's part of the fleet, as the writer last divided it."""

    amounts: Amounts = {}
    waiting: Amounts = {}  # a pod that would take any of several pools counts in each
    waiting_cards: int = 0  # with each pod counted once
    weight: float = 1  # as past use has lowered it
    by_stated_weights: Amounts | None = None  # what `amounts` would be without past use, if that differs
    guarantee: Amounts | None = None  # with its movable parts placed, if that differs from the tree's


def in_proportion(amount: int, weights: Mapping[str, int]) -> Amounts:
    """Divide an amount by weights, rounding down."""
    whole = sum(weights.values()) or 1
    return {key: amount * weight // whole for key, weight in weights.items()}
