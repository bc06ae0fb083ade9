"""The safeguards of the ledger's state machine."""

from contextlib import suppress

from msgspec.structs import replace

from tests.simulation.removal import Removal
from tonnage.bus.rpc import Unavailable
from tonnage.ledger import checks
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.member_fitter import Fitted
from tonnage.model.charge import covering_loads, held_loads
from tonnage.model.claims import State
from tonnage_scheduler.binding.binder import Binder
from tonnage_scheduler.gang.permit import GangPermit

_BOUND_PODS = "tonnage.ledger.bound_pods"
_CHECKS = "tonnage.ledger.checks"
_DELETIONS = "tonnage.ledger.deletions.Deletions"
_MOVES = "tonnage.ledger.moves"
_PODS = "tonnage.ledger.pods"
_RESERVATIONS = "tonnage.ledger.reservations"

_usage_without = checks.usage_without
_binding_metadata = Binder._binding_metadata
_record_seat = GangPermit._record_seat


def _nothing(*_):
    pass


def _never(*_):
    return False


def _always(*_):
    return True


def _loads_of(claim, grants):
    return held_loads(grants, init_done=claim.shrunk)


def _end_move(state, uid, now):
    claim = state.accounts.claims[uid]
    del state.move_deadlines[uid]
    unmoved = replace(claim, state=State.BOUND, target=(), cards=_loads_of(claim, claim.grants))
    state.put_claim(unmoved, Cause.RELEASE)


def _fit_those_that_fit(fitter):
    return [step for step in fitter.fit() if isinstance(step, Fitted)]


async def _record_seat_if_any(*arguments):
    with suppress(Unavailable):
        await _record_seat(*arguments)


def _with_every_card(binder, bind, claim, reply):
    """An earmark is not charged for a card that its victims fill, so a commit's reply would lack that one."""
    cards = binder.replica.accounts.nodes[claim.node].cards
    return _binding_metadata(binder, bind, claim, replace(reply, cards=cards))


def _stay_shrunk(state, pod):
    earlier = state.accounts.claims.get(pod.uid)
    return pod.shrunk or bool(earlier and earlier.shrunk)


def _only_forget_victim(earmarked, uid):
    del earmarked.victims[uid]
    for seat in list(earmarked.claims.values()):
        victims = tuple(each for each in seat.victims if each != uid)
        waits = seat.waits and bool(earmarked.victims)
        earmarked.claims[seat.uid] = replace(seat, victims=victims, waits=waits)
    return list(earmarked.claims.values())


def _any_members_will_do(group, members):
    group.members, group.size = members, 1


