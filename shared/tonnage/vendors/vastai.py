"""Vastai cards, which may be registered as the dies of their boards."""

from collections.abc import Iterable, Sequence

from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import VastaiSettings
from tonnage.vendors.grouping import cohesion, from_largest
from tonnage.vendors.hooks import Scene
from tonnage.vendors.spec import VendorSpec, allocated, by_gpuuuid, to_allocate


class Vastai(Vendor):
    def __init__(self, settings: VastaiSettings) -> None:
        super().__init__(
            VendorSpec(
                word="Vastai",
                container_runtime=container_runtimes.VASTAI,
                count_resource=settings.resource_count_name,
                counts_memory=False,
                register_key="hami.io/node-va-register",
                allocated_key=allocated("Vastai"),
                to_allocate_key=to_allocate("Vastai"),
                selector_keys=by_gpuuuid("vastaitech.com"),
            )
        )

    def claim(self, ask: Ask, card: Card, load: Load, scene: Scene) -> Grant | Reason:
        board = (die for die in scene.cards if card.group and die.group == card.group)
        if "mutex" in scene.policy.gpu and any(scene.load(die).in_use for die in board):
            return Reason.EXCLUSIVE
        return self.size(ask, card)

    def select(self, ask: Ask, groups: Sequence[Sequence[Card]], scene: Scene) -> Iterable[Sequence[Card]]:
        return from_largest(groups, ask.count)

    def top_score(self, asks: Sequence[Ask]) -> float:
        return len(asks)

    def score(self, grants: Sequence[Grant], scene: Scene) -> float:
        return cohesion(grants, scene.cards)
