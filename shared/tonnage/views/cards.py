"""What `tonnage top` shows: the ledger by card, and added up by model.

The attribute names of the structs are the fields of `-o json`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from tonnage.api.feed import NodeAccount, Page
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, NO_PLUGIN, Card, Load
from tonnage.model.message import Message

CardState = Literal[
    "ok", "cordoned", "node-cordoned", "node-not-ready", "no-plugin", "unhealthy", "overbooked", "missing"
]
UNBOUND = (State.HELD, State.BINDING)

_NO_CARD = Card("", "", -1, 0, 0, 0, "(no longer listed)", 0, "", healthy=False, cordoned=False)


@dataclass(frozen=True)
class CardFilter:
    """Which cards to report. An empty field matches every card."""

    node: str = ""  # a shell pattern
    model: str = ""
    namespace: str = ""


class Gauge(Struct, frozen=True):
    """How much of one resource is in use, out of how much."""

    used: int  # by bound pods
    held: int  # for pods on their way
    total: int

    @property
    def taken(self) -> int:
        """The amount that is either used or held."""
        return self.used + self.held


class PodOnCard(Struct, frozen=True):
    """One pod's share of one card."""

    namespace: str
    name: str
    state: State
    memory: int
    cores: int
    deleted: bool  # by force, and its containers may still be running
    kept: bool  # all that it has of this card are slots kept for finished init containers


class CardUsage(Struct, frozen=True):
    """One card: its state, how full it is, and which pods have a share."""

    node: str
    index: int
    id: str
    vendor: str
    model: str
    state: CardState
    full: bool
    memory: Gauge
    cores: Gauge
    slots: Gauge
    kept: int  # further slots, which the kubelet keeps for init containers that have finished
    pods: list[PodOnCard]


class CardTotal(Struct, frozen=True, rename="camel"):
    """The sum over the cards of one model, or over all cards if `model` is empty."""

    model: str
    nodes: int
    cards: int
    idle: int
    full: int
    closed: int  # not `ok`
    failed: int  # those of the closed that are unhealthy or missing
    pods: int
    memory: Gauge
    cores: Gauge
    slots: Gauge
    most_free_memory: int  # on a card that is neither full nor closed


class CardReport(Message, frozen=True):
    """The whole result of `tonnage top`."""

    total: CardTotal
    models: list[CardTotal]
    cards: list[CardUsage]


def card_report(ledger: Page, card_filter: CardFilter) -> CardReport:
    """Return the usage of the cards that match the filter, from a snapshot of the ledger."""
    claims: defaultdict[tuple[str, str], list[Claim]] = defaultdict(list)
    for claim in sorted(ledger.claims, key=lambda claim: (claim.namespace, claim.name)):
        for card_id in claim.cards:
            claims[claim.node, card_id].append(claim)
    cards = [
        card
        for node in ledger.nodes
        if fnmatchcase(node.name, card_filter.node or "*")
        for card in _cards_of_node(node, claims, card_filter.namespace)
        if card_filter.model.casefold() in card.model.casefold() and (card.pods or not card_filter.namespace)
    ]
    models: defaultdict[str, list[CardUsage]] = defaultdict(list)
    for card in cards:
        models[card.model].append(card)
    return CardReport(_total("", cards), [_total(model, models[model]) for model in sorted(models)], cards)


def main_gauge(usage: CardUsage | CardTotal) -> Gauge:
    """Return the gauge that best shows how full a card or a model is.

    That is memory. For a vendor that counts no memory, it is the fuller of slots and cores.
    """
    if usage.memory.total:
        return usage.memory
    return max(usage.slots, usage.cores, key=lambda gauge: gauge.taken / max(gauge.total, 1))


def _cards_of_node(
    node: NodeAccount, claims: dict[tuple[str, str], list[Claim]], namespace: str
) -> Iterator[CardUsage]:
    """Yield the usage of each card that the node lists, and of any unlisted card that pods still hold."""
    listed = {card.id: card for card in node.inventory.cards} if node.inventory else {}
    cordoned, out_of_slots = (
        bool(node.inventory and node.inventory.unschedulable),
        _vendors_out_of_slots(node),
    )
    for id_ in (*listed, *sorted(node.used.keys() - listed.keys())):
        card, load, card_claims = (
            listed.get(id_, _NO_CARD),
            node.used.get(id_, NO_LOAD),
            claims.get((node.name, id_), []),
        )
        held = sum((claim.cards[id_] for claim in card_claims if claim.state in UNBOUND), NO_LOAD)
        yield CardUsage(
            node.name,
            card.index,
            id_,
            card.vendor,
            card.type or card.vendor,
            _state(card, load, node_cordoned=cordoned),
            _is_full(card, load) or card.vendor in out_of_slots,
            Gauge(load.memory - held.memory, held.memory, card.memory),
            Gauge(load.cores - held.cores, held.cores, card.cores),
            Gauge(load.in_use - held.in_use, held.in_use, card.slots),
            max(load.idle, 0),
            [
                _pod_on_card(claim, claim.cards[id_])
                for claim in card_claims
                if namespace in ("", claim.namespace)
            ],
        )


def _pod_on_card(claim: Claim, load: Load) -> PodOnCard:
    kept = load.idle > 0 and not load.in_use
    return PodOnCard(claim.namespace, claim.name, claim.state, load.memory, load.cores, claim.deleted, kept)


def _state(card: Card, load: Load, *, node_cordoned: bool) -> CardState:
    """Return the card's state. Where several apply, return the one that most needs attention."""
    if card is _NO_CARD:
        return "missing"
    if load.exceeds(card):
        return "overbooked"
    if card.failed:
        return "unhealthy"
    if card.closed:
        return "no-plugin" if card.closed == NO_PLUGIN else "node-not-ready"
    return "cordoned" if card.cordoned else "node-cordoned" if node_cordoned else "ok"


def _is_full(card: Card, load: Load) -> bool:
    sizes = (card.memory, load.memory), (card.cores, load.cores), (card.slots, load.slots)
    return any(0 < total <= taken for total, taken in sizes)


def _vendors_out_of_slots(node: NodeAccount) -> set[str]:
    """Return the vendors whose slots the kubelet has all handed out, though the cards may have more."""
    if node.inventory is None:
        return set()
    taken = Counter[str]()
    for card in node.inventory.cards:
        taken[card.vendor] += node.used.get(card.id, NO_LOAD).slots
    return {vendor for vendor, slots in node.inventory.allocatable.items() if 0 < slots <= taken[vendor]}


def _total(model: str, cards: Sequence[CardUsage]) -> CardTotal:
    ok = [card for card in cards if card.state == "ok"]
    available = [card for card in ok if not card.full]
    return CardTotal(
        model,
        nodes=len({card.node for card in cards}),
        cards=len(cards),
        idle=sum(not card.slots.taken for card in available),
        full=len(ok) - len(available),
        closed=len(cards) - len(ok),
        failed=sum(card.state in ("unhealthy", "missing") for card in cards),
        pods=len({(pod.namespace, pod.name, pod.deleted) for card in cards for pod in card.pods}),
        memory=_sum([card.memory for card in cards]),
        cores=_sum([card.cores for card in cards]),
        slots=_sum([card.slots for card in cards]),
        most_free_memory=max((card.memory.total - card.memory.taken for card in available), default=0),
    )


def _sum(gauges: Sequence[Gauge]) -> Gauge:
    return Gauge(sum(g.used for g in gauges), sum(g.held for g in gauges), sum(g.total for g in gauges))
