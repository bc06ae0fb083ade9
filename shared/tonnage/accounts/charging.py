"""Turns grants into the claim that is charged for them, for the writer and for plans made on a replica."""

from typing import Protocol

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.model.charge import covering_loads, peak_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand, Grant
from tonnage.model.host import NO_HOST_RESOURCES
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


def build_hold(
    accounts: AccountsView, quota_charges: QuotaCharges, request: HoldRequest, grants: tuple[Grant, ...]
) -> Claim:
    """Return the claim that would hold these grants for a pod. The accounts are only read."""
    demand = request.demand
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
        gang=demand.gang.name if demand.gang else "",
    )
    if request.namespace in accounts.narrowed:
        return priced(accounts, quota_charges, claim, demand.traits)
    return claim


def priced(accounts: AccountsView, quota_charges: QuotaCharges, claim: Claim, traits: Traits) -> Claim:
    """Return a claim with its charge to each narrowed account, as the limits and the cards now are.

    A narrowed account belongs to a limit that counts only some card models or some pods.
    """
    cards, headroom = accounts.cards(claim.node), accounts.headroom(claim.namespace, traits)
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
