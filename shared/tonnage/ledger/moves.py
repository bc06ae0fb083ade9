"""Moves one container of a bound pod to other cards of its node."""

from msgspec.structs import replace

from tonnage.api.accounting import Move, Refused, Reply
from tonnage.ledger.reservations import UNPRICED, site_without
from tonnage.ledger.state import WriterState
from tonnage.model.charge import covering_loads, held_loads, in_container_order
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Ask, Grant, Role
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe
from tonnage.model.pod_info import PodInfo
from tonnage.placement.fit import Grants
from tonnage.placement.search import CardSearch, NodeUsage


def move(state: WriterState, request: Move, now: float) -> Reply:
    """The reply's claim has a `target`, unless the container is on allowed cards already."""
    found = _movable(state, request)
    if isinstance(found, Reply):
        return found
    claim, ask = found
    wanted = claim.target or claim.grants
    if all(grant.card in request.allowed for grant in wanted if _is_for(grant, ask)):
        return Reply(claim=claim)
    if claim.state is State.MOVING:
        # Two patches with one version could land in either order, so the first is settled before the second.
        state.moves[claim.uid] = now
        return Reply(Refused.UNSETTLED, "the outcome of an earlier move is not yet known", claim)
    if claim.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, UNPRICED, claim)
    target = _choose(state, request, claim, ask)
    if isinstance(target, Refusal):
        return Reply(Refused.NO_FIT, describe([target]), claim)
    cards = held_loads(target, init_done=claim.shrunk)
    charge = state.vendors.quota_charges.cost(
        target, state.accounts.cards(claim.node), init_done=claim.shrunk
    )
    quota = {name: max(claim.quota.get(name, 0), charge.get(name, 0)) for name in claim.quota | charge}
    claim = replace(
        claim,
        state=State.MOVING,
        version=request.version,
        target=target,
        cards=covering_loads(claim.cards, cards),
        quota=quota,
    )
    claim = state.priced(claim)
    state.moves[claim.uid] = now + state.settle_after
    state.put(claim, f"container {ask.name} may now be moved")
    return Reply(claim=claim)


def _movable(state: WriterState, request: Move) -> tuple[Claim, Ask] | Reply:
    claim, seen = state.accounts.claims.get(request.uid), state.pods.get(request.uid)
    if request.uid in state.gone:
        return Reply(Refused.GONE, "the pod has ended or was deleted")
    if seen is None or seen.version < request.version:
        return Reply(Refused.UNSEEN, "the ledger has not yet seen that version of the pod", claim)
    if seen.version > request.version:
        return Reply(Refused.STALE, "the pod has changed since that version", claim)
    if request.uid in state.doubts:
        return Reply(Refused.UNSETTLED, "an earlier writer's move may still land", claim)
    if claim is None or seen.node != request.node:
        return Reply(Refused.UNMOVABLE, "the pod is not on that node", claim)
    if _is_past_allocation(seen):
        return Reply(Refused.UNMOVABLE, "the pod is past allocation", claim)
    in_dispute = claim.target or claim.cards != held_loads(claim.grants, init_done=claim.shrunk)
    if claim.withheld or (claim.state is State.BOUND and in_dispute):
        return Reply(Refused.UNMOVABLE, "its allocation was edited or cannot be read", claim)
    ask = next((a for a in seen.asks if (a.container, a.vendor) == (request.container, request.vendor)), None)
    if ask is None or (claim.shrunk and ask.role is Role.INIT):
        return Reply(Refused.UNMOVABLE, "that container holds no cards of that vendor", claim)
    cards = state.accounts.nodes[claim.node].cards if claim.node in state.accounts.nodes else ()
    divided = any(card.is_mig and card.id in (*request.allowed, *claim.cards) for card in cards)
    if divided or not state.vendors[ask.vendor].spec.movable:
        return Reply(Refused.UNMOVABLE, "only NVIDIA slices outside MIG mode can be moved", claim)
    return claim, ask


def _is_past_allocation(pod: PodInfo) -> bool:
    """Return whether the pod's containers already have their cards, which no annotation can then change."""
    return pod.allocated


def _choose(state: WriterState, request: Move, claim: Claim, ask: Ask) -> Grants | Refusal:
    usage = site_without(state, claim, state.traits(claim.uid))
    # What the pod has is its own even under a quota that was lowered since; only growth needs room.
    room = tuple(
        replace(each, free=max(each.free, claim.quota.get(each.resource, 0))) for each in usage.headroom
    )
    barred = (
        tuple(card.id for card in usage.inventory.cards if card.id not in request.allowed)
        if usage.inventory
        else ()
    )
    ask = replace(ask, selector=replace(request.selector, not_ids=request.selector.not_ids + barred))
    others = [grant for grant in claim.grants if not _is_for(grant, ask)]
    counted = [grant for grant in others if not (claim.shrunk and grant.role is Role.INIT)]
    found = CardSearch(
        ask, request.policy, NodeUsage(usage.inventory, usage.loads, room), counted, state.vendors
    ).best()
    return found if isinstance(found, Refusal) else in_container_order([*others, *found])


def _is_for(grant: Grant, ask: Ask) -> bool:
    return (grant.container, grant.vendor) == (ask.container, ask.vendor)
