"""The cluster on which a history is replayed: a number of like nodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tonnage.model.devices import MAX_CARDS
from tonnage.model.errors import quoted
from tonnage.model.full_objects import FullNode
from tonnage.model.gang import MAX_GANG
from tonnage.model.objects import Metadata, NodeStatus
from tonnage.vendors.registry import Vendors
from tonnage_simulate.errors import InputError
from tonnage_simulate.nodes import UNSIZED, with_cards
from tonnage_simulate.topology_labels import HOST

_MOST_NODES = 5000
_WRITTEN = re.compile(r"\s*([0-9]{1,9})\s*[x\u00d7*]\s*([0-9]{1,9})\s*", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Fleet:
    """So many nodes, each with so many cards."""

    nodes: int
    cards_a_node: int

    @classmethod
    def parse(cls, text: str) -> "Fleet":
        """Read a size such as `80x8`."""
        match = _WRITTEN.fullmatch(text)
        if not match or not (0 < int(match[1]) <= _MOST_NODES and 0 < int(match[2]) <= MAX_CARDS):
            raise InputError(
                f"--cluster must be 1 to {_MOST_NODES} nodes by 1 to {MAX_CARDS} cards, such as 80x8, "
                f"not {quoted(text)}"
            )
        return cls(int(match[1]), int(match[2]))

    @property
    def gpus(self) -> int:
        """The cards of all nodes."""
        return self.nodes * self.cards_a_node

    @property
    def largest_job(self) -> int:
        """The most cards that one job could have."""
        return min(self.nodes, MAX_GANG) * self.cards_a_node

    def pods_for(self, gpus: int) -> list[int]:
        """Return the cards of each pod of a job: whole nodes, and then the remainder."""
        whole, remainder = divmod(gpus, self.cards_a_node)
        return [self.cards_a_node] * whole + [remainder] * bool(remainder)

    def api_objects(self, vendors: Vendors, model: str) -> Iterator[FullNode]:
        """Yield the nodes. A history states no CPU or memory, so only cards can run out."""
        for number in range(self.nodes):
            meta = Metadata(name := f"node-{number:04}", labels={HOST: name})
            node = FullNode(meta, NodeStatus({"pods": str(2 * self.cards_a_node)}))
            yield with_cards(node, self.cards_a_node, UNSIZED, model, vendors)
