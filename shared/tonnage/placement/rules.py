"""The rules for whether one card can take one slice. Where several fail, the first is reported."""

from tonnage.model.devices import Card, Grant, Load, Selector
from tonnage.model.reasons import Reason


def unsuitable(card: Card, selector: Selector) -> Reason | None:
    """Return why a pod could not use a card even if the card were empty, or None."""
    if not card.healthy:
        return Reason.UNHEALTHY
    if card.cordoned:
        return Reason.CORDONED
    if not type_accepted(card, selector):
        return Reason.TYPE
    if card.id in selector.not_ids or (selector.ids and card.id not in selector.ids):
        return Reason.ID
    return None


def occupied(card: Card, load: Load, *, mutex: bool) -> Reason | None:
    """Return why a card takes no further slice of any size, or None. `mutex` demands an idle card."""
    if load.slots >= card.slots:
        return Reason.SLOTS
    return Reason.EXCLUSIVE if mutex and load.in_use else None


def too_small(card: Card, load: Load, grant: Grant, needs_free_cores: bool) -> Reason | None:
    """Return why `grant` does not fit on a card beside the card's `load`, or None."""
    if load.slots + grant.slots > card.slots:
        return Reason.SLOTS
    if load.memory + grant.memory > card.memory:
        return Reason.MEMORY
    if load.cores + grant.cores > card.cores:
        return Reason.CORES
    if grant.cores == card.cores == 100 and load.in_use:
        return Reason.EXCLUSIVE
    # Asking for 0 cores means "uncapped", which would take from pods that were promised all there is.
    if needs_free_cores and grant.cores == 0 and load.cores == card.cores != 0:
        return Reason.NO_CORES_LEFT
    return None


def type_accepted(card: Card, selector: Selector) -> bool:
    """Return whether a pod's selector accepts a card's model and mode."""
    if selector.mode and card.mode not in selector.mode:
        return False
    if selector.types and not any(wanted in card.type.upper() for wanted in selector.types):
        return False
    return not selector.not_types or not any(unwanted in card.type.upper() for unwanted in selector.not_types)
