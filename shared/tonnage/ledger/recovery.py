"""The holds that outlast a writer: a begun gang's seats, and earmarks.

Kubernetes is all that a new writer can trust, so each is noted on its pod before anything is done that
depends on it. A note is only a request, which the new writer checks like any other.
"""

from msgspec.structs import replace

from tonnage.api.accounting import MAX_VICTIMS, Earmark, Reserve
from tonnage.ledger.earmarks import earmark
from tonnage.ledger.observations import RestoreHolds
from tonnage.ledger.reservations import reserve
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Ask
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import RecordedHold

# An earmark that names no attempt would end with a failed bind.
_ATTEMPT = "takeover"


def read_notes(state: WriterState, pod: Pod) -> None:
    if pod.spec.node_name:
        return
    for hold in state.adapter.read_recorded_holds(pod):
        if hold.node not in state.accounts.nodes:
            continue
        request = _request_for(state, pod.metadata, hold)
        if hold.victims is not None:
            state.earmarks.append(Earmark(replace(request, attempt=_ATTEMPT), hold.victims[:MAX_VICTIMS]))
        elif hold.demand.gang:
            state.seats.append(request)


def _request_for(state: WriterState, pod: Metadata, hold: RecordedHold) -> Reserve:
    def pinned(ask: Ask) -> Ask:
        others = (card for card in state.accounts.cards(hold.node) if card not in hold.cards[ask.container])
        return replace(ask, selector=replace(ask.selector, not_ids=(*ask.selector.not_ids, *others)))

    demand = replace(hold.demand, asks=tuple(map(pinned, hold.demand.asks)))
    return Reserve(pod.uid, pod.namespace, pod.name, hold.node, demand)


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
