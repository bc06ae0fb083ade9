"""Sorts the waiting pods into what one cycle takes: workloads in their turns, and what gangs still lack."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from tonnage.model.claims import ClaimKind
from tonnage.model.steps import Steps
from tonnage.scheduling.workload import Workload, as_gang
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.gang.groups import PodGroup, group_key, in_seating_order
from tonnage_scheduler.gang.rosters import Remainder
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.workloads import Workloads

_PODS_A_STEP = 100
# How often a pod whose gang is not yet known is looked at again.
_UNDECIDED_SECONDS = 1.0


@dataclass
class Listing:
    """The waiting pods, sorted by what is to be done for them."""

    # In their turns. A gang that is incomplete, resting or being started is left out.
    workloads: list[Workload] = field(default_factory=list)
    # The pods that wait for their victims, with those of one gang together.
    preemptors: list[list[PendingPod]] = field(default_factory=list)
    # For each gang that holds cards and has later members: the members that it lacks.
    remainders: list[Workload] = field(default_factory=list)
    # In how many seconds time alone will change any of this.
    changes_in: float = inf


def list_waiting(workloads: Workloads, is_preempting: Callable[[str], bool]) -> Steps[Listing]:
    """Sort the waiting pods. `is_preempting` says whether this process is evicting pods for a UID."""
    return _Lister(workloads, is_preempting).run()


class _Lister:
    def __init__(self, workloads: Workloads, is_preempting: Callable[[str], bool]) -> None:
        self._workloads, self._is_preempting = workloads, is_preempting
        self._listing = Listing()

    def run(self) -> Steps[Listing]:
        workloads, pending, listing = self._workloads, self._workloads.pending, self._listing
        entries, filled = list(pending.waiting.values()), workloads.take_filled_nodes()
        if (yield from pending.gangs.review(entries, reports=pending.is_called)):
            self._wake_in(_UNDECIDED_SECONDS)
        gangs = defaultdict[tuple[str, str], list[PendingPod]](list)
        for position, entry in enumerate(entries, 1):
            if position % _PODS_A_STEP == 0:
                yield
            if (demand := workloads.demand(entry)) is None:
                continue
            if entry.unexplained:
                workloads.drop_explained(entry, filled)
            namespace = entry.pod.metadata.namespace
            if demand.gang and not workloads.replica.accounts.joins(namespace, demand.gang):
                gangs[namespace, demand.gang.name].append(entry)
            else:
                self._list_pod(entry)
        for group in workloads.groups.update(gangs):
            yield from self._list_gang(group)
        listing.workloads.sort(key=lambda workload: workload.turn)
        yield from self._list_remainders((yield from pending.gangs.rosters.remainders()))
        return listing

    def _list_pod(self, entry: PendingPod) -> None:
        claim, now = self._workloads.replica.accounts.claims.get(entry.uid), loop_time()
        if claim is not None and claim.kind is ClaimKind.EARMARK:
            self._listing.preemptors.append([entry])
            if now >= entry.backoff.rests_until:
                self._list_preemptor(self._workloads.of_pod(entry))
        elif claim is not None or self._is_preempting(entry.uid):
            return
        elif (not_before := max(entry.placed_until, entry.backoff.rests_until)) > now:
            self._wake_in(not_before - now)
        elif workload := self._workloads.of_pod(entry):
            self._listing.workloads.append(workload)
            self._wake_in(_changes_in(entry))

    def _list_gang(self, group: PodGroup) -> Steps[None]:
        for position, entry in enumerate((*group.members, *group.members[0].expected_fellows), 1):
            if entry.workload is None:
                self._workloads.of_pod(entry)
                if position % _PODS_A_STEP in (0, 1):
                    yield
        claims, now = self._workloads.replica.accounts.claims, loop_time()
        # A gang whose owners gather, or that counts members which have succeeded, waits for this too.
        if (until_quiet := group.quiet_at - unix_time()) > 0:
            self._wake_in(until_quiet)
        held = [entry for entry in group.members if entry.uid in claims]
        if any(claims[entry.uid].kind is ClaimKind.EARMARK for entry in held):
            self._listing.preemptors.append(held)
            if group.attempt is None and now >= group.backoff.rests_until and group.blocker() is None:
                self._list_preemptor(self._first_members(group))
        elif group.attempt is not None or any(self._is_preempting(entry.uid) for entry in group.members):
            return
        elif now < group.backoff.rests_until:
            self._wake_in(group.backoff.rests_until - now)
        elif (gathering := group.gathers_until - unix_time()) > 0:
            self._wake_in(gathering)
        elif group.blocker() is None and (workload := self._first_members(group)):
            self._listing.workloads.append(workload)
            self._wake_in(min(map(_changes_in, group.members)))

    def _first_members(self, group: PodGroup) -> Workload | None:
        """Return as many members of a gang as it needs to start. The rest will join it singly."""
        entries = in_seating_order(group.members, self._workloads.replica.accounts.claims)
        first = list(filter(self._workloads.of_pod, entries))[: group.size]
        if len(first) < group.size or (workload := self._workloads.whole_gang(group.key, first)) is None:
            return None
        if avoided := group.backoff.avoided:
            members = (replace(member, avoided=member.avoided | avoided) for member in workload.members)
            workload = replace(workload, members=tuple(members))
        return workload

    def _list_preemptor(self, workload: Workload | None) -> None:
        """Give work that waits for its victims a turn at the room that comes free meanwhile."""
        if workload is not None:
            self._listing.workloads.append(replace(workload, is_preempting=True))

    def _list_remainders(self, remainders: Sequence[Remainder]) -> Steps[None]:
        joining = defaultdict[tuple[str, str, str], list[Workload]](list)
        for workload in self._listing.workloads if remainders else ():
            if (gang := workload.gang) and not (workload.is_whole_gang or workload.is_preempting):
                joining[workload.namespace, gang.name, gang.owner].append(workload)
        for each in remainders:
            alone = joining[each.identity]
            for position, entry in enumerate(each.expected, 1):
                alone += filter(None, [self._workloads.of_pod(entry)])
                if position % _PODS_A_STEP == 0:
                    yield
            key, companions = group_key(*each.identity), self._workloads.companions(each.companions) or ()
            if members := alone[: each.missing]:
                workload = as_gang(key, members, companions)
            elif companions:
                turn = -companions[0].resident.priority, "", 0
                workload = Workload(
                    key, each.identity[0], (), turn, unix_time(), each.gang, companions=companions
                )
            else:
                continue
            self._listing.remainders.append(replace(workload, anchors=each.anchors))
        self._listing.remainders.sort(key=lambda workload: workload.turn)

    def _wake_in(self, seconds: float) -> None:
        self._listing.changes_in = min(self._listing.changes_in, seconds)


def _changes_in(entry: PendingPod) -> float:
    """Return in how many seconds a pod may preempt again, or use the nodes that it was not offered."""
    until_preempting = entry.preempt_after - unix_time() if entry.preempt_after else 0
    return min(entry.unexplained_until - loop_time(), until_preempting if until_preempting > 0 else inf)
