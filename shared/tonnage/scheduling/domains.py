"""Orders the topology domains in which a gang is tried, and the nodes within a domain.

`tonnage.accounts.gang_domain` defines a domain, and has the rule that the writer checks too.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tonnage.accounts import gang_domain
from tonnage.model import keys
from tonnage.model.gang import Gang

# Narrowest first: the host, then what the topology service writes under each of its presets.
TIERS = (
    "kubernetes.io/hostname",
    "accelerator.topograph.run/sub-domain",
    "accelerator.topograph.run/domain",
    "nvidia.com/gpu.clique",
    "network.topology.nvidia.com/accelerator",
    keys.LEAF_SWITCH,
    *(f"fabric.topograph.run/tier-{tier}" for tier in range(1, 8)),
    *(f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core")),
)

Seats = Mapping[str, int]  # by node: how many more members it might take


@dataclass(frozen=True)
class Topology:
    """The nodes' labels, and the label keys that form the tiers of the network, narrowest first."""

    labels: Mapping[str, Mapping[str, str]]  # by node
    tiers: Sequence[str] = TIERS

    def levels(self, gang: Gang) -> list[str]:
        """Return the label keys within one value of which a gang is tried, in turn.

        The last level is the empty string, which means anywhere that the gang's required topology allows.
        """
        if not gang.preferred:
            return [""]
        start = self.tiers.index(gang.preferred) + 1 if gang.preferred in self.tiers else 0
        return [gang.preferred, *self.tiers[start:], ""]

    def domains(
        self, gang: Gang, level: str, nodes: Iterable[str], anchors: Collection[str]
    ) -> list[list[str]]:
        """Return the groups of `nodes` in which a gang may be placed at one level.

        `anchors` are the nodes that members already have. With anchors, at most their own domain is returned:
        at a preferred level only if they all share it, and otherwise the domain that has most of them.
        """
        keys = [*gang_domain.required_keys(gang), *filter(None, [level])]
        groups = gang_domain.group_by_domain(self.labels, nodes, keys)
        allowed = gang_domain.allowed_domains(self.labels, keys, anchors)
        if level and anchors and len(allowed or ()) != 1:
            return []
        if allowed is None:
            return list(groups.values())
        home = max(allowed, key=lambda domain: len(allowed[domain]))
        return [groups[home]] if home in groups else []

    def in_order(
        self, nodes: Sequence[str], finer: Sequence[str], seats: Seats, needed: int
    ) -> Iterator[list[str]]:
        """Yield the parts of a domain in the order in which to fill them with `needed` members.

        The order makes the members span few values of each `finer` key.
        """
        # Only the nodes can show where a key of the operator's own lies among the tiers.
        if len(finer) > 1 and finer[0] not in self.tiers:
            custom_parts = self._count_parts(nodes, finer[0])
            narrower = [key for key in finer[1:] if self._count_parts(nodes, key) >= custom_parts]
            finer = [*narrower, finer[0], *(key for key in finer[1:] if key not in narrower)]
        return self._parts(nodes, finer, seats, needed)

    def value(self, node: str, key: str) -> str:
        """Return a node's value of a label, or an empty string."""
        return self.labels.get(node, {}).get(key, "")

    def position(self, node: str) -> tuple[str, ...]:
        """Return a key that sorts nodes under one switch together, and then `node-2` before `node-10`."""
        switches = (self.value(node, tier) for tier in reversed(self.tiers) if tier != TIERS[0])
        return *switches, re.sub("[0-9]+", lambda digits: digits[0].zfill(12), node)

    def _parts(
        self, nodes: Sequence[str], finer: Sequence[str], seats: Seats, needed: int
    ) -> Iterator[list[str]]:
        if not finer:
            yield list(nodes)
            return
        groups = list(gang_domain.group_by_domain(self.labels, nodes, finer[-1:]).values())
        groups.append(sorted(set(nodes).difference(*groups)))
        sizes = sorted(
            ((sum(map(seats.__getitem__, group)), group) for group in groups), key=lambda pair: pair[0]
        )
        while sizes:
            # The tightest that takes all who are left, or else the largest.
            size, group = sizes.pop(next((n for n, (size, _) in enumerate(sizes) if size >= needed), -1))
            if group:
                yield from self._parts(group, finer[:-1], seats, min(size, needed))
            needed = max(needed - size, 1)

    def _count_parts(self, nodes: Sequence[str], key: str) -> int:
        """Return into how many parts a label divides the nodes. A node without the label is a part alone."""
        return len({self.value(node, key) or (node,) for node in nodes})
