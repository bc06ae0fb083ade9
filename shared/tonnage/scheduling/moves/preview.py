"""Works out the moves that the cycle would make for all the waiting work, and changes nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tonnage.model.steps import Steps
from tonnage.scheduling.cycle import Memory, Proposal, run_cycle
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload


def preview(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    memory: Memory,
    now: float,
    remainders: Sequence[Workload],
    found: Callable[[Proposal], object],
) -> Steps[None]:
    """Run cycles on a what-if until none proposes more, and call `found` with each proposal that moves pods.

    Each proposal counts as carried out, with its moved pods in their places. So a caller may stop at any
    step, and has the first part of the whole plan.
    """
    what_if, book = WhatIf(snapshot.planner, snapshot.cluster), snapshot.moves.book.copy()
    moves = replace(snapshot.moves, book=book, asked={each.key for each in workloads})
    while workloads:
        imagined = replace(snapshot, planner=what_if.planner, cluster=what_if.cluster, moves=moves)
        outcome = yield from run_cycle(imagined, workloads, memory, now, remainders)
        if not outcome.proposals:
            return
        for proposal in outcome.proposals:
            if not proposal.displaces:
                yield from what_if.forget_all(pod.uid for pod in proposal.victims)
                yield from what_if.assume_all(
                    (each.claim, each.member.resident) for each in proposal.placements
                )
            for place in proposal.places:
                book.keep(place)
            if proposal.places:
                found(proposal)
        done = {proposal.workload.key for proposal in outcome.proposals}
        workloads = [each for each in workloads if each.key not in done]
        memory = outcome.memory.of_waiting({each.key for each in workloads}.__contains__)
        # Work for which no moves were found is not searched for again.
        moves = replace(moves, unasked=False, asked=moves.asked - done - memory.unmoved.keys())
