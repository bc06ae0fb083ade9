"""Huawei Ascend cards, divided by template or, in soft mode, by amount. Each chip is a vendor of its own."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import msgspec
from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, Ask, Card, Grant, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import invalid_amount, names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.card_groups import cohesion, from_largest
from tonnage.vendors.config import AscendChip, AscendSettings, AscendTemplate
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.selectors import one_of
from tonnage.vendors.spec import VendorSpec, allocated, by_chip_uuid, to_allocate

_MODE_KEY = "huawei.com/vnpu-mode"
_SOFT, _TEMPLATE = "hami-core", "template"
_SOFT_NODE_KEY = "hami-vnpu-core"
_TIME_KEY = "predicate-time"


class _Slice(msgspec.Struct, omit_defaults=True):
    uuid: str = msgspec.field(name="UUID")
    temp: str = ""
    memory: int = 0
    core: int = 0


class Ascend(Vendor):
    def __init__(self, chip: AscendChip, settings: AscendSettings) -> None:
        word = chip.common_word
        self._chip, self._settings = chip, settings
        self._networked = word.startswith("Ascend910")
        self._paired = word == "Ascend910C"  # two chips to a module
        self._slices_key = f"huawei.com/{word}"
        super().__init__(
            VendorSpec(
                name=word,
                container_runtime=container_runtimes.ASCEND,
                count_resource=chip.resource_name,
                memory_resource=chip.resource_memory_name,
                cores_resource=chip.resource_core_name,
                memory_factor=chip.memory_factor or 1,
                runtime_class=chip.runtime_class_name,
                register_key=f"hami.io/node-register-{word}",
                allocated_key=allocated(word),
                to_allocate_key=to_allocate(word),
                plugin_keys=(self._slices_key, _TIME_KEY),
                selector_keys=by_chip_uuid(word),
            )
        )

    def read_cards(self, node: Node) -> Sequence[Card]:
        said = node.metadata.annotations.get(_SOFT_NODE_KEY)
        mode = _SOFT if (self._settings.hami_vnpu_core if said is None else said == "true") else _TEMPLATE
        # The plugin registers AI cores, and soft mode, the only one that asks for cores, counts in percent.
        return [replace(card, cores=100, mode=mode) for card in super().read_cards(node)]

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        spec, chip, defaults = self.spec, self._chip, super().normalize(container, annotations)
        count = read_amount(container, spec.count_resource, MAX_CARDS)
        if not count:
            return defaults
        one_of(annotations, _MODE_KEY, (_SOFT, _TEMPLATE), strict=True)
        modules = self._paired and chip.super_pod
        if modules and count == 1:
            defaults.limits[spec.count_resource] = "2"
        elif modules and count % 2:
            raise invalid_amount(container, spec.count_resource, "1 or an even number")
        memory = read_amount(container, spec.memory_resource, MAX_MEMORY)
        if not names_resource(container, spec.memory_resource):
            memory = chip.memory_allocatable
        elif annotations.get(_MODE_KEY) != _SOFT:
            # A count of 2 may be a 1 that was admitted before.
            memory = self._rounded(container, memory, divisible=count <= (2 if modules else 1))
        if annotations.get(_MODE_KEY) != _SOFT and read_amount(container, spec.cores_resource, 100):
            raise Invalid(f"container {container.name}: {spec.cores_resource} needs {_MODE_KEY}: {_SOFT}")
        defaults.limits[spec.memory_resource] = str(memory)
        return defaults

    def _rounded(self, container: Container, memory: int, *, divisible: bool) -> int:
        chip = self._chip
        if memory > (most := max(chip.memory_capacity, chip.memory_allocatable)):
            raise invalid_amount(container, self.spec.memory_resource, f"at most the card's {most}")
        rounded = template.memory if (template := self._template(memory)) else chip.memory_allocatable
        if rounded != chip.memory_allocatable and not divisible:
            raise Invalid(f"container {container.name}: vNPU not supported for multiple devices")
        return rounded

    def _template(self, memory: int) -> AscendTemplate | None:
        enough = (template for template in self._chip.templates if template.memory >= memory)
        return min(enough, key=lambda template: template.memory, default=None)

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        if (ask := super().read_ask(position, role, container, annotations, running=running)) is None:
            return None
        if annotations.get(_MODE_KEY) == _SOFT:
            return replace(ask, tags=(_SOFT,))
        # The plugin hands out the whole template, even to a pod that the webhook never rounded up.
        template = self._template(ask.memory) if ask.memory else None
        whole = max(ask.memory, min(self._chip.memory_allocatable * self.spec.memory_factor, MAX_MEMORY))
        return replace(ask, memory=template.memory if template else ask.memory and whole)

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        return Reason.MODE if _SOFT in ask.tags and card.mode != _SOFT else super().smallest_slice(ask, card)

    def needs_linked_cards(self, ask: Ask) -> bool:
        return self._paired and ask.count > 1

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        if self.needs_linked_cards(ask):
            return (cards for group in groups for cards in _whole_modules(group, ask.count))
        return from_largest(groups, ask.count) if self._networked else ()

    def max_score(self, asks: Sequence[Ask]) -> float:
        return 10 * len(asks) if self._networked else 0

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        return 10 * cohesion(grants, context.cards) if self._networked else 0

    def encode(self, allocation: Allocation) -> dict[str, str]:
        slices = []
        for grant in allocation.grants:
            template = None if _SOFT in grant.tags else self._template(grant.memory)
            slices.append(_Slice(grant.card, template.name if template else "", grant.memory, grant.cores))
        return super().encode(allocation) | {
            self._slices_key: msgspec.json.encode(slices).decode(),
            _TIME_KEY: str(allocation.time_ns // 10**9),
        }


def _whole_modules(cards: Sequence[Card], count: int) -> Iterable[Sequence[Card]]:
    modules: dict[int, list[Card]] = {}
    for card in cards:
        modules.setdefault(card.index // 2, []).append(card)
    whole = [module for module in modules.values() if len(module) == 2 and count % 2 == 0]
    return ([card for pair in pairs for card in pair] for pairs in combinations(whole, (count + 1) // 2))
