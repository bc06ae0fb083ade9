"""Runs a cycle whenever something has changed, in steps, so that no filter waits for one."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Set
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf

from tonnage.bus.replica import Replica
from tonnage.model.claims import Claim
from tonnage.runtime import metrics
from tonnage.runtime.steps import run_steps
from tonnage.scheduling.cycle import Memory, Outcome, Proposal, run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.snapshot import CycleRules, Snapshot
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle.dispatch import Dispatcher
from tonnage_scheduler.cycle.turns import Turns
from tonnage_scheduler.cycle.wakeup import Wakeup
from tonnage_scheduler.queue.gates import Gatekeeper
from tonnage_scheduler.queue.listing import Listing, list_waiting
from tonnage_scheduler.queue.workloads import Workloads

# After a cycle that proposed nothing, the runner rests this many times as long as the cycle took.
_REST_FACTOR = 3
_MIN_REST_SECONDS = 0.01
_MAX_REST_SECONDS = 2.0
_CATCH_UP_SECONDS = 0.1
_FIRST_LOOKUPS_SECONDS = 5.0


@dataclass
class CycleRunner:
    """Gives each cycle a snapshot and the waiting workloads, and keeps what one leaves for the next."""

    replica: Replica
    watch: ClusterWatch
    workloads: Workloads
    dispatcher: Dispatcher
    gatekeeper: Gatekeeper
    turns: Turns
    wakeup: Wakeup
    topology: Topology
    rules: CycleRules
    memory: Memory = field(default_factory=Memory)
    between_cycles: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self) -> None:
        """Run cycles until cancelled."""
        await self.watch.wait_until_listed()
        await self.replica.synced.wait()
        # Or the first cycle would pass over gangs, and give away the room that is kept for their members.
        pending = self.workloads.pending
        await pending.gangs.settle(list(pending.waiting.values()), _FIRST_LOOKUPS_SECONDS, running_too=True)
        while True:
            async with self.wakeup.next_cycle():
                await self.replica.synced.wait()
                async with self.between_cycles:
                    began, proposed = loop_time(), await self._run_once()
            rest = 0 if proposed else min(_REST_FACTOR * (loop_time() - began), _MAX_REST_SECONDS)
            await asyncio.sleep(max(rest, _MIN_REST_SECONDS))

    @asynccontextmanager
    async def as_a_cycle_sees_it(self) -> AsyncIterator[tuple[Listing, Snapshot]]:
        """Give the waiting work and a snapshot that holds until the block ends. No cycle runs meanwhile."""
        async with self.between_cycles:
            listing = await run_steps(list_waiting(self.workloads, self.dispatcher.preemptions.under_way))
            self.dispatcher.relocations.update()
            with self.watch.frozen():
                yield listing, self._snapshot(listing)

    async def _run_once(self) -> bool:
        """Run one cycle and carry out its proposals. Return whether it had any, and dealt with them all."""
        self.turns.begin_cycle()
        listing = await run_steps(list_waiting(self.workloads, self.dispatcher.preemptions.under_way))
        self.turns.record_listed(listing.workloads)
        self.memory = self.memory.of_waiting(self.workloads.is_waiting)
        half_freed = self.watch.half_freed_nodes()
        outcome = await self._decide(listing)
        metrics.SEARCHES.add(outcome.searches)
        self.memory = outcome.memory
        self.workloads.groups.record_refusals(outcome.memory.findings)
        due, put_off = put_off_overtakers(outcome.proposals, self.turns, half_freed)
        unclaimed = await self.dispatcher.carry_out(due, listing.preemptors) | put_off
        for entry in self.workloads.groups.owed_a_reason():
            self.dispatcher.activator.activate(entry)
        self.turns.end_cycle(outcome.reservations, unclaimed, complete=outcome.complete)
        if outcome.complete and (await run_steps(self.gatekeeper.review(listing.workloads))):
            self.wakeup.soon()
        if unclaimed:
            # The replica may be behind the writer, and a cycle at once would only propose the same.
            await asyncio.sleep(_CATCH_UP_SECONDS)
        self.wakeup.within(min(listing.changes_in, outcome.again_at - unix_time()))
        if unclaimed or listing.preemptors:
            self.wakeup.soon()
        if outcome.proposals and not unclaimed:
            self.wakeup.now()
        return bool(outcome.proposals) and not unclaimed

    async def _decide(self, listing: Listing) -> Outcome:
        (relocations := self.dispatcher.relocations).update()
        if not (
            listing.workloads or listing.remainders or self.memory.reservations or relocations.book.places
        ):
            return Outcome([], Memory(patience=self.memory.patience), complete=True, again_at=inf, searches=0)
        with self.watch.frozen(), metrics.timed(metrics.CYCLE):
            return await run_steps(
                run_cycle(
                    self._snapshot(listing), listing.workloads, self.memory, unix_time(), listing.remainders
                )
            )

    def _snapshot(self, listing: Listing) -> Snapshot:
        planner, preemptions = self.replica.planner.copy(), self.dispatcher.preemptions
        preemptors = (entry for entries in listing.preemptors for entry in entries)
        return Snapshot(
            planner,
            self._cluster(planner.accounts.claims),
            self.topology,
            self.rules,
            self.turns.lowest_priority,
            victims=planner.accounts.victims.keys() | preemptions.victims(),
            spared=preemptions.spared(loop_time()),
            preemptors={entry.uid: entry.demand for entry in preemptors if entry.demand},
            moves=self.dispatcher.relocations.for_snapshot(),
        )

    def _cluster(self, claims: Mapping[str, Claim]) -> ClusterView:
        """Return the cluster as the ledger has it, even where the watch is behind.

        Otherwise an ended pod's cards could go to later work, while its CPU or its anti-affinity still held
        up earlier work.
        """
        cluster = self.watch.with_holders(claims)
        for uid in _freed_by_ledger(self.turns.ending, claims):
            cluster.remove(uid)
        return cluster


def put_off_overtakers(
    proposals: Iterable[Proposal], turns: Turns, half_freed: Set[str]
) -> tuple[list[Proposal], set[str]]:
    """Return the proposals to carry out now, and the nodes of those that must wait for the ledger.

    Within a second the ledger frees an ended pod's cards, and earlier work may need those together with what
    is free beside them. A gang never waits, since a large one would always span some such node.
    """
    due, nodes = list[Proposal](), set[str]()
    for proposal in proposals:
        workload, node = proposal.workload, proposal.placements[0].claim.node
        if node in half_freed and workload.gang is None and turns.is_behind(workload.turn):
            nodes.add(node)
        else:
            due.append(proposal)
    return due, nodes


def _freed_by_ledger(ending: Set[str], claims: Mapping[str, Claim]) -> list[str]:
    return sorted(uid for uid in ending if uid not in claims)
