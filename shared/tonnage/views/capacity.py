"""Where the fleet's capacity is: granted, idle, free, stranded or closed, by model and by namespace.

Amounts are cards, and a part of a card is a part of its memory. Unlike the larger of memory and cores, which
queues charge, such parts add up to one card. The attribute names of the structs are the fields of `-o json`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from tonnage.api.feed import NodeAccount
from tonnage.model.claims import Claim
from tonnage.model.devices import Card, Load
from tonnage.model.host import HostResources
from tonnage.model.use import LatestUse, SliceUse
from tonnage.views.card_state import JudgedCard, judge_cards

# A node with less than this left of either is taken to have room for no further pod.
LEAST_FOR_A_POD = HostResources(cpu=1000, memory=1024)

# What the part of a card that is not granted counts as.
Rest = Literal["free", "stranded", "closed"]


class Capacity(Struct, rename="camel"):
    """The cards of one model, or of all. `granted`, `free`, `stranded` and `closed` add up to `cards`."""

    model: str
    cards: int = 0
    granted: float = 0  # to bound pods, and to pods on their way
    free: float = 0
    stranded: float = 0  # not granted, but its card has no cores or slot left, or its node no CPU or memory
    closed: float = 0  # not granted, and on a card that is not in service
    free_cards: int = 0  # of `free`: cards that no pod has any part of
    free_nodes: int = 0  # nodes whose cards are all such
    measured: float = 0  # of `granted`: the part whose use is known
    idle: float = 0  # of `measured`
    memory_used: float = 0  # by the measured part
    cores_measured: float = 0  # of `measured`: the part whose use of cores is known too
    cores_used: float = 0  # by that part: 1 is one card that computes all the time


class NamespaceSum(Struct, rename="camel"):
    """What one namespace holds, and what it uses. The fields mean the same as in `Capacity`."""

    namespace: str
    pods: int = 0
    granted: float = 0
    measured: float = 0
    idle: float = 0
    memory_used: float = 0
    cores_measured: float = 0
    cores_used: float = 0


class CapacityReport(Struct, frozen=True):
    """The capacity of one node, or of many."""

    total: Capacity
    models: list[Capacity]
    namespaces: list[NamespaceSum]


_Sum = TypeVar("_Sum", Capacity, NamespaceSum)


def node_capacity(
    node: NodeAccount,
    claims: Sequence[Claim],
    use: LatestUse,
    counts: Callable[[JudgedCard], bool] = lambda _: True,
) -> CapacityReport:
    """Return the capacity of those of a node's cards that `counts`, given all the claims on the node.

    It depends on nothing else, so a caller may keep it until the node, its claims or its use change.
    """
    everything = list(judge_cards(node))
    cards = {each.id: each for each in everything if each.state != "missing" and counts(each)}
    models = {each.model: Capacity(each.model) for each in cards.values()}
    has_room = has_room_for_a_pod(node, claims)
    for each in cards.values():
        _count_card(models[each.model], each, has_room=has_room)
    namespaces: dict[str, NamespaceSum] = {}
    for claim in claims:
        if held := [cards[id_] for id_ in claim.cards if id_ in cards]:
            sums = namespaces.setdefault(claim.namespace, NamespaceSum(claim.namespace))
            sums.pods += 1
            for each in held:
                share = share_of(each.card, claim.cards[each.id])
                sums.granted += share
                if slices := slices_in_use(claim, each.id, use):
                    _count_use(sums, each.card, share, slices)
                    _count_use(models[each.model], each.card, share, slices)
    total = _sum(Capacity(""), models.values())
    if cards and has_room and all(map(_is_empty, everything)):
        for capacity in (total, *models.values()):
            capacity.free_nodes = 1
    return CapacityReport(total, list(models.values()), list(namespaces.values()))


def capacity_report(nodes: Iterable[CapacityReport], namespace: str = "") -> CapacityReport:
    """Add up the capacities of nodes. With a `namespace`, the report names no other."""
    totals = []
    models, namespaces = defaultdict[str, list[Capacity]](list), defaultdict[str, list[NamespaceSum]](list)
    for node in nodes:
        totals.append(node.total)
        for capacity in node.models:
            models[capacity.model].append(capacity)
        for sums in node.namespaces:
            if namespace in ("", sums.namespace):
                namespaces[sums.namespace].append(sums)
    return CapacityReport(
        _sum(Capacity(""), totals),
        [_sum(Capacity(model), models[model]) for model in sorted(models)],
        [_sum(NamespaceSum(name), namespaces[name]) for name in sorted(namespaces)],
    )


def share_of(card: Card, load: Load) -> float:
    """Return a load as a part of its card's memory or, if the vendor counts none, of its cores or slots."""
    if card.memory:
        return min(load.memory / card.memory, 1)
    by_cores = load.cores / card.cores if card.cores else 0
    return min(max(by_cores, load.in_use / max(card.slots, 1)), 1)


def slices_in_use(claim: Claim, card: str, use: LatestUse) -> list[SliceUse]:
    """Return what a pod's containers use of one card, or nothing if that is not measured."""
    return [each for each in use.of_pod(claim.node, claim.uid) if each.card == card]


def host_left(node: NodeAccount, claims: Sequence[Claim]) -> HostResources | None:
    """Return the CPU and memory that no pod has requested of a node, or None if they are unknown."""
    hosts = [claim.host for claim in claims]
    requested = HostResources(sum([each.cpu for each in hosts]), sum([each.memory for each in hosts]))
    return node.spare and node.spare - requested


def has_room_for_a_pod(node: NodeAccount, claims: Sequence[Claim]) -> bool:
    """Return whether a node has the CPU and memory for a further pod, as far as is known."""
    left = host_left(node, claims)
    return left is None or (left.cpu >= LEAST_FOR_A_POD.cpu and left.memory >= LEAST_FOR_A_POD.memory)


def rest_of(each: JudgedCard, *, has_room: bool) -> Rest:
    """Return what the part of a card that is not granted counts as, given whether its node has room."""
    if each.state != "ok":
        return "closed"
    return "stranded" if each.full or not has_room else "free"


def _is_empty(each: JudgedCard) -> bool:
    return each.state == "ok" and not each.full and not each.load.in_use and not each.load.memory


def _count_card(capacity: Capacity, each: JudgedCard, *, has_room: bool) -> None:
    granted = share_of(each.card, each.load)
    capacity.cards += 1
    capacity.granted += granted
    if (rest := rest_of(each, has_room=has_room)) == "closed":
        capacity.closed += 1 - granted
    elif rest == "stranded":
        capacity.stranded += 1 - granted
    else:
        capacity.free += 1 - granted
        capacity.free_cards += _is_empty(each)


def _count_use(sums: Capacity | NamespaceSum, card: Card, share: float, slices: Sequence[SliceUse]) -> None:
    sums.measured += share
    sums.idle += share * all(each.idle_seconds for each in slices)
    # A container can write the file that its figures come from, so they are cut to what a card has.
    sums.memory_used += min(sum(each.memory for each in slices) / card.memory, 1) if card.memory else 0
    sums.cores_measured += share * any(each.cores is not None for each in slices)
    sums.cores_used += min(sum(each.cores or 0 for each in slices) / 100, 1)


def _sum(zero: _Sum, parts: Iterable[_Sum]) -> _Sum:
    """Return `zero` with each of its amounts replaced by the sum over the parts."""
    name, *amounts = zip(astuple(zero), *map(astuple, parts), strict=True)
    return type(zero)(name[0], *(round(sum(column), 6) for column in amounts))
