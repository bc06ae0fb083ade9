"""Turns a declaration, which counts every pod, into the number of members that the ledger must seat.

A member that asks for no card is placed by kube-scheduler alone, so that it never depends on Tonnage. It
counts once it has a node. Until then the size includes it, and so the members with cards wait.

A *later* member is one that its controller makes only once others run. It is *expected* until it exists.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import Struct

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import controller_digest, gang_name
from tonnage.model.objects import Pod
from tonnage.workloads.controllers.base import LaterPod
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.pods import Slot, slot_of, task_of

T = TypeVar("T")

# Each is tried on every node in every cycle.
_MAX_COMPANIONS = 8


class Fellow(Struct, frozen=True):
    """A pod of a group, reduced to what decides whether it counts."""

    name: str
    owner: str
    slot: Slot
    task: str
    # It has a seat in a gang, or will need one. A pod with no card never does. Nor does one that started
    # alone, before its gang was declared or could be read.
    needs_seat: bool
    has_node: bool
    # Kept for a pod with neither that must be near other pods, since it may be waiting for the gang itself.
    follower: FullPod | None = None

    @classmethod
    def of(cls, pod: Pod, *, has_cards: bool) -> "Fellow":
        """Return a pod as a fellow."""
        meta, has_node, follower = pod.metadata, bool(pod.spec.node_name), None
        if isinstance(pod, FullPod) and not (has_cards or has_node) and pod.spec.terms("podAffinity"):
            follower = pod
        needs_seat = has_cards and (not has_node or bool(gang_name(meta)))
        return cls(
            meta.name, controller_digest(meta), slot_of(meta), task_of(meta), needs_seat, has_node, follower
        )


@dataclass(frozen=True)
class Later(Generic[T]):
    """A later member. `entry` is the caller's own record of it, and None if it asks for no card."""

    made: LaterPod
    declared: Declaration
    fellow: Fellow
    entry: T | None


@dataclass(frozen=True)
class Sizing(Generic[T]):
    """What a gang needs in order to start."""

    size: int  # of members with cards, the expected ones included
    expected: Sequence[Later[T]]  # those of that size that do not exist yet
    companions: Sequence[FullPod]  # see `companions`
    task_needs: Counter[str]  # how many of the waiting members each task must supply
    shortage: str  # why it cannot start yet, as the rest of a sentence that begins with its name; or ""


def size_gang(
    declared: Declaration,
    waiting: Collection[Fellow],
    unfinished: Iterable[Fellow],
    later: Sequence[Later[T]],
    succeeded: Iterable[Fellow] = (),
) -> Sizing[T]:
    """Return what a gang that has not begun needs.

    `unfinished` are all of its group's pods, the `waiting` included. `succeeded` are those that had no seat.
    """
    fellows = _of_its_roles(declared, unfinished)
    expected = _whole_batches(later, expected_members(later, fellows))
    seatless = [each for each in fellows if not each.needs_seat and declared.counts_cardless]
    unplaced = [each for each in seatless if not (each.has_node or each.follower)]

    # The members that need no seat, and can be counted on.
    assured = [each for each in seatless if each.has_node or each.follower]
    if declared.counts_cardless:
        assured += (each.fellow for each in expected if each.entry is None)
        # One that has succeeded may be of an earlier run, and must not stand in for one that waits now.
        assured += () if unplaced else _of_its_roles(declared, succeeded)

    task_needs = Counter(dict(declared.task_minimums)) - Counter(each.task for each in assured)
    size = max(declared.size - len(assured), task_needs.total(), _least_size(declared, waiting, assured))
    to_seat = [each for each in expected if each.entry is not None][: max(size - max(len(waiting), 1), 0)]
    task_needs -= Counter(each.fellow.task for each in to_seat)

    shortage, lacking = "", task_needs - Counter(each.task for each in waiting)
    if lacking or len(waiting) + len(to_seat) < size:
        shortage = _shortage(declared, min(len(waiting) + len(assured), declared.size - 1), lacking, unplaced)
    return Sizing(size, to_seat, companions(declared, fellows, expected), task_needs, shortage)


def expected_members(later: Sequence[Later[T]], fellows: Iterable[Fellow]) -> list[Later[T]]:
    """Return those of the later members for which no pod exists."""
    made, expected = Counter(fellow.slot for fellow in fellows), []
    for each in later:
        made[each.fellow.slot] -= 1
        if made[each.fellow.slot] < 0:
            expected.append(each)
    return expected


def companions(
    declared: Declaration, fellows: Iterable[Fellow], expected: Iterable[Later[T]]
) -> list[FullPod]:
    """Return the members with no card that can get a node only after the rest, and must fit beside them."""
    pods = [each.follower for each in fellows if each.follower]
    pods += (each.made.pod for each in expected if each.entry is None)
    return pods[:_MAX_COMPANIONS] if declared.counts_cardless else []


def _of_its_roles(declared: Declaration, fellows: Iterable[Fellow]) -> list[Fellow]:
    return [each for each in fellows if declared.roles is None or each.slot[0] in declared.roles]


def _whole_batches(later: Sequence[Later[T]], expected: Sequence[Later[T]]) -> list[Later[T]]:
    """Return the expected members of whose batch no pod exists. The others are on their way."""
    everyone, absent = (Counter(each.made.batch for each in some) for some in (later, expected))
    return [each for each in expected if absent[each.made.batch] == everyone[each.made.batch]]


def _least_size(declared: Declaration, waiting: Collection[Fellow], assured: Sequence[Fellow]) -> int:
    """Return the size below which other runs' pods, such as their launchers, must not take a gang.

    Where several owners share a PodGroup, it is not known which belong together. So as long as one owner has
    more pods waiting, only one other owner's are counted on.
    """
    if declared.sole_owner:
        return 1
    most_waiting, most_assured = (
        max(Counter(each.owner for each in some).values(), default=0) for some in (waiting, assured)
    )
    return max(min(most_waiting, declared.size - most_assured), 1)


def _shortage(declared: Declaration, present: int, lacking: Counter[str], unplaced: Sequence[Fellow]) -> str:
    if unplaced:
        name = min(each.name for each in unplaced)
        return f"waits for its member {name}, which asks for no card, to get a node"
    if lacking:
        task = min(lacking)
        wanted = dict(declared.task_minimums)[task]
        return f"has {wanted - lacking[task]} of the {wanted} members that its task {task} needs"
    return f"has {present} of its {declared.size} members"
