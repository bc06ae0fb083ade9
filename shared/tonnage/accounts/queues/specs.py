"""Reads one Queue's spec into amounts, and finds the mistakes that it has by itself."""

from dataclasses import dataclass, field, replace
from math import floor, isfinite

from tonnage.model.errors import Invalid, quoted
from tonnage.model.quantity import parse_quantity
from tonnage.model.queue import CARD, MAX_ENTRIES, CardsEntry, Queue
from tonnage.model.scopes import read_models

_MOST_CARDS = 1_000_000
_LONGEST_NAME = 100


@dataclass(frozen=True, slots=True)
class Entry:
    """An item of a queue's `cards`, in billionths of a card."""

    models: tuple[str, ...]  # empty for every model that no other entry names
    guarantee: int | None
    reserved: int
    limit: int | None

    @property
    def name(self) -> str:
        """The models as messages give them."""
        return "|".join(self.models)[:_LONGEST_NAME]


@dataclass
class Spec:
    """What a Queue states. A mistake is read in the way that takes least from other queues."""

    queue: Queue
    entries: list[Entry] = field(default_factory=list)
    max_per_pod: int | None = None
    weight: float = 1
    mistakes: list[str] = field(default_factory=list)


def read_spec(queue: Queue) -> Spec:
    """Return a Queue's amounts, with its mistakes."""
    spec, written = Spec(queue), queue.spec
    spec.max_per_pod = _amount(written.max_cards_per_pod, "maxCardsPerPod", spec.mistakes)
    if isfinite(written.weight) and written.weight >= 0:
        spec.weight = written.weight
    else:
        spec.mistakes.append(f"weight must be 0 or more, not {written.weight}")
    if written.parent and written.parent == queue.metadata.name:
        spec.mistakes.append("it is its own parent")
    if len(written.cards) > MAX_ENTRIES:
        spec.mistakes.append(f"cards may have {MAX_ENTRIES} entries at most")
    for position, each in enumerate(written.cards[:MAX_ENTRIES]):
        entry = _entry(each, f"cards[{position}]", spec.mistakes)
        if any(entry.models == earlier.models for earlier in spec.entries):
            spec.mistakes.append(f"cards has two entries for {entry.name or 'every other model'}")
        elif each.model.strip() and not entry.models:
            spec.mistakes.append(f"cards[{position}].model names no model; write one, such as H100")
        else:
            spec.entries.append(entry)
    return spec


def _entry(written: CardsEntry, where: str, mistakes: list[str]) -> Entry:
    entry = Entry(
        read_models(written.model),
        _amount(written.guarantee, f"{where}.guarantee", mistakes),
        _amount(written.reserved, f"{where}.reserved", mistakes) or 0,
        _amount(written.limit, f"{where}.limit", mistakes),
    )
    if entry.limit is not None and (entry.guarantee or 0) > entry.limit:
        mistakes.append(f"{where}.guarantee is more than its limit")
        entry = replace(entry, guarantee=entry.limit)
    if entry.reserved > (entry.guarantee or 0):
        mistakes.append(f"{where}.reserved is more than its guarantee, of which it is a part")
        entry = replace(entry, reserved=entry.guarantee or 0)
    return entry


def _amount(written: object, where: str, mistakes: list[str]) -> int | None:
    """Return a number of cards in billionths, None if none is given, or 0 if it is not a number of cards."""
    if written is None:
        return None
    try:
        if 0 <= (cards := parse_quantity(str(written).strip())) <= _MOST_CARDS:
            return floor(cards * CARD)
    except Invalid:
        pass
    mistakes.append(f"{where} must be a number of cards from 0 to {_MOST_CARDS}, not {quoted(str(written))}")
    return 0
