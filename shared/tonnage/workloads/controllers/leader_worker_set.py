"""LeaderWorkerSet, each of whose groups is a gang: a leader and its workers."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import field
from msgspec.structs import replace

from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Segment, gang_size_in, label_key, owner_digest
from tonnage.workloads import keys
from tonnage.workloads.controllers.base import Controller, LaterPod, alone_in_domain, hashed_key, imagined_pod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import CustomObject, Spec
from tonnage.workloads.pods import gang_name_of, index_of


class _Templates(Spec, frozen=True):
    worker_template: FullPod = field(default_factory=FullPod)


class _Spec(Spec, frozen=True):
    startup_policy: str = "LeaderCreated"
    leader_worker_template: _Templates = field(default_factory=_Templates)


@dataclass(frozen=True)
class LeaderWorkerSetController(Controller):
    """One group of a LeaderWorkerSet, at one revision."""

    leader_worker_set: CustomObject | None
    # Of the group's leader. A new leader of the same name gets new workers, and must not join the old ones.
    leader_uid: str

    def declaration(self) -> Declaration:
        """Return the pod's group as a gang."""
        owner = owner_digest(self.group.digest, self.leader_uid)
        return Declaration(gang_name_of(self.group), owner, self._size, self.group)

    def refine(self, declared: Declaration) -> Declaration:
        """Add the domains to which the group, and the pod's sub-group, must keep."""
        segments = [Segment(key, "group") for key in self._topology_keys(keys.LWS_EXCLUSIVE)]
        is_left_out = (
            index_of(self.pod.metadata) == 0 and self._notes.get(keys.LWS_SUBGROUP_POLICY) == "LeaderExcluded"
        )
        if (size := self.segment_size) and not is_left_out:
            name = f"sub-group {self.segment_number(size)}"
            segments += (Segment(key, name, size) for key in self._topology_keys(keys.LWS_SUBGROUP_EXCLUSIVE))
        return replace(declared, segments=(*segments, *declared.segments))

    def later_pods(self, gang: Group) -> Iterator[LaterPod]:
        """Yield the workers, if they are made only once their leader is ready or has a node."""
        if self.leader_worker_set is None:
            return
        spec = self.leader_worker_set.read(_Spec, "LeaderWorkerSet")
        if spec.startup_policy != "LeaderReady" and keys.LWS_EXCLUSIVE not in self._notes:
            return
        template, leader = spec.leader_worker_template.worker_template, self.group.name
        for index in range(1, self._size):
            labels = {keys.LWS_WORKER_INDEX: str(index)}
            if size := self.segment_size:
                labels[keys.LWS_SUBGROUP_KEY] = hashed_key(leader, str(self._number(index, size)))
            worker = imagined_pod(template, self.pod, f"{leader}-{index}", labels, {})
            for key in self._topology_keys(keys.LWS_SUBGROUP_EXCLUSIVE) if size else ():
                worker = alone_in_domain(worker, keys.LWS_SUBGROUP_KEY, key)
            yield LaterPod(worker, "workers")

    @property
    def segment_size(self) -> int:
        """The size of the group's sub-groups, or 0 if it has none."""
        given = self._notes.get(keys.LWS_SUBGROUP_SIZE)
        return 0 if given is None else gang_size_in(given, keys.LWS_SUBGROUP_SIZE)

    def segment_number(self, size: int) -> int | None:
        """Return the pod's segment. If only the workers divide evenly, the leader is extra in the first."""
        index = index_of(self.pod.metadata)
        return None if index is None else self._number(index, size)

    def _number(self, index: int, size: int) -> int:
        leader_is_extra = self._size % size == 1
        return max(index - leader_is_extra, 0) // size

    @property
    def _notes(self) -> dict[str, str]:
        return self.pod.metadata.annotations

    @property
    def _size(self) -> int:
        return gang_size_in(self._notes[keys.LWS_SIZE], keys.LWS_SIZE)

    def _topology_keys(self, annotation: str) -> list[str]:
        return [label_key(self._notes[annotation], annotation)] if annotation in self._notes else []
