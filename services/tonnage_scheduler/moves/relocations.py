"""Keeps the places of the moves under way: in the book that cycles read, and in records on their nodes."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tonnage.kube.client import METADATA, Absent, Kube, KubeError, node_path
from tonnage.model.full_objects import FullNode
from tonnage.model.objects import KubeObject
from tonnage.model.steps import complete
from tonnage.runtime.work_queue import WorkQueue
from tonnage.scheduling.cycle import Proposal
from tonnage.scheduling.moves.book import MoveBook
from tonnage.scheduling.moves.movable import Moves
from tonnage.scheduling.moves.places import EVICT_SECONDS, Place
from tonnage.scheduling.what_if import WhatIf
from tonnage_scheduler.clock import unix_time
from tonnage_scheduler.moves.movable_pods import MovablePods
from tonnage_scheduler.moves.records import read_places, record_key, write_place
from tonnage_scheduler.queue.workloads import Workloads


@dataclass
class Relocations:
    """All of one process's moves. Run it, to remove the records of the places that have ended."""

    kube: Kube
    workloads: Workloads
    movable: MovablePods
    on_change: Callable[[], object]
    unasked: bool
    book: MoveBook = field(default_factory=MoveBook)
    # The keys of the workloads for which `tonnage defrag --apply` wants moves, and those that have had them.
    asked: set[str] = field(default_factory=set)
    begun: dict[str, Proposal] = field(default_factory=dict)
    _recorded: dict[str, set[str]] = field(default_factory=dict)  # by node: the keys that it was seen to have
    _removals: WorkQueue = field(
        default_factory=partial(WorkQueue, "kept places", limit=1024, workers=2, expected=KubeError)
    )

    def __post_init__(self) -> None:
        self.workloads.watch.on_node(self._on_node)
        self.workloads.watch.on_node_gone(lambda name: self._take_records(name, ()))

    async def run(self) -> None:
        """Remove records until cancelled."""
        await self._removals.run()

    def update(self) -> None:
        """Bring the book up to date with the pods."""
        unbound = (entry.pod.metadata for entry in self.workloads.pending.all.values())
        for place in self.book.update(self.workloads.watch.cluster, unbound, unix_time()):
            self._remove_record(place)

    def for_snapshot(self) -> Moves:
        """Return what a cycle needs, which later changes to the places do not reach."""
        pods = self.movable
        return Moves(self.book.copy(), pods.get, pods.allowance, self.unasked, frozenset(self.asked))

    def begin(self, places: Iterable[Place]) -> "Relocation":
        """Keep the places of one workload's moves."""
        return Relocation(self, {place.uid: place for place in places if self.book.keep(place)})

    def record_begun(self, proposal: Proposal) -> None:
        """Record that the writer has granted a proposal's moves."""
        if (key := proposal.workload.key) in self.asked:
            self.asked.remove(key)
            self.begun[key] = proposal

    def resume(self, victims: Collection[str]) -> "Relocation | None":
        """Return the moves that another process began, if places are kept for any of these pods."""
        places = {place.uid: place for place in self.book.places.values() if place.uid in victims}
        return Relocation(self, places) if places else None

    def end(self, place: Place) -> None:
        """Give up a place."""
        self.book.end(place.key)
        if place.key in self._recorded.get(place.claim.node, ()):
            self._remove_record(place)
        self.on_change()

    async def annotate(self, node: str, annotations: Mapping[str, str | None]) -> None:
        """Set a node's annotations, or with None remove them."""
        patch = {"metadata": {"annotations": annotations}}
        await self.kube.patch(node_path(node), patch, KubeObject, accept=METADATA)

    def _on_node(self, node: FullNode) -> None:
        name = node.metadata.name
        self._take_records(name, list(read_places(name, node.metadata.annotations)))

    def _take_records(self, node: str, places: Sequence[Place]) -> None:
        before, now = self._recorded.pop(node, set()), {place.key for place in places}
        for key in before - now:
            self.book.end(key)
        for place in places:
            self._recorded[node] = now
            if not self.book.keep(place):
                self._remove_record(place)
        if now != before:
            self.on_change()

    def _remove_record(self, place: Place) -> None:
        """If this fails, the node's next change brings another try."""

        async def remove() -> None:
            with suppress(Absent):
                await self.annotate(place.claim.node, {record_key(place): None})

        self._removals.add(remove)


@dataclass
class Relocation:
    """The moves for one workload, as its preemption sees them."""

    all: Relocations
    places: Mapping[str, Place]  # by the moved pod's UID
    _written: set[str] = field(default_factory=set)

    async def record(self) -> None:
        """Write the records, which must exist before any pod is evicted."""
        for place in self.places.values():
            if place.key in self.all.book.places and place.key not in self._written:
                await self.all.annotate(place.claim.node, {record_key(place): write_place(place)})
                self._written.add(place.key)

    def has_places_for(self, staying: Iterable[str], victims: Iterable[str]) -> bool:
        """Return whether each of the `staying` pods still has a place that it fits once all victims end."""
        workloads, book = self.all.workloads, self.all.book
        planner = workloads.replica.planner
        what_if = WhatIf(planner, workloads.watch.with_holders(planner.accounts.claims)).branch(
            without=victims
        )
        for uid in staying:
            place, movable = self.places.get(uid), self.all.movable.get(uid)
            if not (place and movable and place.key in book.places):
                return False
            member = movable.replacement(uid, place.resident)
            is_in_time = unix_time() < place.planned_at + EVICT_SECONDS
            if not (is_in_time and (seat := complete(place.seat(what_if, member)))):
                return False
            what_if.assume(seat.claim, place.resident)
        return True

    def give_up(self, staying: Iterable[str]) -> None:
        """End the places of the pods that have not been evicted after all."""
        for place in filter(None, map(self.places.get, staying)):
            self.all.end(place)
