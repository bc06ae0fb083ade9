"""Gathers a file's pods into gangs, and says which of them could never start."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import MAX_GANG, Gang, gang_name, read_gang
from tonnage.model.objects import Metadata
from tonnage_simulate.arrivals import Arrival, GangArrival, PodArrival
from tonnage_simulate.files import Row
from tonnage_simulate.topology_labels import label_key

GANG_COLUMNS = "gang", "gang_size", "required_topology", "preferred_topology"
_GANG_ANNOTATIONS = keys.GANG_SIZE, keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY

GangId = tuple[str, str]


def gang_id(meta: Metadata) -> GangId:
    """Return the namespace and name of a pod's gang."""
    return meta.namespace or "default", gang_name(meta)


def group_into_gangs(
    pods: Sequence[PodArrival], begun: Collection[GangId]
) -> tuple[list[Arrival], list[str]]:
    """Return the arrivals with the members of each gang joined, and a note on each gang that has a fault.

    A gang arrives where the member that completes it stood. An incomplete gang is left out, unless it is in
    `begun`.
    """
    positions: defaultdict[GangId, list[int]] = defaultdict(list)
    arrivals: dict[int, Arrival] = {}
    for position, arrival in enumerate(pods):
        # As in a cluster, a pod that asks for no device is no member.
        if arrival.cards and gang_name(arrival.pod.metadata):
            positions[gang_id(arrival.pod.metadata)].append(position)
        else:
            arrivals[position] = arrival
    notes = []
    for id_, member_positions in positions.items():
        members = tuple(pods[position] for position in member_positions)
        name = f"gang {quoted('/'.join(id_))}"
        gang, *others = {gang for arrival in members if (gang := read_gang(arrival.pod.metadata))}
        has = f"{name} has {len(members)} of its {gang.size} members"
        if others:
            notes.append(f"{name} is left out, since its members differ in its size or its topology")
        elif len(members) >= gang.size:
            arrivals[member_positions[gang.size - 1]] = GangArrival(gang, members)
        elif id_ in begun:
            notes.append(f"{has}; it has started, so it is placed as a gang of {len(members)}")
            arrivals[member_positions[-1]] = GangArrival(replace(gang, size=len(members)), members)
        else:
            notes.append(f"{has}, and is left out")
    return [arrivals[position] for position in sorted(arrivals)], notes


def as_member(pod: FullPod, gang: Gang) -> FullPod:
    """Return the pod with this gang's name, size and topology in place of its own."""
    annotations = {
        key: value for key, value in pod.metadata.annotations.items() if key not in _GANG_ANNOTATIONS
    }
    terms = zip(_GANG_ANNOTATIONS, (str(gang.size), gang.required, gang.preferred), strict=True)
    annotations |= {key: value for key, value in terms if value}
    labels = pod.metadata.labels | {keys.POD_GROUP: gang.name}
    return replace(pod, metadata=replace(pod.metadata, labels=labels, annotations=annotations))


def with_gang_of_row(row: Row, pod: FullPod) -> FullPod:
    """Return the pod as a member of the gang that its CSV row names, if the row names one."""
    name, size, required, preferred = (row.cells.get(column, "") for column in GANG_COLUMNS)
    if not name:
        if size or required or preferred:
            raise row.error("gang is empty, though it has a gang's size or topology")
        return pod
    if not (count := row.number("gang_size", MAX_GANG)):
        raise row.error("gang_size must be above 0")
    try:
        read_gang(as_member(pod, Gang(name, count)).metadata)
    except Invalid as error:
        raise row.error(f"gang must be the value of a label, such as train-1, not {quoted(name)}") from error
    return as_member(pod, Gang(name, count, label_key(required), label_key(preferred)))


def with_preference(arrivals: Sequence[Arrival], key: str) -> list[Arrival]:
    """Return the arrivals with `key` as the preferred topology of each gang that states none."""
    return [
        GangArrival(replace(arrival.gang, preferred=arrival.gang.preferred or key), arrival.members)
        if isinstance(arrival, GangArrival)
        else arrival
        for arrival in arrivals
    ]


def without_preferences(arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Return the arrivals without any gang's preferred topology. Required topologies stay."""
    return [
        GangArrival(replace(arrival.gang, preferred=""), arrival.members)
        if isinstance(arrival, GangArrival)
        else arrival
        for arrival in arrivals
    ]
