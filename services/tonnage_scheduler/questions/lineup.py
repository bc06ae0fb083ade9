"""Puts every pod that has no node in its order, whether or not the cycle can take it yet."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import merge
from math import inf
from operator import attrgetter

from tonnage.model.gang import Gang, gang_name
from tonnage.model.steps import Steps
from tonnage.model.timestamps import unix_seconds
from tonnage.scheduling.fair_order import FairOrder, Waiting, size_of
from tonnage.scheduling.workload import Turn, gang_turn
from tonnage_scheduler.gang.groups import group_key, in_seating_order, split_into_gangs
from tonnage_scheduler.queue.entry import PendingPod
from tonnage_scheduler.queue.workloads import Workloads

_PODS_A_STEP = 250

# A workload's turn, and then its key, so that no two are equal. With queues, its place stands for its turn.
Order = tuple[Turn, str]
by_order = attrgetter("order")


@dataclass(frozen=True, slots=True)
class Work:
    """A lone pod, or the waiting members of a gang that has not begun, in the order of seating."""

    order: Order
    entries: Sequence[PendingPod]
    gang: Gang | None = None

    @property
    def key(self) -> str:
        """The key under which the cycle knows the workload."""
        return self.order[1]

    @property
    def priority(self) -> int:
        """The lowest priority of the pods that are to start together."""
        return min(entry.pod.spec.priority for entry in self.needed)

    @property
    def namespace(self) -> str:
        """The workload's namespace."""
        return self.entries[0].pod.metadata.namespace

    @property
    def name(self) -> str:
        """The name of the gang, or else of the pod."""
        return self.gang.name if self.gang else self.entries[0].pod.metadata.name

    @property
    def oldest(self) -> PendingPod:
        """The pod that has waited longest."""
        return min(self.entries, key=lambda entry: entry.turn[1:])

    @property
    def needed(self) -> Sequence[PendingPod]:
        """The pods that are to start together. A gang's further members will join it singly."""
        return self.entries[: self.gang.first_members] if self.gang else self.entries


def line_up(workloads: Workloads) -> Steps[list[Work]]:
    """Return all waiting work in its order. Unlike `Workloads.listing`, it leaves the groups alone."""
    entries, runs = list(workloads.pending.all.values()), []
    gangs = defaultdict[tuple[str, str], list[PendingPod]](list)
    for start in range(0, len(entries), _PODS_A_STEP):
        lone = []
        for entry in entries[start : start + _PODS_A_STEP]:
            if gang := _gang_to_begin(workloads, entry):
                gangs[entry.pod.metadata.namespace, gang.name].append(entry)
                yield
            else:
                lone.append(Work((workloads.turn(entry), entry.uid), (entry,)))
        runs.append(sorted(lone, key=by_order))
        yield
    for (namespace, name), waiting in gangs.items():
        for owner, members in split_into_gangs(waiting).items():
            if (demand := workloads.demand(members[0])) and demand.gang:
                seated = in_seating_order(members, workloads.replica.accounts.claims)
                runs.append([_gang_work(group_key(namespace, name, owner), seated, demand.gang)])
        yield
    # One sort of everything would be one long step.
    line = list[Work]()
    for work in merge(*runs, key=by_order):
        line.append(work)
        if len(line) % _PODS_A_STEP == 0:
            yield
    return (yield from _in_fair_order(workloads, line))


def _in_fair_order(workloads: Workloads, by_turn: list[Work]) -> Steps[list[Work]]:
    """Return the work in the order in which the queues would start it, if each workload did start."""
    queues, waiting, line = workloads.replica.accounts.queues.copy(), [], list[Work]()
    if (tree := queues.in_use) is None:
        return by_turn
    for position, work in enumerate(by_turn, 1):
        size = size_of(tree, workloads.vendors, filter(None, map(workloads.demand, work.needed)))
        waiting.append(Waiting(work, workloads.queue_of(work.entries[0]), work.order[0], size))
        if position % _PODS_A_STEP == 0:
            yield
    for each in (order := FairOrder(queues, tree, waiting)):
        order.started(each)
        line.append(replace(each.work, order=((0, "", len(line)), each.work.key)))
        yield
    return line


def waiting_since(entry: PendingPod) -> float:
    """Return when a pod began to wait, in Unix seconds."""
    return min(unix_seconds(entry.pod.metadata.creation_timestamp) or inf, entry.first_seen)


def _gang_to_begin(workloads: Workloads, entry: PendingPod) -> Gang | None:
    meta = entry.pod.metadata
    demand = workloads.demand(entry) if entry.membership or gang_name(meta) else None
    if demand is None or demand.gang is None or workloads.replica.accounts.joins(meta.namespace, demand.gang):
        return None
    return demand.gang


def _gang_work(key: str, members: list[PendingPod], gang: Gang) -> Work:
    return Work((gang_turn([entry.turn for entry in members[: gang.first_members]]), key), members, gang)
