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
_TERMS = keys.GANG_SIZE, keys.REQUIRED_TOPOLOGY, keys.PREFERRED_TOPOLOGY

GangId = tuple[str, str]


def gang_id(meta: Metadata) -> GangId:
    return meta.namespace or "default", gang_name(meta)


def gathered(pods: Sequence[PodArrival], begun: Collection[GangId]) -> tuple[list[Arrival], list[str]]:
    """With each gang where its last member stood, and a note on each that is not as it was declared."""
    places: defaultdict[GangId, list[int]] = defaultdict(list)
    units: dict[int, Arrival] = {}
    for place, each in enumerate(pods):
        # As in a cluster, a pod that asks for no device is no member.
        if each.cards and gang_name(each.pod.metadata):
            places[gang_id(each.pod.metadata)].append(place)
        else:
            units[place] = each
    notes = []
    for id_, own in places.items():
        members, name = tuple(pods[place] for place in own), f"gang {quoted('/'.join(id_))}"
        gang, *others = {gang for each in members if (gang := read_gang(each.pod.metadata))}
        has = f"{name} has {len(members)} of its {gang.size} members"
        if others:
            notes.append(f"{name} is left out, since its members differ in its size or its topology")
        elif len(members) >= gang.size:
            units[own[gang.size - 1]] = GangArrival(gang, members)
        elif id_ in begun:
            notes.append(f"{has}; it has started, so it is placed as a gang of {len(members)}")
            units[own[-1]] = GangArrival(replace(gang, size=len(members)), members)
        else:
            notes.append(f"{has}, and is left out")
    return [units[place] for place in sorted(units)], notes


def as_member(pod: FullPod, gang: Gang) -> FullPod:
    """With that gang's name and terms in place of its own."""
    notes = {key: value for key, value in pod.metadata.annotations.items() if key not in _TERMS}
    terms = zip(_TERMS, (str(gang.size), gang.required, gang.preferred), strict=True)
    notes |= {key: value for key, value in terms if value}
    labels = pod.metadata.labels | {keys.POD_GROUP: gang.name}
    return replace(pod, metadata=replace(pod.metadata, labels=labels, annotations=notes))


def in_gang_of(row: Row, pod: FullPod) -> FullPod:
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


def preferring(units: Sequence[Arrival], key: str) -> list[Arrival]:
    """Gives that preference to each gang that states none."""
    return [
        GangArrival(replace(each.gang, preferred=each.gang.preferred or key), each.members)
        if isinstance(each, GangArrival)
        else each
        for each in units
    ]


def indifferent(units: Sequence[Arrival]) -> list[Arrival]:
    """With no preferences. Requirements stay."""
    return [
        GangArrival(replace(each.gang, preferred=""), each.members) if isinstance(each, GangArrival) else each
        for each in units
    ]
