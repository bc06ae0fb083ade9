"""Counts afresh from Kubernetes objects, and says where that differs from the ledger or passes a limit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.card_failures import failed_cards_of
from tonnage.accounts.changes import ClaimChange
from tonnage.api.feed import Page
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.deleted_pod import annotation_key, read_deleted_pods
from tonnage.ledger.bound_pods import AllocationProblem, Remedy
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Reprice, Seen, WatchedObject
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Card, Inventory, Load
from tonnage.model.message import Message
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.vendors.registry import Vendors

_NAMED = 20
_LONG_SECONDS = 600


class Drift(Struct, frozen=True):
    kind: Literal["pod", "node", "limits", "card-total", "quota-total"]
    name: str
    ledger: str
    recount: str
    uid: str = ""


class Problem(Struct, frozen=True):
    kind: Literal[
        "overbooked",
        "unlisted-card",
        "failed-card",
        "over-quota",
        "quota",
        "deleted-pod",
        "allocation",
        "registration",
    ]
    name: str
    message: str
    pods: list[str] = []  # the first few


class AuditReport(Message, frozen=True):
    installed: bool  # whether there was a ledger to compare with
    settings: str
    nodes: int
    cards: int
    pods: int
    in_flight: int  # claims that are held, binding or moving, and so cannot be compared
    drift: list[Drift]
    problems: list[Problem]


@dataclass(frozen=True)
class Recount:
    accounts: Accounts
    problems: list[Problem]


def recount(
    vendors: Vendors, nodes: Sequence[Node], pods: Sequence[Pod], quotas: Sequence[ResourceQuota]
) -> Recount:
    ledger, problems = Ledger(vendors, DevicePluginAdapter(vendors), settle_after=0), list[Problem]()
    # With the quotas known first, each pod is priced once.
    items: list[WatchedObject] = [*nodes, *quotas, *pods]
    for item in items:
        for event in ledger.apply(Seen(item), 0).events:
            if event.event == "pod.invalid":
                fault = _fault_of(ledger.allocation_problems[str(event.uid)])
                problems.append(Problem("allocation", f"{event.namespace}/{event.pod}", fault))
            elif event.event == "node.invalid":
                problems.append(Problem("registration", str(event.node), event.message))
    while ledger.repricing:
        ledger.apply(Reprice(), 0)
    for namespace, some in sorted(ledger.quotas.items()):
        for name, stored in sorted(some.items()):
            problems += [Problem("quota", f"{namespace}/{name}", each) for each in stored.problems]
    accounts = ledger.accounts
    # A pod whose cards are unknown is charged to every card, which proves nothing against any of them.
    with accounts.what_if(
        accounts.without([uid for uid, claim in accounts.claims.items() if claim.withheld])
    ):
        return Recount(
            accounts,
            [
                *_overbooked(accounts),
                *_failed(accounts),
                *_over_quota(accounts),
                *_long_deleted(nodes),
                *problems,
            ],
        )


def _fault_of(problem: AllocationProblem) -> str:
    """Return what is wrong with an allocation, without what a ledger does about it: none may be running."""
    return (
        "its allocation states less than it asks for"
        if problem.remedy is Remedy.CHARGE_BOTH
        else problem.fault
    )


def find_drift(ledger: Page, counted: Accounts) -> set[Drift]:
    """At one look. Some are only the time between reading the one and the other."""
    found = set(_pods({claim.uid: claim for claim in ledger.claims}, counted.claims))
    inventories = {node.name: node.inventory for node in ledger.nodes}
    for name in inventories.keys() | counted.nodes.keys():
        if (ours := inventories.get(name)) != (theirs := counted.nodes.get(name)):
            found.add(Drift("node", name, _cards(ours, theirs), _cards(theirs, ours)))
    limits = {quota.namespace: quota.limits for quota in ledger.quotas}
    for name in limits.keys() | counted.limits.keys():
        sides = [
            {key: limit.amount for key, limit in side.get(name, {}).items()}
            for side in (limits, counted.limits)
        ]
        if sides[0] != sides[1]:
            found.add(Drift("limits", name, _amounts(sides[0]), _amounts(sides[1])))
    return found | set(_totals(ledger))


def _pods(ours: Mapping[str, Claim], theirs: Mapping[str, Claim]) -> Iterator[Drift]:
    for uid in ours.keys() | theirs.keys():
        own, other = ours.get(uid), theirs.get(uid)
        # Kubernetes knows nothing of a hold, or of the second set of cards in a move.
        if own is not None and own.state is not State.BOUND and (other is None or own.state is State.MOVING):
            continue
        if _charge(own) != _charge(other) and (either := own or other):
            yield Drift("pod", f"{either.namespace}/{either.name}", _claim(own), _claim(other), uid)


def _totals(ledger: Page) -> Iterator[Drift]:
    """The totals that the ledger grants by, against the sum of its own claims. Both are of one instant."""
    summed = Accounts()
    for claim in ledger.claims:
        summed.apply(ClaimChange(claim.uid, claim))
    loads = {node.name: node.used for node in ledger.nodes}
    for node in loads.keys() | summed.loads.keys():
        ours, theirs = loads.get(node, {}), summed.loads.get(node, {})
        for card in ours.keys() | theirs.keys():
            if (own := ours.get(card, NO_LOAD)) != (other := theirs.get(card, NO_LOAD)):
                yield Drift("card-total", f"{node}/{card}", _load(own), _load(other))
    used = {quota.namespace: quota.used for quota in ledger.quotas}
    for name in used.keys() | summed.used.keys():
        if used.get(name, {}) != summed.used.get(name, {}):
            yield Drift(
                "quota-total", name, _amounts(used.get(name, {})), _amounts(summed.used.get(name, {}))
            )


def _overbooked(accounts: Accounts) -> Iterator[Problem]:
    tenants: dict[tuple[str, str], list[str]] = {}
    for claim in accounts.claims.values():
        for id_ in claim.cards:
            tenants.setdefault((claim.node, id_), []).append(f"{claim.namespace}/{claim.name}")
    for (node, id_), pods in sorted(tenants.items()):
        cards = accounts.nodes[node].cards if node in accounts.nodes else ()
        load, named = accounts.loads[node].get(id_, NO_LOAD), sorted(pods)[:_NAMED]
        if (card := next((card for card in cards if card.id == id_), None)) is None:
            message = f"pods hold {_load(load)} of a card that the node does not list"
            yield Problem("unlisted-card", f"{node}/{id_}", message, named)
        elif load.exceeds(card):
            yield Problem("overbooked", f"{node}/{id_}", _excess(load, card), named)


def _failed(accounts: Accounts) -> Iterator[Problem]:
    tenants: dict[tuple[str, str], list[str]] = {}
    for claim in accounts.claims.values():
        for id_ in failed_cards_of(claim, accounts):
            tenants.setdefault((claim.node, id_), []).append(f"{claim.namespace}/{claim.name}")
    for node, inventory in sorted(accounts.nodes.items()):
        for card in (card for card in inventory.cards if card.failed):
            pods = sorted(tenants.get((node, card.id), ()))[:_NAMED]
            yield Problem("failed-card", f"{node}/{card.id}", "its plugin reports it as unhealthy", pods)


def _long_deleted(nodes: Sequence[Node]) -> Iterator[Problem]:
    """A tenant chooses the grace period, and may have made it a year."""
    for node in nodes:
        for uid, record in sorted(read_deleted_pods(node.metadata.annotations).items()):
            if record is not None and record.seconds > _LONG_SECONDS:
                message = (
                    f"it was deleted by force, and may stay charged for {record.seconds} s more. If it has "
                    f"stopped, remove the annotation {annotation_key(uid)} from node {node.metadata.name}"
                )
                yield Problem("deleted-pod", f"{record.namespace}/{record.name}", message)


def _excess(load: Load, card: Card) -> str:
    amounts = (
        (load.memory, card.memory, "MiB"),
        (load.cores, card.cores, "cores"),
        (load.slots, card.slots, "slots"),
    )
    over = [f"{held} of {whole} {unit}" for held, whole, unit in amounts if held > whole]
    return f"pods hold {', '.join(over) or 'the same part of it twice'}"


def _over_quota(accounts: Accounts) -> Iterator[Problem]:
    for namespace in sorted(accounts.limits):
        for room in accounts.headroom(namespace):
            if room.free < 0:
                limit = room.limit
                message = (
                    f"pods hold {limit.amount - room.free}, and quota {limit.source} allows {limit.amount}"
                )
                yield Problem("over-quota", f"{namespace}/{room.resource}", message)


def _charge(claim: Claim | None) -> object:
    return claim and (claim.state, claim.node, claim.namespace, claim.cards, claim.quota)


def _claim(claim: Claim | None) -> str:
    if claim is None:
        return "nothing"
    cards = "; ".join(f"{id_} {_load(load)}" for id_, load in sorted(claim.cards.items()))
    return f"{claim.state} on {claim.node}: {cards or 'no cards'}; costing {_amounts(claim.quota)}"


def _load(load: Load) -> str:
    marks = "".join(f", {list(each)}" for each in (load.units, load.tags) if each)
    return f"{load.memory} MiB, {load.cores} cores, {load.slots} slot{'s' * (load.slots != 1)}{marks}"


def _amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(amounts.items())) or "nothing"


def _cards(own: Inventory | None, other: Inventory | None) -> str:
    """What `own` has that the other does not."""
    if own is None:
        return "no cards"
    if other is None:
        return f"{len(own.cards)} cards"
    odd = [card for card in own.cards if card not in other.cards]
    return f"{len(own.cards)} cards, with {msgspec.json.encode(odd[0] if odd else own.links).decode()[:400]}"
