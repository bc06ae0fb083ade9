"""The checks behind every grant: whether a pod may be given a hold at all, and whether its cards fit.

The scheduler only proposes a node, and perhaps cards, from a replica that may be behind. The writer fits the
pod itself, on its own accounts. Single pods, gangs, earmarks and moves all go through these functions.
"""

from collections.abc import Collection

from msgspec.structs import replace

from tonnage.accounts.charging import build_hold
from tonnage.accounts.totals import without_charges
from tonnage.api.accounting import Refused, Reply, Reserve, cards_of
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim, State
from tonnage.model.devices import NO_CARD, NO_LOAD, Ask, Demand
from tonnage.model.naming import Naming
from tonnage.model.quota import QuotaHeadroom, queue_shortfall, shortfall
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
WAITS_FOR_VICTIMS = "the pods that it preempts have not yet ended"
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
            example = Naming(request.namespace).pod(pod.namespace, pod.name)
            why = f"pending {ask.vendor} pods, such as {example}, are being settled"
            return Reply(Refused.UNSETTLED, f"{why} after a takeover", old)
    return None


def refuse_parting(state: WriterState, request: Reserve) -> Reply | None:
    """Return the refusal for a request that would take one seat out of its gang's earmark; otherwise None."""
    old = state.accounts.claims.get(request.uid)
    return Reply(Refused.NO_FIT, WAITS_FOR_VICTIMS, old) if old and old.waits else None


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
    usage = usage_without(state, request, request.demand.traits, victims)
    kept = kept_grants(state, request)
    if kept and fits(build_hold(state.accounts, state.vendors.quota_charges, request, kept), usage):
        return kept
    if request.cards and not isinstance(grants := fit_on(state, on_proposed_cards(request), usage), Refusal):
        return grants
    return fit_on(state, request.demand, usage)


def kept_grants(state: WriterState, request: Reserve) -> Grants:
    """Return the pod's present grants, if the request is a repeat that proposes nothing new.

    A repeated request keeps its cards while they fit, even where others now score better.
    """
    old, reservation = state.accounts.claims.get(request.uid), state.reservations.get(request.uid)
    if old is None or reservation is None or (old.node, old.namespace) != (request.node, request.namespace):
        return ()
    earlier, demand = reservation.demand, request.demand
    if (earlier.asks, earlier.policy) != (demand.asks, demand.policy):
        return ()
    return old.grants if request.cards in ((), reservation.proposed) or request.cards == cards_of(old) else ()


def on_proposed_cards(request: Reserve) -> Demand:
    """Return the demand, with each container limited to those of its proposed cards that it accepts."""

    def narrowed(ask: Ask) -> Ask:
        own = ask.selector.ids
        ids = (card for container, card in request.cards if container == ask.container)
        ids = (card for card in ids if not own or card in own)
        return replace(ask, selector=replace(ask.selector, ids=tuple(ids) or (NO_CARD,)))

    return replace(request.demand, asks=tuple(map(narrowed, request.demand.asks)))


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


def still_fits(state: WriterState, claim: Claim) -> bool:
    """Return whether a hold could be granted again. A card can fail, or a quota be lowered, meanwhile."""
    return fits(claim, usage_without(state, claim, state.traits(claim.uid)))


def fits(claim: Claim, usage: NodeUsage) -> bool:
    """Return whether a hold's cards are in service and have room for it, and its quota has too."""
    cards = usage.inventory.by_id if usage.inventory else {}
    if breaks_a_limit(claim, usage.headroom) or beyond_kubelet(claim.grants, usage):
        return False
    return all(
        (card := cards.get(id_)) is not None
        and card.healthy
        and not card.cordoned
        and not (usage.loads.get(id_, NO_LOAD) + load).exceeds(card)
        for id_, load in claim.cards.items()
    )


def breaks_a_limit(claim: Claim, headroom: QuotaHeadroom) -> bool:
    """Return whether a hold is more than a quota or its queue has left."""
    return bool(shortfall(claim.quota, headroom) or queue_shortfall(claim.fractions, headroom))


def usage_without(
    state: WriterState, pod: Claim | Reserve, traits: Traits, victims: Collection[str] = ()
) -> NodeUsage:
    """Return what the pod must fit beside: the loads on its node's cards, and its limits' headroom.

    The pod's own claim is left out, and so are the claims of `victims`.
    """
    accounts = state.accounts
    leaving = [accounts.claims[uid] for uid in {pod.uid, *victims} if uid in accounts.claims]
    headroom = headroom_without(state, pod.namespace, traits, leaving)
    if accounts.queues.in_use and accounts.queue_headroom(pod.namespace, traits):
        headroom += accounts.what_if(without=(claim.uid for claim in leaving)).queue_headroom(
            pod.namespace, traits
        )
    usage = accounts.node_usage(pod.node, headroom)
    if on_node := [claim.cards for claim in leaving if claim.node == pod.node]:
        return replace(usage, loads=without_charges(usage.loads, on_node, NO_LOAD))
    return usage


def headroom_without(
    state: WriterState, namespace: str, traits: Traits | None, leaving: Collection[Claim]
) -> QuotaHeadroom:
    """Return the quota headroom that a pod with these traits would have if the `leaving` claims ended."""
    quotas = [claim.quota for claim in leaving if claim.namespace == namespace]
    return tuple(
        replace(left, free=left.free + sum(quota.get(left.resource, 0) for quota in quotas))
        for left in state.accounts.quota_headroom(namespace, traits)
    )
