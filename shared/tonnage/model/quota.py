"""A namespace's limits, and whether a charge fits under them."""

from collections.abc import Mapping

from msgspec import Struct

from tonnage.model.objects import Scope
from tonnage.model.scopes import Traits, covers

# By account, in MiB or in percent of a card. An account is named after its resource, with what narrows it in
# brackets: `nvidia.com/gpumem` or `nvidia.com/gpumem[H100]`.
Amounts = Mapping[str, int]


class Limit(Struct, frozen=True, omit_defaults=True):
    amount: int
    source: str  # the ResourceQuota that sets it
    # Where it counts only some cards or pods: the resource, and which.
    of: str = ""
    models: tuple[str, ...] = ()
    scopes: tuple[Scope, ...] = ()

    def covers(self, traits: Traits) -> bool:
        return not self.scopes or all(covers(scope, traits) for scope in self.scopes)


class Headroom(Struct, frozen=True):
    """What is left of one limit. `free` is negative where the limit was lowered below its use."""

    resource: str
    free: int
    limit: Limit


QuotaHeadroom = tuple[Headroom, ...]


class Shortfall(Struct, frozen=True):
    asked: int
    headroom: Headroom


def shortfall(charge: Amounts, room: QuotaHeadroom) -> Shortfall | None:
    """The first limit that `charge` breaks. A limit of 0 blocks even 0 cores, which means uncapped."""
    for headroom in room:
        limit = headroom.limit
        asked = charge.get(limit.of if limit.of and not limit.models else headroom.resource)
        if asked is not None and (asked > headroom.free or limit.amount == 0):
            return Shortfall(asked, headroom)
    return None
