"""The cluster as one workload meets it in its turn: after earlier proposals, and without the kept room."""

from collections.abc import Iterable, Set

from tonnage.model.steps import Steps
from tonnage.scheduling.capacity import Capacity, Gain, Vacated
from tonnage.scheduling.what_if import Placement, WhatIf


class View:
    """A what-if that workloads share, with the comparisons that they would otherwise each make."""

    def __init__(self, what_if: WhatIf, awaited: Set[str] = frozenset()) -> None:
        self.what_if = what_if
        # The UIDs of the pods that reservations wait for. Their room is kept too.
        self.awaited = awaited
        self.proposals = 0  # how many of the cycle's it has been given
        self._capacity: Capacity | None = None
        self._gains: dict[Capacity, Gain] = {}
        self._vacated: dict[Capacity, Vacated] = {}
        self._raised: dict[Capacity, Capacity] = {}

    @property
    def capacity(self) -> Capacity:
        """What is free now. It is the same object until the view changes."""
        self._capacity = self._capacity or Capacity.of(self.what_if)
        return self._capacity

    def gain_since(self, earlier: Capacity) -> Steps[Gain]:
        """Return where there is more room than `earlier`."""
        if earlier not in self._gains:
            yield
            self._gains[earlier] = self.capacity.gain_since(earlier)
        return self._gains[earlier]

    def vacated_since(self, earlier: Capacity) -> Steps[Vacated]:
        """Return where pods of `earlier` have ended, or have become easier to evict."""
        if earlier not in self._vacated:
            yield
            self._vacated[earlier] = self.capacity.vacated_since(earlier)
        return self._vacated[earlier]

    def raised(self, earlier: Capacity, gain: Gain) -> Capacity:
        """Return `earlier` with the present room of the nodes in `gain`, which must be the gain since it."""
        if earlier not in self._raised:
            self._raised[earlier] = self.capacity.laid_over(earlier, gain.nodes)
        return self._raised[earlier]

    def assume(self, placements: Iterable[Placement]) -> Steps[None]:
        """Count a proposal as carried out."""
        yield from self.what_if.assume_all((each.claim, each.member.resident) for each in placements)
        self._capacity, self._gains, self._vacated, self._raised = None, {}, {}, {}
