"""Pod groups: the waiting members of each gang that has not begun, and the attempts to start it."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tonnage.model.gang import NO_OWNER, Gang
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.scheduling.cycle import Finding
from tonnage.scheduling.what_if import Placement
from tonnage_scheduler.clock import unix_time
from tonnage_scheduler.gang.wait import BEING_PLACED, GangWait, WaitReason
from tonnage_scheduler.queue.entry import Backoff, PendingPod

_FAILURES_WITHOUT_REST = 8
_MEMBERS_TOLD = 8
# The fewest members in bind that can stand for a gang too large for kube-scheduler to bring in time.
_SAMPLE = 64
# Pods of several owners are taken for one gang only once none has come for this long, or in any case so long
# after there were enough. Until then they may be the first pods of two Jobs, each of which will be whole.
_QUIET_SECONDS = 3
_MAX_GATHERING_SECONDS = 30


@dataclass(slots=True)
class Attempt:
    """One try at starting a gang, from its reservation to the end of its last bind.

    An attempt is open until it is decided: either permitted, which lets its members bind, or failed.
    """

    id: str
    seats: dict[str, Placement]  # by UID
    deadline: float
    # The members for which the binds wait. The rest must be near one of these, and kube-scheduler retries
    # such a pod only once that one is really bound.
    awaited: frozenset[str]
    filtered: set[str] = field(default_factory=set)  # kube-scheduler has been given these members' nodes
    arrived: set[str] = field(default_factory=set)  # these members have come to bind
    sampled: bool = False  # the members that came in time stand for the rest
    active_binds: int = 0
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    failure: GangWait | None = None

    @property
    def is_open(self) -> bool:
        """Whether the attempt has been neither permitted nor failed."""
        return not self.decided.is_set()

    def node_of(self, uid: str) -> str | None:
        """Return the node of a pod's seat, or None if the pod has no seat in this attempt."""
        return self.seats[uid].claim.node if uid in self.seats else None

    def enter_bind(self, uid: str) -> bool:
        """Count a member's bind, and return whether it is the one that the attempt still waited for."""
        self.active_binds += 1
        first_time = uid not in self.arrived
        self.arrived.add(uid)
        return (
            first_time
            and uid in self.awaited
            and len(self.arrived) >= len(self.awaited)
            and self.arrived >= self.awaited
        )

    def settle_for_sample(self) -> bool:
        """Stop waiting for further members if many have come, some of every kind. Return whether it did.

        kube-scheduler brings members one at a time, and gives up on a bind after a fixed time. So a gang of
        thousands might never be in bind all at once.
        """
        if len(self.arrived) < _SAMPLE or self.arrived >= self.awaited:
            return False
        confirmed = {self.seats[uid].member.kind_in_any_segment for uid in self.arrived}
        if any(self.seats[uid].member.kind_in_any_segment not in confirmed for uid in self.awaited):
            return False
        self.awaited, self.sampled = frozenset(self.arrived), True
        return True

    def leave_bind(self) -> None:
        """Count the end of a member's bind, whatever its outcome."""
        self.active_binds -= 1

    def permit(self) -> None:
        """Let the waiting members bind, unless the attempt has already failed."""
        self.decided.set()

    def fail(self, wait: GangWait) -> None:
        """Fail the binds of the waiting members."""
        self.failure = wait
        self.decided.set()


