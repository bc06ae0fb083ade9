"""Groups nodes by their topology labels, and orders the groups in which a gang is tried."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
class Fabric:
    labels: Mapping[str, Mapping[str, str]]  # by node
    tiers: Sequence[str] = TIERS

    def levels(self, gang: Gang) -> list[str]:
        """The keys within one value of which it is tried, in turn. The last, which is empty, is anywhere."""
        if not gang.preferred:
            return [""]
        start = self.tiers.index(gang.preferred) + 1 if gang.preferred in self.tiers else 0
        return [gang.preferred, *self.tiers[start:], ""]

    def domains(
        self, gang: Gang, level: str, nodes: Iterable[str], anchors: Collection[str]
    ) -> list[list[str]]:
        """With `anchors`, the nodes that members already have, only the domain that has all of those."""
        wanted = [key for key in (gang.required, level) if key]
        groups = self._grouped(nodes, wanted)
        if anchors:
            homes = self._grouped(anchors, wanted)
            # An anchor that has lost its label, or has gone, no longer says where the gang is.
            if len(homes) > 1 and level:
                return []
            if homes or level:
                home = max(homes, key=lambda values: len(homes[values]), default=None)
                return [groups[home]] if home in groups else []
        return list(groups.values())

    def in_order(
        self, nodes: Sequence[str], finer: Sequence[str], seats: Seats, need: int
    ) -> Iterator[list[str]]:
        """Parts of a domain, to fill in turn so that the members span few values of each `finer` key."""
        # Only the nodes can show where a key of the operator's own lies among the tiers.
        if len(finer) > 1 and finer[0] not in self.tiers:
            own = self._spread(nodes, finer[0])
            narrower = [key for key in finer[1:] if self._spread(nodes, key) >= own]
            finer = [*narrower, finer[0], *(key for key in finer[1:] if key not in narrower)]
        return self._parts(nodes, finer, seats, need)

    def value(self, node: str, key: str) -> str:
        return self.labels.get(node, {}).get(key, "")

    def _parts(
        self, nodes: Sequence[str], finer: Sequence[str], seats: Seats, need: int
    ) -> Iterator[list[str]]:
        if not finer:
            yield list(nodes)
            return
        groups = list(self._grouped(nodes, finer[-1:]).values())
        groups.append(sorted(set(nodes).difference(*groups)))
        sizes = sorted(((sum(map(seats.__getitem__, group)), group) for group in groups), key=lambda p: p[0])
        while sizes:
            # The tightest that takes all who are left, or else the largest.
            size, group = sizes.pop(next((n for n, (size, _) in enumerate(sizes) if size >= need), -1))
            if group:
                yield from self._parts(group, finer[:-1], seats, min(size, need))
            need = max(need - size, 1)

    def _spread(self, nodes: Sequence[str], key: str) -> int:
        """Into how many parts the key divides them. A node that lacks it is a part of its own."""
        return len({self.value(node, key) or (node,) for node in nodes})

    def _grouped(
        self, nodes: Iterable[str], wanted: Sequence[str]
    ) -> dict[tuple[str, ...] | None, list[str]]:
        """A node that lacks one of the labels is in no group."""
        groups: defaultdict[tuple[str, ...] | None, list[str]] = defaultdict(list)
        for node in nodes:
            if all(values := tuple(self.value(node, key) for key in wanted)):
                groups[values].append(node)
        return dict(groups)
