"""A graph's accelerator domains as Slurm's topology/block plugin wants them.

Slurm groups neighbouring blocks in twos, fours and so on. Empty blocks keep each domain on such a boundary,
and in its place while nodes come and go.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import re2

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.graph import MAX_HOSTS, Host
from tonnage_topology.core.params import BlockName, Layout

_MAX_BLOCKS = 2 * MAX_HOSTS
_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))", re.ASCII)

# By domain, then by sub-domain: node names in order.
_Domains = dict[str, dict[str, list[str]]]


@dataclass(slots=True)
class Block:
    """One block of Slurm's configuration. A block with no nodes is padding."""

    domain: str = ""
    nodes: Sequence[str] = ()
    name: str = ""


def blocks(
    fabric: Mapping[str, Host], layout: Layout, partition: Set[str] | None = None
) -> tuple[list[Block], Sequence[int]]:
    """Return the blocks and the block sizes, for the whole fabric or for the nodes of one partition."""
    if not any(host.domain for host in fabric.values()):
        raise Invalid("the provider reports no accelerator domains, which topology/block needs")
    hosts = {
        name: host
        for name, host in fabric.items()
        if host.domain and (partition is None or name in partition)
    }
    domains = _domains(hosts)
    nested = any(host.sub_domain for host in hosts.values())
    sizes = _checked(layout.block_sizes) or (_nested_sizes(hosts, domains) if nested else ())
    if not hosts:
        return [], sizes
    if sizes:
        block_list = numbered = _packed(domains, sizes, nested)
    else:
        numbered = [Block(domain, groups[domain]) for domain, groups in domains.items()]
        # With no padding to keep domains apart, neighbours in the list should be neighbours in the fabric.
        block_list = _in_tree_order(numbered, fabric)
        smallest = min(len(block.nodes) for block in block_list)
        sizes = [smallest << doublings for doublings in range(len(block_list).bit_length())]
    for position, block in enumerate(numbered if partition is None else block_list, 1):
        block.name = f"block{position:03}" if partition is None else f"block{position}"
    if layout.block_name is not None:
        _rename(block_list, layout.block_name)
    return block_list, sizes


def _domains(hosts: Mapping[str, Host]) -> _Domains:
    domains: _Domains = defaultdict(lambda: defaultdict(list))
    for domain, group, name in sorted(
        (host.domain, host.sub_domain or host.domain, name) for name, host in hosts.items()
    ):
        domains[domain][group].append(name)
    return domains


def _in_tree_order(block_list: Sequence[Block], fabric: Mapping[str, Host]) -> list[Block]:
    """Order blocks as a breadth-first walk meets their domains. Those under no switch come last, by name."""
    walk = sorted(
        (len(host.tiers), host.tiers[::-1], host.instance, host.domain)
        for host in fabric.values()
        if host.tiers
    )
    by_domain = {block.domain: block for block in block_list}
    order = dict.fromkeys([*(domain for *_, domain in walk), *by_domain])
    return [by_domain[domain] for domain in order if domain in by_domain]


def _checked(sizes: Sequence[int]) -> Sequence[int]:
    for small, large in pairwise(sizes):
        if large <= small or large != small * _doubled(1, large // small):
            raise Invalid(f"blockSizes must rise by powers of two, and {large} follows {small}")
    return sizes


def _nested_sizes(hosts: Mapping[str, Host], domains: _Domains) -> list[int]:
    base = max(Counter((host.domain, host.sub_domain) for host in hosts.values() if host.sub_domain).values())
    return sorted({base, _doubled(base, max(map(_size, domains.values())))})


def _packed(domains: _Domains, sizes: Sequence[int], nested: bool) -> list[Block]:
    """Split each domain into blocks of the smallest size, and align the domain with empty blocks."""
    base, top = sizes[0], sizes[-1]
    largest = max(map(_size, domains.values()))
    block_list: list[Block] = []
    for groups in domains.values():
        start, widest = len(block_list), max(map(len, groups.values()))
        for name, nodes in groups.items():
            before = len(block_list)
            block_list += (Block(name, nodes[first : first + base]) for first in range(0, len(nodes), base))
            if nested and widest <= top:
                _pad(block_list, before + _doubled(base, widest) // base)
        if len(sizes) > 1:
            slot, used = (
                _doubled(base, min(largest, top) if nested else largest),
                (len(block_list) - start) * base,
            )
            if used > slot:
                slot = next((size for size in sizes if size >= used), _doubled(base, used))
            _pad(block_list, start + slot // base)
    _pad(block_list, len(block_list) + -len(block_list) % (top // base))
    return block_list


def _pad(block_list: list[Block], length: int) -> None:
    if length > _MAX_BLOCKS:
        raise Invalid(f"these blockSizes would need more than {_MAX_BLOCKS} blocks")
    block_list += (Block() for _ in range(length - len(block_list)))


def _size(groups: Mapping[str, Sequence[str]]) -> int:
    return sum(map(len, groups.values()))


def _doubled(size: int, at_least: int) -> int:
    """Return `size`, doubled until it is at least `at_least`."""
    while size < at_least:
        size *= 2
    return size


def _rename(block_list: Sequence[Block], rule: BlockName) -> None:
    # RE2 has the syntax that these expressions were written for, and no expression can make it slow.
    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(rule.node_name_regexp, options)
    except re2.error as error:
        raise Invalid(f"blockName.nodeNameRegexp {quoted(rule.node_name_regexp)} is not valid") from error
    taken: set[str] = set()
    for block in block_list:
        first, *others = sorted(set(_names(block.nodes, pattern, rule.format))) or [block.name]
        if others:
            raise Invalid(
                f"blockName gives the nodes of one block both {quoted(first)} and {quoted(others[0])}"
            )
        if first in taken:
            raise Invalid(f"blockName gives two blocks the name {quoted(first)}")
        taken.add(first)
        block.name = first


def _names(nodes: Sequence[str], pattern: Any, template: str) -> Iterator[str]:
    for node in nodes:
        if (match := pattern.search(node)) is None:
            raise Invalid(f"blockName.nodeNameRegexp does not match node {quoted(node)}")
        groups = {str(n): text for n, text in enumerate([match.group(), *match.groups()])} | match.groupdict()
        yield _expand(template, groups)


def _expand(template: str, groups: Mapping[str, str | None]) -> str:
    return _REFERENCE.sub(lambda ref: groups.get(ref[1] or ref[2]) or "" if ref[0] != "$$" else "$", template)