@dataclass(slots=True)
class PodGroup:
    """The waiting members of one gang, its current attempt, and what its earlier tries have shown."""

    namespace: str
    name: str
    owner: str = NO_OWNER  # of all its members; `NO_OWNER` too if they have several
    # As of the last cycle. Each has its demand, and declares the gang.
    members: Sequence[PendingPod] = ()
    size: int = 1  # how many must be seated together
    members_differ: bool = False
    # In Unix seconds: when its pods will have stopped coming, and until when it waits for that, since more
    # may show that its owners have a gang each.
    quiet_at: float = 0
    gathers_until: float = 0
    attempt: Attempt | None = None
    # Why its last search for a placement, or its last attempt, failed.
    wait: GangWait | None = None
    backoff: Backoff = field(default_factory=Backoff)
    # Its rest is only until kube-scheduler brings one of its members.
    awaits_offer: bool = False
    _blameless_failures: int = 0
    _reported: GangWait | None = None

    @property
    def key(self) -> str:
        """The key of the gang's workload."""
        return group_key(self.namespace, self.name, self.owner)

    @property
    def open_attempt(self) -> Attempt | None:
        """The group's attempt, unless that has been decided."""
        return self.attempt if self.attempt is not None and self.attempt.is_open else None

    def set_members(self, members: Sequence[PendingPod]) -> None:
        """Take the gang's waiting pods."""
        if self.awaits_offer and not all(entry.offer_asked for entry in members):
            self.awaits_offer, self.backoff.rests_until = False, 0
        gangs = [entry.demand.gang for entry in members if entry.demand and entry.demand.gang]
        self.members, self.size = members, gangs[0].first_members if gangs else self.size
        self.members_differ = len({gang.declaration for gang in gangs}) > 1
        self.quiet_at, self.gathers_until = quiet_at(members), 0
        if len({gang.owner for gang in gangs}) > 1 and len(members) >= self.size:
            self.gathers_until = min(self.quiet_at, _whole_at(members, self.size) + _MAX_GATHERING_SECONDS)

    def blocker(self) -> GangWait | None:
        """Return what the gang must wait for before it has a turn, if anything."""
        if self.members_differ:
            return GangWait(WaitReason.MEMBERS_DIFFER, "has members that differ in its size or its topology")
        if self.members and (sizing := self.members[0].sizing) and sizing.shortage:
            return GangWait(WaitReason.TOO_FEW_MEMBERS, sizing.shortage, re.sub("[0-9]", "", sizing.shortage))
        if len(self.members) < self.size:
            return GangWait(WaitReason.TOO_FEW_MEMBERS, f"has {len(self.members)} of its {self.size} members")
        if unix_time() < self.gathers_until:
            return GangWait(WaitReason.OWNERS_GATHER, "has pods of several owners, and more may be coming")
        return None

    def current_wait(self) -> GangWait:
        """Return why the gang has not started, whatever stage it has reached."""
        if (attempt := self.attempt) is not None:
            arrived = f"{len(attempt.arrived)} of its {len(attempt.seats)} members are in bind"
            return GangWait(WaitReason.AWAITS_BINDS, f"holds its cards, and {arrived}")
        return self.blocker() or self.wait or BEING_PLACED

    def fail_attempt(self, wait: GangWait, failed_nodes: Sequence[str], now: float) -> None:
        """End the attempt. With `failed_nodes`, rest, and then avoid those nodes.

        Otherwise the gang is planned again at once, for a few times. A rest would give away its room.
        """
        self.attempt, self.wait, self.awaits_offer = None, wait, False
        self._blameless_failures += not failed_nodes
        if failed_nodes or self._blameless_failures % _FAILURES_WITHOUT_REST == 0:
            self.backoff.fail(failed_nodes, now)

    def record_reported(self, wait: GangWait) -> bool:
        """Record what a member is being told, and return whether that is a new kind of wait."""
        is_new, self._reported = not wait.is_like(self._reported), wait
        return is_new


class PodGroups:
    """Every gang that has waiting members or an attempt, by its workload's key."""

    def __init__(self) -> None:
        self.by_key: dict[str, PodGroup] = {}

    def of(self, namespace: str, gang: Gang) -> PodGroup | None:
        """Return the group of a pod that declares this gang, if there is one."""
        owners = (gang.owner,) if gang.sole_owner else (gang.owner, NO_OWNER)
        keys = (group_key(namespace, gang.name, owner) for owner in owners)
        return next(filter(None, map(self.by_key.get, keys)), None)

    def update(self, waiting: Mapping[tuple[str, str], Sequence[PendingPod]]) -> list[PodGroup]:
        """Take the waiting members by namespace and gang's name, and return the groups that have any."""
        members = defaultdict[str, list[PendingPod]](list)
        for (namespace, name), entries in waiting.items():
            unattached = list[PendingPod]()
            for entry in entries:
                # A group that is being started keeps its pods, whoever else comes.
                group = self.of(namespace, entry.demand.gang) if entry.demand and entry.demand.gang else None
                (members[group.key] if group and group.attempt else unattached).append(entry)
            for owner, gang in split_into_gangs(unattached).items():
                group = PodGroup(namespace, name, owner)
                members[self.by_key.setdefault(group.key, group).key] += gang
        for key, group in list(self.by_key.items()):
            group.set_members(members.get(key, ()))
            if not group.members and group.attempt is None:
                del self.by_key[key]
        return [group for group in self.by_key.values() if group.members]

    def owed_a_reason(self) -> Iterator[PendingPod]:
        """Yield, once each, the first members that were refused before it was known why their gang waits.

        A pod's condition and Event say why only if kube-scheduler brings the pod again.
        """
        for group in self.by_key.values():
            for entry in group.members[:_MEMBERS_TOLD] if group.attempt is None else ():
                if entry.awaits_reason and group.current_wait() is not BEING_PLACED:
                    entry.awaits_reason = False
                    yield entry

    def record_refusals(self, findings: Mapping[str, Finding]) -> None:
        """Take from a cycle why each gang does not fit."""
        for key, group in self.by_key.items():
            if key in findings and (refusal := findings[key].refusal) is not None:
                group.wait = GangWait(WaitReason.NO_PLACEMENT, describe_gang_refusal(refusal), refusal.kind)


