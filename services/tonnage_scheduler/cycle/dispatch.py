"""Carries out a cycle's proposals: sends each to the ledger's writer, and has kube-scheduler retry its pods.

Every replica runs the cycle, but only the one that kube-scheduler calls acts on it. Any other only activates
a proposal's pods, if they go on waiting. That is harmless, and brings them to whichever replica is called.
The exception is a preemptor to which kube-scheduler can offer no node: it never comes to any replica, so any
may evict for it after a delay, and the writer grants only one earmark.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

import structlog

from tonnage.accounts import eviction
from tonnage.accounts.charging import Seat
from tonnage.accounts.eviction import Victim
from tonnage.api.accounting import Refused
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.model import keys
from tonnage.model.claims import ClaimKind
from tonnage.model.errors import Invalid
from tonnage.scheduling.cycle import Proposal
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.workload import Member, Workload
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import PodGroup
from tonnage_scheduler.gang.permit import GangPermit
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.moves.relocations import Relocations
from tonnage_scheduler.preemption.executor import Preemptions
from tonnage_scheduler.queue.activator import ABSENT_SECONDS, STANDBY_SECONDS, Activator
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.gates import Absences
from tonnage_scheduler.queue.pods import PendingPods
from tonnage_scheduler.queue.workloads import Workloads

log = structlog.get_logger()


@dataclass
class Dispatcher:
    """Turns proposals into holds, gangs' attempts and preemptions."""

    replica: Replica
    watch: ClusterWatch
    ledger_client: LedgerClient
    pending: PendingPods
    workloads: Workloads
    activator: Activator
    permit: GangPermit
    preemptions: Preemptions
    hold_seconds: float
    min_runtime_seconds: float
    relocations: Relocations
    # By workload's key, or by the UID of an earmark's first pod: since when it has wanted action.
    _wanted_since: dict[str, float] = field(default_factory=dict)

    async def carry_out(
        self, proposals: Sequence[Proposal], preemptors: Sequence[Sequence[PendingPod]]
    ) -> set[str]:
        """Act on proposals, and on earmarks that nobody looks after. Return the nodes left unclaimed."""
        moving = {each.member.uid for proposal in proposals for each in proposal.placements}
        orphans = [
            entries
            for entries in preemptors
            if not self.preemptions.under_way(entries[0].uid) and entries[0].uid not in moving
        ]
        keys = [proposal.workload.key for proposal in proposals] + [entries[0].uid for entries in orphans]
        self._wanted_since = {key: self._wanted_since.get(key, loop_time()) for key in keys}
        absences = Absences(self.workloads)
        async with asyncio.TaskGroup() as tasks:
            # Tasks start in order, so the writer gets the requests in the workloads' turns.
            outcomes = [tasks.create_task(self._carry_out(proposal, absences)) for proposal in proposals]
            for entries in orphans:
                if self.pending.is_called:
                    tasks.create_task(self._resume(entries))
                elif self._waited(entries[0].uid) >= ABSENT_SECONDS:
                    # Another replica may be looking after it. If not, this brings a call to the right one.
                    self.activator.activate(entries[0])
        left = (proposal for proposal, done in zip(proposals, outcomes, strict=True) if not done.result())
        self.activator.wake()
        return {placement.claim.node for proposal in left for placement in proposal.placements}

    async def _carry_out(self, proposal: Proposal, absences: Absences) -> bool:
        """Return whether the proposal has been dealt with, so that its room need not be kept from others."""
        workload, waiting = proposal.workload, self.pending.waiting
        entries = [waiting[each.member.uid] for each in proposal.placements if each.member.uid in waiting]
        # Filter goes on while a cycle runs.
        if len(entries) < len(proposal.placements) or self._has_moved_on(workload, entries[0]):
            return False
        if entries[0].is_gated and absences.must_stay_gated(workload, self._waited(workload.key)):
            return False
        group = self.workloads.groups.by_key.get(workload.key)
        if not self._may_act(proposal, entries):
            return self._ask_for_an_offer(proposal, entries, group)
        if proposal.displaces:
            if not await self.preemptions.call_off(proposal.displaces):
                (group or entries[0]).backoff.fail((), loop_time())
            return True
        if workload.is_preempting:
            self.preemptions.stop(entries[0].uid)
        seats = [Seat(placement.claim, placement.member.demand) for placement in proposal.placements]
        self.activator.planned_nodes.update(seat.claim.node for seat in seats)
        for entry in entries:
            entry.placed_until = 0
        if proposal.victims:
            if not await self._evict_for(proposal, seats, entries):
                # Or this proposal would end every cycle, and no later work would have its turn.
                (group or entries[0]).backoff.fail((), loop_time())
            return True
        if workload.is_whole_gang:
            return group is not None and await self.permit.start_attempt(group, proposal.placements)
        return await self._hold(entries[0], seats)

    async def _evict_for(
        self, proposal: Proposal, seats: Sequence[Seat], entries: Sequence[PendingPod]
    ) -> bool:
        """Begin a proposal's preemption, or its moves, and return whether the writer has granted that."""
        victims = [_victim(victim.uid, victim.pod) for victim in proposal.victims]
        pods, whole_gang = [entry.pod for entry in entries], proposal.workload.is_whole_gang
        moves = self.relocations.begin(proposal.places) if proposal.places else None
        granted = await self.preemptions.start(seats, pods, victims, whole_gang=whole_gang, moves=moves)
        if moves and granted:
            self.relocations.record_begun(proposal)
        elif moves:
            moves.give_up(victim.uid for victim in victims)
        return granted

    def _has_moved_on(self, workload: Workload, first: PendingPod) -> bool:
        """Return whether a workload has been given room since the cycle's snapshot."""
        claim = self.replica.accounts.claims.get(first.uid)
        if workload.is_preempting:
            return claim is None or claim.kind is not ClaimKind.EARMARK
        return not workload.is_whole_gang and (claim is not None or loop_time() < first.placed_until)

    def _may_act(self, proposal: Proposal, entries: Sequence[PendingPod]) -> bool:
        """Return whether this replica is the one to act, and knows enough to."""
        if not proposal.takes_room:
            return self.pending.is_called
        # Nobody is evicted for a pod until kube-scheduler has said which of the nodes with room it allows.
        kinds = {
            each.member.kind_in_any_segment: (entry, each.member)
            for each, entry in zip(proposal.placements, entries, strict=True)
        }
        if any(self._unconfirmed(entry, member) for entry, member in kinds.values()):
            return False
        return self.pending.is_called or self._waited(proposal.workload.key) >= STANDBY_SECONDS

    def _ask_for_an_offer(
        self, proposal: Proposal, entries: Sequence[PendingPod], group: PodGroup | None
    ) -> bool:
        """Activate a workload's pods, and rest it until one comes. Return False if it is too early."""
        if not self.pending.is_called and self._waited(proposal.workload.key) < STANDBY_SECONDS:
            return False
        backoff, now = (group or entries[0]).backoff, loop_time()
        if all(entry.offer_asked for entry in entries):
            backoff.fail((), now)
            for placement, entry in zip(proposal.placements, entries, strict=True):
                if (self.pending.is_called or entry.offer is not None) and entry.pod.unschedulable:
                    # kube-scheduler has ruled out every node, some of them for a reason of its own.
                    unconfirmed = self._unconfirmed(entry, placement.member)
                    entry.record_unexplained(entry.unexplained | unconfirmed, now)
        else:
            backoff.rests_until = now + ABSENT_SECONDS
        for entry in group.members if group else entries:
            entry.offer_asked = True
        if group is not None:
            group.awaits_offer = True
        for entry in entries:
            self.activator.activate(entry)
        return True

    def _unconfirmed(self, entry: PendingPod, member: Member) -> frozenset[str]:
        """Return the nodes that kube-scheduler should offer to a pod now, and did not offer last time."""
        accounts = self.replica.accounts
        left_out = accounts.nodes.keys() - member.excluded - (entry.offered or set())
        return self.watch.allowing(entry.uid, member.requirements, left_out, accounts.claims)

    async def _hold(self, entry: PendingPod, seats: Sequence[Seat]) -> bool:
        entry.attempt = self.ledger_client.new_attempt()
        try:
            reply = await self.ledger_client.hold(seats, self.hold_seconds, entry.attempt, whole_gang=False)
        except Unavailable:
            return False
        except Invalid as error:
            log.warning("no hold", pod=entry.pod.metadata.name, error=str(error))
            entry.backoff.fail((), loop_time())
            return True
        if reply.refused is Refused.GONE:
            # Until a stalled watch showed that, every cycle would give this pod the room again.
            self.pending.forget(entry.uid)
        return reply.refused is None

    async def _resume(self, entries: Sequence[PendingPod]) -> None:
        """Take over the preemption that an earlier process began, from its earmarks.

        A pod's owner can write the record of an earmark, and the writer checks only cards and claims. So one
        that fails any other check is left to expire.
        """
        accounts, cluster, seats = self.replica.accounts, self.watch.cluster, list[Seat]()
        for entry in entries:
            claim, workload = accounts.claims.get(entry.uid), self.workloads.of_pod(entry)
            if claim is None or workload is None:
                return
            [member] = workload.members
            if claim.node in member.excluded or claim.node not in cluster.eligible(member.requirements):
                return
            seats.append(Seat(claim, member.demand))
        victims, priority = [], min(entry.pod.spec.priority for entry in entries)
        queue, now = accounts.queues.path_of(seats[0].claim), unix_time()
        preemptor = eviction.Preemptor(
            priority, queue, eviction.protected_since(now, self.min_runtime_seconds), now
        )
        _, protected_since = preemptor.terms_for(accounts.queues, queue)
        for uid in accounts.awaited(seats[0].claim):
            if uid in accounts.claims:
                victims.append(Victim.of(accounts.claims[uid]))
            elif (placed := cluster.pod(uid)) is not None:
                node, pod = placed
                is_fellow = accounts.queues.path(pod.namespace, pod.labels.get(keys.QUEUE, "")) == queue
                in_the_way = (is_fellow or pod.leaving) and any(seat.claim.node == node for seat in seats)
                if not (in_the_way and eviction.may_evict(priority, pod, protected_since=protected_since)):
                    return
                victims.append(_victim(uid, pod))
        if victims:
            gang = seats[0].demand.gang
            whole_gang = gang is not None and not accounts.joins(seats[0].claim.namespace, gang)
            moves = self.relocations.resume({victim.uid for victim in victims})
            await self.preemptions.start(
                seats, [entry.pod for entry in entries], victims, whole_gang=whole_gang, moves=moves
            )

    def _waited(self, key: str) -> float:
        return loop_time() - self._wanted_since[key]


def _victim(uid: str, pod: Resident) -> Victim:
    return Victim(uid, pod.namespace, pod.name, pod.priority, pod.leaving)
