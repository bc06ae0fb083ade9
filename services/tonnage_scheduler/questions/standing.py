"""Describes how one waiting workload stands: what it asks for, its obstacle, and what is kept for it."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import ceil, inf

from tonnage.api.queue import KeptRoom, Slices, WaitingWork, WorkState
from tonnage.explain.diagnosis import NAMED, listed
from tonnage.explain.explanation import victim_names
from tonnage.explain.obstacles import Obstacles
from tonnage.explain.outlook import names_of
from tonnage.model.claims import Claim, ClaimKind
from tonnage.model.devices import Role
from tonnage.model.errors import Invalid
from tonnage.model.naming import Naming
from tonnage.model.steps import Steps
from tonnage.scheduling.reservation import Reservation
from tonnage.scheduling.workload import Member, Workload
from tonnage.workloads.objects import Undecided
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.questions.lineup import Work, waiting_since
from tonnage_scheduler.queue.entry import PendingPod

_TYPES_NAMED, _TYPE_LENGTH = 8, 64
_SIZES_NAMED = 4
_MAX_OBSTACLE_LENGTH = 500
_NOT_LOOKED_AT = "it has no room; `tonnage explain` says why"

_Standing = tuple[WorkState, str]


@dataclass
class Describer:
    """Describes workloads, and tries each kind of pod on the nodes only once.

    After `seconds` of such tries it names no further obstacles, since each pod may be of a kind of its own.
    """

    runner: CycleRunner
    naming: Naming
    seconds: float = inf
    _found: dict[Hashable, str] = field(default_factory=dict)

    def describe(self, work: Work, position: int) -> Steps[WaitingWork]:
        """Return a workload as a line of the queue."""
        all_claims = self.runner.replica.accounts.claims
        claims = [all_claims[entry.uid] for entry in work.entries if entry.uid in all_claims]
        kept = self._kept(work, claims)
        state, obstacle = self._under_way(work, claims, kept) or (yield from self._waiting(work))
        return WaitingWork(
            position,
            "gang" if work.gang else "pod",
            work.namespace,
            work.name,
            len(work.entries),
            work.priority,
            max(int(unix_time() - waiting_since(work.oldest)), 0),
            (yield from self._slices(work)),
            state,
            obstacle[:_MAX_OBSTACLE_LENGTH],
            kept,
            "".join(self.runner.workloads.queue_of(work.entries[0])[-1:]),
        )

    def workload(self, work: Work) -> Steps[Workload | None]:
        """Return the work as the cycle would take it, or None if a pod of it is of no use to the cycle."""
        alone = []
        for entry in work.needed:
            yield
            if (workload := self.runner.workloads.of_pod(entry)) is None:
                return None
            alone.append(workload)
        return alone[0] if work.gang is None else self.runner.workloads.whole_gang(work.key, work.needed)

    def kept_from(self, workload: Workload) -> list[Reservation]:
        """Return the reservations of earlier work that keep nodes or quota which the workload could use."""
        cluster, now = self.runner.watch.cluster, unix_time()
        return [
            kept
            for kept in self.runner.turns.reservations
            if kept.workload.key != workload.key
            and kept.binds(workload, now)
            and (
                (kept.keeps_quota and kept.workload.namespace == workload.namespace)
                or any(kept.nodes & cluster.eligible(member.requirements) for member in workload.kinds)
            )
        ]

    def names_of(self, reservations: Sequence[Reservation]) -> list[str]:
        """Return the workloads for which room is kept."""
        workloads = (reservation.workload for reservation in reservations)
        return self.naming.some("workload", ((each.namespace, _name_of(each)) for each in workloads))

    def _kept(self, work: Work, claims: Sequence[Claim]) -> KeptRoom | None:
        if claims:
            nodes = sorted({claim.node for claim in claims})
            awaited = victim_names(self.runner.replica.accounts, claims[0], self.naming)
        elif reservation := self.runner.memory.reservations.get(work.key):
            nodes, awaited = sorted(reservation.nodes), names_of(reservation.choice.victims, self.naming)
        else:
            return None
        return KeptRoom(len(nodes), nodes[:NAMED], awaited[:NAMED])

    def _under_way(self, work: Work, claims: Sequence[Claim], kept: KeptRoom | None) -> _Standing | None:
        """Return the standing of work that has been given room, or None for any other."""
        first, group = work.entries[0], self.runner.workloads.groups.by_key.get(work.key)
        earmarked = any(claim.kind is ClaimKind.EARMARK for claim in claims)
        if earmarked or self.runner.dispatcher.preemptions.under_way(first.uid):
            victims = listed(kept.waits_for) if kept and kept.waits_for else "its victims"
            return "preempting", f"it waits for {victims} to end"
        if group is not None and group.attempt is not None:
            return "starting", f"it {group.current_wait().message}"
        if work.gang is None and (claims or loop_time() < first.placed_until):
            return "starting", "it is on its way to its node"
        return None

    def _waiting(self, work: Work) -> Steps[_Standing]:
        first, group = work.entries[0], self.runner.workloads.groups.by_key.get(work.key)
        if group is not None and (blocker := group.blocker()):
            return "incomplete", f"it {blocker.message}"
        if (workload := (yield from self.workload(work))) is None:
            return self._unusable(first)
        for member in workload.kinds:
            if never := (yield from self._obstacle(member, idle=True)):
                return "never", f"member {member.name}: {never}" if work.gang else never
        if (rest := (group or first).backoff.rests_until - loop_time()) > 0:
            why = group.current_wait().message if group else "did not start where it was given room"
            return "resting", f"it {why}, and rests for {ceil(rest)} s"
        if first.is_gated and first.gate_message:
            return "gated", first.gate_message
        if work.gang is None and first.uid not in self.runner.workloads.pending.waiting:
            return "new", "kube-scheduler has yet to try it"
        earlier = listed(self.names_of(self.kept_from(workload)))
        if work.gang is not None:
            if group is None or group.wait is None:
                return "new", "it has yet to have its turn"
            return "waiting", f"it {group.wait.message}" + (
                f"; room is kept for {earlier}" if earlier else ""
            )
        if (obstacle := (yield from self._obstacle(workload.members[0], idle=False))) != "":
            return "waiting", obstacle or _NOT_LOOKED_AT
        return "queued", f"the free room is kept for {earlier}" if earlier else "it fits, and awaits its turn"

    def _unusable(self, entry: PendingPod) -> _Standing:
        try:
            if self.runner.workloads.pending.demand_of(entry) is None:
                return "no-device", "it asks for no device, so kube-scheduler alone places it"
        except Undecided as error:
            return "incomplete", str(error)
        except Invalid as error:
            return "invalid", str(error)
        return "invalid", "its requests cannot be read"

    def _obstacle(self, member: Member, *, idle: bool) -> Steps[str | None]:
        """Return a pod's obstacle, now or on an idle cluster; "" if it has none, or None if time is up."""
        if (key := (member.kind, idle)) not in self._found and self.seconds > 0:
            runner, began = self.runner, loop_time()
            obstacles = Obstacles(runner.workloads.vendors, runner.replica.accounts, runner.watch.cluster)
            self._found[key] = yield from obstacles.always(member) if idle else obstacles.now(member)
            self.seconds -= loop_time() - began
        return self._found.get(key)

    def _slices(self, work: Work) -> Steps[list[Slices]]:
        sizes = Counter[tuple[str, int, int, int, tuple[str, ...], tuple[str, ...]]]()
        for entry in work.entries:
            asks = demand.asks if (demand := self.runner.workloads.demand(entry)) else ()
            for ask in [ask for ask in asks if ask.role is not Role.INIT] or asks:
                models = _first_types(ask.selector.types), _first_types(ask.selector.not_types)
                sizes[ask.vendor, ask.memory, 0 if ask.memory else ask.percent, ask.cores, *models] += (
                    ask.count
                )
            yield
        return [Slices(size[0], count, *size[1:]) for size, count in sizes.most_common(_SIZES_NAMED)]


def _first_types(types: tuple[str, ...]) -> tuple[str, ...]:
    """Return as much of a selector as a line can carry. Its annotation may have 16 KiB."""
    return tuple(each[:_TYPE_LENGTH] for each in types[:_TYPES_NAMED])


def _name_of(workload: Workload) -> str:
    """Return a workload as `explain` takes it: NAMESPACE/POD, or NAMESPACE/gang/NAME."""
    if workload.gang is None and not workload.members:
        return workload.key  # A place that is kept for a moved pod.
    if workload.gang is not None and (
        workload.is_whole_gang or len(workload.members) != 1 or workload.members[0].expected
    ):
        return f"{workload.namespace}/gang/{workload.gang.name}"
    return f"{workload.namespace}/{workload.members[0].name}"
