"""What `tonnage audit` finds: where a fresh count from Kubernetes differs from the ledger, or passes a limit.

The attribute names of the structs are the fields of `-o json`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from tonnage.accounts.accounts import Accounts, AccountsView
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

_PODS_NAMED = 20
_LONG_SECONDS = 600


class Drift(Struct, frozen=True):
    """One thing on which the ledger and the recount disagree, with each side's view as text."""

    kind: Literal["pod", "node", "limits", "card-total", "quota-total"]
    name: str
    ledger: str
    recount: str
    uid: str = ""


class Problem(Struct, frozen=True):
    """Something wrong in the cluster itself, whatever the ledger says, such as an overbooked card."""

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
    """The whole result of `tonnage audit`."""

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
    """The accounts that Kubernetes' objects add up to, and the problems that were found in those objects."""

    accounts: Accounts
    problems: list[Problem]


def recount(
    vendors: Vendors, nodes: Sequence[Node], pods: Sequence[Pod], quotas: Sequence[ResourceQuota]
) -> Recount:
    """Count what the pods hold by showing the objects to a new ledger, and list the problems that appear."""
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
    for namespace, quotas_by_name in sorted(ledger.quotas.items()):
        for name, stored in sorted(quotas_by_name.items()):
            problems += [Problem("quota", f"{namespace}/{name}", message) for message in stored.problems]
    accounts = ledger.accounts
    # A pod whose cards are unknown is charged to every card, which proves nothing against any of them.
    known = accounts.what_if(without=[uid for uid, claim in accounts.claims.items() if claim.withheld])
    return Recount(
        accounts,
        [
            *_overbooked_cards(known),
            *_failed_cards(known),
            *_over_quota(known),
            *_long_deleted_pods(nodes),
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
    """Return where a snapshot of the ledger differs from a recount.

    Some of the differences may come only from the time between reading the one and the other.
    """
    drift = set(_pod_drift({claim.uid: claim for claim in ledger.claims}, counted.claims))
    inventories = {node.name: node.inventory for node in ledger.nodes}
    for name in inventories.keys() | counted.nodes.keys():
        if (in_ledger := inventories.get(name)) != (in_recount := counted.nodes.get(name)):
            drift.add(
                Drift(
                    "node",
                    name,
                    _describe_differing_cards(in_ledger, in_recount),
                    _describe_differing_cards(in_recount, in_ledger),
                )
            )
    limits = {quota.namespace: quota.limits for quota in ledger.quotas}
    for name in limits.keys() | counted.limits.keys():
        sides = [
            {key: limit.amount for key, limit in side.get(name, {}).items()}
            for side in (limits, counted.limits)
        ]
        if sides[0] != sides[1]:
            drift.add(Drift("limits", name, _describe_amounts(sides[0]), _describe_amounts(sides[1])))
    return drift | set(_total_drift(ledger))


def _pod_drift(ledger_claims: Mapping[str, Claim], recounted_claims: Mapping[str, Claim]) -> Iterator[Drift]:
    for uid in ledger_claims.keys() | recounted_claims.keys():
        claim, recounted = ledger_claims.get(uid), recounted_claims.get(uid)
        # Kubernetes knows nothing of a hold, or of the second set of cards in a move.
        if (
            claim is not None
            and claim.state is not State.BOUND
            and (recounted is None or claim.state is State.MOVING)
        ):
            continue
        if _charge(claim) != _charge(recounted) and (either := claim or recounted):
            yield Drift(
                "pod",
                f"{either.namespace}/{either.name}",
                _describe_claim(claim),
                _describe_claim(recounted),
                uid,
            )


def _total_drift(ledger: Page) -> Iterator[Drift]:
    """Yield where the totals that the ledger grants by differ from the sum of its own claims.

    Both come from one snapshot, so timing cannot explain a difference.
    """
    summed = Accounts()
    for claim in ledger.claims:
        summed.apply(ClaimChange(claim.uid, claim))
    loads = {node.name: node.used for node in ledger.nodes}
    for node in loads.keys() | summed.loads.keys():
        in_ledger, in_claims = loads.get(node, {}), summed.loads.get(node, {})
        for card in in_ledger.keys() | in_claims.keys():
            if (load := in_ledger.get(card, NO_LOAD)) != (summed_load := in_claims.get(card, NO_LOAD)):
                yield Drift("card-total", f"{node}/{card}", _describe_load(load), _describe_load(summed_load))
    used = {quota.namespace: quota.used for quota in ledger.quotas}
    for name in used.keys() | summed.used.keys():
        if used.get(name, {}) != summed.used.get(name, {}):
            yield Drift(
                "quota-total",
                name,
                _describe_amounts(used.get(name, {})),
                _describe_amounts(summed.used.get(name, {})),
            )


def _overbooked_cards(accounts: AccountsView) -> Iterator[Problem]:
    tenants: dict[tuple[str, str], list[str]] = {}
    for claim in accounts.claims.values():
        for id_ in claim.cards:
            tenants.setdefault((claim.node, id_), []).append(f"{claim.namespace}/{claim.name}")
    for (node, id_), pods in sorted(tenants.items()):
        cards = accounts.nodes[node].cards if node in accounts.nodes else ()
        load, named = accounts.loads[node].get(id_, NO_LOAD), sorted(pods)[:_PODS_NAMED]
        if (card := next((card for card in cards if card.id == id_), None)) is None:
            message = f"pods hold {_describe_load(load)} of a card that the node does not list"
            yield Problem("unlisted-card", f"{node}/{id_}", message, named)
        elif load.exceeds(card):
            yield Problem("overbooked", f"{node}/{id_}", _describe_excess(load, card), named)


def _failed_cards(accounts: AccountsView) -> Iterator[Problem]:
    tenants: dict[tuple[str, str], list[str]] = {}
    for claim in accounts.claims.values():
        for id_ in failed_cards_of(claim, accounts):
            tenants.setdefault((claim.node, id_), []).append(f"{claim.namespace}/{claim.name}")
    for node, inventory in sorted(accounts.nodes.items()):
        for card in (card for card in inventory.cards if card.failed):
            pods = sorted(tenants.get((node, card.id), ()))[:_PODS_NAMED]
            yield Problem("failed-card", f"{node}/{card.id}", "its plugin reports it as unhealthy", pods)


def _long_deleted_pods(nodes: Sequence[Node]) -> Iterator[Problem]:
    """Yield the pods deleted by force that may stay charged for long.

    A tenant chooses the grace period, and may have made it a year.
    """
    for node in nodes:
        for uid, record in sorted(read_deleted_pods(node.metadata.annotations).items()):
            if record is not None and record.seconds > _LONG_SECONDS:
                message = (
                    f"it was deleted by force, and may stay charged for {record.seconds} s more. If it has "
                    f"stopped, remove the annotation {annotation_key(uid)} from node {node.metadata.name}"
                )
                yield Problem("deleted-pod", f"{record.namespace}/{record.name}", message)


def _describe_excess(load: Load, card: Card) -> str:
    amounts = (
        (load.memory, card.memory, "MiB"),
        (load.cores, card.cores, "cores"),
        (load.slots, card.slots, "slots"),
    )
    over = [f"{held} of {whole} {unit}" for held, whole, unit in amounts if held > whole]
    return f"pods hold {', '.join(over) or 'the same part of it twice'}"


def _over_quota(accounts: AccountsView) -> Iterator[Problem]:
    for namespace in sorted(accounts.limits):
        for headroom in accounts.quota_headroom(namespace):
            if headroom.free < 0:
                limit = headroom.limit
                held = limit.amount - headroom.free
                message = f"pods hold {held}, and quota {limit.source} allows {limit.amount}"
                yield Problem("over-quota", f"{namespace}/{headroom.resource}", message)


def _charge(claim: Claim | None) -> object:
    return claim and (claim.state, claim.node, claim.namespace, claim.cards, claim.quota)


def _describe_claim(claim: Claim | None) -> str:
    if claim is None:
        return "nothing"
    cards = "; ".join(f"{id_} {_describe_load(load)}" for id_, load in sorted(claim.cards.items()))
    return f"{claim.state} on {claim.node}: {cards or 'no cards'}; costing {_describe_amounts(claim.quota)}"


def _describe_load(load: Load) -> str:
    marks = "".join(f", {list(items)}" for items in (load.units, load.tags) if items)
    return f"{load.memory} MiB, {load.cores} cores, {load.slots} slot{'s' * (load.slots != 1)}{marks}"


def _describe_amounts(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(amounts.items())) or "nothing"


def _describe_differing_cards(inventory: Inventory | None, other: Inventory | None) -> str:
    """Return the number of cards in `inventory`, and its first card or links that `other` lacks."""
    if inventory is None:
        return "no cards"
    if other is None:
        return f"{len(inventory.cards)} cards"
    differing = [card for card in inventory.cards if card not in other.cards]
    example = msgspec.json.encode(differing[0] if differing else inventory.links).decode()
    return f"{len(inventory.cards)} cards, with {example[:400]}"
