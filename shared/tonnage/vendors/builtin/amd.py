"""AMD cards."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tonnage.model.devices import Ask, Card, Grant
from tonnage.model.objects import Container, Node
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import invalid_amount, names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import AmdSettings
from tonnage.vendors.hooks import Annotations, ContainerDefaults
from tonnage.vendors.spec import SelectorKeys, VendorSpec, hami_allocated_key, hami_to_allocate_key


class Amd(Vendor):
    """AMD cards, whose plugin counts cores in compute units, while pods and quotas use percent."""

    def __init__(self, settings: AmdSettings) -> None:
        super().__init__(
            VendorSpec(
                name="AMD",
                container_runtime=container_runtimes.AMD,
                count_resource=settings.resource_count_name,
                memory_resource=settings.resource_memory_name,
                cores_resource=settings.resource_core_name,
                rounds_up=True,
                default_cores=100,
                register_key="hami.io/node-amd-register",
                allocated_key=hami_allocated_key("amd"),
                to_allocate_key=hami_to_allocate_key("amd"),
                selector_keys=SelectorKeys(
                    types="amd.com/use-gputype",
                    not_types="amd.com/nouse-gputype",
                    ids=("amd.com/use-gpu-uuid",),
                    not_ids=("amd.com/nouse-gpu-uuid",),
                ),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Deny an explicit 0 cores, as well as what the default denies."""
        cores = self.spec.cores_resource
        if names_resource(container, cores) and not read_amount(container, cores, 100):
            raise invalid_amount(container, cores, "a whole number from 1 to 100")
        return super().normalize(container, annotations)

    # Sizing

    def smallest_slice(self, ask: Ask, card: Card) -> Grant | Reason:
        """Return a slice of at least one compute unit."""
        if not card.compute_units:
            return Reason.CORES
        return ask.grant(card.id, ask.memory_on(card), max(ask.cores, _percent(1, card)))

    # Annotations

    def read_cards(self, node: Node) -> Sequence[Card]:
        """Return the registered cards with 100 cores each, and the registered cores as compute units."""
        return [replace(card, cores=100, compute_units=card.cores) for card in super().read_cards(node)]

    def as_listed(self, grant: Grant, card: Card) -> Grant:
        """Return the grant with the card's model as its type, and its cores in compute units."""
        units = max(1, card.compute_units * grant.cores // 100)
        return replace(grant, vendor=re.sub("[,:;]", " ", card.type), cores=units)

    def decode(self, annotations: Annotations, asks: Sequence[Ask], cards: Mapping[str, Card]) -> list[Grant]:
        """Return the grants with their cores back in percent, and never fewer than were asked for."""
        asked = {ask.container: ask.cores for ask in asks}
        listed = super().decode(annotations, [replace(ask, cores=0) for ask in asks], cards)
        return [
            replace(grant, cores=max(asked[grant.container], _percent(grant.cores, cards.get(grant.card))))
            for grant in listed
        ]


def _percent(units: int, card: Card | None) -> int:
    """Return compute units in percent of the card, rounded up, or 0 if its size is unknown."""
    return -(-units * 100 // card.compute_units) if card and card.compute_units else 0
