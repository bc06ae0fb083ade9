"""Restores the holds that outlast a writer: the seats of a gang that has begun, and earmarks.

Kubernetes is all that a new writer can trust, so the scheduler records each such hold on its pod before it
does anything that depends on the hold. A record is only a request, and is checked like any other.
"""

from msgspec.structs import replace

from tonnage.api.accounting import MAX_VICTIMS, Earmark, Reserve
from tonnage.ledger import earmarks, reservations
from tonnage.ledger.observations import RestoreHolds
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Ask
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import RecordedHold

# An earmark that names no attempt would end with a failed bind.
_ATTEMPT = "takeover"


class Recovery:
    """Collects the holds recorded on the pods of a takeover's list, and then makes their requests again."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        # While the lists are loading.
        self._recorded_seats: list[Reserve] = []
        self._recorded_earmarks: list[Earmark] = []
        # Once the lists are complete.
        self._seats_to_restore: list[Reserve] = []
        self._earmarks_to_restore: list[Earmark] = []

    def pod_loaded(self, pod: Pod) -> None:
        """Collect the holds that are recorded on a pod, if it is unbound and their node has cards."""
        if pod.spec.node_name:
            return
        for hold in self._state.adapter.read_recorded_holds(pod):
            if hold.node not in self._state.accounts.nodes:
                continue
            request = self._request_for(pod.metadata, hold)
            if hold.victims is not None:
                self._collect_earmark(request, hold.victims)
            elif hold.demand.gang:
                self._recorded_seats.append(request)

    def lists_complete(self, command: RestoreHolds) -> None:
        """Queue the collected holds for `restore`, with the lifetimes that the command gives."""
        seats, self._recorded_seats = self._recorded_seats, []
        self._seats_to_restore += [replace(seat, hold_seconds=command.seat_seconds) for seat in seats]
        recorded, self._recorded_earmarks = self._recorded_earmarks, []
        eligible = [earmark for earmark in recorded if self._may_go_alone(earmark.reservation)]
        self._earmarks_to_restore += [
            replace(earmark, reservation=replace(earmark.reservation, hold_seconds=command.earmark_seconds))
            for earmark in sorted(eligible, key=self._restore_order)
        ]

    def restore(self, now: float) -> None:
        """Request each queued seat, and then each queued earmark, whose pod has no claim yet.

        A pod in doubt is overcharged and may block a hold, so refused holds stay queued while there is one.
        """
        state = self._state
        seats, self._seats_to_restore = self._seats_to_restore, []
        for seat in seats:
            if seat.uid in state.accounts.claims:
                continue
            if reservations.reserve(state, seat, now).refused and state.doubts:
                self._seats_to_restore.append(seat)
        queued, self._earmarks_to_restore = self._earmarks_to_restore, []
        for earmark in queued:
            if earmark.reservation.uid in state.accounts.claims:
                continue
            if earmarks.earmark(state, earmark, now).refused and state.doubts:
                self._earmarks_to_restore.append(earmark)

    def _collect_earmark(self, request: Reserve, victims: tuple[str, ...]) -> None:
        """Keep a recorded earmark, or else another pod could take what its victims were evicted to free."""
        self._recorded_earmarks.append(Earmark(replace(request, attempt=_ATTEMPT), victims[:MAX_VICTIMS]))

    def _request_for(self, pod: Metadata, hold: RecordedHold) -> Reserve:
        """Return the request for the recorded cards.

        It only narrows the pod's own choice of cards, in case the pod's owner wrote the record.
        """

        def pinned(ask: Ask) -> Ask:
            recorded = hold.cards[ask.container]
            others = (card for card in self._state.accounts.cards(hold.node) if card not in recorded)
            return replace(ask, selector=replace(ask.selector, not_ids=(*ask.selector.not_ids, *others)))

        demand = replace(hold.demand, asks=tuple(map(pinned, hold.demand.asks)))
        return Reserve(pod.uid, pod.namespace, pod.name, hold.node, demand)

    def _may_go_alone(self, request: Reserve) -> bool:
        """Return whether the pod still waits, and needs no other member of a gang to start with it."""
        state, gang = self._state, request.demand.gang
        return request.uid in state.pods and (
            gang is None or state.accounts.begun(request.namespace, gang.name)
        )

    def _restore_order(self, earmark: Earmark) -> tuple[bool, int]:
        """Sort by priority, but put last the earmarks whose victims have all gone: they may be long stale."""
        no_victim_left = self._state.accounts.claims.keys().isdisjoint(earmark.victims)
        return no_victim_left, -self._state.pods[earmark.reservation.uid].priority
