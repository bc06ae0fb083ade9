"""The simulated cluster's nodes, from a dump or a CSV file."""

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
    """A node of the simulated cluster, with its usable cards."""

    api_object: FullNode
    cards: tuple[Card, ...]  # those that take pods
    from_csv: bool

    @property
    def name(self) -> str:
        """The node's name."""
        return self.api_object.metadata.name

    @property
    def labels(self) -> dict[str, str]:
        """The node's labels."""
        return self.api_object.metadata.labels


def read_nodes(file: File, vendors: Vendors) -> list[ClusterNode]:
    """Return the file's schedulable nodes. At least one must have a working card."""
    if file.is_dump:
        dumped = (node for node in file.objects("Node", FullNode) if not node.spec.unschedulable)
        api_objects = [_with_cards_from_labels(node, vendors) for node in dumped]
    else:
        api_objects = [_from_row(row, vendors) for row in file.rows(_COLUMNS, _OPTIONAL)]
    if twice := [
        name for name, count in Counter(node.metadata.name for node in api_objects).items() if count > 1
    ]:
        raise InputError(f"{file.path}: it has the node {quoted(twice[0])} twice")
    nodes = []
    for node in api_objects:
        inventory, problems = read_inventory(vendors, node)
        try:
            amounts(node.status.allocatable)
        except Invalid as error:
            problems.append(str(error))
        if problems:
            raise InputError(f"{file.path}, node {quoted(node.metadata.name)}: {problems[0]}")
        cards = inventory.cards if inventory else ()
        usable = tuple(card for card in cards if card.healthy and not card.cordoned)
        nodes.append(ClusterNode(node, usable, from_csv=not file.is_dump))
    if not any(cluster_node.cards for cluster_node in nodes):
        raise InputError(f"{file.path}: it has no schedulable node with a working card")
    return nodes


def copies_of_node(nodes: Sequence[ClusterNode], like: str, count: int) -> Iterator[ClusterNode]:
    """Yield `count` copies of the node called `like`, or else of a GPU node with the commonest hardware."""

    def hardware(node: ClusterNode) -> object:
        cards = ((card.type, card.memory) for card in node.cards)
        return parse_host_resources(node.api_object.status.allocatable), *cards

    popularity = Counter(hardware(node) for node in nodes if node.cards)
    named = [node for node in nodes if node.name == like]
    if like and not named:
        raise InputError(f"--like: there is no schedulable node called {quoted(like)}")
    original = named[0] if named else max(nodes, key=lambda node: popularity[hardware(node)])
    cluster = [node.labels for node in nodes]
    for number, labels in enumerate(labels_of_copies(original.labels, cluster, count), 1):
        meta = replace(original.api_object.metadata, name=f"{original.name}+{number}", labels=labels)
        yield ClusterNode(replace(original.api_object, metadata=meta), original.cards, original.from_csv)


def _type_of(model: str) -> str:
    """Return the card type for a model in a CSV file.

    It is bracketed because selectors match any part of a type, and `A10` must not match `A100`.
    """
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
    return with_cards(node, row.number("gpu", MAX_CARDS), size, _type_of(row.cells.get("model", "")), vendors)


def _with_cards_from_labels(node: FullNode, vendors: Vendors) -> FullNode:
    """Return the node with cards registered from its GPU count and labels, if it registers none itself.

    That is how a node under NVIDIA's own device plugin looks.
    """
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
    return with_cards(node, int(count), mebibytes, labels.get("nvidia.com/gpu.product", NVIDIA), vendors)


def with_cards(node: FullNode, count: int, memory: int, type_: str, vendors: Vendors) -> FullNode:
    """Return the node as it would be once the agent had registered these cards with its kubelet."""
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
