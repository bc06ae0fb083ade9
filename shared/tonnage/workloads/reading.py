"""Decides which of a pod's declarations counts.

From the first to the last: `tonnage.io/gang: "false"`, Tonnage's own size, a LeaderWorkerSet's group,
`tonnage.io/gang: "true"`, a PodGroup or Workload, and Kueue's pod group.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import check_no_topology, controller_digest, gang_size_in, is_gang_meant, own_gang
from tonnage.model.keys import GANG, GANG_MEMBER, GANG_SIZE, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY
from tonnage.workloads import keys
from tonnage.workloads.controllers import controllers_of
from tonnage.workloads.controllers.base import Controller, LaterPod
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import Lookup
from tonnage.workloads.pod_groups import PodGroup, read_pod_group
from tonnage.workloads.pods import gang_name_of, groups_of
from tonnage.workloads.topology import with_topology

_OWN_KEYS = GANG, GANG_MEMBER, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY
_OTHERS_TOPOLOGY = f"{keys.KUEUE}podset-", keys.KAI


@dataclass(frozen=True)
class Reader:
    """Reads pods of one namespace. `tiers` is the setting `gangs.tiers`.

    Each method raises `Undecided` while an object is not known, and `Invalid` for a faulty declaration.
    """

    lookup: Lookup
    tiers: Sequence[str] = ()

    def declaration(self, pod: FullPod) -> Declaration | None:
        """Return the gang that a pod is declared to be in, or None."""
        meta, groups = pod.metadata, groups_of(pod)
        controllers = list(controllers_of(pod, groups, self.lookup))
        notes = ChainMap(meta.annotations, *(dict(each.annotations) for each in controllers))
        declared = _by_own_size(pod, groups)
        if declared is None and is_gang_meant(notes) is False:
            return None
        declared = declared or _by_controller(pod, groups, controllers)
        # A LeaderWorkerSet's PodGroup may be too small, but it still has the topology.
        if (declared is None or declared.group.source == "lws") and (found := self._pod_group(pod, groups)):
            notes.maps.append(dict(found.annotations))
            declared = _with_topology_of(declared, found) if declared else found.declaration
        if (declared := declared or _by_kueue(pod, groups)) is None:
            check_no_topology(meta)
            return None
        if not declared.sole_owner and controllers and any(controllers[0].later_pods(declared.group)):
            # Later members may have another controller than the first, and must still join their gang.
            declared = replace(declared, owner=controllers[0].declaration().owner)
        for controller in controllers:
            declared = controller.refine(declared)
        declared = with_topology(declared, meta, notes, controllers[0] if controllers else None)
        asks_something = declared.size > 1 or declared.required or declared.preferred or declared.segments
        # A Job that is down to its last pod has been a larger gang, which that pod must still join.
        if asks_something or declared.group.source == "controller" or GANG_SIZE in meta.annotations:
            return replace(declared, size=gang_size_in(max(declared.size, 1), f"the size of {declared.name}"))
        return None

    def later_members(
        self, pod: FullPod, declared: Declaration
    ) -> Iterator[tuple[LaterPod, Declaration | None]]:
        """Yield each pod that is made only once others run, with its declaration if it is of this gang."""
        for controller in controllers_of(pod, groups_of(pod), self.lookup):
            for later in controller.later_pods(declared.group):
                own = self.declaration(later.pod)
                yield (
                    later,
                    replace(own, owner=declared.owner) if own and own.group == declared.group else None,
                )

    def _pod_group(self, pod: FullPod, groups: Mapping[str, Group]) -> PodGroup | None:
        return read_pod_group(pod.metadata, groups, self.lookup, self.tiers)


def needs_reading(pod: FullPod) -> bool:
    """Return whether a pod's gang, or its lack of one, depends on more than Tonnage's own annotations."""
    notes, owner = pod.metadata.annotations, pod.metadata.controller
    sources = groups_of(pod).keys()
    if GANG_SIZE not in notes:
        return bool(sources) or not notes.keys().isdisjoint(_OWN_KEYS)
    # With its size given, only members that are made later and other projects' topology can add anything.
    return (
        not sources.isdisjoint(("lws", "jobset", "mpi"))
        or (owner is not None and owner.kind == "StatefulSet")
        or any(key.startswith(_OTHERS_TOPOLOGY) for key in notes)
    )


def _by_own_size(pod: FullPod, groups: Mapping[str, Group]) -> Declaration | None:
    if (gang := own_gang(pod.metadata)) is None:
        return None
    group = groups["scheduler-plugins"]
    return Declaration(gang.name, gang.owner, gang.size, group, sole_owner=False, counts_cardless=False)


def _by_controller(
    pod: FullPod, groups: Mapping[str, Group], controllers: Sequence[Controller]
) -> Declaration | None:
    on_pod = is_gang_meant(pod.metadata.annotations)
    for controller in controllers:
        if on_pod or "lws" in groups or is_gang_meant(controller.annotations):
            return controller.declaration()
    if on_pod and not groups:
        raise Invalid(f"{GANG} is for the pods of a Job, a JobSet or a StatefulSet; others need {GANG_SIZE}")
    return None


def _with_topology_of(declared: Declaration, pod_group: PodGroup) -> Declaration:
    other = pod_group.declaration
    return replace(declared, required=other.required, preferred=other.preferred, segments=other.segments)


def _by_kueue(pod: FullPod, groups: Mapping[str, Group]) -> Declaration | None:
    if (group := groups.get("kueue")) is None:
        return None
    size = gang_size_in(pod.metadata.annotations.get(keys.KUEUE_GROUP_SIZE, ""), keys.KUEUE_GROUP_SIZE)
    return Declaration(gang_name_of(group), controller_digest(pod.metadata), size, group, sole_owner=False)
