"""Pod groups: the members of each gang that have no node yet, and the state of the gang's scheduling.

Other modules read these objects, and change them only through their methods.
"""

import asyncio
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tonnage.model.claims import Claim
from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.objects import Pod
from tonnage_scheduler.gang.wait import GangWait
from tonnage_scheduler.queue.backoff import ActivationBackoff

# Past this, a further pod waits as if its gang lacked a member.
_MAX_PODS = 50_000
_FIRST_BACKOFF_SECONDS = 2
# How long a group backs off after a failed attempt: briefly if no node was at fault, or else ever longer.
_SHORT_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 300


@dataclass(slots=True)
class GroupMember:
    """A pod of a gang that has no node yet."""

    pod: Pod
    demand: Demand
    gang: Gang
    # The nodes that kube-scheduler has offered the pod since the gang's last failed attempt.
    offered: frozenset[str] | None = None
    # kube-scheduler will not come back with the pod unless it is activated.
    unschedulable: bool = False
    backoff: ActivationBackoff = field(default_factory=partial(ActivationBackoff, _FIRST_BACKOFF_SECONDS))

    def needs_activation(self, now: float) -> bool:
        """Return whether the member is unschedulable, and its backoff allows another activation."""
        return self.unschedulable and not self.backoff.exhausted and self.backoff.is_due(now)

    def mark_unschedulable(self) -> None:
        """Record that filter has refused the member."""
        self.unschedulable = True

    def require_new_offer(self, not_before: float = 0) -> None:
        """Forget the member's offer, so that the member is activated to come through filter again."""
        self.offered, self.unschedulable = None, True
        self.backoff.reset(not_before)

    def adopt(self, *, placed: bool) -> None:
        """Assume that an earlier process refused the member, unless this process has placed it."""
        self.unschedulable = not placed


@dataclass(slots=True)
class Attempt:
    """One try at starting a gang, from its reservation to the end of its last bind.

    An attempt is open until it is decided: either permitted, which lets its members bind, or failed.
    """

    id: str
    seats: dict[str, str]  # each member's node, by UID
    deadline: float
    filtered: set[str] = field(default_factory=set)  # kube-scheduler has been given these members' nodes
    arrived: set[str] = field(default_factory=set)  # these members have come to bind
    active_binds: int = 0
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    failure: GangWait | None = None

    @property
    def is_open(self) -> bool:
        """Whether the attempt has been neither permitted nor failed."""
        return not self.decided.is_set()

    def record_filtered(self, uid: str) -> str:
        """Record that kube-scheduler is being given a member's node, and return the node."""
        self.filtered.add(uid)
        return self.seats[uid]

    def record_node_lost(self, uid: str) -> None:
        """Record that kube-scheduler no longer offers a member its node, so that the member may be moved."""
        self.filtered.discard(uid)

    def move_seats(self, claims: Iterable[Claim]) -> None:
        """Give each of these claims' members the claim's node."""
        self.seats |= {claim.uid: claim.node for claim in claims}

    def enter_bind(self, uid: str) -> bool:
        """Count a member's bind, and return whether it is the one that the attempt still waited for."""
        self.active_binds += 1
        first_time = uid not in self.arrived
        self.arrived.add(uid)
        return first_time and len(self.arrived) == len(self.seats)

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
    """The pending members of one gang, its current attempt, and what its earlier tries have shown."""

    namespace: str
    name: str
    age: tuple[str, int]  # when its first member was created; the version tells apart those of one second
    members: dict[str, GroupMember] = field(default_factory=dict)
    last_joined_at: float = 0
    attempt: Attempt | None = None
    # Why its last search for a placement, or its last attempt, failed.
    wait: GangWait | None = None
    # From its failed attempts.
    avoided_nodes: set[str] = field(default_factory=set)
    backoff_until: float = 0
    # From its last failed search: the cluster's state then, while that still decides, and when to try again.
    unplaceable_in: Hashable = None
    search_after: float = 0
    _failures: int = 0
    _reported: GangWait | None = None

    @property
    def size(self) -> int:
        """How many members must start together, if all members agree on that."""
        return next((member.gang.size for member in self.members.values()), 1)

    @property
    def queue_order(self) -> tuple[int, tuple[str, int], str, str]:
        """The key by which groups take turns: highest priority first, then oldest."""
        priority = max((member.pod.spec.priority for member in self.members.values()), default=0)
        return -priority, self.age, self.namespace, self.name

    @property
    def open_attempt(self) -> Attempt | None:
        """The group's attempt, unless that has been decided."""
        return self.attempt if self.attempt is not None and self.attempt.is_open else None

    def offered_members(self) -> list[GroupMember]:
        """Return the members to which kube-scheduler has offered nodes."""
        return [member for member in self.members.values() if member.offered is not None]

    def has_all_of(self, attempt: Attempt) -> bool:
        """Return whether every pod with a seat in the attempt is still a pending member."""
        return attempt.seats.keys() <= self.members.keys()

    def add_member(self, member: GroupMember, now: float) -> None:
        """Add a pod that is new to the group."""
        self.members[member.pod.metadata.uid] = member
        self.age, self.last_joined_at = min(self.age, _age(member.pod)), now
        self.unplaceable_in = None

    def update_member(self, pod: Pod, demand: Demand, gang: Gang) -> None:
        """Take a member's pod as it now is, unless a newer version is known."""
        member = self.members[pod.metadata.uid]
        if member.pod.metadata.version <= pod.metadata.version:
            if member.demand != demand:
                self.unplaceable_in = None
            member.pod, member.demand, member.gang = pod, demand, gang

    def remove_member(self, uid: str) -> None:
        """Remove a pod that has been bound or deleted."""
        del self.members[uid]
        self.unplaceable_in = None

    def record_offer(self, member: GroupMember, nodes: frozenset[str]) -> None:
        """Record that kube-scheduler has brought a member to filter, with these nodes."""
        if member.offered != nodes:
            self.unplaceable_in = None
        member.offered, member.unschedulable = nodes, False
        member.backoff.reset()

    def record_placeable(self) -> None:
        """Record that a placement has been found for the whole gang."""
        self.wait, self.unplaceable_in = None, None

    def record_unplaceable(self, wait: GangWait, cluster_state: Hashable, search_after: float) -> None:
        """Record that no placement was found. With a `cluster_state`, none will be until that changes."""
        self.wait, self.unplaceable_in, self.search_after = wait, cluster_state, search_after

    def start_attempt(self, attempt_id: str, seats: Iterable[Claim], deadline: float) -> Attempt:
        """Begin an attempt to start the gang on these seats."""
        self.attempt = Attempt(attempt_id, {claim.uid: claim.node for claim in seats}, deadline)
        return self.attempt

    def finish_attempt(self) -> None:
        """End an attempt whose binds are over, with no backoff."""
        self.attempt = None

    def fail_attempt(self, wait: GangWait, failed_nodes: Sequence[str], now: float) -> None:
        """End the attempt and back off. With `failed_nodes`, avoid those next time, and back off for longer.

        Every member must come through filter again, so that one which no longer can stops the gang from
        holding cards.
        """
        self.attempt, self.wait, self.unplaceable_in = None, wait, None
        self.backoff_until = now + _SHORT_BACKOFF_SECONDS
        if failed_nodes:
            self._failures += 1
            self.avoided_nodes.update(failed_nodes)
            self.backoff_until = now + min(2**self._failures, _MAX_BACKOFF_SECONDS)
        for member in self.members.values():
            member.require_new_offer(self.backoff_until)

    def record_reported(self, wait: GangWait) -> bool:
        """Record what a member is being told, and return whether that is a new kind of wait."""
        is_new, self._reported = not wait.is_like(self._reported), wait
        return is_new


