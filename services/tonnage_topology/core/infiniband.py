"""Reads `ibnetdiscover` output, and folds its Clos network into a tree."""

import re
from collections import Counter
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
    """The links and adapters in one output of `ibnetdiscover`."""

    peers: dict[str, set[str]]  # by switch
    adapters: dict[str, tuple[str, str]]  # by id: its host, and its name there


def read_capture(text: str) -> Capture:
    """Parse the output of `ibnetdiscover`, or raise `Invalid` if it is something else or was cut short."""
    if "Topology file:" not in text:
        raise Invalid("it is not ibnetdiscover's output, which begins with `Topology file:`")
    capture, records = Capture({}, {}), set()
    peers: set[str] | None = None
    for line in map(str.strip, text.splitlines()):
        if record := _RECORD.match(line):
            kind, id_, description = record[1], record[2], record[3].split()
            records.add(id_)
            peers = capture.peers.setdefault(id_, set()) if kind == "Switch" else None
            # An adapter that has not been given its host's name describes itself in more words.
            if kind == "Ca" and len(description) == 2:
                capture.adapters[id_] = description[0], description[1]
        elif peers is not None and (port := _PORT.match(line)):
            peers.add(port[1])
    # A capture that was cut short would look like a smaller fabric.
    if lost := {peer for linked in capture.peers.values() for peer in linked} - records:
        raise Invalid(
            f"it is incomplete: {len(lost)} linked devices have no record, such as {quoted(min(lost))}"
        )
    if not records - capture.peers.keys():
        raise Invalid("it is incomplete: it has no adapter's record")
    return capture


def to_graph(capture: Capture, wanted: Mapping[str, str] | None, adapters: Collection[str] = ()) -> Graph:
    """Return the tree of switches above the wanted hosts.

    `wanted` maps host names in the capture to node names, and None takes every host as it is named. If
    `adapters` are given, only the adapters with those names count.
    """
    nodes = {
        id_: host if wanted is None else wanted[host]
        for id_, (host, adapter) in capture.adapters.items()
        if (wanted is None or host in wanted) and (not adapters or adapter in adapters)
    }
    tiers = _merged(_tiers(capture.peers, nodes))
    multi_homed = {child for tier in tiers for child in _multi_homed(tier)}
    parents = [_parents(tier) for tier in tiers]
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
    """Return the tiers from the bottom: the switches with a wanted host, those linked to them, and so on."""
    tier = {
        switch: children
        for switch, ids in peers.items()
        if (children := {nodes[id_] for id_ in ids & nodes.keys()})
    }
    tiers: list[_Tier] = []
    while tier and len(tiers) < MAX_TIERS:
        tiers.append(tier)
        peers = {switch: ids for switch, ids in peers.items() if switch not in tier}
        tier = {
            switch: children
            for switch, ids in peers.items()
            if (children := {id_ for id_ in ids if id_ in tier})
        }
    return tiers


def _merged(tiers: list[_Tier]) -> list[_Tier]:
    """Merge the switches that have the same children, into the first that a walk from the top meets."""
    orders: list[list[str]] = []
    visited: list[str] = []
    for tier in reversed(tiers):
        orders.insert(0, list(dict.fromkeys([*visited, *sorted(tier)])))
        visited = [child for switch in orders[0] for child in sorted(tier[switch])]
    merged = []
    stands_for: dict[str, str] = {}
    for tier, order in zip(tiers, orders, strict=True):
        survivors: dict[frozenset[str], str] = {}
        below, stands_for = stands_for, {}
        for switch in order:
            children = frozenset(below.get(child, child) for child in tier[switch])
            stands_for[switch] = survivors.setdefault(children, switch)
        merged.append({switch: set(children) for children, switch in survivors.items()})
    return merged


def _parents(tier: _Tier) -> dict[str, str]:
    """Return the switch of this tier that each child is placed under.

    Of several, it is the one with the most children, so that one dead link does not split a rack.
    """
    parents: dict[str, str] = {}
    for switch in sorted(tier, key=lambda switch: (-len(tier[switch]), switch)):
        for child in tier[switch]:
            parents.setdefault(child, switch)
    return parents


def _multi_homed(tier: _Tier) -> list[str]:
    """Return the children that are linked to more than one switch of this tier."""
    links = Counter(child for children in tier.values() for child in children)
    return [child for child, count in links.items() if count > 1]
