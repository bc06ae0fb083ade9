"""The checks behind every grant: whether a pod may be given a hold at all, and whether its cards fit.

The scheduler only proposes a node, from a replica that may be behind. The writer chooses the cards itself,
from its own accounts. Single pods, gangs, earmarks and moves all go through these functions.
"""

from collections.abc import Collection

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Refused, Reply, Reserve
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_LOAD, Demand
from tonnage.model.quota import shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.scopes import Traits
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants, beyond_kubelet, fit
from tonnage.placement.search import NodeUsage
from tonnage.vendors.quota_charges import update_largest_cards

_FEW_LIMITS = 3

_MESSAGES = {
    Refused.NO_HOLD: "the pod holds no cards on that node",
    Refused.STALE: "the pod has changed since that version",
    Refused.UNSETTLED: "the outcome of an earlier Binding of this pod is not yet known",
    Refused.BOUND: "the pod is already bound",
    Refused.GONE: "the pod has ended or was deleted",
    Refused.CANCELLED: "that attempt was already undone",
    Refused.INCOMPLETE: "its gang has not begun, and not every member holds its cards",
}
BEING_REPRICED = "the namespace's pods are being counted under a changed quota"
OUTSIDE_DOMAIN = "its gang has begun in another domain"


def refuse(refused: Refused, claim: Claim | None) -> Reply:
    """Return the reply for a refusal whose code says it all."""
    return Reply(refused, _MESSAGES[refused], claim)


def refuse_hold(state: WriterState, request: Reserve) -> Reply | None:
    """Return the refusal for a pod that can be given no hold now, wherever it would fit; otherwise None."""
    old = state.accounts.claims.get(request.uid)
    if refused := why_not_pending(state, request.uid, old):
        return refuse(refused, old)
    if _has_binding_in_flight(old):
        return refuse(Refused.UNSETTLED, old)
    if request.attempt in state.cancelled_attempts:
        return refuse(Refused.CANCELLED, old)
    if request.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, BEING_REPRICED, old)
    for ask in request.demand.asks:
        if ask.vendor in state.blocked_vendors:
            pod = state.pods[next(iter(state.blocked_vendors[ask.vendor]))]
            why = f"pending {ask.vendor} pods, such as {pod.namespace}/{pod.name}, are being settled"
            return Reply(Refused.UNSETTLED, f"{why} after a takeover", old)
    return None


def why_not_pending(state: WriterState, uid: str, claim: Claim | None) -> Refused | None:
    """Return why the pod does not count as waiting for a node: it is gone, bound, or in doubt."""
    if uid in state.gone:
        return Refused.GONE
    if _is_on_node(claim):
        return Refused.BOUND
    return Refused.UNSETTLED if uid in state.doubts else None


def _is_on_node(claim: Claim | None) -> bool:
    """Return whether the claim's pod has its cards, so that no late request may replace the claim."""
    return claim is not None and claim.state in (State.BOUND, State.MOVING)


def _has_binding_in_flight(claim: Claim | None) -> bool:
    """Return whether a Binding may still give the pod the claim's cards, so that no hold may replace them."""
    return claim is not None and claim.state is State.BINDING


def choose_cards(state: WriterState, request: Reserve, victims: Collection[str] = ()) -> Grants | Refusal:
    """Return the cards for a request on its node, supposing that `victims` have ended."""
    if claim := kept_hold(state, request, victims):
        return claim.grants
    return fit_on(state, request.demand, usage_without(state, request, request.demand.traits, victims))


def kept_hold(state: WriterState, request: Reserve, victims: Collection[str] = ()) -> Claim | None:
    """Return the hold on the pod's present cards, if the request is a repeat and the cards still fit.

    A repeated request keeps its cards, even where others now score better.
    """
    old, reservation = state.accounts.claims.get(request.uid), state.reservations.get(request.uid)
    if old is None or reservation is None:
        return None
    if (old.node, old.namespace, reservation.demand) != (request.node, request.namespace, request.demand):
        return None
    claim = build_hold(state.accounts, state.vendors.quota_charges, request, old.grants)
    return claim if still_fits(state, claim, victims) else None


def fit_on(
    state: WriterState, demand: Demand, usage: NodeUsage, budget: SearchBudget | None = None
) -> Grants | Refusal:
    """Fit a demand on one node.

    Limits that the pod cannot reach are left out first, since the search checks every limit at every step.
    """
    if len(usage.headroom) > _FEW_LIMITS and usage.inventory:
        largest = update_largest_cards({}, usage.inventory.cards)
        breakable = state.vendors.quota_charges.breakable_limits(demand.asks, largest, usage.headroom)
        usage = replace(usage, headroom=breakable)
    return fit(demand, usage, state.vendors, budget)


def still_fits(state: WriterState, claim: Claim, victims: Collection[str] = ()) -> bool:
    """Return whether a hold could be granted again. A card can fail, or a quota be lowered, meanwhile."""
    usage = usage_without(state, claim, state.traits(claim.uid), victims)
    cards = usage.inventory.by_id if usage.inventory else {}
    if shortfall(claim.quota, usage.headroom) is not None or beyond_kubelet(claim.grants, usage):
        return False
    return all(
        (card := cards.get(id_)) is not None
        and card.healthy
        and not card.cordoned
        and not (usage.loads.get(id_, NO_LOAD) + load).exceeds(card)
        for id_, load in claim.cards.items()
    )


def usage_without(
    state: WriterState, pod: Claim | Reserve, traits: Traits, victims: Collection[str] = ()
) -> NodeUsage:
    """Return what the pod must fit beside: the loads on its node's cards, and its quota headroom.

    The pod's own claim is left out, and so are the claims of `victims`.
    """
    accounts: AccountsView = state.accounts
    if victims or pod.uid in accounts.claims:
        accounts = accounts.what_if(without=[pod.uid, *victims])
    return accounts.node_usage(pod.node, accounts.headroom(pod.namespace, traits))
