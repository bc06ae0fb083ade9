"""What a refused pod is told of each node."""

from array import array
from collections.abc import Collection, Mapping

from tonnage.model.devices import Demand
from tonnage.model.objects import Pod
from tonnage.model.reasons import Reason
from tonnage.model.refusal_messages import describe_nodes
from tonnage.scheduling.planner import Planner

_LOCKED = f"{Reason.LOCKED} (its device plugin has not taken the last pod sent to it)"


def refusals(planner: Planner, pod: Pod, demand: Demand, offered: Collection[str]) -> dict[str, str]:
    """For a pod that was given no node: one that has room for it can only have been passed over as locked."""
    found = describe_nodes(planner.refusals(pod.metadata.uid, pod.metadata.namespace, demand, offered))
    return found if len(found) == len(offered) else dict.fromkeys(offered, _LOCKED) | found


class PackedMessages:
    """Refusals, kept in two bytes a node."""

    __slots__ = ("_codes", "_sentences", "nodes")

    def __init__(self, nodes: frozenset[str], by_node: Mapping[str, str]) -> None:
        """Many pods can share `nodes`, whose order of iteration never changes."""
        codes = {sentence: code for code, sentence in enumerate(set(by_node.values()))}
        self.nodes = nodes
        self._sentences = tuple(codes)
        self._codes = array("H" if len(codes) < 1 << 16 else "L", (codes[by_node[node]] for node in nodes))

    def by_node(self) -> dict[str, str]:
        return dict(zip(self.nodes, map(self._sentences.__getitem__, self._codes), strict=True))
