"""The holds that outlast a writer: a begun gang's seats, and earmarks.

Kubernetes is all that a new writer can trust, so each is noted on its pod before anything is done that
depends on it. A note is only a request, which the new writer checks like any other.
"""

from contextlib import suppress

from msgspec.structs import replace

from tonnage.api.accounting import MAX_VICTIMS, Earmark, Reserve
from tonnage.ledger.earmarks import earmark
from tonnage.ledger.observations import RestoreHolds
from tonnage.ledger.reservations import reserve
from tonnage.ledger.state import WriterState
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.devices import Ask
from tonnage.model.errors import Invalid
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy

# An earmark that names no attempt would end with a failed bind.
_ATTEMPT = "takeover"


def seat_note(claim: Claim) -> str:
    return ",".join((claim.node, *dict.fromkeys(f"{grant.container}:{grant.card}" for grant in claim.grants)))


def earmark_note(claim: Claim) -> str:
    return f"{seat_note(claim)};{','.join(claim.victims)}"


def read_notes(state: WriterState, pod: Pod) -> None:
    if pod.spec.node_name:
        return
    notes = pod.metadata.annotations
    if keys.GANG_SEAT in notes and (seat := _seat(state, pod, notes[keys.GANG_SEAT])) and seat.demand.gang:
        state.seats.append(seat)
    if keys.EARMARK in notes:
        place, _, victims = notes[keys.EARMARK].partition(";")
        if seat := _seat(state, pod, place):
            uids = tuple(victims.split(",")[:MAX_VICTIMS])
            state.earmarks.append(Earmark(replace(seat, attempt=_ATTEMPT), uids))


def resume(state: WriterState, command: RestoreHolds, now: float) -> None:
    def turn(each: Earmark) -> tuple[bool, int]:
        """A note whose victims have all gone may be long out of date."""
        return state.accounts.claims.keys().isdisjoint(each.victims), -state.pods[
            each.reservation.uid
        ].priority

    state.resumed = True
    state.seats = [replace(seat, hold_seconds=command.seat_seconds) for seat in state.seats]
    earmarks = (each for each in state.earmarks if _may_go_alone(state, each.reservation))
    state.earmarks = [
        replace(each, reservation=replace(each.reservation, hold_seconds=command.earmark_seconds))
        for each in sorted(earmarks, key=turn)
    ]
    hold_again(state, now)


def hold_again(state: WriterState, now: float) -> None:
    """A pod in doubt can stand in the way, so what is refused is kept while there is one."""
    seats = (seat for seat in state.seats if seat.uid not in state.accounts.claims)
    state.seats = [seat for seat in seats if reserve(state, seat, now).refused and state.doubts]
    earmarks = (each for each in state.earmarks if each.reservation.uid not in state.accounts.claims)
    state.earmarks = [each for each in earmarks if earmark(state, each, now).refused and state.doubts]


def _may_go_alone(state: WriterState, pod: Reserve) -> bool:
    gang = pod.demand.gang
    return pod.uid in state.pods and (gang is None or state.accounts.begun(pod.namespace, gang.name))


def _seat(state: WriterState, pod: Pod, note: str) -> Reserve | None:
    meta, (node, *slices) = pod.metadata, note.split(",")
    noted = set(slices)

    def pinned(ask: Ask) -> Ask:
        """It only narrows the pod's own choice, in case the pod's owner wrote it."""
        others = (card for card in state.accounts.nodes[node].by_id if f"{ask.container}:{card}" not in noted)
        return replace(ask, selector=replace(ask.selector, not_ids=(*ask.selector.not_ids, *others)))

    with suppress(Invalid):
        if node in state.accounts.nodes and (demand := state.vendors.demand(pod, Policy())):
            demand = replace(demand, asks=tuple(map(pinned, demand.asks)))
            return Reserve(meta.uid, meta.namespace, meta.name, node, demand)
    return None
