"""A namespace's limits, and whether a charge fits under them."""

from collections.abc import Mapping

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
    """Return the first limit that `charge` would break, or None if it fits.

    A limit of 0 blocks even a charge of 0 cores, because 0 cores means uncapped.
    """
    for headroom in headrooms:
        limit = headroom.limit
        asked = charge.get(limit.of if limit.of and not limit.models else headroom.resource)
        if asked is not None and (asked > headroom.free or limit.amount == 0):
            return Shortfall(asked, headroom)
    return None
