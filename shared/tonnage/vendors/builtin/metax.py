"""Whole MetaX cards."""

from collections.abc import Sequence
from math import inf
from typing import Annotated

from msgspec import Meta

from tonnage.model.devices import MAX_CARDS, Ask, Grant, Inventory
from tonnage.model.errors import Invalid
from tonnage.model.objects import Node
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import MetaxSettings
from tonnage.vendors.formats.registration import from_json
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.spec import CapacityLayout, VendorSpec, hami_allocated_key, hami_to_allocate_key

_SCORE_KEYS = {
    "binpack": "metax-tech.com/gpu.topology.losses",
    "spread": "metax-tech.com/gpu.topology.scores",
}
# Puts a node that reports its losses ahead of one that does not.
_NO_LOSS = 2000


class Metax(Vendor):
    """Whole MetaX cards, whose plugin scores its own node for each number of cards."""

    def __init__(self, settings: MetaxSettings) -> None:
        super().__init__(
            VendorSpec(
                name="Metax-GPU",
                container_runtime=container_runtimes.METAX,
                count_resource=settings.resource_count_name,
                default_cores=100,
                capacity_layout=CapacityLayout(id_infix="metax", memory=65536),
                allocated_key=hami_allocated_key("metax-gpu"),
                to_allocate_key=hami_to_allocate_key("metax-gpu"),
                lock="",
            )
        )

    # Selection

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Score this many cards by the plugin's scores under `spread`, or else by its losses."""
        policy = "spread" if context.policy.node == "spread" else "binpack"
        if (ratings := context.node.merits.get(policy)) is None:
            return 0
        value = ratings.get(len(grants), 0)
        return _NO_LOSS - value if policy == "binpack" else value

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return no bound, since the plugin's scores have none. Every node is fitted."""
        return inf

    # Annotations

    def discover(self, node: Node, problems: list[str]) -> Inventory:
        """Add the plugin's scores to the cards."""
        cards, node_scores = super().discover(node, problems).cards, {}
        for policy, key in _SCORE_KEYS.items():
            if cards and key in node.metadata.annotations:
                try:
                    ratings = from_json(
                        node.metadata.annotations[key], dict[int, Annotated[int, Meta(gt=-(2**31), lt=2**31)]]
                    )
                except Invalid as error:
                    problems.append(f"{key} is malformed, so it is ignored: {error}")
                else:
                    node_scores[policy] = {
                        count: value for count, value in ratings.items() if 0 < count <= MAX_CARDS
                    }
        return Inventory(cards, merits=node_scores)
