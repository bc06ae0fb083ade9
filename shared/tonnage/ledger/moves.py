"""Moves one container of a bound pod to other cards of its node.

Refit asks for this when the kubelet offers a container other cards than it was granted. Until a view of the
pod shows whether refit's patch landed, the claim is charged for both the old cards and the new.
"""

from msgspec.structs import replace

from tonnage.api.accounting import Move, Refused, Reply
from tonnage.ledger import checks
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.pricing import priced
from tonnage.ledger.state import WriterState
from tonnage.model.charge import covering_loads, held_loads, in_container_order
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Ask, Grant, Load, Role
from tonnage.model.pod_info import PodInfo
from tonnage.model.quota import Headroom, QueueLimit, total
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe
from tonnage.placement.fit import Grants
from tonnage.placement.search import CardSearch


def move(state: WriterState, request: Move, now: float) -> Reply:
    """Choose allowed cards for the container, and charge them beside its present ones.

    The reply's claim has a `target`, unless the container is on allowed cards already.
    """
    movable = _find_movable(state, request)
    if isinstance(movable, Reply):
        return movable
    claim, ask = movable
    if all(grant.card in request.allowed for grant in claim.target or claim.grants if _is_for(grant, ask)):
        return Reply(claim=claim)
    if _has_move_in_flight(claim):
        state.move_deadlines[claim.uid] = now
        return Reply(Refused.UNSETTLED, "the outcome of an earlier move is not yet known", claim)
    if claim.namespace in state.unpriced:
        return Reply(Refused.UNSETTLED, checks.BEING_REPRICED, claim)
    target = _choose_target(state, request, claim, ask)
    if isinstance(target, Refusal):
        return Reply(Refused.NO_FIT, describe([target]), claim)

    claim = replace(
        claim,
        state=State.MOVING,
        version=request.version,
        target=target,
        cards=_loads_while_moving(claim, target),
        quota=_quota_while_moving(state, claim, target),
    )
    claim = priced(state, claim)
    state.move_deadlines[claim.uid] = now + state.settle_after
    state.put_claim(claim, Cause.MOVE, f"container {ask.name} may now be moved")
    return Reply(claim=claim)


def _has_move_in_flight(claim: Claim) -> bool:
    """Return whether an earlier move must be settled first.

    Two patches that carry one pod version could land in either order.
    """
    return claim.state is State.MOVING


def _loads_while_moving(claim: Claim, target: Grants) -> dict[str, Load]:
    """Return loads that cover the pod's old cards and its new ones, since it may end up with either."""
    return covering_loads(claim.cards, held_loads(target, init_done=claim.shrunk))


def _quota_while_moving(state: WriterState, claim: Claim, target: Grants) -> dict[str, int]:
    """Return the larger of the old and the new charge to each account, since the pod will use only one."""
    new = state.vendors.quota_charges.cost(target, state.accounts.cards(claim.node), init_done=claim.shrunk)
    return {account: max(claim.quota.get(account, 0), new.get(account, 0)) for account in claim.quota | new}


def _find_movable(state: WriterState, request: Move) -> tuple[Claim, Ask] | Reply:
    """Return the pod's claim and the container's ask, or the refusal if the container cannot be moved."""
    claim, pod = state.accounts.claims.get(request.uid), state.pods.get(request.uid)
    if request.uid in state.gone:
        return checks.refuse(Refused.GONE, None)
    if pod is None or pod.version < request.version:
        return Reply(Refused.UNSEEN, "the ledger has not yet seen that version of the pod", claim)
    if pod.version > request.version:
        return checks.refuse(Refused.STALE, claim)
    if request.uid in state.doubts:
        return Reply(Refused.UNSETTLED, "an earlier writer's move may still land", claim)
    if claim is None or pod.node != request.node:
        return Reply(Refused.UNMOVABLE, "the pod is not on that node", claim)
    if _is_past_allocation(pod):
        return Reply(Refused.UNMOVABLE, "the pod is past allocation", claim)
    overcharged = claim.target or claim.cards != held_loads(claim.grants, init_done=claim.shrunk)
    if claim.withheld or (claim.state is State.BOUND and overcharged):
        return Reply(Refused.UNMOVABLE, "its allocation was edited or cannot be read", claim)
    wanted = request.container, request.vendor
    ask = next((ask for ask in pod.asks if (ask.container, ask.vendor) == wanted), None)
    if ask is None or (claim.shrunk and ask.role is Role.INIT):
        return Reply(Refused.UNMOVABLE, "that container holds no cards of that vendor", claim)
    cards = state.accounts.cards(claim.node).values()
    involves_mig = any(card.is_mig and card.id in (*request.allowed, *claim.cards) for card in cards)
    if involves_mig or not state.vendors[ask.vendor].spec.movable:
        return Reply(Refused.UNMOVABLE, "only NVIDIA slices outside MIG mode can be moved", claim)
    return claim, ask


def _is_past_allocation(pod: PodInfo) -> bool:
    """Return whether the pod's containers already have their cards, which no annotation can then change."""
    return pod.allocated


def _choose_target(state: WriterState, request: Move, claim: Claim, ask: Ask) -> Grants | Refusal:
    """Return all of the pod's grants, with the container's on the best of the allowed cards."""
    usage = checks.usage_without(state, claim, state.traits(claim.uid))
    # What the pod has is its own even under a quota that was lowered since; only growth needs headroom.
    headroom = tuple(replace(left, free=max(left.free, _own_use(claim, left))) for left in usage.headroom)
    not_allowed = tuple(id_ for id_ in state.accounts.cards(claim.node) if id_ not in request.allowed)
    ask = replace(ask, selector=replace(request.selector, not_ids=request.selector.not_ids + not_allowed))
    others = [grant for grant in claim.grants if not _is_for(grant, ask)]
    charged = [grant for grant in others if not (claim.shrunk and grant.role is Role.INIT)]
    moved = CardSearch(ask, request.policy, replace(usage, headroom=headroom), charged, state.vendors).best()
    return moved if isinstance(moved, Refusal) else in_container_order([*others, *moved])


def _own_use(claim: Claim, left: Headroom) -> int:
    if isinstance(left.limit, QueueLimit):
        return total(claim.fractions, left.limit.parts)
    return claim.quota.get(left.resource, 0)


def _is_for(grant: Grant, ask: Ask) -> bool:
    return (grant.container, grant.vendor) == (ask.container, ask.vendor)
