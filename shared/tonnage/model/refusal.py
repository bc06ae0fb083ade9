"""Why a pod or a gang does not fit, as data. `refusal_messages` puts these into words."""

from collections.abc import Hashable, Mapping

from msgspec import Struct

from tonnage.model.devices import Ask, Load
from tonnage.model.quota import Shortfall
from tonnage.model.reasons import Reason

_OF_OTHER_HARDWARE = {Reason.UNREGISTERED, Reason.TOO_FEW_CARDS, Reason.TYPE, Reason.ID, Reason.MODE}


class Refusal(Struct, frozen=True, cache_hash=True):
    """Why a pod does not fit one node."""

    # Each reason, in order of its code, with how many cards it ruled out; 0 where it is about the whole node.
    counts: tuple[tuple[Reason, int], ...]
    cards: int = 0  # how many cards were tried
    ask: Ask | None = None  # the request that found no cards
    free: Load | None = None  # the most of each resource that is free on any card that the pod accepts
    shortfall: Shortfall | None = None  # the quota limit that was in the way

    @classmethod
    def of_node(cls, reason: Reason, ask: Ask | None = None) -> "Refusal":
        """Return a refusal that is about the whole node, and not about any of its cards."""
        return cls(((reason, 0),), ask=ask)

    @classmethod
    def of_cards(
        cls,
        counts: Mapping[Reason, int],
        cards: int,
        ask: Ask,
        free: Load | None,
        shortfall: Shortfall | None,
    ) -> "Refusal":
        """Return a refusal from the number of cards, of `cards` tried, that each reason ruled out."""
        return cls(tuple(sorted(item for item in counts.items() if item[1])), cards, ask, free, shortfall)

    @property
    def reasons(self) -> tuple[Reason, ...]:
        """The reason codes, without their counts."""
        return tuple(reason for reason, _ in self.counts)

    @property
    def has_suitable_cards(self) -> bool:
        """Whether the node has cards of the kind that the pod wants, so that this says what the pod lacks."""
        return not _OF_OTHER_HARDWARE.issuperset(self.reasons)


class GangOverQuota(Struct, frozen=True):
    """The members of a gang together need more than a quota has left."""

    shortfall: Shortfall

    @property
    def kind(self) -> Hashable:
        """What stays the same while only the numbers in the refusal change."""
        return GangOverQuota, self.shortfall.headroom.resource, self.shortfall.headroom.limit.source


class MemberFitsNowhere(Struct, frozen=True):
    """One member of a gang fits no node, even by itself."""

    member: str
    # The commonest refusal, of nodes with suitable cards if there are any. It is None where cards would fit,
    # so that CPU or memory is what nodes lack.
    refusal: Refusal | None
    no_node_accepted: bool = False  # its selectors, tolerations or volumes rule out every node

    @property
    def kind(self) -> Hashable:
        """What stays the same while only the numbers in the refusal change."""
        return MemberFitsNowhere, self.no_node_accepted, self.refusal.reasons if self.refusal else ()


class GangFitsPartly(Struct, frozen=True):
    """Each member of a gang fits somewhere, but not all of them at once."""

    placed: int  # the most members that fitted together
    members: int
    required: str = ""  # the node label of which the members must share one value
    label_missing: bool = False  # no node with room has that label
    quotas: tuple[str, ...] = ()  # the quotas on card models that may have been in the way
    rules: tuple[str, ...] = ()  # the members' rules that may have been, such as "host ports"

    @property
    def kind(self) -> Hashable:
        """What stays the same while only the numbers in the refusal change."""
        return GangFitsPartly, self.required, self.label_missing, self.quotas


GangRefusal = GangOverQuota | MemberFitsNowhere | GangFitsPartly
