"""Turns grants into the claim that is charged for them, for the writer and for plans made on a replica."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.model.charge import covering_loads, peak_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Demand, Grant, Load
from tonnage.model.gang import Owners
from tonnage.model.host import NO_HOST_RESOURCES
from tonnage.model.queue import NOT_PREEMPTIBLE, fractions_of, out_of_service, queue_label
from tonnage.model.scopes import Traits
from tonnage.vendors.quota_charges import QuotaCharges


class HoldRequest(Protocol):
    """A pod that wants cards on one node. The message `Reserve` is one."""

    @property
    def uid(self) -> str:
        """The pod's UID."""

    @property
    def namespace(self) -> str:
        """The pod's namespace."""

    @property
    def name(self) -> str:
        """The pod's name."""

    @property
    def node(self) -> str:
        """The node whose cards the pod is to hold."""

    @property
    def demand(self) -> Demand:
        """What the pod asks for."""


@dataclass(frozen=True, slots=True)
class Seat:
    """A pod's place in a plan: the hold that it would have, with its node and cards, and what it asks for."""

    claim: Claim
    demand: Demand


def build_hold(
    accounts: AccountsView,
    quota_charges: QuotaCharges,
    request: HoldRequest,
    grants: tuple[Grant, ...],
    owners: Owners | None = None,
) -> Claim:
    """Return the claim that would hold these grants for a pod. The accounts are only read.

    `owners` identify a member's gang. By default that is the gang which it joins, or else its owner's own.
    """
    demand, gang = request.demand, request.demand.gang
    if gang and owners is None:
        joined = accounts.joined(request.namespace, gang)
        owners = joined.owners if joined else (gang.owner,)
    claim = Claim(
        request.uid,
        request.namespace,
        request.name,
        request.node,
        State.HELD,
        grants,
        peak_loads(grants),
        quota_charges.cost(grants, accounts.cards(request.node)),
        host=demand.host or NO_HOST_RESOURCES,
        gang=gang.name if gang else "",
        gang_size=gang.size if gang else 0,
        owners=owners or (),
    )
    return priced(accounts, quota_charges, claim, demand.traits) if needs_price(accounts, claim) else claim


def needs_price(accounts: AccountsView, claim: Claim) -> bool:
    """Return whether a claim counts under anything but its namespace's plain accounts."""
    return claim.namespace in accounts.narrowed or accounts.queues.tree is not None


def priced(accounts: AccountsView, quota_charges: QuotaCharges, claim: Claim, traits: Traits) -> Claim:
    """Return a claim with its charge to its queue and to each narrowed account, as limits and cards now are.

    A narrowed account belongs to a limit that counts only some card models or some pods.
    """
    cards, headroom = accounts.cards(claim.node), accounts.quota_headroom(claim.namespace, traits)
    if accounts.queues.tree is not None:
        fractions = _fractions(accounts, claim, quota_charges.slices(claim.quota))
        preemptible = NOT_PREEMPTIBLE not in traits
        claim = replace(claim, queue=queue_label(traits), fractions=fractions, preemptible=preemptible)
    if not headroom and claim.quota.keys() <= quota_charges.resources.keys():
        return claim
    if claim.state in (State.HELD, State.BINDING) and claim.grants:
        return replace(claim, quota=quota_charges.cost(claim.grants, cards, headroom))
    plain = {name: amount for name, amount in claim.quota.items() if name in quota_charges.resources}
    billed = quota_charges.billed_loads(claim.grants, cards, init_done=claim.shrunk)
    if claim.state is not State.MOVING:
        loads = covering_loads(claim.cards, billed)
        return replace(claim, quota=quota_charges.with_narrowed_accounts(plain, loads, cards, headroom))
    # A moving pod holds both sets of cards, but will use only one, so it pays for the dearer.
    billed_after = quota_charges.billed_loads(claim.target, cards, init_done=claim.shrunk)
    old = quota_charges.with_narrowed_accounts(plain, billed, cards, headroom)
    new = quota_charges.with_narrowed_accounts(plain, billed_after, cards, headroom)
    return replace(claim, quota={name: max(old.get(name, 0), new.get(name, 0)) for name in old | new})


def _fractions(accounts: AccountsView, claim: Claim, slices: int) -> dict[str, int]:
    node, cards = accounts.nodes.get(claim.node), accounts.cards(claim.node)
    fractions = fractions_of(claim.cards, cards, slices)
    closed = {
        id_: load
        for id_, load in claim.cards.items()
        if node and id_ in cards and not node.is_in_service(cards[id_])
    }
    for key, amount in fractions_of(closed, cards, slices).items() if closed else ():
        fractions[out_of_service(key)] = amount
    return fractions


def less_victims(holds: Sequence[Claim], victims: Sequence[Claim]) -> list[Claim]:
    """Return the holds, each charged only for the cards and quota that the victims do not hold.

    The holds use up the victims' room in order, so none of it counts twice. Holds and victims together then
    come to the larger of the two on each card and in each account. Only `cards` and `quota` are changed.
    """
    room: dict[tuple[str, str], Load] = {}  # by node and card
    quota_room: defaultdict[str, Counter[str]] = defaultdict(Counter)  # by namespace
    for victim in victims:
        for card, load in victim.cards.items():
            room[victim.node, card] = room.get((victim.node, card), NO_LOAD) + load
        quota_room[victim.namespace].update(victim.quota)
    charged = []
    for hold in holds:
        cards, quota, quota_left = {}, {}, quota_room[hold.namespace]
        for card, load in hold.cards.items():
            left = room.get((hold.node, card), NO_LOAD)
            both = load | left
            room[hold.node, card] = both - load
            if both != left:
                cards[card] = both - left
        for account, amount in hold.quota.items():
            covered = min(amount, quota_left[account])
            quota[account] = amount - covered
            quota_left[account] -= covered
        charged.append(replace(hold, cards=cards, quota=quota))
    return charged
