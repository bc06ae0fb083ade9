"""Kunlun cards, whole or shared. A container's cards must be wired together."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, Ask, Card, Grant, Load, Role
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import amount, names
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import KunlunSettings
from tonnage.vendors.hooks import Allocation, Annotations, Defaults, Scene
from tonnage.vendors.spec import Layout, SelectorKeys, VendorSpec, allocated, to_allocate
from tonnage.vendors.wings import linked_sets, raggedness

_SIZES = (24576, 49152, 98304)
_WHOLE = _SIZES[-1]
_INDEX_KEY = "BAIDU_COM_DEVICE_IDX"
_SELECTORS = SelectorKeys(
    ids=("baidu.com/use-gpuuuid", "hami.io/use-xpu-uuid"),
    not_ids=("baidu.com/nouse-gpuuuid", "hami.io/no-use-xpu-uuid"),
)


class _Winged(Vendor):
    def wired(self, ask: Ask) -> bool:
        return True

    def select(self, ask: Ask, groups: Sequence[Sequence[Card]], scene: Scene) -> Iterable[Sequence[Card]]:
        return (cards for group in groups for cards in linked_sets(group, ask.count))


class Kunlun(_Winged):
    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                word="kunlun",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_count_name,
                tells_of_one=True,
                default_cores=100,
                layout=Layout(infix="kunlun", memory=_WHOLE),
                allocated_key="hami.io/kunlun-allocated",
                plugin_keys=(_INDEX_KEY,),
                lock="",
                selector_keys=_SELECTORS,
            )
        )

    def cards(self, node: Node) -> Sequence[Card]:
        cards = super().cards(node)
        return [replace(card, numa=int(card.index >= len(cards) // 2)) for card in cards]

    def top_score(self, asks: Sequence[Ask]) -> float:
        return 3000

    def score(self, grants: Sequence[Grant], scene: Scene) -> float:
        taken = {grant.card for grant in grants}
        before = raggedness([card.index for card in scene.cards if scene.load(card).slots])
        change = raggedness([card.index for card in scene.cards if card.id in taken]) - before
        return 1000 * (2 - change) if -1 <= change <= 2 else 1000

    def encode(self, allocation: Allocation) -> dict[str, str]:
        return super().encode(allocation) | {_INDEX_KEY: allocation.last_indexes()}


class KunlunShared(_Winged):
    def __init__(self, settings: KunlunSettings) -> None:
        super().__init__(
            VendorSpec(
                word="XPU",
                container_runtime=container_runtimes.KUNLUN,
                count_resource=settings.resource_v_count_name,
                memory_resource=settings.resource_v_memory_name,
                register_key="hami.io/node-register-xpu",
                allocated_key=allocated("xpu"),
                to_allocate_key=to_allocate("xpu"),
                selector_keys=_SELECTORS,
            )
        )

    def cards(self, node: Node) -> Sequence[Card]:
        # A slice's cores follow from its memory, whatever the plugin registers.
        return [replace(card, cores=100) for card in super().cards(node)]

    def memory(self, container: Container, *, clamp: bool) -> int:
        if not names(container, self.spec.memory_resource):
            return _WHOLE
        asked = amount(container, self.spec.memory_resource, _WHOLE, clamp=clamp, unit=1)
        return next(size for size in _SIZES if size >= asked)

    def normalize(self, container: Container, annotations: Annotations) -> Defaults:
        spec, defaults = self.spec, super().normalize(container, annotations)
        if amount(container, spec.count_resource, MAX_CARDS) and names(container, spec.memory_resource):
            defaults.limits[spec.memory_resource] = str(self.memory(container, clamp=False))
        return defaults

    def ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        ask = super().ask(position, role, container, annotations, running=running)
        return ask and replace(ask, cores=ask.memory * 100 // _WHOLE, tags=(f"{ask.memory}MiB",))

    def claim(self, ask: Ask, card: Card, load: Load, scene: Scene) -> Grant | Reason:
        # Not by the average size, in which a large init container can pass for two small apps.
        return self.size(ask, card) if set(load.tags) <= set(ask.tags) else Reason.SIZE
