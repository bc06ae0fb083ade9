"""Keeps room for the members that a controller makes only once others run, such as a leader's workers.

To wait for those would deadlock. So the first members start alone, but only if all would fit. Each cycle
then works out the kept room afresh from the pods that exist, and so a restart loses nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tonnage.accounts import eviction
from tonnage.model.claims import Claim, State
from tonnage.model.steps import Steps
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import GangPlacer, place
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice
from tonnage.scheduling.ranks import in_rank_order
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.snapshot import CycleRules
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload


@dataclass(frozen=True)
class KeptForLater(Reservation):
    """Seats that count as if their members ran already: they never lapse, and nothing backfills them."""

    companion_nodes: Sequence[str] = ()  # of the workload's first companions

    @classmethod
    def of(
        cls,
        workload: Workload,
        placements: Sequence[Placement],
        what_if: WhatIf,
        rules: CycleRules,
        now: float,
    ) -> "KeptForLater":
        """Return the reservation of these seats for a workload's gang, and of room for its companions."""
        return cls(
            workload,
            Choice(list(placements), []),
            keeps_quota=what_if.is_limited(workload),
            quota_only=False,
            due_at=now,
            may_evict=rules.preemption and workload.preemptible,
            planned_at=now,
            progress_at=now,
            least_cards=0,
            nearer_at=now,
            first_holders=frozenset(),
            companion_nodes=what_if.nodes_of_companions(workload, placements),
        )

    @cached_property
    def nodes(self) -> frozenset[str]:
        """The nodes on which room is kept."""
        return frozenset((*(each.claim.node for each in self.choice.placements), *self.companion_nodes))

    def kept(self, what_if: WhatIf) -> Iterator[tuple[Claim, Resident]]:
        """Yield each seat as a pod, and each companion as one that holds no card."""
        yield from super().kept(what_if)
        for number, (node, each) in enumerate(
            zip(self.companion_nodes, self.workload.companions, strict=False)
        ):
            uid, pod = f"companion {number} of {self.workload.key}", each.resident
            yield Claim(uid, pod.namespace, pod.name, node, State.HELD, (), {}, {}), pod

    def binds(self, other: Workload, now: float) -> bool:
        """Return whether other work must leave the room alone, as all must that cannot evict the gang."""
        if _identity(other) == _identity(self.workload):
            return False
        outranks = other.queue == self.workload.queue and eviction.outranks(
            other.priority, self.workload.priority
        )
        return not (self.may_evict and other.may_preempt and outranks)


def seat_remainder(what_if: WhatIf, topology: Topology, remainder: Workload) -> Steps[Sequence[Placement]]:
    """Return seats for the members that a gang lacks; or, if not all fit, for as many as do.

    The rest of the room may be coming free, as when the gang's victims are still ending.
    """
    if remainder.gang is None or not remainder.members:
        return []
    placer = GangPlacer(what_if, topology, remainder.namespace, remainder.gang)
    if isinstance(placed := (yield from placer.seat(remainder.members, remainder.anchors or ())), list):
        return in_rank_order(topology, placed)
    what_if, some = what_if.branch(), list[Placement]()
    for member in remainder.members:
        alone = replace(remainder, members=(replace(member, segment_size=0),))
        if not isinstance(seats := (yield from place(what_if, topology, alone)), list):
            break
        what_if.assume(seats[0].claim, member.resident)
        # A pod that exists takes its turn for itself, and may preempt.
        some += [seat for seat in seats if member.expected]
    return some


def _identity(workload: Workload) -> tuple[str, ...]:
    return (workload.namespace, workload.gang.name, workload.gang.owner) if workload.gang else ()
