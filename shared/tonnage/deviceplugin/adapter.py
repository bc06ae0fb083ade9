"""The adapter through which a ledger reads pods and nodes that follow HAMi's device plugin protocol."""

from collections.abc import Iterable, Mapping, Sequence

from tonnage.deviceplugin.allocations import decode_allocation
from tonnage.deviceplugin.hold_annotations import read_recorded_holds
from tonnage.deviceplugin.nodes import read_node
from tonnage.deviceplugin.pods import SpecCache, read_pod
from tonnage.deviceplugin.possible_cards import with_possible_cards
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import ANY_CARD, Card, Grant, Selector
from tonnage.model.errors import Invalid
from tonnage.model.node_info import NodeInfo
from tonnage.model.objects import Node, Pod
from tonnage.model.pod_info import PodInfo, RecordedHold
from tonnage.vendors.formats.device_list import possibly_listed_cards
from tonnage.vendors.registry import Vendors
from tonnage.vendors.selectors import read_selector

_SPECS_CACHED = 1024


class DevicePluginAdapter:
    """Implements `tonnage.ledger.adapter.Adapter` with the annotations that device plugins read and write."""

    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._specs: SpecCache = BoundedDict(_SPECS_CACHED)

    def read_node(self, node: Node) -> NodeInfo:
        """Return the node's registered cards, and its records of pods that were deleted by force."""
        return read_node(self._vendors, node)

    def read_pod(self, pod: Pod) -> PodInfo:
        """Return the pod's asks and progress. Replicas of one spec have their asks read only once."""
        return read_pod(self._vendors, pod, self._specs)

    def read_selector(self, pod: Pod, vendor: str) -> Selector:
        """Return the pod's choice among the vendor's cards, or any card if its annotations are invalid."""
        try:
            selector_keys = self._vendors[vendor].spec.selector_keys
            return read_selector(pod.metadata.annotations, selector_keys, strict=False)
        except Invalid:
            return ANY_CARD

    def read_recorded_holds(self, pod: Pod) -> Iterable[RecordedHold]:
        """Return the gang seat and the earmark that the pod's annotations record."""
        return read_recorded_holds(self._vendors, pod)

    def stated_grants(self, pod: PodInfo, cards: Mapping[str, Card]) -> tuple[Grant, ...]:
        """Return the grants that the pod's allocation annotations state, or raise `Invalid`."""
        return decode_allocation(self._vendors, pod.allocations, pod.asks, cards)

    def suspected_cards(self, pod: PodInfo, vendor: str, cards: Sequence[Card]) -> list[Card]:
        """Return those of the vendor's `cards` that the pod's damaged device list could have named."""
        slices = sum(ask.count for ask in pod.asks if ask.vendor == vendor)
        return possibly_listed_cards(
            pod.allocations.get(self._vendors[vendor].spec.allocated_key, ""), cards, slices
        )

    def possible_grants(
        self, pod: PodInfo, grants: Sequence[Grant], cards: Mapping[str, Card]
    ) -> tuple[Grant, ...]:
        """Return `grants` with the slices that a failed refit may have given the pod; else nothing."""
        annotation = pod.allocations.get(keys.POSSIBLE_CARDS)
        return with_possible_cards(grants, annotation, cards) if annotation else ()
