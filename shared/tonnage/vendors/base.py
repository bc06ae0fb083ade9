"""What a vendor does by default, from its spec. A vendor overrides the hooks that it needs."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, MAX_SLICES, Ask, Card, Grant, Inventory, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.policy import Policy
from tonnage.model.reasons import Reason
from tonnage.vendors.amounts import amount, names
from tonnage.vendors.capacity import from_capacity, stands_in_for_broken
from tonnage.vendors.device_list import read_device_list, write_device_list
from tonnage.vendors.hooks import Allocation, Annotations, Defaults, Scene
from tonnage.vendors.registration import parse_registration
from tonnage.vendors.spec import VendorSpec


class Vendor:
    def __init__(self, spec: VendorSpec) -> None:
        self.spec = spec

    # Nodes

    def discover(self, node: Node, problems: list[str]) -> Inventory:
        """The node's cards of this vendor. What is wrong with its annotations goes to `problems`."""
        spec = self.spec
        try:
            cards = self.cards(node)
        except Invalid as error:
            source = spec.register_key or f"its capacity of {spec.word} cards"
            problems.append(f"{source} is malformed, so its cards are not offered: {error}")
            cards = ()
        return Inventory(tuple(cards))

    def cards(self, node: Node) -> Sequence[Card]:
        spec = self.spec
        if spec.layout is not None:
            return from_capacity(node, spec, spec.layout)
        return parse_registration(node.metadata.annotations.get(spec.register_key, ""), spec.word)

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> Defaults:
        """Validates a container at admission, and says what to change in it."""
        spec, limits = self.spec, container.resources.limits
        count = amount(container, spec.count_resource, MAX_CARDS)
        self.memory(container, clamp=False)
        amount(container, spec.percent_resource, 100)
        amount(container, spec.cores_resource, self.most_cores(count))
        defaults = Defaults()
        shares = any(
            name in limits for name in (spec.memory_resource, spec.percent_resource, spec.cores_resource)
        )
        if shares and not names(container, spec.count_resource):
            if spec.default_count:
                defaults.limits[spec.count_resource] = str(spec.default_count)
            elif spec.needs_count:
                # Its node might serve it all the same, and nothing would be charged.
                raise Invalid(
                    f"container {container.name} asks for a share, so it needs {spec.count_resource} too"
                )
        return defaults

    def ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """The container's request. A `running` one is never refused, for it has to be charged anyway."""
        spec = self.spec
        count = amount(container, spec.count_resource, MAX_SLICES, clamp=running)
        if not count:
            return None
        memory = self.memory(container, clamp=running)
        percent = amount(container, spec.percent_resource, 100, clamp=True)
        cores = amount(container, spec.cores_resource, 100, clamp=True)
        if not names(container, spec.cores_resource):
            cores = spec.default_cores
        if not memory and not percent:
            memory = spec.default_memory
        percent = 100 if memory or not percent else percent
        return Ask(
            position,
            container.name,
            role,
            spec.word,
            count,
            memory,
            percent if spec.counts_memory else 0,
            cores,
        )

    def memory(self, container: Container, *, clamp: bool) -> int:
        factor = self.spec.memory_factor
        most = MAX_MEMORY // factor
        return amount(container, self.spec.memory_resource, most, clamp=clamp, unit=factor) * factor

    def mebibytes(self, memory: Fraction) -> Fraction:
        """Of a quantity of the memory resource."""
        return memory * self.spec.memory_factor

    def most_cores(self, count: int) -> int:
        return 100

    # Placement

    def size(self, ask: Ask, card: Card) -> Grant | Reason:
        """The least that `ask` takes of `card`, whoever else is on it."""
        return self._kept(ask.grant(card.id, ask.memory_on(card), ask.cores))

    def claim(self, ask: Ask, card: Card, load: Load, scene: Scene) -> Grant | Reason:
        """The slice that `ask` would take beside `load`. Whether there is room for it is checked later."""
        if self.spec.layout is not None and stands_in_for_broken(card, load, scene):
            return Reason.UNHEALTHY
        return self.size(ask, card)

    def needs_free_cores(self, ask: Ask) -> bool:
        """Whether, asking for 0 cores, it must keep off a card whose cores are all promised."""
        return True

    def select(self, ask: Ask, groups: Sequence[Sequence[Card]], scene: Scene) -> Iterable[Sequence[Card]]:
        """Sets of `ask.count` cards, each from one group, to try ahead of the policy's own order."""
        return ()

    def selects(self, policy: Policy) -> bool:
        """Whether `select` may have anything to say."""
        return type(self).select is not Vendor.select

    def wired(self, ask: Ask) -> bool:
        """Whether only the sets from `select` will work."""
        return False

    def score(self, grants: Sequence[Grant], scene: Scene) -> float:
        """How much better these cards make their node, on a scale where a full node has 30."""
        return 0

    def top_score(self, asks: Sequence[Ask]) -> float:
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
        return replace(grant, units=(0,)) if self.spec.layout and self.spec.layout.slots == 1 else grant
