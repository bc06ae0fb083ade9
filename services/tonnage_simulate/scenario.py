"""What is simulated: the nodes, the quotas, and the pods in their order of arrival."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from tonnage.model.errors import quoted
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes.cluster import unmodelled
from tonnage.vendors.registry import Vendors
from tonnage.views.text import counted
from tonnage_simulate.api_server import Policies
from tonnage_simulate.arrivals import Arrival, GangArrival, PodArrival, pod_count
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.gangs import with_preference
from tonnage_simulate.nodes import NVIDIA, ClusterNode, copies_of_node, read_nodes
from tonnage_simulate.pods import read_workload
from tonnage_simulate.topology_labels import label_key, leaf_of

_MAX_LOAD = 10
_MAX_PODS = 1_000_000


@dataclass(frozen=True)
class Scenario:
    """The input of a simulation. `notes` say what the result does not take into account."""

    settings: Settings
    nodes: list[ClusterNode]
    policies: Policies
    residents: list[PodArrival]
    arrivals: list[Arrival]
    seed: int
    notes: Sequence[str] = ()

    @property
    def pods(self) -> int:
        """How many pods arrive, counting each member of a gang."""
        return sum(map(pod_count, self.arrivals))

    @property
    def gangs(self) -> list[GangArrival]:
        """The gangs among the arrivals."""
        return [arrival for arrival in self.arrivals if isinstance(arrival, GangArrival)]

    @property
    def prefers(self) -> bool:
        """Whether any gang has a preferred topology."""
        return any(arrival.gang.preferred for arrival in self.gangs)

    @property
    def capacity(self) -> int:
        """How many usable cards the nodes have."""
        return sum(len(node.cards) for node in self.nodes)


def read_scenario(
    settings: Settings,
    nodes_path: Path,
    pods_path: Path,
    *,
    load: float | None,
    seed: int,
    added: int,
    like: str,
    prefer: str = "",
) -> Scenario:
    """Return the scenario that the two files and the command's options describe.

    `load`, `seed`, `added`, `like` and `prefer` are the values of --load, --seed, --add-nodes, --like and
    --prefer.
    """
    if load is not None and not 0 < load <= _MAX_LOAD:
        raise InputError(f"--load is a ratio above 0 and up to {_MAX_LOAD}, such as 1.3 for 130%")
    if like and not added:
        raise InputError("--like needs --add-nodes")
    if NVIDIA not in (vendors := Vendors(settings)):
        raise InputError("the settings must leave NVIDIA cards enabled")
    node_file = File.read(nodes_path)
    nodes = read_nodes(node_file, vendors)
    cards = [card for node in nodes for card in node.cards]
    pod_file = node_file if pods_path == nodes_path else File.read(pods_path)
    workload = read_workload(pod_file, settings, vendors, cards)
    in_file = (
        _apply_prefer_option(workload.arrivals, nodes, label_key(prefer)) if prefer else workload.arrivals
    )
    arrivals = in_file if load is None else draw_arrivals(in_file, load * len(cards), seed)
    added_nodes = list(copies_of_node(nodes, like, added))
    notes = [*_topology_notes(in_file, nodes, added_nodes), *_pod_notes(in_file, nodes), *workload.notes]
    return Scenario(
        settings, nodes + added_nodes, workload.policies, workload.residents, arrivals, seed, notes
    )


def _apply_prefer_option(arrivals: list[Arrival], nodes: Sequence[ClusterNode], key: str) -> list[Arrival]:
    if not _any_gpu_node_has(nodes, key):
        raise InputError(f"--prefer: no node with a card has the label {quoted(key)}")
    if not any(isinstance(arrival, GangArrival) for arrival in arrivals):
        raise InputError("--prefer needs a whole gang among the pods")
    return with_preference(arrivals, key)


def _any_gpu_node_has(nodes: Sequence[ClusterNode], key: str) -> bool:
    return any(node.cards and node.labels.get(key) for node in nodes)


def _topology_notes(
    arrivals: Sequence[Arrival], old: Sequence[ClusterNode], new: Sequence[ClusterNode]
) -> Iterator[str]:
    if not (gangs := [arrival.gang for arrival in arrivals if isinstance(arrival, GangArrival)]):
        return
    for key in sorted({key for gang in gangs for key in (gang.required, gang.preferred) if key}):
        if not _any_gpu_node_has(old, key):
            yield f"a gang's topology is {quoted(key)}, and no node with a card has that label"
    if not any(gang.preferred for gang in gangs):
        yield "no gang states a preference; --prefer LABEL gives them one"
    if unlabelled := sum(not leaf_of(node.labels) for node in (*old, *new) if node.cards):
        yield f"no leaf label on {counted(unlabelled, 'GPU node')}; gangs that use one are not compared"
    if leaves := {leaf_of(node.labels) for node in new} - {""}:
        yield f"the added nodes fill new leaf switches, {len(leaves):,} in all, sized like the copied node's"


def _pod_notes(arrivals: Sequence[Arrival], nodes: Sequence[ClusterNode]) -> Iterator[str]:
    """Yield what the result does not take into account, and which pods never get as far as scheduling."""
    pods = [
        pod
        for arrival in arrivals
        for pod in (arrival.members if isinstance(arrival, GangArrival) else (arrival,))
    ]
    unchecked = Counter(name for arrival in pods for name in _unchecked(arrival))
    for name, count in unchecked.items():
        yield f"not checked, for {counted(count, 'pod')}: {name}"
    if nodes[0].from_csv and (constrained := sum(map(_has_node_constraints, pods))):
        affected = counted(constrained, "pod")
        yield f"not checked, for {affected}: needs of a node that a CSV file cannot describe"
    for arrival in pods:
        if arrival.denied:
            name = quoted(f"{arrival.pod.metadata.namespace}/{arrival.pod.metadata.name}")
            yield f"admission would deny pod {name}: {arrival.denied}"


def _unchecked(arrival: PodArrival) -> list[str]:
    volumes = ["persistent volumes"] if arrival.resident.volume_claims else []
    return volumes + unmodelled(arrival.pod.spec)


def _has_node_constraints(arrival: PodArrival) -> bool:
    spec, footprint = arrival.pod.spec, arrival.resident.footprint
    other_needs = footprint.ports or footprint.resources.keys() - {"cpu", "memory", "pods"}
    return bool(spec.node_selector or spec.node_affinity or arrival.requirements.has_pod_rules or other_needs)


def draw_arrivals(pods: list[Arrival], cards: float, seed: int) -> list[Arrival]:
    """Return the pods shuffled, with some dropped or repeated, until one more would ask for over `cards`."""
    random, asked = Random(seed), sum(arrival.cards for arrival in pods)
    if sum(map(pod_count, pods)) * cards / asked > _MAX_PODS:
        raise InputError(f"that load would take over {_MAX_PODS:,} of these pods")
    arrivals = random.sample(pods, len(pods))
    limit = cards + 1e-6
    if asked > limit:
        while asked > limit:
            asked -= arrivals.pop().cards
        return arrivals
    while True:
        extra = random.choice(pods)
        asked += extra.cards
        if asked > limit:
            return arrivals
        arrivals.append(extra)
