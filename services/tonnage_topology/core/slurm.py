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

_WORD = re.compile(r"[^\s,=#\[\]\\\"\x00-\x1f\x7f]{1,253}")
_NODE_LIST = re.compile(r"""\bNodes=(\S+)|^ +nodes: ['"]?([^'"\s]+)""", re.MULTILINE)


@dataclass(frozen=True)
class SlurmConfig:
    text: str
    places: dict[str, str]  # by node, as a dynamic node states its own


def render(
    graph: Graph,
    layouts: SlurmLayoutParams,
    members: Mapping[str, Collection[str]],
    *,
    skeleton: bool = False,
) -> SlurmConfig:
    """`members` has the nodes of partitions that do not list their own. A `skeleton` lists no nodes."""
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
    """How many nodes would lose their place, of how many that have one."""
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
        name = _word(names.get(id_, id_))
        lists = {
            "Switches": _list(names.get(child, child) for child in switch.switches),
            "Nodes": "" if skeleton else _list(switch.nodes),
        }
        for key in filter(lists.get, lists):
            lines += [f"# {name}={_comment(id_)}"] if id_ in names else []
            lines.append(f"SwitchName={name} {key}={lists[key]}")
    return lines, {node: ":".join(path) for node, path in paths.items()}


def _block_lines(graph: Graph, layout: Layout, skeleton: bool) -> _Rendered:
    found, sizes = blocks(graph.hosts, layout)
    lines = []
    for block in found:
        lines += [f"# {_word(block.name)}={_comment(block.domain)}"] if block.domain else []
        lines.append(
            f"BlockName={block.name}"
            + (f" Nodes={_list(block.nodes)}" if block.nodes and not skeleton else "")
        )
    lines.append(f"BlockSizes={','.join(map(str, sizes))}")
    return lines, {node: block.name for block in found for node in block.nodes}


def _partitions(
    graph: Graph, partitions: Mapping[str, Partition], members: Mapping[str, Collection[str]], skeleton: bool
) -> SlurmConfig:
    lines: list[str] = []
    places: dict[str, list[str]] = defaultdict(list)
    for name, partition in sorted(partitions.items()):
        try:
            own, own_places = _partition(graph, partition, members.get(name), skeleton)
        except Invalid as error:
            raise Invalid(f"engine.params.topologies: {quoted(name)}: {error}") from error
        lines += [
            f"- topology: {_scalar(_word(name))}",
            f"  cluster_default: {str(partition.cluster_default).lower()}",
        ]
        lines += own or ["  flat: true"]
        for node, place in own_places.items():
            places[node].append(f"{name}:{place}")
    return SlurmConfig(
        "".join(f"{line}\n" for line in lines), {node: ",".join(at) for node, at in places.items()}
    )


def _partition(
    graph: Graph, partition: Partition, found: Collection[str] | None, skeleton: bool
) -> _Rendered:
    """No lines for a flat partition, or for one with no node that the graph places."""
    if partition.plugin == "topology/flat":
        return [], {}
    if partition.plugin is None:
        raise Invalid("it needs a plugin")
    if bool(partition.nodes) == (found is not None):
        raise Invalid("it needs either nodes or, with the slinky engine, a podSelector")
    nodes = expand(",".join(partition.nodes)) if found is None else found
    if partition.plugin == "topology/tree":
        every = slurm_tree.paths(graph)
        paths = {node: every[node] for node in nodes if node in every}
        lines = ["  tree:", "    switches:"]
        for id_, switch in slurm_tree.switches(paths).items():
            lines += _entry("switch", id_, children=switch.switches, nodes=() if skeleton else switch.nodes)
        return (lines if paths else []), {node: ":".join(path) for node, path in paths.items()}
    made, sizes = blocks(graph.hosts, partition, set(nodes))
    if not made:
        return [], {}
    lines = ["  block:", "    block_sizes:", *(f"        - {size}" for size in sizes), "    blocks:"]
    for block in made:
        lines += _entry("block", block.name, nodes=() if skeleton else block.nodes)
    return lines, {node: block.name for block in made for node in block.nodes}


def _entry(kind: str, name: str, **lists: Collection[str]) -> Iterator[str]:
    yield f"        - {kind}: {_scalar(_word(name))}"
    yield from (f"          {key}: {_scalar(_list(names))}" for key, names in lists.items() if names)


def _scalar(text: str) -> str:
    return yaml.safe_dump(text, width=2**30).removesuffix("...\n").strip()


def _list(names: Iterable[str]) -> str:
    return compact(map(_word, names))


def _word(name: str) -> str:
    if not _WORD.fullmatch(name):
        raise Invalid(f"{quoted(name)} cannot be a name in Slurm's configuration")
    return name


def _comment(text: str) -> str:
    """A line break, or a backslash before the real one, would change what Slurm reads next."""
    return text if text.isprintable() and "\\" not in text else ascii(text)
