"""The claim that a set of grants comes to, for the writer and for those who plan on a replica."""

from msgspec.structs import replace

from tonnage.accounts.accounts import Accounts
from tonnage.api.accounting import Reserve
from tonnage.model.charge import covering_loads, peak_loads
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Grant
from tonnage.model.host import NO_HOST_RESOURCES
from tonnage.model.scopes import Traits
from tonnage.vendors.quota_charges import QuotaCharges


def build_hold(
    accounts: Accounts, quota_charges: QuotaCharges, request: Reserve, grants: tuple[Grant, ...]
) -> Claim:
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
    return (
        priced(accounts, quota_charges, claim, demand.traits)
        if request.namespace in accounts.narrowed
        else claim
    )


def priced(accounts: Accounts, quota_charges: QuotaCharges, claim: Claim, traits: Traits) -> Claim:
    """With its share of each limit that counts only some cards or pods, as the limits and cards now are."""
    cards, headroom = accounts.cards(claim.node), accounts.headroom(claim.namespace, traits)
    if claim.state in (State.HELD, State.BINDING) and claim.grants:
        return replace(claim, quota=quota_charges.cost(claim.grants, cards, headroom))
    plain = {name: amount for name, amount in claim.quota.items() if name in quota_charges.resources}
    billed = quota_charges.billed_loads(claim.grants, cards, init_done=claim.shrunk)
    if claim.state is not State.MOVING:
        return replace(
            claim,
            quota=quota_charges.with_narrowed_accounts(
                plain, covering_loads(claim.cards, billed), cards, headroom
            ),
        )
    # It holds both sets of cards, but will use only one.
    old = quota_charges.with_narrowed_accounts(plain, billed, cards, headroom)
    new = quota_charges.with_narrowed_accounts(
        plain, quota_charges.billed_loads(claim.target, cards, init_done=claim.shrunk), cards, headroom
    )
    return replace(claim, quota={name: max(old.get(name, 0), new.get(name, 0)) for name in old | new})
