"""The console's first screen: the fleet's capacity, by model and by namespace, and its closed cards.

This is the answer of the view's `overview`. Its amounts are those of `tonnage top`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from operator import attrgetter

from msgspec import Struct

from tonnage.model.devices import Card
from tonnage.model.message import Message
from tonnage.model.steps import Steps
from tonnage.vendors.registry import Vendors
from tonnage.views.audience import Audience
from tonnage.views.capacity import Capacity, CapacityReport, NamespaceSum, capacity_report
from tonnage.views.card_state import CardState
from tonnage.views.search import gang_name
from tonnage.views.survey import HeldSlice, Survey, batches, is_shown

MAX_HOLDERS = 12
_NODES_NAMED = 3
_REPORTS_A_STEP = 500


class Held(Struct):
    """The cards that go by one name, such as a gang's. The amounts mean the same as in `Capacity`."""

    name: str
    pods: int = 0
    granted: float = 0
    measured: float = 0
    idle: float = 0

    def add(self, held: HeldSlice) -> None:
        """Count one more slice."""
        self.granted += held.share
        self.measured += held.share * held.is_measured
        self.idle += held.share * (held.kind == "idle")


class ModelRow(Struct, frozen=True, rename="camel"):
    """The cards of one model, or of all."""

    capacity: Capacity
    own: float  # granted to the namespace in question, or to all
    own_idle: float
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
    workloads: list[Held]  # within one namespace: its gangs and other pods that hold most
    omitted: int  # further namespaces, or workloads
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
        reports += [node.capacity for node in nodes]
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
    capacity, workloads = totals.capacity, list[Held]()
    if audience.namespace:
        own, workloads = yield from _held_in_namespace(survey, audience)
    else:
        own = {
            each.model: Held(each.model, 0, each.granted, each.measured, each.idle)
            for each in capacity.models
        }
    models = []
    for each in capacity.models:
        held, card = own.get(each.model, Held("")), totals.largest_cards[each.model]
        models.append(ModelRow(each, held.granted, held.idle, card.vendor, card.memory))
    total = ModelRow(capacity.total, sum(each.own for each in models), sum(each.own_idle for each in models))
    namespaces = [each for each in capacity.namespaces if is_shown(each, audience)]
    return Overview(
        audience.namespace,
        len(survey),
        total,
        models,
        nlargest(MAX_HOLDERS, namespaces, key=attrgetter("granted")),
        nlargest(MAX_HOLDERS, workloads, key=attrgetter("granted")),
        max(len(workloads or namespaces) - MAX_HOLDERS, 0),
        totals.closed,
        _request_keys(models, vendors),
    )


def _held_in_namespace(survey: Survey, audience: Audience) -> Steps[tuple[dict[str, Held], list[Held]]]:
    """Return what the audience's namespace holds of each model, and what each of its gangs and pods holds."""
    by_model, by_workload, seen = dict[str, Held](), dict[str, Held](), set[str]()
    for nodes in batches(list(survey.values())):
        holding = [node for node in nodes if node.shown_claims(audience)]
        for card in (card for node in holding for card in node.cards if card.judged.state != "missing"):
            for each in (each for each in card.slices if is_shown(each.claim, audience)):
                claim, model = each.claim, card.judged.model
                name = gang_name(claim) or f"{claim.namespace}/{claim.name}"
                by_model.setdefault(model, Held(model)).add(each)
                by_workload.setdefault(name, Held(name)).add(each)
                by_workload[name].pods += claim.uid not in seen
                seen.add(claim.uid)
        yield
    return by_model, [by_workload[name] for name in sorted(by_workload)]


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
