"""The base class of all vendors, whose methods are the hooks that a vendor may override."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, MAX_SLICES, Ask, Card, Grant, Inventory, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.policy import Policy
from tonnage.model.reasons import Reason
from tonnage.vendors.amounts import names_resource, read_amount
from tonnage.vendors.capacity import cards_from_capacity, is_kept_for_broken_card
from tonnage.vendors.formats.device_list import read_device_list, write_device_list
from tonnage.vendors.formats.registration import parse_registration
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import VendorSpec


class Vendor:
    """One kind of card, with the behaviour that follows from its `VendorSpec` alone.

    A subclass overrides the hooks in which its vendor differs. They come in four groups:

    - Requests: what a container's resources ask for.
    - Sizing: what slice an ask takes of one card.
    - Selection: which sets of cards, and which nodes, are better.
    - Annotations: how its device plugin lists cards and is told a pod's slices.

    The first three are the vendor's rules. Only the last knows the formats of its plugin. Every hook must be
    pure, because the scheduler and the ledger's writer each call it and must get the same answer.
    """

    def __init__(self, spec: VendorSpec) -> None:
        self.spec = spec

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Validate a container's request, and return the defaults that admission must write into it.

        Admission calls it for every container of a new pod, even one that names none of this vendor's
        resources. It may see a container twice, and must then change nothing more. Raise `Invalid` to deny
        the pod.
        """
        spec, limits = self.spec, container.resources.limits
        count = read_amount(container, spec.count_resource, MAX_CARDS)
        # These three are read only to raise for a value that is out of range.
        self.read_memory(container, clamp=False)
        read_amount(container, spec.percent_resource, 100)
        read_amount(container, spec.cores_resource, self.max_cores(count))
        defaults = ContainerDefaults()
        asks_for_share = any(
            name in limits for name in (spec.memory_resource, spec.percent_resource, spec.cores_resource)
        )
        if asks_for_share and not names_resource(container, spec.count_resource):
            if spec.default_count:
                defaults.limits[spec.count_resource] = str(spec.default_count)
            elif spec.needs_count:
                # A node might serve the container all the same, and nothing would be charged.
                raise Invalid(
                    f"container {container.name} asks for a share, so it needs {spec.count_resource} too"
                )
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return the container's ask, or None if it asks for no card.

        It is called whenever a pod is read, for each container that names one of this vendor's resources.
        The pod may have bypassed `normalize`. Raise `Invalid` for a bad amount, unless `running` is set: a
        pod that already has a node must be charged anyway, so its amounts are clamped instead.
        """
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
        """Return the MiB that the container asks of each card, or 0 if it does not say.

        `normalize` and `read_ask` call it. For a bad amount, raise `Invalid` unless `clamp` is set.
        """
        factor = self.spec.memory_factor
        maximum = MAX_MEMORY // factor
        return read_amount(container, self.spec.memory_resource, maximum, clamp=clamp, unit=factor) * factor

    def to_mebibytes(self, memory: Fraction) -> Fraction:
        """Convert a quantity of the vendor's memory resource to MiB.

        It is called to read a ResourceQuota's limit, and to put suggestions in the pod's own units.
        """
        return memory * self.spec.memory_factor

    def max_cores(self, count: int) -> int:
        """Return the largest amount of the cores resource that `normalize` accepts with `count` cards."""
        return 100

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Return the least that `ask` takes of `card`, whatever else is on it, or why the card cannot serve.

        The default `propose_slice` returns it, `explain` measures by it how much room a pod lacks, and the
        ledger never charges a bound pod less. It may round the ask up but not down, because the scheduler
        rules out nodes by the ask alone.
        """
        return self._with_whole_card_unit(ask.grant(card.id, ask.memory_on(card), ask.cores))

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Return the slice that `ask` would take of `card` beside `load`, or why it cannot go there.

        The fit calls it for each healthy card that the pod's selector accepts and that has a free slot.
        Override it where the answer depends on the card's other slices. The fit itself then checks the
        slice against the card's free memory and cores, and against the quota.
        """
        if self.spec.capacity_layout is not None and is_kept_for_broken_card(card, load, context):
            return Reason.UNHEALTHY
        return self.smallest_slice(ask, card)

    def needs_free_cores(self, ask: Ask) -> bool:
        """Return whether an ask for 0 cores (no cap) must keep off a card whose cores are all granted."""
        return True

    def _with_whole_card_unit(self, grant: Grant) -> Grant:
        """Give the grant of a whole card a numbered unit, so that it stays charged until its pod ends.

        The kubelet counts a whole card that long, even an init container's.
        """
        layout = self.spec.capacity_layout
        return replace(grant, units=(0,)) if layout and layout.slots == 1 else grant

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Return sets of `ask.count` cards, best first, for the fit to try before the policy's own order.

        `groups` has the cards on which the ask fits, in the policy's order: one group, or one for each NUMA
        node if the pod wants its cards on the same one. Each set must come from a single group.
        """
        return ()

    def prefers_card_sets(self, policy: Policy) -> bool:
        """Return whether `preferred_card_sets` may return anything under `policy`.

        If not, the fit of a single card stops at the first card that passes.
        """
        return type(self).preferred_card_sets is not Vendor.preferred_card_sets

    def needs_linked_cards(self, ask: Ask) -> bool:
        """Return whether only the sets from `preferred_card_sets` work, so that no other may be granted."""
        return False

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Return what to add to a node's score if the pod gets these grants there. Higher is better.

        The scheduler calls it after a fit, with all of the pod's grants of this vendor. On its scale, the
        node policy gives a full node 30. A vendor that can return more than 0 must override `max_score`.
        """
        return 0

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return an upper bound on `score` for a pod with these asks.

        The scheduler fits nodes in the policy's order, and stops once no later node could win.
        """
        return 0

    # Annotations

    def discover(self, node: Node, problems: list[str]) -> Inventory:
        """Return the node's cards of this vendor, with any links or scores that its plugin publishes.

        It is called whenever a node is read that has the vendor's registration or capacity. It must not
        raise: append what is wrong with the node's annotations to `problems`, for the operator to see.
        """
        spec = self.spec
        try:
            cards = self.read_cards(node)
        except Invalid as error:
            source = spec.register_key or f"its capacity of {spec.name} cards"
            problems.append(f"{source} is malformed, so its cards are not offered: {error}")
            cards = ()
        return Inventory(tuple(cards))

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the node's cards in index order, from its registration annotation or from its capacity.

        `discover` calls it. Raise `Invalid` if the source is malformed.
        """
        spec = self.spec
        if spec.capacity_layout is not None:
            return cards_from_capacity(node, spec, spec.capacity_layout)
        return parse_registration(node.metadata.annotations.get(spec.register_key, ""), spec.name)

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Return the pod annotations that tell the plugin the pod's slices.

        The scheduler calls it when it binds the pod. The annotations are the only durable record of the
        grants, so `decode` must be able to recover them. Name every key in the spec (see `written_keys`).
        """
        spec = self.spec
        grants = (self.as_listed(grant, card) for _, grant, card in allocation)
        text = write_device_list(grants, allocation.container_count)
        return dict.fromkeys(filter(None, (spec.allocated_key, spec.to_allocate_key)), text)

    def as_listed(self, grant: Grant, card: Card) -> Grant:
        """Return the grant as `encode` must list it, with the type and cores that the plugin expects."""
        return grant

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        """Return the grants that a bound pod's annotations record, in container order.

        It is called to charge a bound pod, which HAMi may have placed. `asks` are the pod's asks of this
        vendor, and `cards` are its node's by id, which may lack some. Raise `Invalid` if the annotations are
        missing or malformed; the ledger then charges every card that the pod might have.
        """
        key = self.spec.allocated_key
        if key not in annotations:
            raise Invalid(f"{key} is missing")
        try:
            return list(map(self._with_whole_card_unit, read_device_list(annotations[key], asks)))
        except Invalid as error:
            raise Invalid(f"{key} is malformed: {error}") from error
