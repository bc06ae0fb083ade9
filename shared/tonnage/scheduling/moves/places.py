"""The place that is kept for a moved pod's replacement."""

from collections.abc import Iterator
from dataclasses import dataclass
from dataclasses import replace as copy_with
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.claims import Claim
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Member, Workload

# A place lapses unless its pod has been evicted by then.
EVICT_SECONDS = 60
# How long the pod's controller then has, after the pod's grace period. A Job's waits 10 s, and twice as long
# after each failure.
_REPLACE_SECONDS = 300


class Place(Struct, frozen=True, rename="camel"):
    """Where one pod is moved to."""

    uid: str  # of the moved pod
    controller: str  # its controller's UID
    keeps_name: bool  # its replacement will have the same name
    claim: Claim  # the hold that its replacement will get
    resident: Resident
    planned_at: float  # in Unix seconds

    @property
    def key(self) -> str:
        """What tells it from any other place, even from one that was kept for the same pod before."""
        return f"{self.uid}-{int(self.planned_at * 1000)}"

    @property
    def lapses_at(self) -> float:
        """When it is given up, if no replacement has come."""
        return self.planned_at + self.resident.grace_seconds + _REPLACE_SECONDS

    def as_pod(self) -> tuple[Claim, Resident]:
        """Return the place as a pod that a what-if can assume."""
        return replace(self.claim, uid=f"place {self.key}", kept=True), self.resident

    def seat(self, what_if: WhatIf, member: Member) -> Steps[Placement | None]:
        """Return a pod's placement on exactly these cards, or None if it does not fit there now."""
        pinned = copy_with(member, demand=Placement(member, self.claim).pinned())
        nodes = what_if.nodes_for(member) & {self.claim.node}
        placement = yield from what_if.best_placement(self.claim.namespace, pinned, nodes)
        return placement and Placement(member, placement.claim)


@dataclass(frozen=True, kw_only=True)
class KeptPlace(Reservation):
    """A place as a reservation. It binds all work but the replacement, whatever its priority."""

    place: Place
    replacement: str  # its UID, once it exists

    @classmethod
    def of(cls, place: Place, replacement: str, what_if: WhatIf) -> "KeptPlace":
        """Return the reservation of a place."""
        claim, at = place.claim, place.planned_at
        name = f"the replacement of {claim.namespace}/{claim.name}"
        return cls(
            Workload(name, claim.namespace, (), (-place.resident.priority, "", 0), at),
            Choice([], []),
            keeps_quota=claim.namespace in what_if.accounts.limits,
            quota_only=False,
            due_at=at,
            may_evict=False,
            planned_at=at,
            progress_at=at,
            least_cards=0,
            nearer_at=at,
            first_holders=frozenset(),
            place=place,
            replacement=replacement,
        )

    @cached_property
    def nodes(self) -> frozenset[str]:
        """The node of the place."""
        return frozenset((self.place.claim.node,))

    def kept(self, what_if: WhatIf) -> Iterator[tuple[Claim, Resident]]:
        """Yield the place as a pod, unless the replacement holds cards already or the node has gone."""
        accounts = what_if.accounts
        if self.replacement not in accounts.claims and self.place.claim.node in accounts.nodes:
            yield self.place.as_pod()

    def binds(self, other: Workload, now: float) -> bool:
        """Return whether other work must leave the place alone."""
        return other.key != self.replacement
