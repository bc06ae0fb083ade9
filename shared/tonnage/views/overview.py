"""The console's first screen: the fleet's capacity, by model and by namespace, and its closed cards.

This is the answer of the view's `overview`. Its amounts are those of `tonnage top`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec import Struct

from tonnage.model.devices import Card
from tonnage.model.message import Message
from tonnage.model.steps import Steps
from tonnage.vendors.registry import Vendors
from tonnage.views.audience import Audience
from tonnage.views.capacity import Capacity, CapacityReport, NamespaceSum, capacity_report
from tonnage.views.card_state import CardState
from tonnage.views.survey import Survey, batches, is_shown

MAX_NAMESPACES = 12
_NODES_NAMED = 3
_REPORTS_A_STEP = 10


class Held(Struct):
    """The cards that the namespace in question holds, or that all hold."""

    granted: float = 0
    idle: float = 0


class ModelRow(Struct, frozen=True):
    """The cards of one model, or of all."""

    capacity: Capacity
    own: Held
    vendor: str = ""
    memory: int = 0  # of its largest card


class ClosedCards(Struct, frozen=True, rename="camel"):
    """The cards that are in one state other than `ok`."""

    state: CardState
    cards: int
    node_count: int
    nodes: list[str]  # the first few


class RequestKeys(Struct, frozen=True, rename="camel"):
    """The resources and annotations by which a pod asks for a vendor's cards. Any may be empty."""

    name: str
    count: str
    memory: str
    memory_factor: int  # MiB for each unit of `memory`
    cores: str
    types: str
    not_types: str


class Overview(Message, frozen=True):
    """The whole answer."""

    namespace: str
    nodes: int
    total: ModelRow
    models: list[ModelRow]
    namespaces: list[NamespaceSum]  # those that hold most
    omitted: int  # further namespaces
    closed: list[ClosedCards]
    vendors: list[RequestKeys]  # of the fleet's cards, the commonest first


@dataclass(frozen=True)
class FleetTotals:
    """The part of the overview that is the same for every audience. It names every namespace."""

    capacity: CapacityReport
    largest_cards: dict[str, Card]  # by model
    closed: list[ClosedCards]


def fleet_totals(survey: Survey) -> Steps[FleetTotals]:
    """Add up the surveyed nodes."""
    reports, largest, closed = [], dict[str, Card](), defaultdict[CardState, Counter[str]](Counter)
    for nodes in batches(list(survey.values())):
        reports.append(capacity_report([node.capacity for node in nodes]))
        for node in nodes:
            for each in node.judged:
                if (known := largest.get(each.model)) is None or each.card.memory > known.memory:
                    largest[each.model] = each.card
                if each.state != "ok":
                    closed[each.state][node.account.name] += 1
        yield
    whole = capacity_report([])
    for batch in batches(reports, _REPORTS_A_STEP):
        whole = capacity_report([whole, *batch])
        yield
    by_state = [
        ClosedCards(state, nodes.total(), len(nodes), list(nodes)[:_NODES_NAMED])
        for state, nodes in closed.items()
    ]
    return FleetTotals(whole, largest, by_state)


def overview(survey: Survey, totals: FleetTotals, vendors: Vendors, audience: Audience) -> Steps[Overview]:
    """Return the overview for an audience, given the survey's totals."""
    capacity = totals.capacity
    if audience.namespace:
        own = yield from _held_by_model(survey, audience)
    else:
        own = {each.model: Held(each.granted, each.idle) for each in capacity.models}
    models = [
        ModelRow(each, own.get(each.model, Held()), card.vendor, card.memory)
        for each in capacity.models
        for card in [totals.largest_cards[each.model]]
    ]
    all_own = Held(sum(each.granted for each in own.values()), sum(each.idle for each in own.values()))
    namespaces = [
        each
        for each in capacity.namespaces
        if audience.namespace in ("", each.namespace) and audience.may_see(each.namespace)
    ]
    namespaces.sort(key=lambda each: -each.granted)
    return Overview(
        audience.namespace,
        len(survey),
        ModelRow(capacity.total, all_own),
        models,
        namespaces[:MAX_NAMESPACES],
        len(namespaces[MAX_NAMESPACES:]),
        totals.closed,
        _request_keys(models, vendors),
    )


def _held_by_model(survey: Survey, audience: Audience) -> Steps[dict[str, Held]]:
    own = defaultdict[str, Held](Held)
    for nodes in batches(list(survey.values())):
        for node in nodes:
            if not any(each.namespace == audience.namespace for each in node.capacity.namespaces):
                continue
            for card in node.cards:
                for each in card.slices:
                    if is_shown(each.claim, audience) and card.judged.state != "missing":
                        own[card.judged.model].granted += each.share
                        own[card.judged.model].idle += each.share * (each.kind == "idle")
        yield
    return own


def _request_keys(models: Iterable[ModelRow], vendors: Vendors) -> list[RequestKeys]:
    cards = Counter[str]()
    for model in models:
        cards[model.vendor] += model.capacity.cards
    return [
        RequestKeys(
            spec.name,
            spec.count_resource,
            spec.memory_resource,
            spec.memory_factor,
            spec.cores_resource,
            spec.selector_keys.types,
            spec.selector_keys.not_types,
        )
        for spec in (vendors[name].spec for name, _ in cards.most_common() if name in vendors)
    ]
