"""AWS Neuron devices: Inferentia and Trainium."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_SLICES, Ask, Card, Grant, Load, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import invalid_amount, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.capacity import whole_amount
from tonnage.vendors.config import NeuronSettings
from tonnage.vendors.hooks import Allocation, Annotations, FitContext
from tonnage.vendors.spec import CapacityLayout, SelectorKeys, VendorSpec, hami_allocated_key

_IDS, _TIME, _DONE, _KIND = "AWS_NEURON_IDS", "NEURON_ALLOC_TIME", "NEURON_ALLOCATED", "NEURON_RESOURCE_TYPE"
_NODE = "aws.amazon.com/predicate-node"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_PAIR = 2
_MAX_CORES = 16  # of one device
# Inferentia's devices form a chain, and Trainium's come in blocks.
_CHAIN, _BLOCKS = "chain", "blocks"


class Neuron(Vendor):
    """Neuron devices, taken whole or by the core. Cores are counted one by one, and not in percent."""

    def __init__(self, settings: NeuronSettings) -> None:
        super().__init__(
            VendorSpec(
                name="AWSNeuron",
                container_runtime=container_runtimes.NEURON,
                count_resource=settings.resource_count_name,
                cores_resource=settings.resource_core_name,
                counts_memory=False,
                rounds_up=True,
                needs_count=False,
                capacity_layout=CapacityLayout(id_infix="AWSNeuron"),
                allocated_key=hami_allocated_key("aws-neuron"),
                plugin_keys=(_IDS, _TIME, _DONE, _KIND, _NODE),
                lock="",
                selector_keys=SelectorKeys(
                    ids=("aws.amazon.com/use-neuron-uuid",), not_ids=("aws.amazon.com/nouse-neuron-uuid",)
                ),
            )
        )

    # Requests

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return an ask for whole devices, which has 0 cores, or for one core, or for pairs of cores."""
        spec = self.spec
        ask = Ask(position, container.name, role, spec.name, count=1, percent=0)
        if count := read_amount(container, spec.count_resource, MAX_SLICES, clamp=running):
            return replace(ask, count=count)
        cores = read_amount(container, spec.cores_resource, _PAIR * MAX_SLICES, clamp=running)
        if cores > 1 and cores % _PAIR and not running:
            raise invalid_amount(container, spec.cores_resource, "1 or an even number")
        return replace(ask, count=-(-cores // _PAIR), cores=min(cores, _PAIR)) if cores else None

    def max_cores(self, count: int) -> int:
        """Return a pair of cores for each device that a node may have."""
        return _PAIR * MAX_CARDS

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Return the cores asked for on a single device, or else all of the device's cores."""
        return ask.grant(card.id, 0, max(card.cores, ask.cores) if _takes_all(ask) else ask.cores)

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Return the slice with the first aligned run of free cores as its units."""
        grant = super().propose_slice(ask, card, load, context)
        if isinstance(grant, Reason):
            return grant
        # With fewer units than cores, it is not known which cores some slice has.
        if len(load.units) >= load.cores:
            for first in range(0, card.cores - grant.cores + 1, grant.cores):
                if set(load.units).isdisjoint(units := tuple(range(first, first + grant.cores))):
                    return replace(grant, units=units)
        return Reason.CORES

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Yield runs of consecutive devices: any run of a chain, or an aligned block of 4, 8 or 16."""
        free = {card.index: card for group in groups for card in group}
        for first in sorted(free) if self.needs_linked_cards(ask) else ():
            aligned = free[first].mode == _CHAIN or (ask.count in (4, 8, 16) and first % ask.count == 0)
            run = range(first, first + ask.count)
            if aligned and all(index in free for index in run):
                yield [free[index] for index in run]

    def needs_linked_cards(self, ask: Ask) -> bool:
        """Return whether the ask is for several devices, which must be consecutive."""
        return ask.count > 1

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the node's devices, with a slot for each core, and their wiring as their mode."""
        cards = super().read_cards(node)
        cores = whole_amount(node.status.capacity, self.spec.cores_resource) // max(len(cards), 1)
        if cards and cores > _MAX_CORES:
            raise Invalid(f"it comes to {cores} cores for each device, and the limit is {_MAX_CORES}")
        mode = _CHAIN if "inf" in node.metadata.labels.get(_INSTANCE_TYPE, "").lower() else _BLOCKS
        return [replace(card, slots=cores, cores=cores, mode=mode) for card in cards]

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the node-wide ids of the cores or devices, and the other keys that the plugin reads."""
        ids: list[int] = []
        for ask, grant, card in allocation:
            cores = [card.index * card.cores + unit for unit in grant.units[: ask.cores]]
            ids += cores or [card.index]
        plugin_annotations = {_IDS: ",".join(map(str, ids)), _TIME: str(allocation.time_ns), _DONE: "false"}
        kind = {_KIND: self.spec.cores_resource} if any(ask.cores for ask in allocation.asks) else {}
        return super().encode(allocation) | plugin_annotations | kind | {_NODE: allocation.node}

    def as_listed(self, grant: Grant, card: Card) -> Grant:
        """Return the grant with its cores as a bit mask."""
        return replace(grant, cores=sum(1 << unit for unit in grant.units))

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        """Return the grants with each bit mask turned back into numbered cores."""
        by_container, grants = {ask.container: ask for ask in asks}, []
        for grant in super().decode(annotations, [replace(ask, cores=0) for ask in asks], cards):
            mask = grant.cores
            # HAMi writes only two bits, however many cores the device has.
            if _takes_all(by_container[grant.container]) and grant.card in cards:
                mask |= (1 << cards[grant.card].cores) - 1
            units = tuple(unit for unit in range(mask.bit_length()) if mask >> unit & 1)
            grants.append(replace(grant, cores=len(units), units=units))
        return grants


def _takes_all(ask: Ask) -> bool:
    return not ask.cores or ask.count > 1
