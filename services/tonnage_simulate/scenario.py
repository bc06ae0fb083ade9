"""What is simulated: the nodes, the quotas, and the pods in their order of arrival."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tonnage.model.errors import quoted
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes.offer import unmodelled
from tonnage.vendors.registry import Vendors
from tonnage.views.text import counted
from tonnage_simulate.api_server import Policies
from tonnage_simulate.arrivals import Arrival, GangArrival, PodArrival, headcount
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.gangs import preferring
from tonnage_simulate.nodes import NVIDIA, ClusterNode, copies, read_nodes
from tonnage_simulate.pods import read_workload
from tonnage_simulate.topology_labels import label_key, leaf_of

_MAX_LOAD = 10
_MAX_PODS = 1_000_000


@dataclass(frozen=True)
class Scenario:
    settings: Settings
    machines: list[ClusterNode]
    policies: Policies
    residents: list[PodArrival]
    arrivals: list[Arrival]
    seed: int
    notes: Sequence[str] = ()

    @property
    def pods(self) -> int:
        return sum(map(headcount, self.arrivals))

    @property
    def gangs(self) -> list[GangArrival]:
        return [each for each in self.arrivals if isinstance(each, GangArrival)]

    @property
    def prefers(self) -> bool:
        return any(party.gang.preferred for party in self.gangs)

    @property
    def capacity(self) -> int:
        return sum(len(machine.cards) for machine in self.machines)


def read(
    settings: Settings,
    nodes: Path,
    pods: Path,
    *,
    load: float | None,
    seed: int,
    added: int,
    like: str,
    prefer: str = "",
) -> Scenario:
    if load is not None and not 0 < load <= _MAX_LOAD:
        raise InputError(f"--load is a ratio above 0 and up to {_MAX_LOAD}, such as 1.3 for 130%")
    if like and not added:
        raise InputError("--like needs --add-nodes")
    if NVIDIA not in (vendors := Vendors(settings)):
        raise InputError("the settings must leave NVIDIA cards enabled")
    node_file = File.read(nodes)
    machines = read_nodes(node_file, vendors)
    cards = [card for machine in machines for card in machine.cards]
    pod_file = node_file if pods == nodes else File.read(pods)
    workload = read_workload(pod_file, settings, vendors, cards)
    units = _with_preference(workload.arrivals, machines, label_key(prefer)) if prefer else workload.arrivals
    arrivals = units if load is None else drawn(units, load * len(cards), seed)
    new = list(copies(machines, like, added))
    notes = [*_topology_notes(units, machines, new), *_pod_notes(units, machines), *workload.notes]
    return Scenario(settings, machines + new, workload.policies, workload.residents, arrivals, seed, notes)


def _with_preference(units: list[Arrival], machines: Sequence[ClusterNode], key: str) -> list[Arrival]:
    if not _labelled(machines, key):
        raise InputError(f"--prefer: no node with a card has the label {quoted(key)}")
    if not any(isinstance(each, GangArrival) for each in units):
        raise InputError("--prefer needs a whole gang among the pods")
    return preferring(units, key)


def _labelled(machines: Sequence[ClusterNode], key: str) -> bool:
    return any(machine.cards and machine.node.metadata.labels.get(key) for machine in machines)


def _topology_notes(
    units: Sequence[Arrival], old: Sequence[ClusterNode], new: Sequence[ClusterNode]
) -> Iterator[str]:
    if not (gangs := [each.gang for each in units if isinstance(each, GangArrival)]):
        return
    for key in sorted({key for gang in gangs for key in (gang.required, gang.preferred) if key}):
        if not _labelled(old, key):
            yield f"a gang's topology is {quoted(key)}, and no node with a card has that label"
    if not any(gang.preferred for gang in gangs):
        yield "no gang states a preference; --prefer LABEL gives them one"
    if bare := sum(not leaf_of(each.node.metadata.labels) for each in (*old, *new) if each.cards):
        yield f"no leaf label on {counted(bare, 'GPU node')}; gangs that use one are not compared"
    if leaves := {leaf_of(each.node.metadata.labels) for each in new} - {""}:
        yield f"the added nodes fill new leaf switches, {len(leaves):,} in all, as large as their model's"


def _pod_notes(units: Sequence[Arrival], machines: Sequence[ClusterNode]) -> Iterator[str]:
    """What the result does not take into account, and which pods never get as far as scheduling."""
    pods = [pod for each in units for pod in (each.members if isinstance(each, GangArrival) else (each,))]
    unchecked = Counter(name for each in pods for name in unmodelled(each.pod.spec))
    for name, count in unchecked.items():
        yield f"not checked, for {counted(count, 'pod')}: {name}"
    if machines[0].from_sheet and (choosy := sum(map(_minds_its_node, pods))):
        yield f"not checked, for {counted(choosy, 'pod')}: needs of a node that a CSV file cannot describe"
    for each in pods:
        if each.denied:
            name = quoted(f"{each.pod.metadata.namespace}/{each.pod.metadata.name}")
            yield f"admission would deny pod {name}: {each.denied}"


def _minds_its_node(arrival: PodArrival) -> bool:
    spec, wanted = arrival.pod.spec, arrival.resident.footprint
    between_pods = spec.hard_spreads or spec.terms("podAffinity") or spec.terms("podAntiAffinity")
    more = wanted.ports or wanted.resources.keys() - {"cpu", "memory", "pods"}
    return bool(spec.node_selector or spec.node_affinity or between_pods or more)


def drawn(pods: list[Arrival], cards: float, seed: int) -> list[Arrival]:
    """All of them shuffled, with some dropped or more drawn, until one more would ask for over `cards`."""
    random, asked = Random(seed), sum(each.cards for each in pods)
    if sum(map(headcount, pods)) * cards / asked > _MAX_PODS:
        raise InputError(f"that load would take over {_MAX_PODS:,} of these pods")
    arrivals = random.sample(pods, len(pods))
    limit = cards + 1e-6
    if asked > limit:
        while asked > limit:
            asked -= arrivals.pop().cards
        return arrivals
    while (asked := asked + (extra := random.choice(pods)).cards) <= limit:
        arrivals.append(extra)
    return arrivals
