"""All that the rules read besides the pods on nodes. A cluster shares it with its overlays."""

from msgspec import Struct

from tonnage.model.full_objects import FullNode
from tonnage.model.labels import Labels
from tonnage.scheduling.kubernetes.node_rules import NodeChoice, mismatch
from tonnage.scheduling.kubernetes.node_sets import NodeSets
from tonnage.scheduling.kubernetes.queries import Located
from tonnage.scheduling.kubernetes.requirements import Shape
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.kubernetes.volumes import NO_NEEDS, VolumeNeeds, Volumes


class Eligibility(Struct, frozen=True):
    """A pod's rules that no eviction changes."""

    choice: NodeChoice
    volumes: VolumeNeeds

    def includes(self, node: FullNode) -> bool:
        """Return whether a node passes them."""
        return not mismatch(self.choice, node) and (
            self.volumes is NO_NEEDS or not self.volumes.objection(node)
        )


class Surroundings:
    """The nodes, the namespaces' labels and the volumes."""

    def __init__(self) -> None:
        self.nodes: dict[str, FullNode] = {}
        self.node_sets = NodeSets(self.nodes)
        self.softly_tainted: set[str] = set()
        self.namespaces: dict[str, Labels] = {}
        self.volumes = Volumes()
        # Rises when a node or a namespace changes, which can move pods between domains.
        self.version = 0

    def eligibility(self, shape: Shape) -> Eligibility:
        """Return a pod's rules that no eviction changes, as its volumes are now."""
        claims = shape.volume_claims
        return Eligibility(shape.choice, self.volumes.needs(shape.namespace, claims) if claims else NO_NEEDS)

    def locate(self, placed: tuple[str, Resident] | None) -> Located | None:
        """Return a pod with its node and namespace. A pod whose node does not exist counts for no rule."""
        if placed is None or (node := self.nodes.get(placed[0])) is None:
            return None
        return Located(placed[1], node, self.namespaces.get(placed[1].namespace, {}))
