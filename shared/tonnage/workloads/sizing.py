"""Turns a declaration, which counts every pod, into the number of members that the ledger must seat.

A member that asks for no card is placed by kube-scheduler alone, so that it never depends on Tonnage. It
counts once it has a node. Until then the size includes it, and so the members with cards wait.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import Struct

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import gang_name
from tonnage.model.objects import Pod
from tonnage.workloads.controllers.base import LaterPod
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.pods import Slot, slot_of, task_of

T = TypeVar("T")


class Fellow(Struct, frozen=True):
    """A pod of a group that exists and is not being deleted, reduced to what decides whether it counts."""

    name: str
    slot: Slot
    task: str
    # It has a seat in a gang, or will need one. A pod with no card never does. Nor does one that started
    # alone, before its gang was declared or could be read.
    needs_seat: bool
    has_node: bool
    # Kept for a pod with neither that must be near other pods, since it may be waiting for the gang itself.
    follower: FullPod | None = None

    @classmethod
    def of(cls, pod: FullPod, *, has_cards: bool) -> "Fellow":
        """Return a pod as a fellow."""
        meta, has_node = pod.metadata, bool(pod.spec.node_name)
        follows = not (has_cards or has_node) and bool(pod.spec.terms("podAffinity"))
        seated = needs_seat(pod, has_cards=has_cards)
        return cls(meta.name, slot_of(meta), task_of(meta), seated, has_node, pod if follows else None)


def needs_seat(pod: Pod, *, has_cards: bool) -> bool:
    """Return `Fellow.needs_seat` for a pod."""
    return has_cards and (not pod.spec.node_name or bool(gang_name(pod.metadata)))


@dataclass(frozen=True)
class Later(Generic[T]):
    """A member that is made only once others run. `seat` is the caller's, and None if it has no card."""

    made: LaterPod
    declared: Declaration
    fellow: Fellow
    seat: T | None


@dataclass(frozen=True)
class Sizing(Generic[T]):
    """What a gang needs in order to start."""

    size: int  # of members with cards, the expected ones included
    expected: Sequence[Later[T]]  # those that do not exist yet
    # Members with no card that can get a node only after the rest. They must fit beside them.
    companions: Sequence[FullPod]
    task_needs: Counter[str]  # how many of the waiting members each task must supply
    shortage: str  # why it cannot start yet, as the rest of a sentence that begins with its name; or ""


def size_gang(
    declared: Declaration, waiting: Collection[Fellow], fellows: Iterable[Fellow], later: Sequence[Later[T]]
) -> Sizing[T]:
    """Return what a gang that has not begun needs. `fellows` are its group's pods, the `waiting` included."""
    counted = [each for each in fellows if declared.roles is None or each.slot[0] in declared.roles]
    cardless = [each for each in counted if not each.needs_seat and declared.counts_cardless]
    unmade = not_yet_made(later, counted)
    under_way = {each.made.batch for each in later} - _whole_batches(later, unmade)
    unmade = [each for each in unmade if each.made.batch not in under_way]
    to_come = [each for each in unmade if each.seat is None and declared.counts_cardless]
    with_cards = [each for each in unmade if each.seat is not None]

    assured = [each for each in cardless if each.has_node or each.follower] + [e.fellow for e in to_come]
    needs = Counter(dict(declared.task_minimums)) - Counter(each.task for each in assured)
    size = max(declared.size - len(assured), needs.total(), 1)
    needs -= Counter(each.fellow.task for each in with_cards)
    with_cards = with_cards[: max(size - max(len(waiting), 1), 0)]
    lacking = needs - Counter(each.task for each in waiting)

    shortage = ""
    if lacking or len(waiting) + len(with_cards) < size:
        unplaced = [each for each in cardless if not (each.has_node or each.follower)]
        shortage = _shortage(declared, len(waiting) + len(assured), lacking, unplaced)
    companions = [each.follower for each in cardless if each.follower] + [each.made.pod for each in to_come]
    return Sizing(size, with_cards, companions, needs, shortage)


def not_yet_made(later: Sequence[Later[T]], fellows: Iterable[Fellow]) -> list[Later[T]]:
    """Return those of the members that are made later for which no pod exists."""
    made, absent = Counter(fellow.slot for fellow in fellows), []
    for each in later:
        made[each.fellow.slot] -= 1
        if made[each.fellow.slot] < 0:
            absent.append(each)
    return absent


def _whole_batches(later: Sequence[Later[T]], unmade: Sequence[Later[T]]) -> set[object]:
    """Return the batches of which no pod has been made."""
    everyone, absent = (Counter(each.made.batch for each in some) for some in (later, unmade))
    return {batch for batch, count in absent.items() if count == everyone[batch]}


def _shortage(declared: Declaration, present: int, lacking: Counter[str], unplaced: Sequence[Fellow]) -> str:
    if unplaced:
        name = min(each.name for each in unplaced)
        return f"waits for its member {name}, which asks for no card, to get a node"
    if lacking:
        task = min(lacking)
        wanted = dict(declared.task_minimums)[task]
        return f"has {wanted - lacking[task]} of the {wanted} members that its task {task} needs"
    return f"has {present} of its {declared.size} members"
