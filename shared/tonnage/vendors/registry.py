"""All vendors as one: turns Kubernetes objects into the model's values, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from tonnage.model import keys
from tonnage.model.charge import in_container_order
from tonnage.model.devices import ANY_CARD, Ask, Card, Demand, Grant, Inventory, Role
from tonnage.model.errors import Invalid
from tonnage.model.gang import read_gang
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Container, Node, Pod
from tonnage.model.policy import Policy, read_policy
from tonnage.model.scopes import traits_of
from tonnage.vendors.availability import mark_availability
from tonnage.vendors.base import Vendor
from tonnage.vendors.catalog import enabled_vendors
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.hooks import Allocation
from tonnage.vendors.quota_charges import QuotaCharges
from tonnage.vendors.selectors import read_selector

_MAX_SELECTOR_BYTES = 256 << 10


class Vendors:
    def __init__(self, config: DeviceConfig) -> None:
        self._by_word = {
            v.spec.name: v for v in sorted(enabled_vendors(config), key=lambda vendor: vendor.spec.name)
        }
        self._by_resource = {name: vendor.spec.name for vendor in self for name in vendor.spec.resources}
        self.quota_charges = QuotaCharges(self._by_word)

    def __iter__(self) -> Iterator[Vendor]:
        return iter(self._by_word.values())

    def __getitem__(self, word: str) -> Vendor:
        return self._by_word[word]

    def __contains__(self, word: str) -> bool:
        return word in self._by_word

    def of(self, items: Iterable[Ask | Grant | Card]) -> list[Vendor]:
        return list({item.vendor: self._by_word[item.vendor] for item in items}.values())

    @property
    def resource_names(self) -> tuple[str, ...]:
        """Every resource that Tonnage accounts for in kube-scheduler's place."""
        return tuple(self._by_resource)

    def owns(self, resource: str) -> bool:
        return resource in self._by_resource

    def inventory(self, node: Node) -> tuple[Inventory | None, list[str]]:
        """The node's cards if it has any, and what is wrong with its annotations."""
        problems: list[str] = []
        found = Inventory((), {}, {})
        for vendor in self._present_on(node):
            part = vendor.discover(node, problems)
            if shared := {card.id for card in found.cards} & {card.id for card in part.cards}:
                problems.append(
                    f"{vendor.spec.name} cards are not offered: another vendor has the id {min(shared)}"
                )
            else:
                found = Inventory(
                    found.cards + part.cards, found.links | part.links, found.merits | part.merits
                )
        specs = [vendor.spec for vendor in self.of(found.cards)]
        return mark_availability(found, node, specs, problems) if found.cards else None, problems

    def serves(self, node: Node) -> bool:
        """Whether the node's cards are Tonnage's to grant, even if none can be offered just now."""
        return any(self._present_on(node))

    def asks(self, pod: Pod, *, running: bool = False) -> tuple[Ask, ...]:
        inits, annotations = len(pod.spec.init_containers), pod.metadata.annotations
        found = []
        for position, container in enumerate(pod.spec.all_containers):
            early = Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
            role = early if position < inits else Role.APP
            for vendor in self._named_by(container):
                if ask := vendor.read_ask(position, role, container, annotations, running=running):
                    found.append(ask)
        return tuple(found)

    def spec_says_all(self, pod: Pod) -> bool:
        """Whether its asks are the same whatever its annotations. Only a vendor's own `ask` reads those."""
        named = (vendor for container in pod.spec.all_containers for vendor in self._named_by(container))
        return all(type(vendor).read_ask is Vendor.read_ask for vendor in named)

    def demand(self, pod: Pod, default: Policy, *, strict: bool = False) -> Demand | None:
        """None for a pod that wants no device. `strict` also refuses what placement could work around."""
        asks, annotations = self.asks(pod), pod.metadata.annotations
        if not asks:
            return None
        for vendor in self.of(asks):
            if (selector := read_selector(annotations, vendor.spec.selector_keys, strict=strict)) is ANY_CARD:
                continue
            # Each ask carries its selector, and all of them must fit in one message.
            if len(asks) * len(msgspec.json.encode(selector)) > _MAX_SELECTOR_BYTES:
                raise Invalid(
                    f"its card selectors, once for each container, pass {_MAX_SELECTOR_BYTES >> 10} KiB"
                )
            asks = tuple(replace(a, selector=selector) if a.vendor == vendor.spec.name else a for a in asks)
        policy, gang = read_policy(annotations, default, strict=strict), read_gang(pod.metadata)
        host = pod_host_requests(pod.spec) if gang or policy.node == "tight" else None
        return Demand(asks, policy, host, traits_of(pod.spec), gang)

    def locks(self, asks: Iterable[Ask]) -> tuple[str, ...]:
        """The node locks under which a pod is bound."""
        wanted = [vendor.spec.lock for vendor in self.of(asks) if vendor.spec.lock]
        # Plugins that share a lock each clear it when they are done, with no thought for the others.
        shared = (keys.VENDORS_LOCK,) if wanted.count(keys.LOCK) > 1 else ()
        return (*sorted(set(wanted)), *shared)

    def encode(
        self, pod: Pod, node: str, grants: Sequence[Grant], cards: Iterable[Card], time_ns: int
    ) -> dict[str, str]:
        asks, by_id = self.asks(pod, running=True), {card.id: card for card in cards}
        annotations: dict[str, str] = {}
        # A Binding cannot remove what another scheduler's filter left on the pod, but it can empty it.
        for vendor in self.of(grants):
            annotations |= {key: "" for key in vendor.spec.written_keys if key in pod.metadata.annotations}
        for vendor in self.of(grants):
            word = vendor.spec.name
            own_asks, own = [a for a in asks if a.vendor == word], [g for g in grants if g.vendor == word]
            specs = pod.spec.all_containers
            annotations |= vendor.encode(Allocation(node, own_asks, own, by_id, len(specs), time_ns, specs))
        return annotations

    def decode(
        self, annotations: Mapping[str, str], asks: Sequence[Ask], cards: Mapping[str, Card]
    ) -> tuple[Grant, ...]:
        if len(asks) == 1:
            return tuple(self._by_word[asks[0].vendor].decode(annotations, asks, cards))
        grants: list[Grant] = []
        for vendor in self.of(asks):
            grants += vendor.decode(annotations, [a for a in asks if a.vendor == vendor.spec.name], cards)
        return in_container_order(grants)

    def _named_by(self, container: Container) -> list[Vendor]:
        words = set(map(self._by_resource.get, (*container.resources.limits, *container.resources.requests)))
        return [self._by_word[word] for word in sorted(filter(None, words))]

    def _present_on(self, node: Node) -> Iterator[Vendor]:
        for vendor in self:
            spec = vendor.spec
            counted = spec.capacity_layout and (
                spec.count_resource if spec.capacity_layout.slots == 1 else spec.cores_resource
            )
            if spec.register_key in node.metadata.annotations or counted in node.status.capacity:
                yield vendor
