"""Reads `ibnetdiscover` output, and folds its Clos network into a tree."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.graph import MAX_TIERS, Graph, Host

MAX_CAPTURE_BYTES = 64 << 20

_RECORD = re.compile(r'(Switch|Ca|Rt)\s+\d+\s+"([^"]+)"\s*#\s*"([^"]*)"')
_PORT = re.compile(r'\[\d+\](?:\[ext \d+\])?\s+"([^"]+)"\[\d+\]')

# For each switch of one tier, what hangs under it.
_Tier = dict[str, set[str]]


@dataclass(frozen=True, slots=True)
class Capture:
    peers: dict[str, set[str]]  # by switch
    adapters: dict[str, tuple[str, str]]  # by id: its host, and its name there


def read_capture(text: str) -> Capture:
    if "Topology file:" not in text:
        raise Invalid("it is not ibnetdiscover's output, which begins with `Topology file:`")
    capture, records = Capture({}, {}), set()
    peers: set[str] | None = None
    for line in map(str.strip, text.splitlines()):
        if record := _RECORD.match(line):
            kind, id_, words = record[1], record[2], record[3].split()
            records.add(id_)
            peers = capture.peers.setdefault(id_, set()) if kind == "Switch" else None
            # An adapter that has not been given its host's name describes itself in more words.
            if kind == "Ca" and len(words) == 2:
                capture.adapters[id_] = words[0], words[1]
        elif peers is not None and (port := _PORT.match(line)):
            peers.add(port[1])
    # A capture that was cut short would look like a smaller fabric.
    if lost := {peer for some in capture.peers.values() for peer in some} - records:
        raise Invalid(
            f"it is incomplete: {len(lost)} linked devices have no record, such as {quoted(min(lost))}"
        )
    if not records - capture.peers.keys():
        raise Invalid("it is incomplete: it has no adapter's record")
    return capture


def to_graph(capture: Capture, wanted: Mapping[str, str] | None, adapters: Collection[str] = ()) -> Graph:
    """`wanted` maps host names in the capture to node names; None takes every host as it is named."""
    nodes = {
        id_: host if wanted is None else wanted[host]
        for id_, (host, adapter) in capture.adapters.items()
        if (wanted is None or host in wanted) and (not adapters or adapter in adapters)
    }
    tiers = _merged(_tiers(capture.peers, nodes))
    multi_homed: set[str] = set()
    parents = [_parents(tier, multi_homed) for tier in tiers]
    hosts = {}
    for node in sorted(parents[0]) if parents else ():
        path = [node]
        for above in parents:
            if path[-1] not in above:
                break
            path.append(above[path[-1]])
        hosts[node] = Host(node, tuple(path[1:]))
    return Graph(hosts, multi_homed=tuple(sorted(multi_homed)))


def _tiers(peers: Mapping[str, set[str]], nodes: Mapping[str, str]) -> list[_Tier]:
    """Leaves hold a wanted host, and each next tier is whatever else is linked to the last."""
    tier = {
        switch: own for switch, ids in peers.items() if (own := {nodes[id_] for id_ in ids & nodes.keys()})
    }
    tiers: list[_Tier] = []
    while tier and len(tiers) < MAX_TIERS:
        tiers.append(tier)
        peers = {switch: ids for switch, ids in peers.items() if switch not in tier}
        tier = {switch: own for switch, ids in peers.items() if (own := {id_ for id_ in ids if id_ in tier})}
    return tiers


def _merged(tiers: list[_Tier]) -> list[_Tier]:
    """Switches with the same things under them become one: the first that a walk from the top meets."""
    orders: list[list[str]] = []
    met: list[str] = []
    for tier in reversed(tiers):
        orders.insert(0, list(dict.fromkeys([*met, *sorted(tier)])))
        met = [child for switch in orders[0] for child in sorted(tier[switch])]
    merged = []
    stands_for: dict[str, str] = {}
    for tier, order in zip(tiers, orders, strict=True):
        survivors: dict[frozenset[str], str] = {}
        stands_for = {
            switch: survivors.setdefault(
                frozenset(stands_for.get(child, child) for child in tier[switch]), switch
            )
            for switch in order
        }
        merged.append({switch: set(children) for children, switch in survivors.items()})
    return merged


def _parents(tier: _Tier, multi_homed: set[str]) -> dict[str, str]:
    """Of several, the one with the most under it, so that one dead link does not split a rack."""
    above: dict[str, list[str]] = defaultdict(list)
    for switch in sorted(tier, key=lambda switch: (-len(tier[switch]), switch)):
        for child in tier[switch]:
            above[child].append(switch)
    multi_homed.update(child for child, switches in above.items() if len(switches) > 1)
    return {child: switches[0] for child, switches in above.items()}
