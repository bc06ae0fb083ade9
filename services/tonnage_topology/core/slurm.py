"""Slurm's topology.conf, or its topology.yaml with one topology for each partition."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import yaml

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core import slurm_tree
from tonnage_topology.core.graph import MAX_HOSTS, Graph
from tonnage_topology.core.hostlist import compact, expand
from tonnage_topology.core.params import Layout, Partition, SlurmLayoutParams
from tonnage_topology.core.slurm_blocks import blocks

_SLURM_NAME = re.compile(r"[^\s,=#\[\]\\\"\x00-\x1f\x7f]{1,253}")
_NODE_LIST = re.compile(r"""\bNodes=(\S+)|^ +nodes: ['"]?([^'"\s]+)""", re.MULTILINE)


@dataclass(frozen=True)
class SlurmConfig:
    """The text of a topology file, and each node's place in it."""

    text: str
    places: dict[str, str]  # by node, as a dynamic node states its own


def render(
    graph: Graph,
    layouts: SlurmLayoutParams,
    members: Mapping[str, Collection[str]],
    *,
    skeleton: bool = False,
) -> SlurmConfig:
    """Return Slurm's configuration for a graph, or raise `Invalid` if the graph does not suit the plugin.

    `members` has the nodes of partitions that do not list their own. A `skeleton` lists no nodes.
    """
    if layouts.topologies:
        if layouts.plugin:
            raise Invalid("engine.params: plugin and topologies exclude each other")
        return _partitions(graph, layouts.topologies, members, skeleton)
    if layouts.plugin == "topology/flat":
        raise Invalid("engine.params.plugin: topology/flat is only for an entry of topologies")
    lines, places = (_block_lines if layouts.plugin == "topology/block" else _tree_lines)(
        graph, layouts, skeleton
    )
    return SlurmConfig(
        "".join(f"{line}\n" for line in lines), {node: f"default:{at}" for node, at in places.items()}
    )


def losses(old: str, new: str) -> tuple[int, int]:
    """Return how many nodes have a place in the `old` text and none in the `new`, and how many had one."""
    before = _placed_nodes(old)
    return len(before - _placed_nodes(new)), len(before)


def _placed_nodes(text: str) -> set[str]:
    text = re.sub(rf"(?m)(#.*|[= ]{slurm_tree.NO_TOPOLOGY}\s+(Nodes=|nodes: )\S+)$", "", text)
    try:
        return set(
            expand(",".join(conf or listed for conf, listed in _NODE_LIST.findall(text)), 4 * MAX_HOSTS)
        )
    except Invalid:
        return set()


_Rendered = tuple[list[str], dict[str, str]]


def _tree_lines(graph: Graph, layout: Layout, skeleton: bool) -> _Rendered:
    paths, names = slurm_tree.paths(graph), graph.switch_names
    lines = []
    for id_, switch in slurm_tree.switches(paths).items():
        name = _checked_name(names.get(id_, id_))
        lists = {
            "Switches": _hostlist(names.get(child, child) for child in switch.switches),
            "Nodes": "" if skeleton else _hostlist(switch.nodes),
        }
        for key in filter(lists.get, lists):
            lines += [f"# {name}={_comment(id_)}"] if id_ in names else []
            lines.append(f"SwitchName={name} {key}={lists[key]}")
    return lines, {node: ":".join(path) for node, path in paths.items()}


def _block_lines(graph: Graph, layout: Layout, skeleton: bool) -> _Rendered:
    all_blocks, sizes = blocks(graph.hosts, layout)
    lines = []
    for block in all_blocks:
        lines += [f"# {_checked_name(block.name)}={_comment(block.domain)}"] if block.domain else []
        lines.append(
            f"BlockName={block.name}"
            + (f" Nodes={_hostlist(block.nodes)}" if block.nodes and not skeleton else "")
        )
    lines.append(f"BlockSizes={','.join(map(str, sizes))}")
    return lines, {node: block.name for block in all_blocks for node in block.nodes}


def _partitions(
    graph: Graph, partitions: Mapping[str, Partition], members: Mapping[str, Collection[str]], skeleton: bool
) -> SlurmConfig:
    lines: list[str] = []
    places: dict[str, list[str]] = defaultdict(list)
    for name, partition in sorted(partitions.items()):
        try:
            partition_lines, partition_places = _partition(graph, partition, members.get(name), skeleton)
        except Invalid as error:
            raise Invalid(f"engine.params.topologies: {quoted(name)}: {error}") from error
        lines += [
            f"- topology: {_scalar(_checked_name(name))}",
            f"  cluster_default: {str(partition.cluster_default).lower()}",
        ]
        lines += partition_lines or ["  flat: true"]
        for node, place in partition_places.items():
            places[node].append(f"{name}:{place}")
    return SlurmConfig(
        "".join(f"{line}\n" for line in lines), {node: ",".join(at) for node, at in places.items()}
    )


def _partition(
    graph: Graph, partition: Partition, selected: Collection[str] | None, skeleton: bool
) -> _Rendered:
    """Return a partition's lines and places. A flat one has none, nor has one whose nodes the graph lacks."""
    if partition.plugin == "topology/flat":
        return [], {}
    if partition.plugin is None:
        raise Invalid("it needs a plugin")
    if bool(partition.nodes) == (selected is not None):
        raise Invalid("it needs either nodes or, with the slinky engine, a podSelector")
    nodes = expand(",".join(partition.nodes)) if selected is None else selected
    if partition.plugin == "topology/tree":
        all_paths = slurm_tree.paths(graph)
        paths = {node: all_paths[node] for node in nodes if node in all_paths}
        lines = ["  tree:", "    switches:"]
        for id_, switch in slurm_tree.switches(paths).items():
            lines += _entry("switch", id_, children=switch.switches, nodes=() if skeleton else switch.nodes)
        return (lines if paths else []), {node: ":".join(path) for node, path in paths.items()}
    partition_blocks, sizes = blocks(graph.hosts, partition, set(nodes))
    if not partition_blocks:
        return [], {}
    lines = ["  block:", "    block_sizes:", *(f"        - {size}" for size in sizes), "    blocks:"]
    for block in partition_blocks:
        lines += _entry("block", block.name, nodes=() if skeleton else block.nodes)
    return lines, {node: block.name for block in partition_blocks for node in block.nodes}


def _entry(kind: str, name: str, **lists: Collection[str]) -> Iterator[str]:
    yield f"        - {kind}: {_scalar(_checked_name(name))}"
    yield from (f"          {key}: {_scalar(_hostlist(names))}" for key, names in lists.items() if names)


def _scalar(text: str) -> str:
    return yaml.safe_dump(text, width=2**30).removesuffix("...\n").strip()


def _hostlist(names: Iterable[str]) -> str:
    return compact(map(_checked_name, names))


def _checked_name(name: str) -> str:
    if not _SLURM_NAME.fullmatch(name):
        raise Invalid(f"{quoted(name)} cannot be a name in Slurm's configuration")
    return name


def _comment(text: str) -> str:
    """Return text that is safe in a comment, where a line break or a backslash would change what follows."""
    return text if text.isprintable() and "\\" not in text else ascii(text)
