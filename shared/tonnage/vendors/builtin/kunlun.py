"""Kunlun cards, whole or shared."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Ask, Card, Grant, Load, Role
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.kunlun_board import fragmentation, linked_sets
from tonnage.vendors.config import KunlunSettings
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import (
    CapacityLayout,
    SelectorKeys,
    VendorSpec,
    hami_allocated_key,
    hami_to_allocate_key,
)

_SIZES = (24576, 49152, 98304)
_WHOLE_CARD_MEMORY = _SIZES[-1]
_INDEX_KEY = "BAIDU_COM_DEVICE_IDX"
_SELECTORS = SelectorKeys(
    ids=("baidu.com/use-gpuuuid", "hami.io/use-xpu-uuid"),
    not_ids=("baidu.com/nouse-gpuuuid", "hami.io/no-use-xpu-uuid"),
)


class _KunlunBoard(Vendor):
    # Selection

    """The selection rule of both kinds: a container's cards must be linked. See `kunlun_board`."""

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        return (cards for group in groups for cards in linked_sets(group, ask.count))

    def needs_linked_cards(self, ask: Ask) -> bool:
        return True


class Kunlun(_KunlunBoard):
    """Whole Kunlun cards."""

    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                name="kunlun",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_count_name,
                single_container_only=True,
                default_cores=100,
                capacity_layout=CapacityLayout(id_infix="kunlun", memory=_WHOLE_CARD_MEMORY),
                allocated_key="hami.io/kunlun-allocated",
                plugin_keys=(_INDEX_KEY,),
                lock="",
                selector_keys=_SELECTORS,
            )
        )

    # Selection

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Score by how much less fragmented the granted cards are than the cards already in use."""
        taken = {grant.card for grant in grants}
        before = fragmentation([card.index for card in context.cards if context.load(card).slots])
        change = fragmentation([card.index for card in context.cards if card.id in taken]) - before
        return 1000 * (2 - change) if -1 <= change <= 2 else 1000

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return the top of that scale, which far outweighs the node policy."""
        return 3000

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the cards of the node's capacity, with each half of them on its own NUMA node."""
        cards = super().read_cards(node)
        return [replace(card, numa=int(card.index >= len(cards) // 2)) for card in cards]

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the indexes of the cards, which is what the plugin reads."""
        return super().encode(allocation) | {_INDEX_KEY: allocation.last_indexes()}


class KunlunShared(_KunlunBoard):
    """Shared Kunlun cards (vXPU). A card's slices are of one size: a quarter, a half or all."""

    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                name="XPU",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_v_count_name,
                memory_resource=settings.resource_v_memory_name,
                register_key="hami.io/node-register-xpu",
                allocated_key=hami_allocated_key("xpu"),
                to_allocate_key=hami_to_allocate_key("xpu"),
                selector_keys=_SELECTORS,
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Round the memory limit up to a size of slice."""
        spec, defaults = self.spec, super().normalize(container, annotations)
        if read_amount(container, spec.count_resource, MAX_CARDS) and names_resource(
            container, spec.memory_resource
        ):
            defaults.limits[spec.memory_resource] = str(self.read_memory(container, clamp=False))
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return the ask with cores in proportion to its memory, and with its size as its tag."""
        ask = super().read_ask(position, role, container, annotations, running=running)
        return ask and replace(ask, cores=ask.memory * 100 // _WHOLE_CARD_MEMORY, tags=(f"{ask.memory}MiB",))

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        """Return the smallest size of slice that is enough, or a whole card if the container does not say."""
        if not names_resource(container, self.spec.memory_resource):
            return _WHOLE_CARD_MEMORY
        asked = read_amount(container, self.spec.memory_resource, _WHOLE_CARD_MEMORY, clamp=clamp, unit=1)
        return next(size for size in _SIZES if size >= asked)

    # Sizing

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Refuse a card that has slices of another size."""
        # By tag, because in an average size a large init container can pass for two small apps.
        return self.smallest_slice(ask, card) if set(load.tags) <= set(ask.tags) else Reason.SIZE

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the registered cards with 100 cores each."""
        # A slice's cores follow from its memory, whatever the plugin registers.
        return [replace(card, cores=100) for card in super().read_cards(node)]