class PodGroups:
    """Every pod group, found by namespace and gang name or by a member's UID."""

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], PodGroup] = {}
        self._by_uid: dict[str, PodGroup] = {}
        self._added = asyncio.Event()

    def all(self) -> list[PodGroup]:
        """Return every group."""
        return list(self._by_name.values())

    def named(self, namespace: str, name: str) -> PodGroup | None:
        """Return the group of a gang, if the gang has a pending member or an attempt."""
        return self._by_name.get((namespace, name))

    def of(self, uid: str) -> PodGroup | None:
        """Return the group of which a pod is a member."""
        return self._by_uid.get(uid)

    def pods(self) -> list[Pod]:
        """Return the pods of all groups."""
        return [member.pod for group in self._by_name.values() for member in group.members.values()]

    async def wait_for_any(self) -> None:
        """Return once there is at least one group."""
        while not self._by_name:
            self._added.clear()
            await self._added.wait()

    def add(self, pod: Pod, demand: Demand, gang: Gang, now: float) -> PodGroup:
        """Add or update a member, and return its group. The pod is left out if too many pods are pending."""
        uid, key = pod.metadata.uid, (pod.metadata.namespace, gang.name)
        if (earlier := self._by_uid.get(uid)) is not None and earlier.name != gang.name:
            self.remove(uid)
        group = self._by_name.get(key) or PodGroup(*key, _age(pod))
        if uid in group.members:
            group.update_member(pod, demand, gang)
        elif len(self._by_uid) < _MAX_PODS:
            self._by_name[key] = self._by_uid[uid] = group
            group.add_member(GroupMember(pod, demand, gang), now)
            self._added.set()
        return group

    def remove(self, uid: str) -> None:
        """Remove a pod from its group, if it has one."""
        if (group := self._by_uid.pop(uid, None)) is not None:
            group.remove_member(uid)
            self.drop_if_empty(group)

    def drop_if_empty(self, group: PodGroup) -> None:
        """Forget a group that has neither members nor an attempt."""
        key = group.namespace, group.name
        if not group.members and group.attempt is None and self._by_name.get(key) is group:
            del self._by_name[key]


def _age(pod: Pod) -> tuple[str, int]:
    return pod.metadata.creation_timestamp or "", pod.metadata.version
