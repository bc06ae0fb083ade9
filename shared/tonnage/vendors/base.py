"""What a vendor does by default, from its spec. A vendor overrides the hooks that it needs."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, MAX_SLICES, Ask, Card, Grant, Inventory, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.policy import Policy
from tonnage.model.reasons import Reason
from tonnage.vendors.amounts import names_resource, read_amount
from tonnage.vendors.capacity import cards_from_capacity, stands_in_for_broken
from tonnage.vendors.formats.device_list import read_device_list, write_device_list
from tonnage.vendors.formats.registration import parse_registration
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import VendorSpec


class Vendor:
    def __init__(self, spec: VendorSpec) -> None:
        self.spec = spec

    # Nodes

    def discover(self, node: Node, problems: list[str]) -> Inventory:
        """The node's cards of this vendor. What is wrong with its annotations goes to `problems`."""
        spec = self.spec
        try:
            cards = self.read_cards(node)
        except Invalid as error:
            source = spec.register_key or f"its capacity of {spec.name} cards"
            problems.append(f"{source} is malformed, so its cards are not offered: {error}")
            cards = ()
        return Inventory(tuple(cards))

    def read_cards(self, node: Node) -> Sequence[Card]:
        spec = self.spec
        if spec.capacity_layout is not None:
            return cards_from_capacity(node, spec, spec.capacity_layout)
        return parse_registration(node.metadata.annotations.get(spec.register_key, ""), spec.name)

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Validates a container at admission, and says what to change in it."""
        spec, limits = self.spec, container.resources.limits
        count = read_amount(container, spec.count_resource, MAX_CARDS)
        self.read_memory(container, clamp=False)
        read_amount(container, spec.percent_resource, 100)
        read_amount(container, spec.cores_resource, self.max_cores(count))
        defaults = ContainerDefaults()
        shares = any(
            name in limits for name in (spec.memory_resource, spec.percent_resource, spec.cores_resource)
        )
        if shares and not names_resource(container, spec.count_resource):
            if spec.default_count:
                defaults.limits[spec.count_resource] = str(spec.default_count)
            elif spec.needs_count:
                # Its node might serve it all the same, and nothing would be charged.
                raise Invalid(
                    f"container {container.name} asks for a share, so it needs {spec.count_resource} too"
                )
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """The container's request. A `running` one is never refused, for it has to be charged anyway."""
        spec = self.spec
        count = read_amount(container, spec.count_resource, MAX_SLICES, clamp=running)
        if not count:
            return None
        memory = self.read_memory(container, clamp=running)
        percent = read_amount(container, spec.percent_resource, 100, clamp=True)
        cores = read_amount(container, spec.cores_resource, 100, clamp=True)
        if not names_resource(container, spec.cores_resource):
            cores = spec.default_cores
        if not memory and not percent:
            memory = spec.default_memory
        percent = 100 if memory or not percent else percent
        return Ask(
            position,
            container.name,
            role,
            spec.name,
            count,
            memory,
            percent if spec.counts_memory else 0,
            cores,
        )

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        factor = self.spec.memory_factor
        most = MAX_MEMORY // factor
        return read_amount(container, self.spec.memory_resource, most, clamp=clamp, unit=factor) * factor

    def to_mebibytes(self, memory: Fraction) -> Fraction:
        """Of a quantity of the memory resource."""
        return memory * self.spec.memory_factor

    def max_cores(self, count: int) -> int:
        return 100

    # Placement

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """The least that `ask` takes of `card`, whoever else is on it."""
        return self._kept(ask.grant(card.id, ask.memory_on(card), ask.cores))

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """The slice that `ask` would take beside `load`. Whether there is room for it is checked later."""
        if self.spec.capacity_layout is not None and stands_in_for_broken(card, load, context):
            return Reason.UNHEALTHY
        return self.smallest_slice(ask, card)

    def needs_free_cores(self, ask: Ask) -> bool:
        """Whether, asking for 0 cores, it must keep off a card whose cores are all promised."""
        return True

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Sets of `ask.count` cards, each from one group, to try ahead of the policy's own order."""
        return ()

    def prefers_card_sets(self, policy: Policy) -> bool:
        """Whether `select` may have anything to say."""
        return type(self).preferred_card_sets is not Vendor.preferred_card_sets

    def needs_linked_cards(self, ask: Ask) -> bool:
        """Whether only the sets from `select` will work."""
        return False

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """How much better these cards make their node, on a scale where a full node has 30."""
        return 0

    def max_score(self, asks: Sequence[Ask]) -> float:
        """No node can `score` more. Nodes are fitted, in the policy's order, until none could win."""
        return 0

    # Annotations

    def encode(self, allocation: Allocation) -> dict[str, str]:
        spec = self.spec
        grants = (self.as_listed(grant, card) for _, grant, card in allocation)
        text = write_device_list(grants, allocation.containers)
        return dict.fromkeys(filter(None, (spec.allocated_key, spec.to_allocate_key)), text)

    def as_listed(self, grant: Grant, card: Card) -> Grant:
        """With the type and the cores that its plugin expects in a device list."""
        return grant

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        key = self.spec.allocated_key
        if key not in annotations:
            raise Invalid(f"{key} is missing")
        try:
            return list(map(self._kept, read_device_list(annotations[key], asks)))
        except Invalid as error:
            raise Invalid(f"{key} is malformed: {error}") from error

    def _kept(self, grant: Grant) -> Grant:
        """The kubelet counts a whole card until its pod ends, even an init container's."""
        return (
            replace(grant, units=(0,))
            if self.spec.capacity_layout and self.spec.capacity_layout.slots == 1
            else grant
        )
