"""What the ledger needs to have translated, since it knows no annotation format itself."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from tonnage.model.devices import Card, Grant, Selector
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Node, Pod
from tonnage.model.pod_info import PodInfo, RecordedHold


class Adapter(Protocol):
    """Turns Kubernetes objects into neutral pods and nodes. `DevicePluginAdapter` is the implementation.

    The ledger calls the adapter, and not the other way round, for two reasons. A view of a pod that is out of
    date is then never parsed. And what a pod's record of its cards means depends on the cards that its node
    has, which only the ledger knows and which may change later.
    """

    def read_node(self, node: Node) -> NodeInfo:
        """Return the node's cards, and all else that the ledger needs to know of the node."""

    def read_pod(self, pod: Pod) -> PodInfo:
        """Return the pod's asks, and all else that the ledger needs to know of the pod."""

    def read_selector(self, pod: Pod, vendor: str) -> Selector:
        """Return the pod's choice among the vendor's cards, or `ANY_CARD` if it makes no valid choice."""

    def read_recorded_holds(self, pod: Pod) -> Iterable[RecordedHold]:
        """Return the holds that were recorded on the pod under an earlier writer."""

    def stated_grants(self, pod: PodInfo, cards: Mapping[str, Card]) -> tuple[Grant, ...]:
        """Return the grants that a bound pod's record states. Raise `Invalid` if the record is unreadable."""

    def suspected_cards(self, pod: PodInfo, vendor: str, cards: Sequence[Card]) -> list[Card]:
        """Return those of the vendor's `cards` that a pod with an unreadable record might have."""

    def possible_grants(
        self, pod: PodInfo, grants: Sequence[Grant], cards: Mapping[str, Card]
    ) -> tuple[Grant, ...]:
        """Return every slice that the pod may be using, or nothing if it surely uses only `grants`."""