def split_into_gangs(waiting: Sequence[PendingPod]) -> Mapping[str, list[PendingPod]]:
    """Sort the pods of one name into gangs, by their groups' owners."""
    of_sole_owners, others = defaultdict[str, list[PendingPod]](list), list[PendingPod]()
    for entry in waiting:
        gang = entry.demand.gang if entry.demand else None
        (of_sole_owners[gang.owner] if gang and gang.sole_owner else others).append(entry)
    gangs = dict(_split_by_controller(others))
    for owner, entries in of_sole_owners.items():
        gangs.setdefault(owner, []).extend(entries)
    return gangs


def _split_by_controller(waiting: Sequence[PendingPod]) -> Mapping[str, list[PendingPod]]:
    """Sort into gangs the pods of which only their controllers say what belongs together.

    Owners that each have a whole gang's worth have a gang each. Otherwise the owners' pods are one gang, as
    those of a leader's Job and its workers' are.
    """
    by_owner, sizes = defaultdict[str, list[PendingPod]](list), dict[str, int]()
    for entry in waiting:
        if entry.demand and (gang := entry.demand.gang):
            by_owner[gang.owner].append(entry)
            sizes[gang.owner] = gang.first_members
    whole = [owner for owner, entries in by_owner.items() if len(entries) >= sizes[owner]]
    if len(by_owner) <= 1 or len(whole) > 1 or (whole and len(set(sizes.values())) > 1):
        return by_owner
    if whole and unix_time() < quiet_at(waiting):
        # A gang that has been waiting keeps its turn and its reservation while a newcomer makes its pods.
        first_other = min(entry.first_seen for entry in waiting if _owner(entry) != whole[0])
        if _whole_at(by_owner[whole[0]], sizes[whole[0]]) + _QUIET_SECONDS <= first_other:
            return by_owner
    return {NO_OWNER: list(waiting)}


def in_seating_order(members: Sequence[PendingPod], holders: Container[str]) -> list[PendingPod]:
    """Return a gang's members in the order in which they are given its first seats.

    Those that hold cards come first, since pods may have been evicted for them. Then comes the oldest of
    each owner, which tells the ledger that the gang has several. The rest follow by task and rank, or
    else by age.
    """
    by_age = sorted(members, key=lambda entry: (entry.seating_order, entry.turn[1:]))
    oldest = {_owner(entry): entry for entry in reversed(by_age)}
    return sorted(by_age, key=lambda entry: (entry.uid not in holders, oldest[_owner(entry)] is not entry))


def quiet_at(members: Sequence[PendingPod]) -> float:
    """Return when these pods will have stopped coming, in Unix seconds."""
    return max((entry.first_seen for entry in members), default=0) + _QUIET_SECONDS


def _whole_at(members: Sequence[PendingPod], size: int) -> float:
    return sorted(entry.first_seen for entry in members)[size - 1]


def _owner(entry: PendingPod) -> str:
    return entry.demand.gang.owner if entry.demand and entry.demand.gang else NO_OWNER


def group_key(namespace: str, name: str, owner: str) -> str:
    """Return the key of a gang's workload. No UID has a slash, so it is no lone pod's key."""
    return f"{namespace}/{name}/{owner}".rstrip("/")
