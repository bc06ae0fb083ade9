"""Restores the holds that outlast a writer: the seats of a gang that has begun, and earmarks.

Kubernetes is all that a new writer can trust, so the scheduler records each such hold on its pod before it
does anything that depends on the hold. A record is only a request, and is checked like any other.
"""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from tonnage.api.accounting import MAX_VICTIMS, Earmark, Reserve, ReserveGang
from tonnage.ledger import earmarks, gangs, reservations
from tonnage.ledger.observations import RestoreHolds
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Ask
from tonnage.model.errors import Invalid
from tonnage.model.gang import seat_seconds
from tonnage.model.objects import Metadata, Pod
from tonnage.model.pod_info import RecordedHold, seating_digest

# An earmark that names no attempt would end with a failed bind.
_ATTEMPT = "takeover"


class Recovery:
    """Collects the holds recorded on the pods of a takeover's list, and then makes their requests again."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        # While the lists are loading.
        self._recorded_seats: list[Reserve] = []
        self._recorded_earmarks: list[Earmark] = []
        # By the digest of their seating.
        self._recorded_gang_earmarks: defaultdict[str, list[Earmark]] = defaultdict(list)
        self._recorded_at: dict[str, int] = {}  # by UID
        # Once the lists are complete.
        self._seats_to_restore: list[Reserve] = []
        self._earmarks_to_restore: list[Earmark | ReserveGang] = []

    def pod_loaded(self, pod: Pod) -> None:
        """Collect the holds that are recorded on a pod, if it is unbound and their node has cards."""
        if pod.spec.node_name:
            return
        for hold in self._state.adapter.read_recorded_holds(pod):
            if hold.node not in self._state.accounts.nodes:
                continue
            request = self._request_for(pod.metadata, hold)
            if hold.victims is not None:
                self._collect_earmark(request, hold.victims, hold.seating)
                self._recorded_at[request.uid] = max(hold.recorded_at, self._recorded_at.get(request.uid, 0))
            elif hold.demand.gang:
                self._recorded_seats.append(request)

    def lists_complete(self, command: RestoreHolds) -> None:
        """Queue the collected holds for `restore`, with the lifetimes that the command gives."""
        seats, self._recorded_seats = self._recorded_seats, []
        for seat in seats:
            seconds = seat_seconds(seat.demand.gang.size if seat.demand.gang else 1, command.seat_seconds)
            self._seats_to_restore.append(replace(seat, hold_seconds=seconds))
        recorded, self._recorded_earmarks = self._recorded_earmarks, []
        requests: list[Earmark | ReserveGang] = [*self._waiting(recorded, command.earmark_seconds)]
        seatings, self._recorded_gang_earmarks = self._recorded_gang_earmarks, defaultdict(list)
        for seating, parts in seatings.items():
            requests += self._gang_earmark(seating, self._waiting(parts, command.earmark_seconds))
        self._earmarks_to_restore += sorted(requests, key=self._restore_order)
        self._recorded_at = {}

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
            if any(member.uid in state.accounts.claims for member in _members(earmark)):
                continue
            if isinstance(earmark, Earmark):
                reply = earmarks.earmark(state, earmark, now)
            else:
                reply = gangs.reserve_gang(state, earmark, now, None)
            if reply.refused and state.doubts:
                self._earmarks_to_restore.append(earmark)

    def _collect_earmark(self, request: Reserve, victims: tuple[str, ...], seating: str) -> None:
        """Keep a recorded earmark, or else another pod could take what its victims were evicted to free."""
        recorded = self._recorded_gang_earmarks[seating] if seating else self._recorded_earmarks
        recorded.append(Earmark(replace(request, attempt=_ATTEMPT), victims[:MAX_VICTIMS]))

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

    def _waiting(self, recorded: list[Earmark], seconds: float) -> list[Earmark]:
        """Return the earmarks whose pods still wait, each to last for so long.

        A gang's replacement keeps its earmark even if its gang no longer runs, as it would have under the
        earlier writer: pods were evicted for that room.
        """
        return [
            replace(earmark, reservation=replace(earmark.reservation, hold_seconds=seconds))
            for earmark in recorded
            if earmark.reservation.uid in self._state.pods
        ]

    def _gang_earmark(self, seating: str, parts: list[Earmark]) -> list[ReserveGang]:
        """Return the one request for a gang's recorded seats, or none if a seat is missing."""
        members = tuple(part.reservation for part in parts)
        if members and seating_digest(member.uid for member in members) == seating:
            victims = tuple(uid for part in parts for uid in part.victims)
            with suppress(Invalid):
                return [ReserveGang(members, victims[:MAX_VICTIMS])]
        return []

    def _restore_order(self, earmark: Earmark | ReserveGang) -> tuple[bool, int, int]:
        """Sort by priority, but put last the earmarks whose victims have all gone: they may be long stale.

        Among equals the newest is first. It can have been granted an older one's room only once that lapsed.
        """
        no_victim_left = not earmarks.remaining(self._state, earmark.victims)
        uid = _members(earmark)[0].uid
        return no_victim_left, -self._state.pods[uid].priority, -self._recorded_at.get(uid, 0)


def _members(earmark: Earmark | ReserveGang) -> tuple[Reserve, ...]:
    return (earmark.reservation,) if isinstance(earmark, Earmark) else earmark.members