REMOVALS = [
    Removal(
        "writer-fits-cards",
        "anything",
        {f"{_CHECKS}.usage_without": lambda *arguments: replace(_usage_without(*arguments), loads={})},
    ),
    Removal(
        "writer-checks-quota",
        "anything",
        {f"{_CHECKS}.usage_without": lambda *arguments: replace(_usage_without(*arguments), headroom=())},
    ),
    Removal("holds-expire", "late-bindings", {f"{_RESERVATIONS}.expire_holds": _nothing}),
    Removal("reserve-keeps-binding", "late-bindings", {f"{_CHECKS}._has_binding_in_flight": _never}),
    Removal("reserve-keeps-bound", "late-bindings", {f"{_CHECKS}._is_on_node": _never}),
    Removal("binding-outlasts-time", "late-bindings", {f"{_RESERVATIONS}._may_expire": _always}),
    Removal("binding-outlasts-release", "late-bindings", {f"{_RESERVATIONS}._may_be_released": _always}),
    Removal(
        "highest-version-kept",
        "changing-pods",
        {f"{_RESERVATIONS}._highest_version": lambda claim, request: request.version},
    ),
    Removal(
        "only-newer-view-settles",
        "changing-pods",
        {f"{_PODS}._is_past_binding": lambda pod, claim: pod.version >= claim.version},
    ),
    Removal(
        "move-holds-new-cards", "late-moves", {f"{_MOVES}._loads_while_moving": lambda claim, _: claim.cards}
    ),
    Removal("move-holds-old-cards", "late-moves", {f"{_MOVES}._loads_while_moving": _loads_of}),
    Removal(
        "move-charges-larger-quota",
        "late-moves",
        {f"{_MOVES}._quota_while_moving": lambda state, claim, target: claim.quota},
    ),
    Removal("move-outlasts-release", "late-moves", {f"{_RESERVATIONS}._settle_move_now": _end_move}),
    Removal(
        "one-move-at-a-time",
        "late-moves",
        {
            f"{_MOVES}._has_move_in_flight": _never,
            # The second move takes the place of the first.
            f"{_MOVES}._loads_while_moving": lambda claim, target: covering_loads(
                _loads_of(claim, claim.grants), _loads_of(claim, target)
            ),
        },
    ),
    Removal("older-view-ignored", "stale-views", {f"{_PODS}._is_outdated": _never}),
    Removal("deletion-remembered", "stale-views", {f"{_PODS}._is_known_gone": _never}),
    Removal(
        "edit-never-lowers",
        "takeover-in-a-move",
        {f"{_BOUND_PODS}._trusted_grants": lambda known, stated, raised: stated},
    ),
    Removal(
        "unreadable-is-withheld",
        "takeover-in-a-move",
        {f"{_BOUND_PODS}._withheld_loads": lambda *_, **__: {}},
    ),
    Removal("relist-finds-deletions", "lost-news", {f"{_PODS}.Pods.missing_from": lambda *_: []}),
    Removal(
        "gang-waits-for-all",
        "gangs",
        {
            "tonnage.api.accounting._is_whole": _always,
            "tonnage_scheduler.gang.groups.PodGroup.set_members": _any_members_will_do,
            "tonnage.ledger.gangs.has_all_seats": _always,
        },
    ),
    Removal(
        "all-or-none",
        "gangs",
        {
            "tonnage.ledger.gangs._fit_all_or_none": _fit_those_that_fit,
            "tonnage_scheduler.gang.permit.GangPermit._record_seat": _record_seat_if_any,
            "tonnage.ledger.gangs.has_all_seats": _always,
        },
    ),
    Removal("seat-outlasts-release", "gangs", {f"{_RESERVATIONS}._gang_needs_seat": _never}),
    Removal(
        "seat-outlasts-filter",
        "gangs",
        {f"{_RESERVATIONS}._seat_deadline": lambda reservation, earlier: reservation.deadline},
    ),
    Removal(
        "commit-waits-for-victims",
        "preemption",
        {
            f"{_RESERVATIONS}._waits_for_victims": _never,
            "tonnage_scheduler.binding.binder.Binder._binding_metadata": _with_every_card,
        },
    ),
    Removal(
        "earmark-grows",
        "preemption",
        {"tonnage.ledger.earmarked.Earmarked.victim_ended": _only_forget_victim},
    ),
    Removal("earmark-resumed", "preemption", {"tonnage.ledger.recovery.Recovery._collect_earmark": _nothing}),
    Removal(
        "gang-earmark-resumed",
        "gang-preemption",
        {"tonnage.ledger.recovery.Recovery._gang_earmark": lambda *_: []},
    ),
    Removal(
        "new-quota-prices-claims",
        "narrowed-quotas",
        {"tonnage.ledger.quotas._narrowed_accounts_differ": _never},
    ),
    Removal("move-is-priced", "narrowed-quotas", {f"{_MOVES}.priced": lambda state, claim: claim}),
    Removal("deleted-pod-stays-charged", "unseen-use", {f"{_DELETIONS}.pod_vanished": _nothing}),
    Removal("deletion-record-is-read", "unseen-use", {f"{_DELETIONS}._record_changed": _nothing}),
    Removal("init-is-charged-again", "unseen-use", {f"{_BOUND_PODS}._has_shrunk": _stay_shrunk}),
]
