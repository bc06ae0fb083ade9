"""The simulated cluster's nodes, from a dump or a sheet."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tonnage.deviceplugin.nodes import read_inventory
from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, Card
from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullNode
from tonnage.model.host import parse_host_resources
from tonnage.model.objects import Metadata, NodeStatus
from tonnage.scheduling.kubernetes.resources import amounts
from tonnage.vendors.registry import Vendors
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File, Row
from tonnage_simulate.topology_labels import HOST, SWITCH_COLUMNS, labels_of_copies

NVIDIA = "NVIDIA"
# For a card whose size is not given. Any thousandth of it is whole.
UNSIZED = 100_000
_COLUMNS = "sn", "cpu_milli", "memory_mib", "gpu"
_OPTIONAL = "model", "gpu_memory_mib", *SWITCH_COLUMNS
_SLOTS = 1000


@dataclass(frozen=True)
class ClusterNode:
    node: FullNode
    cards: tuple[Card, ...]  # those that take pods
    from_sheet: bool

    @property
    def name(self) -> str:
        return self.node.metadata.name


def read_nodes(file: File, vendors: Vendors) -> list[ClusterNode]:
    if file.is_dump:
        dumped = (node for node in file.objects("Node", FullNode) if not node.spec.unschedulable)
        nodes = [_with_stock_cards(node, vendors) for node in dumped]
    else:
        nodes = [_from_row(row, vendors) for row in file.rows(_COLUMNS, _OPTIONAL)]
    if twice := [name for name, count in Counter(node.metadata.name for node in nodes).items() if count > 1]:
        raise InputError(f"{file.path}: it has the node {quoted(twice[0])} twice")
    machines = []
    for node in nodes:
        inventory, problems = read_inventory(vendors, node)
        try:
            amounts(node.status.allocatable)
        except Invalid as error:
            problems.append(str(error))
        if problems:
            raise InputError(f"{file.path}, node {quoted(node.metadata.name)}: {problems[0]}")
        cards = inventory.cards if inventory else ()
        usable = tuple(card for card in cards if card.healthy and not card.cordoned)
        machines.append(ClusterNode(node, usable, from_sheet=not file.is_dump))
    if not any(machine.cards for machine in machines):
        raise InputError(f"{file.path}: it has no schedulable node with a working card")
    return machines


def copies(machines: Sequence[ClusterNode], like: str, count: int) -> Iterator[ClusterNode]:
    def build(machine: ClusterNode) -> object:
        return parse_host_resources(machine.node.status.allocatable), *(
            (c.type, c.memory) for c in machine.cards
        )

    builds = Counter(build(machine) for machine in machines if machine.cards)
    named = [machine for machine in machines if machine.name == like]
    if like and not named:
        raise InputError(f"--like: there is no schedulable node called {quoted(like)}")
    model = named[0] if named else max(machines, key=lambda machine: builds[build(machine)])
    cluster = [machine.node.metadata.labels for machine in machines]
    for number, labels in enumerate(labels_of_copies(model.node.metadata.labels, cluster, count), 1):
        meta = replace(model.node.metadata, name=f"{model.name}+{number}", labels=labels)
        yield ClusterNode(replace(model.node, metadata=meta), model.cards, model.from_sheet)


def _type_of(model: str) -> str:
    """Selectors match any part of a card's type, and a sheet's `A10` is not its `A100`."""
    return f"<{model.upper()}>"


def _from_row(row: Row, vendors: Vendors) -> FullNode:
    if not (name := row.cells.get("sn", "")):
        raise row.error("sn is empty")
    cpu, memory = row.number("cpu_milli", 10**9), row.number("memory_mib", 10**9)
    if not cpu or not memory:
        raise row.error("cpu_milli and memory_mib must be above 0")
    size = row.number("gpu_memory_mib", MAX_MEMORY, 0) or UNSIZED
    labels = {key: value for column, key in SWITCH_COLUMNS.items() if (value := row.cells.get(column))}
    meta = Metadata(name, labels=labels | {HOST: name})
    node = FullNode(meta, NodeStatus({"cpu": f"{cpu}m", "memory": f"{memory}Mi"}))
    return _with_cards(
        node, row.number("gpu", MAX_CARDS), size, _type_of(row.cells.get("model", "")), vendors
    )


def _with_stock_cards(node: FullNode, vendors: Vendors) -> FullNode:
    """A node under NVIDIA's own plugin registers no cards, but has a count, and often labels."""
    spec, labels = vendors[NVIDIA].spec, node.metadata.labels
    count, size = (
        str(node.status.allocatable.get(spec.count_resource)),
        labels.get("nvidia.com/gpu.memory", ""),
    )
    if spec.register_key in node.metadata.annotations or not count.isdecimal():
        return node
    # With time-slicing, each card is counted several times.
    if int(count[:9]) and (physical := labels.get("nvidia.com/gpu.count", "")).isdecimal():
        count = physical
    if len(count) > 3 or int(count) > MAX_CARDS:
        raise InputError(f"node {quoted(node.metadata.name)} has over {MAX_CARDS} cards and no registration")
    mebibytes = int(size) if size.isdecimal() and len(size) <= 6 else UNSIZED
    return _with_cards(node, int(count), mebibytes, labels.get("nvidia.com/gpu.product", NVIDIA), vendors)


def _with_cards(node: FullNode, count: int, memory: int, type_: str, vendors: Vendors) -> FullNode:
    """The node as it would be once the agent had registered these cards with its kubelet."""
    spec = vendors[NVIDIA].spec
    card = {"count": _SLOTS, "devmem": memory, "devcore": 100, "type": type_, "health": True}
    cards = [card | {"id": f"GPU-{index}", "index": index} for index in range(count)]
    annotations = node.metadata.annotations | {spec.register_key: msgspec.json.encode(cards).decode()}
    allocatable = node.status.allocatable | {spec.count_resource: count * _SLOTS}
    return replace(
        node,
        metadata=replace(node.metadata, annotations=annotations),
        status=replace(node.status, allocatable=allocatable),
    )
