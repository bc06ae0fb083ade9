"""Workloads, which are what the scheduling cycle places: a gang, or a lone pod as a gang of one."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as copy_with
from functools import cached_property

from msgspec.structs import replace

from tonnage.accounts.queues.tree import Path
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.queue import RECLAIMING
from tonnage.scheduling.kubernetes.requirements import PodRequirements, Shape
from tonnage.scheduling.kubernetes.residents import Resident, Term

# Sorts workloads into their turns: the negated priority, the creation time, and then the first
# resourceVersion, which tells apart those of one second.
Turn = tuple[int, str, int]


@dataclass(frozen=True)
class Member:
    """One pod of a workload, with all that decides where it may go."""

    uid: str
    name: str
    demand: Demand
    requirements: PodRequirements
    resident: Resident  # the pod, as other pods will meet it once it is placed
    # Nodes that it may not use for reasons outside the model: a stuck lock, or kube-scheduler's last offer.
    excluded: frozenset[str] = frozenset()
    # Nodes that it uses only if no other will do: a slow lock, or a plan that failed.
    avoided: frozenset[str] = frozenset()
    rank: tuple[int, ...] | None = None  # where its framework numbers it among the members
    segment_size: int = 0  # of its narrowest segment, if that is known
    # Its controller makes it only once the others run. It is placed with them, and its room is kept.
    expected: bool = False
    controller: str = ""  # the UID of its controller, if it has one

    @cached_property
    def cards(self) -> Demand:
        """The demand without its gang, so that like pods of different gangs share the planner's caches."""
        return replace(self.demand, gang=None) if self.demand.gang else self.demand

    @cached_property
    def kind(self) -> Hashable:
        """What decides where the member fits. Members of one kind can take each other's seats."""
        return self.cards, self.requirements.shape, self.excluded

    @cached_property
    def kind_in_any_segment(self) -> Hashable:
        """The member's kind as kube-scheduler sees it, which knows nothing of segments."""
        return self.cards, replace(self.requirements.shape, segments=()), self.excluded


@dataclass(frozen=True)
class Companion:
    """A member with no card that can get a node only after the rest. kube-scheduler alone will place it."""

    requirements: PodRequirements
    resident: Resident


@dataclass(frozen=True)
class Workload:
    """Pods that wait to start together."""

    key: str  # unique among the waiting workloads: a lone pod's UID, or a gang's namespace and name
    namespace: str
    members: tuple[Member, ...]
    turn: Turn
    waiting_since: float  # in Unix seconds
    gang: Gang | None = None
    # Set for pods that join a gang which has begun: the nodes that the gang has.
    anchors: tuple[str, ...] | None = None
    may_preempt: bool = True
    # The longest that any member can hold its cards, if all have an `activeDeadlineSeconds`.
    max_seconds: float | None = None
    # In Unix seconds: when all members will be gone, if their Jobs have an `activeDeadlineSeconds`.
    ends_by: float | None = None
    has_budget: bool = False  # a PodDisruptionBudget selects a member
    # It has an earmark, and waits for its victims. It only looks for free room, which would be quicker.
    is_preempting: bool = False
    companions: tuple[Companion, ...] = ()
    queue: Path = ()  # empty if there are no queues

    @property
    def priority(self) -> int:
        """The workload's priority."""
        return -self.turn[0]

    @property
    def is_whole_gang(self) -> bool:
        """Whether the members are a gang that has not begun, and so must be reserved all at once."""
        return self.gang is not None and self.anchors is None

    @property
    def spans_nodes(self) -> bool:
        """Whether room on several nodes decides if it can start. A segment's first pod looks ahead."""
        return self.is_whole_gang or self.members[0].segment_size > 1

    @cached_property
    def preemptible(self) -> bool:
        """Whether every member could be evicted at any time."""
        return not self.has_budget and all(member.resident.preemptible for member in self.members)

    @cached_property
    def grace_seconds(self) -> int:
        """The longest that a member may take to end once it is evicted."""
        return max(member.resident.grace_seconds for member in self.members)

    @cached_property
    def kinds(self) -> tuple[Member, ...]:
        """One member of each kind."""
        return tuple({member.kind: member for member in self.members}.values())

    @cached_property
    def shape(self) -> Hashable:
        """What decides whether the workload can start, apart from how other pods' rules see its labels."""
        kinds = frozenset(Counter(roles(self.members).values()).items())
        gang = self.gang and (self.gang.required, self.anchors is not None and (self.gang.name, self.anchors))
        companions = tuple(each.requirements.shape for each in self.companions)
        return self.namespace, self.queue, self.priority, self.may_preempt, kinds, gang, companions

    def shares_limits_with(self, other: "Workload") -> bool:
        """Return whether a quota, or the limit of a queue, may count both workloads."""
        return self.namespace == other.namespace or bool(self.queue and self.queue[:1] == other.queue[:1])

    def within_its_share(self) -> "Workload":
        """Return the workload with its queue's share as a further limit, as it must be to reclaim."""
        limited = {
            demand: replace(demand, traits=(*demand.traits, RECLAIMING))
            for demand in {member.demand for member in self.members}
        }
        return copy_with(self, members=tuple(copy_with(m, demand=limited[m.demand]) for m in self.members))

    def needing_no_pod(self) -> "Workload":
        """Return the workload without affinity and spreading, which the end of other pods can make harder."""
        shapes = {member.requirements.shape for member in self.kinds}
        if not any(shape.affinity or shape.spreads for shape in shapes):
            return self
        plain = {shape: replace(shape, affinity=None, spreads=()) for shape in shapes}
        members = (
            copy_with(
                each, requirements=PodRequirements(plain[each.requirements.shape], each.requirements.labels)
            )
            for each in self.members
        )
        return copy_with(self, members=tuple(members))


def as_gang(key: str, alone: Sequence[Workload], companions: Sequence[Companion] = ()) -> Workload:
    """Return the members of a gang that has not begun as one workload, given each one's own workload."""
    return Workload(
        key,
        alone[0].namespace,
        tuple(each.members[0] for each in alone),
        gang_turn([each.turn for each in alone]),
        waiting_since=min(each.waiting_since for each in alone),
        gang=alone[0].gang,
        # Whom it may evict depends on its queue, so it must have only one.
        may_preempt=all(each.may_preempt and each.queue == alone[0].queue for each in alone),
        max_seconds=_latest([each.max_seconds for each in alone]),
        ends_by=_latest([each.ends_by for each in alone]),
        has_budget=any(each.has_budget for each in alone),
        companions=tuple(companions),
        queue=alone[0].queue,
    )


def gang_turn(members: Sequence[Turn]) -> Turn:
    """Return a gang's turn: its oldest member's age, and its lowest priority, which no member can raise."""
    return max(turn[0] for turn in members), *min(turn[1:] for turn in members)


def _latest(times: Sequence[float | None]) -> float | None:
    return None if None in times else max(filter(None, times), default=0)


def roles(members: Sequence[Member]) -> dict[str, Hashable]:
    """Return, by UID, each member's kind with those of its labels that the members' own rules read."""
    shapes = {member.requirements.shape for member in members}
    keys = sorted({each.key for shape in shapes for term in _terms(shape) for each in term.pods or ()})
    return {member.uid: (member.kind, *map(member.requirements.labels.get, keys)) for member in members}


def _terms(shape: Shape) -> Iterator[Term]:
    for selected in filter(None, (shape.affinity, *shape.anti_affinity)):
        yield from selected.terms
    yield from (rule.pods.term for rule in shape.spreads)
