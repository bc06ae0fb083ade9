"""What `tonnage top` shows: the ledger by card, and added up by model.

The attribute names of the structs are the fields of `-o json`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec import Struct

from tonnage.api.feed import Page
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD
from tonnage.model.message import Message
from tonnage.model.use import LatestUse, SliceUse
from tonnage.views.capacity import CapacityReport, capacity_report, node_capacity, slices_in_use
from tonnage.views.card_state import CardState, JudgedCard, judge_cards

UNBOUND = (State.HELD, State.BINDING)


@dataclass(frozen=True)
class CardFilter:
    """Which cards to report. An empty field matches every card."""

    node: str = ""  # a shell pattern
    model: str = ""
    namespace: str = ""

    def has_model_of(self, card: JudgedCard) -> bool:
        """Return whether a card's model matches."""
        return self.model.casefold() in card.model.casefold()


class Gauge(Struct, frozen=True):
    """How much of one resource is in use, out of how much."""

    used: int  # by bound pods
    held: int  # for pods on their way
    total: int

    @property
    def taken(self) -> int:
        """The amount that is either used or held."""
        return self.used + self.held


class Use(Struct, frozen=True, rename="camel"):
    """What is really used of one card, by those of its pods that are measured."""

    memory: int
    cores: float | None  # None if only memory is measured
    idle_seconds: int  # 0 unless all are idle


class PodOnCard(Struct, frozen=True):
    """One pod's share of one card."""

    namespace: str
    name: str
    state: State
    memory: int
    cores: int
    deleted: bool  # by force, and its containers may still be running
    kept: bool  # all that it has of this card are slots kept for finished init containers
    use: Use | None = None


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
    use: Use | None = None


class CardTotal(Struct, frozen=True, rename="camel"):
    """The sum over the cards of one model, or over all cards if `model` is empty."""

    model: str
    nodes: int
    cards: int
    idle: int  # in service, and with no slice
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
    # Of all the cards of the chosen nodes and models, whichever namespace is chosen.
    capacity: CapacityReport
    namespace: str  # the one that is chosen, if any


def card_report(ledger: Page, card_filter: CardFilter, use: LatestUse | None = None) -> CardReport:
    """Return the cards that match the filter, from a snapshot of the ledger. Without `use`, none is measured.

    With a namespace in the filter, the report names no other, and so may be shown to that tenant.
    """
    use, namespace = use or LatestUse(), card_filter.namespace
    claims: defaultdict[str, list[Claim]] = defaultdict(list)  # by node
    for claim in sorted(ledger.claims, key=lambda claim: (claim.namespace, claim.name)):
        claims[claim.node].append(claim)
    nodes = [node for node in ledger.nodes if fnmatchcase(node.name, card_filter.node or "*")]
    cards = []
    for node in nodes:
        for judged in filter(card_filter.has_model_of, judge_cards(node)):
            on_card = [claim for claim in claims[node.name] if judged.id in claim.cards]
            if not namespace or any(claim.namespace == namespace for claim in on_card):
                cards.append(_card_usage(node.name, judged, on_card, use, namespace))
    models: defaultdict[str, list[CardUsage]] = defaultdict(list)
    for card in cards:
        models[card.model].append(card)
    capacities = (node_capacity(node, claims[node.name], use, card_filter.has_model_of) for node in nodes)
    return CardReport(
        _total("", cards),
        [_total(model, models[model]) for model in sorted(models)],
        cards,
        capacity_report(capacities, namespace),
        namespace,
    )


def main_gauge(usage: CardUsage | CardTotal) -> Gauge:
    """Return the gauge that best shows how full a card or a model is.

    That is memory. For a vendor that counts no memory, it is the fuller of slots and cores.
    """
    if usage.memory.total:
        return usage.memory
    return max(usage.slots, usage.cores, key=lambda gauge: gauge.taken / max(gauge.total, 1))


def _card_usage(
    node: str, judged: JudgedCard, claims: Sequence[Claim], use: LatestUse, namespace: str
) -> CardUsage:
    """Return one card's row, given the claims that have a part of it. It names only `namespace`'s pods."""
    id_, card, load = judged.id, judged.card, judged.load
    held = sum((claim.cards[id_] for claim in claims if claim.state in UNBOUND), NO_LOAD)
    pods = [_pod_on_card(claim, id_, use) for claim in claims]
    return CardUsage(
        node,
        card.index,
        id_,
        card.vendor,
        judged.model,
        judged.state,
        judged.full,
        Gauge(load.memory - held.memory, held.memory, card.memory),
        Gauge(load.cores - held.cores, held.cores, card.cores),
        Gauge(load.in_use - held.in_use, held.in_use, card.slots),
        max(load.idle, 0),
        [pod for pod in pods if namespace in ("", pod.namespace)],
        _together([pod.use for pod in pods if pod.use]),
    )


def _pod_on_card(claim: Claim, card: str, use: LatestUse) -> PodOnCard:
    load = claim.cards[card]
    kept = load.idle > 0 and not load.in_use
    measured = _together(slices_in_use(claim, card, use))
    return PodOnCard(
        claim.namespace, claim.name, claim.state, load.memory, load.cores, claim.deleted, kept, measured
    )


def _together(parts: Sequence[Use] | Sequence[SliceUse]) -> Use | None:
    if not parts:
        return None
    cores = [part.cores for part in parts if part.cores is not None]
    return Use(
        sum(part.memory for part in parts),
        round(min(sum(cores), 100), 1) if cores else None,
        min(part.idle_seconds for part in parts),
    )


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
