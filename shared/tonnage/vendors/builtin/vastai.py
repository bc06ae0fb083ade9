"""Vastai cards."""

from collections.abc import Iterable, Sequence

from tonnage.model.devices import Ask, Card, Grant, Load
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin.card_groups import cohesion, sets_from_largest_groups
from tonnage.vendors.config import VastaiSettings
from tonnage.vendors.hooks import FitContext
from tonnage.vendors.spec import VendorSpec, gpuuuid_selector_keys, hami_allocated_key, hami_to_allocate_key


class Vastai(Vendor):
    """Vastai cards. The plugin may register each die as a card, with its board as its group."""

    def __init__(self, settings: VastaiSettings) -> None:
        super().__init__(
            VendorSpec(
                name="Vastai",
                container_runtime=container_runtimes.VASTAI,
                count_resource=settings.resource_count_name,
                counts_memory=False,
                register_key="hami.io/node-va-register",
                allocated_key=hami_allocated_key("Vastai"),
                to_allocate_key=hami_to_allocate_key("Vastai"),
                selector_keys=gpuuuid_selector_keys("vastaitech.com"),
            )
        )

    # Sizing

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Under the `mutex` policy, refuse a die if any die of its board is in use."""
        board = (die for die in context.cards if card.group and die.group == card.group)
        if "mutex" in context.policy.gpu and any(context.load(die).in_use for die in board):
            return Reason.EXCLUSIVE
        return self.smallest_slice(ask, card)

    # Selection

    def preferred_card_sets(
        self, ask: Ask, groups: Sequence[Sequence[Card]], context: FitContext
    ) -> Iterable[Sequence[Card]]:
        """Return the sets of dies that span the fewest boards."""
        return sets_from_largest_groups(groups, ask.count)

    def score(self, grants: Sequence[Grant], context: FitContext) -> float:
        """Give up to 1 for each container, by how many of its dies are on one board."""
        return cohesion(grants, context.cards)

    def max_score(self, asks: Sequence[Ask]) -> float:
        """Return the score of a pod whose containers each have all their dies on one board."""
        return len(asks)
