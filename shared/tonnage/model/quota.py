"""The limits of a namespace's quotas and of a queue, and whether a charge fits under them."""

from collections.abc import Container, Iterable, Mapping
from enum import StrEnum

from msgspec import Struct

from tonnage.model.objects import Scope
from tonnage.model.scopes import Traits, covers

# By account, in MiB or in percent of a card. An account is named after its resource, with what narrows it in
# brackets: `nvidia.com/gpumem` or `nvidia.com/gpumem[H100]`.
Amounts = Mapping[str, int]


class Limit(Struct, frozen=True, omit_defaults=True):
    """The most that a namespace may use in one quota account."""

    amount: int
    source: str  # the ResourceQuota that sets it
    # Where it counts only some cards or pods: the resource, and which.
    of: str = ""
    models: tuple[str, ...] = ()
    scopes: tuple[Scope, ...] = ()

    def covers(self, traits: Traits) -> bool:
        """Return whether the limit counts a pod that has these traits."""
        return not self.scopes or all(covers(scope, traits) for scope in self.scopes)


class Bound(StrEnum):
    """What one of a queue's limits stands for."""

    LIMIT = "limit"
    RESERVED = "reserved"  # the fleet, less what other queues never lend
    GUARANTEE = "guarantee"  # for pods that may not be evicted
    SHARE = "share"  # for a pod that reclaims
    POD = "pod"  # `maxCardsPerPod`
    LABEL = "label"  # the pod names a queue that does not list its namespace, and so gets nothing


class QueueLimit(Limit, frozen=True):
    """The most that a queue may use, in billionths of a card. `source` is the queue. It is never sent."""

    bound: Bound = Bound.LIMIT
    model: str = ""
    parts: tuple[str, ...] = ()  # those of a claim's `fractions` that it counts

    @property
    def adds_up(self) -> bool:
        """Whether it counts pods together, and not each by itself."""
        return self.bound not in (Bound.POD, Bound.LABEL)


class Headroom(Struct, frozen=True):
    """What is left of one limit, whose account is `resource`.

    `free` is negative if the limit was lowered below its use.
    """

    resource: str
    free: int
    limit: Limit


QuotaHeadroom = tuple[Headroom, ...]


class Shortfall(Struct, frozen=True):
    """A limit that a charge would break, and how much the charge asks of it."""

    asked: int
    headroom: Headroom


def shortfall(charge: Amounts, headrooms: QuotaHeadroom) -> Shortfall | None:
    """Return the first quota's limit that `charge` would break, or None if it fits.

    A limit of 0 blocks even a charge of 0 cores, because 0 cores means uncapped.
    """
    for headroom in headrooms:
        limit = headroom.limit
        asked = charge.get(limit.of if limit.of and not limit.models else headroom.resource)
        if asked is not None and (asked > headroom.free or limit.amount == 0):
            return Shortfall(asked, headroom)
    return None


def queue_shortfall(fractions: Amounts, headrooms: QuotaHeadroom) -> Shortfall | None:
    """Return the first of a queue's limits that a claim's `fractions` would break, or None if they fit."""
    for headroom in headrooms:
        if isinstance(limit := headroom.limit, QueueLimit):
            asked = total(fractions, limit.parts)
            if asked > max(headroom.free, 0):
                return Shortfall(asked, headroom)
    return None


def with_bounds(headrooms: QuotaHeadroom, bounds: Container[Bound]) -> QuotaHeadroom:
    """Return only the queues' limits that stand for one of these bounds."""
    return tuple(
        each for each in headrooms if isinstance(each.limit, QueueLimit) and each.limit.bound in bounds
    )


def has_queue_limit(headrooms: QuotaHeadroom) -> bool:
    """Return whether any of the limits is a queue's. Those come last."""
    return bool(headrooms) and isinstance(headrooms[-1].limit, QueueLimit)


def total(amounts: Amounts, keys: Iterable[str]) -> int:
    """Return the sum of some of the amounts."""
    amount = 0
    for key in keys:
        amount += amounts.get(key, 0)
    return amount
