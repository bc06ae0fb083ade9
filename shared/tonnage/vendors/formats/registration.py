"""The registration: the node annotation in which a device plugin lists its cards.

HAMi's plugins write it as JSON or, in the older ones, as comma-separated fields.
"""

from collections.abc import Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from tonnage.model import patterns
from tonnage.model.devices import MAX_CARDS, MAX_ID_LENGTH, Card, Profile, Unit
from tonnage.model.errors import Invalid, quoted

T = TypeVar("T")

Amount = Annotated[int, Meta(ge=0, lt=2**31)]
CardId = Annotated[str, patterns.CARD_ID, Meta(max_length=MAX_ID_LENGTH)]
Text = Annotated[str, Meta(max_length=128)]
CONFIRMS_LOCKS = "confirmsLocks"
_COMMA_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


class Place(msgspec.Struct, frozen=True):
    """Where a MIG instance lies on its card: its first unit, and how many units it covers."""

    start: Unit = 0
    size: Unit = 0


class _MigProfile(msgspec.Struct):
    name: Text
    memory: Amount = msgspec.field(default=0, name="memoryMB")
    core: Amount = 0
    slices: Amount = msgspec.field(default=0, name="sliceCount")
    placements: Annotated[list[Place], Meta(max_length=16)] | None = None


class _CustomInfo(msgspec.Struct):
    network: Amount | None = msgspec.field(default=None, name="NetworkID")
    board: Text | Amount = msgspec.field(default="", name="AIC")
    strategy: Text = msgspec.field(default="", name="DeviceStrategy")

    @property
    def group(self) -> str:
        if self.network is not None:
            return str(self.network)
        return str(self.board) if self.strategy == "die" else ""


class _Entry(msgspec.Struct):
    """One card of a registration. The plugin omits zero and false."""

    id: CardId
    index: Amount = 0
    count: Amount = 0
    devmem: Amount = 0
    devcore: Amount = 0
    type: Text = ""
    numa: Annotated[int, Meta(ge=-1, lt=2**31)] = 0
    mode: Text = ""
    health: bool = False
    custominfo: _CustomInfo | None = None
    profiles: Annotated[list[_MigProfile], Meta(max_length=16)] | None = msgspec.field(
        default=None, name="migProfiles"
    )


class _Publisher(msgspec.Struct):
    """What an entry says of the plugin that wrote it."""

    confirms_locks: bool = msgspec.field(default=False, name=CONFIRMS_LOCKS)


def confirms_locks(text: str) -> bool:
    """Return whether the plugin that wrote this registration confirms each node lock, as our agent does.

    The plugin says so inside the registration, so that any plugin which takes its place withdraws the
    promise.
    """
    if CONFIRMS_LOCKS not in text:
        return False
    try:
        return any(entry.confirms_locks for entry in from_json(text, list[_Publisher]))
    except Invalid:
        return False


def from_json(text: str, kind: type[T]) -> T:
    """Decode an annotation's JSON as `kind`. Raises `Invalid` if it does not fit."""
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Invalid(patterns.describe_decode_error(error)) from error


def parse_registration(text: str, vendor: str) -> tuple[Card, ...]:
    """Return a registration's cards in index order. Raises `Invalid` if it is in neither form."""
    text = text.strip()
    if text.startswith("["):
        entries = from_json(text, list[_Entry])
    else:
        try:
            entries = msgspec.convert(_split_comma_form(text), list[_Entry], strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(patterns.describe_decode_error(error)) from error
    return in_index_order([_card(entry, vendor) for entry in entries])


def in_index_order(cards: Sequence[Card]) -> tuple[Card, ...]:
    """Return the cards sorted by index. Raises `Invalid` for too many, or for one that is listed twice.

    A plugin's own order changes from one scan to the next.
    """
    if len(cards) > MAX_CARDS:
        raise Invalid(f"it lists {len(cards)} cards, and a node may have {MAX_CARDS} at most")
    if len({card.id for card in cards}) < len(cards):
        raise Invalid("it lists a card twice")
    return tuple(sorted(cards, key=lambda card: (card.index, card.id)))


def _card(entry: _Entry, vendor: str) -> Card:
    profiles = (
        Profile(
            p.name,
            p.memory,
            p.core,
            p.slices,
            places=tuple((a.start, a.size) for a in p.placements if a.size),
        )
        for p in entry.profiles or ()
        if p.placements
    )
    return Card(
        id=entry.id,
        vendor=vendor,
        index=entry.index,
        slots=entry.count,
        memory=entry.devmem,
        cores=entry.devcore,
        type=entry.type,
        numa=entry.numa,
        mode=entry.mode or "hami-core",
        healthy=entry.health,
        cordoned=False,
        group=entry.custominfo.group if entry.custominfo else "",
        profiles=tuple(sorted(profiles, key=lambda profile: (profile.memory, profile.slices))),
    )


def _split_comma_form(text: str) -> list[dict[str, str]]:
    entries = []
    for item in filter(None, text.split(":")):
        values = item.split(",")
        if len(values) not in (7, 9):
            raise Invalid(f"{quoted(item)} is neither JSON nor 7 or 9 comma-separated fields")
        entries.append(dict(zip(_COMMA_FIELDS, values, strict=False)))
    return entries
