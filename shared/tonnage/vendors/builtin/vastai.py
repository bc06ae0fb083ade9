"""Vastai cards, which may be registered as the dies of their boards."""

from collections.abc import Iterable, Sequence

from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.card_groups import cohesion, from_largest
from tonnage.vendors.config import VastaiSettings
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.spec import VendorSpec, allocated, by_gpuuuid, to_allocate


class Vastai(Vendor):
    def __init__(self, settings: VastaiSettings) -> None:
        super().__init__(
            VendorSpec(
                name="Vastai",
                container_runtime=container_runtimes.VASTAI,
                count_resource=settings.resource_count_name,
                counts_memory=False,
                register_key="hami.io/node-va-register",
                allocated_key=allocated("Vastai"),
                to_allocate_key=to_allocate("Vastai"),
                selector_keys=by_gpuuuid("vastaitech.com"),
            )
        )

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        board = (die for die in context.cards if card.group and die.group == card.group)
        if "mutex" in context.policy.gpu and any(context.load(die).in_use for die in board):
            return Reason.EXCLUSIVE
        return self.smallest_slice(ask, card)

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        return from_largest(groups, ask.count)

    def max_score(self, asks: Sequence[Ask]) -> float:
        return len(asks)

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        return cohesion(grants, context.cards)
