"""Huawei Ascend cards."""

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
from tonnage.vendors.builtin.card_groups import cohesion, sets_from_largest_groups
from tonnage.vendors.config import AscendChip, AscendSettings, AscendTemplate
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.selectors import read_choice
from tonnage.vendors.spec import VendorSpec, chip_uuid_selector_keys, hami_allocated_key, hami_to_allocate_key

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
    """One Ascend chip, whose cards are divided into fixed templates or, in soft mode, by any amount.

    The 910 series has networked groups of cards, and the 910C has modules of two cards.
    """

    def __init__(self, chip: AscendChip, settings: AscendSettings) -> None:
        name = chip.common_word
        self._chip, self._settings = chip, settings
        self._networked = name.startswith("Ascend910")
        self._paired = name == "Ascend910C"  # two chips to a module
        self._slices_key = f"huawei.com/{name}"
        super().__init__(
            VendorSpec(
                name=name,
                container_runtime=container_runtimes.ASCEND,
                count_resource=chip.resource_name,
                memory_resource=chip.resource_memory_name,
                cores_resource=chip.resource_core_name,
                memory_factor=chip.memory_factor or 1,
                runtime_class=chip.runtime_class_name,
                register_key=f"hami.io/node-register-{name}",
                allocated_key=hami_allocated_key(name),
                to_allocate_key=hami_to_allocate_key(name),
                plugin_keys=(self._slices_key, _TIME_KEY),
                selector_keys=chip_uuid_selector_keys(name),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Round the memory up to a template or a whole card, and a SuperPod's single card up to a module.

        Only soft mode may ask for cores.
        """
        spec, chip, defaults = self.spec, self._chip, super().normalize(container, annotations)
        count = read_amount(container, spec.count_resource, MAX_CARDS)
        if not count:
            return defaults
        read_choice(annotations, _MODE_KEY, (_SOFT, _TEMPLATE), strict=True)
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
            memory = self._round_to_template(container, memory, divisible=count <= (2 if modules else 1))
        if annotations.get(_MODE_KEY) != _SOFT and read_amount(container, spec.cores_resource, 100):
            raise Invalid(f"container {container.name}: {spec.cores_resource} needs {_MODE_KEY}: {_SOFT}")
        defaults.limits[spec.memory_resource] = str(memory)
        return defaults

    def _round_to_template(self, container: Container, memory: int, *, divisible: bool) -> int:
        chip = self._chip
        if memory > (maximum := max(chip.memory_capacity, chip.memory_allocatable)):
            raise invalid_amount(container, self.spec.memory_resource, f"at most the card's {maximum}")
        rounded = (
            template.memory if (template := self._smallest_template(memory)) else chip.memory_allocatable
        )
        if rounded != chip.memory_allocatable and not divisible:
            raise Invalid(f"container {container.name}: vNPU not supported for multiple devices")
        return rounded

    def _smallest_template(self, memory: int) -> AscendTemplate | None:
        enough = (template for template in self._chip.templates if template.memory >= memory)
        return min(enough, key=lambda template: template.memory, default=None)

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return the ask, tagged if it is for soft mode, or else with its memory rounded up to a template."""
        if (ask := super().read_ask(position, role, container, annotations, running=running)) is None:
            return None
        if annotations.get(_MODE_KEY) == _SOFT:
            return replace(ask, tags=(_SOFT,))
        # The plugin hands out the whole template, even to a pod that the webhook never rounded up.
        template = self._smallest_template(ask.memory) if ask.memory else None
        whole = max(ask.memory, min(self._chip.memory_allocatable * self.spec.memory_factor, MAX_MEMORY))
        return replace(ask, memory=template.memory if template else ask.memory and whole)

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Refuse a card in template mode to an ask for soft mode."""
        return Reason.MODE if _SOFT in ask.tags and card.mode != _SOFT else super().smallest_slice(ask, card)

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Return sets of whole modules on a 910C, or else sets that span the fewest networks."""
        if self.needs_linked_cards(ask):
            return (cards for group in groups for cards in _whole_modules(group, ask.count))
        return sets_from_largest_groups(groups, ask.count) if self._networked else ()

    def needs_linked_cards(self, ask: Ask) -> bool:
        """Return whether the ask is for several cards of a 910C, which must be whole modules."""
        return self._paired and ask.count > 1

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Give up to 10 for each container, by how many of its cards are on one network."""
        return 10 * cohesion(grants, context.cards) if self._networked else 0

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return the score of a pod whose containers each have all their cards on one network."""
        return 10 * len(asks) if self._networked else 0

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the registered cards, in the mode that the node's annotation or else the settings give."""
        node_setting = node.metadata.annotations.get(_SOFT_NODE_KEY)
        mode = (
            _SOFT
            if (self._settings.hami_vnpu_core if node_setting is None else node_setting == "true")
            else _TEMPLATE
        )
        # The plugin registers AI cores, and soft mode, the only one that asks for cores, counts in percent.
        return [replace(card, cores=100, mode=mode) for card in super().read_cards(node)]

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the plugin's own JSON list of slices with their templates, and the time."""
        slices = []
        for grant in allocation.grants:
            template = None if _SOFT in grant.tags else self._smallest_template(grant.memory)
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
