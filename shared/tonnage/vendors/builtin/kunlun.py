"""Kunlun cards, whole or shared. A container's cards must be wired together."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Ask, Card, Grant, Load, Role
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.kunlun_board import linked_sets, raggedness
from tonnage.vendors.config import KunlunSettings
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import CapacityLayout, SelectorKeys, VendorSpec, allocated, to_allocate

_SIZES = (24576, 49152, 98304)
_WHOLE = _SIZES[-1]
_INDEX_KEY = "BAIDU_COM_DEVICE_IDX"
_SELECTORS = SelectorKeys(
    ids=("baidu.com/use-gpuuuid", "hami.io/use-xpu-uuid"),
    not_ids=("baidu.com/nouse-gpuuuid", "hami.io/no-use-xpu-uuid"),
)


class _Winged(Vendor):
    def needs_linked_cards(self, ask: Ask) -> bool:
        return True

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        return (cards for group in groups for cards in linked_sets(group, ask.count))


class Kunlun(_Winged):
    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                name="kunlun",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_count_name,
                single_container_only=True,
                default_cores=100,
                capacity_layout=CapacityLayout(infix="kunlun", memory=_WHOLE),
                allocated_key="hami.io/kunlun-allocated",
                plugin_keys=(_INDEX_KEY,),
                lock="",
                selector_keys=_SELECTORS,
            )
        )

    def read_cards(self, node: Node) -> Sequence[Card]:
        cards = super().read_cards(node)
        return [replace(card, numa=int(card.index >= len(cards) // 2)) for card in cards]

    def max_score(self, asks: Sequence[Ask]) -> float:
        return 3000

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        taken = {grant.card for grant in grants}
        before = raggedness([card.index for card in context.cards if context.load(card).slots])
        change = raggedness([card.index for card in context.cards if card.id in taken]) - before
        return 1000 * (2 - change) if -1 <= change <= 2 else 1000

    def encode(self, allocation: Allocation) -> dict[str, str]:
        return super().encode(allocation) | {_INDEX_KEY: allocation.last_indexes()}


class KunlunShared(_Winged):
    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                name="XPU",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_v_count_name,
                memory_resource=settings.resource_v_memory_name,
                register_key="hami.io/node-register-xpu",
                allocated_key=allocated("xpu"),
                to_allocate_key=to_allocate("xpu"),
                selector_keys=_SELECTORS,
            )
        )

    def read_cards(self, node: Node) -> Sequence[Card]:
        # A slice's cores follow from its memory, whatever the plugin registers.
        return [replace(card, cores=100) for card in super().read_cards(node)]

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        if not names_resource(container, self.spec.memory_resource):
            return _WHOLE
        asked = read_amount(container, self.spec.memory_resource, _WHOLE, clamp=clamp, unit=1)
        return next(size for size in _SIZES if size >= asked)

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        spec, defaults = self.spec, super().normalize(container, annotations)
        if read_amount(container, spec.count_resource, MAX_CARDS) and names_resource(
            container, spec.memory_resource
        ):
            defaults.limits[spec.memory_resource] = str(self.read_memory(container, clamp=False))
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        ask = super().read_ask(position, role, container, annotations, running=running)
        return ask and replace(ask, cores=ask.memory * 100 // _WHOLE, tags=(f"{ask.memory}MiB",))

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        # Not by the average size, in which a large init container can pass for two small apps.
        return self.smallest_slice(ask, card) if set(load.tags) <= set(ask.tags) else Reason.SIZE
