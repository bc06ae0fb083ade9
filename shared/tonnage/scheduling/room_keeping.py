"""Decides, in one cycle, which waiting workloads have a reservation: makes, renews and ends them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf

from tonnage.accounts.queues.tree import Path
from tonnage.model.steps import Steps
from tonnage.scheduling.capacity import Gain
from tonnage.scheduling.reservation import Patience, Reservation
from tonnage.scheduling.room_making import RoomMaker
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.view import View
from tonnage.scheduling.workload import Workload

# Of those that keep cards, and again of those that keep only quota.
_MAX_RESERVATIONS = 8
# Further ones, which are dormant.
_MAX_DORMANT = 16
# Choosing what to wait for looks at every running pod, so it is done sparingly. A search that makes a new
# reservation is not counted: there are few, and later work would take the room meanwhile.
_SEARCHES_A_CYCLE = 4
# Better seats are looked for at intervals that grow with the work of looking.
_MIN_REPLAN_SECONDS = 2
_REPLAN_SECONDS_A_POD = 0.002
_REPLAN_SECONDS_A_MEMBER = 0.05
# They grow with the wait too. Seats that are nearer by a little matter little to work that has waited hours.
_REPLAN_PART_OF_WAIT = 0.25
_PATIENCE_PART_OF_WAIT = 0.5
_MOST_FIRST_PATIENCE_SECONDS = 3600
_HOPELESS_SECONDS = 60
# kube-scheduler brings a preemptor that it had ruled out only once it too has seen the room come free.
_COME_FOR_IT_SECONDS = 5

# The cards that a workload could use: its nodes, and its kinds of card.
_Pool = tuple[frozenset[str], frozenset[int]]


@dataclass
class RoomKeeper:
    """Is shown each workload that cannot start, in their turns. Its mappings are by workload's key."""

    snapshot: Snapshot
    room_maker: RoomMaker
    now: float
    # As the last cycle left them.
    old_reservations: Mapping[str, Reservation]
    old_patience: Mapping[str, Patience]
    old_hopeless: Mapping[str, float]

    reservations: dict[str, Reservation] = field(default_factory=dict)
    set_aside: dict[str, Reservation] = field(default_factory=dict)  # these bind nobody
    patience: dict[str, Patience] = field(default_factory=dict)
    hopeless: dict[str, float] = field(default_factory=dict)
    again_at: float = inf
    _hopeless_shapes: set[Hashable] = field(default_factory=set)
    # By queue: the cards that its earlier workloads have first call on. If queues shared one reservation, a
    # queue without it would go on letting its small pods overtake its large ones.
    _taken_pools: defaultdict[Path, set[_Pool]] = field(default_factory=lambda: defaultdict(set))
    # The cards, by queue, and the namespaces' quotas that lapsed reservations kept, and that later work may
    # not keep for now. One queue's stalled work must not end the reservations of all the others.
    _resting_pools: defaultdict[Path, set[_Pool]] = field(default_factory=lambda: defaultdict(set))
    _resting_namespaces: set[str] = field(default_factory=set)
    # The shapes of the workloads whose reservations are dormant, by key.
    _dormant: dict[str, Hashable] = field(default_factory=dict)
    _searches: int = 0

    def keep_room(
        self, workload: Workload, view: View, gain: Gain | None, *, preempts: bool = False
    ) -> Steps[None]:
        """Make, renew or end a workload's reservation. `gain` is since its last turn, if it is as it was."""
        key, now = workload.key, self.now
        patience = self._patience_of(workload)
        self._rest(workload, view, patience)
        if self._is_still_hopeless(workload, gain):
            self.hopeless[key] = self.old_hopeless.get(key, now)
            return
        if not self._may_reserve(workload, view, patience):
            return
        reservation = self.old_reservations.get(key)
        if reservation is not None:
            if (reservation := (yield from self._unless_lapsed(reservation, view, patience))) is None:
                return
            if gain is None or gain.helps(workload.namespace):
                reservation = replace(reservation, may_improve=True)
        elif _would_keep_nothing(workload, view):
            return
        has_changed = reservation is None or reservation.workload.shape != workload.shape
        if reservation is None or has_changed or now >= self._replan_at(reservation, view):
            reservation = yield from self._plan(workload, view, patience, reservation)
        if reservation is not None:
            self._keep(replace(reservation, workload=workload, preempts=preempts), view, patience)
            self._wake_at(self._replan_at(reservation, view))

    def keep_for_absent(self, workload: Workload, view: View) -> Steps[None]:
        """Keep the reservation of a workload that does not look for room, as one that rests or preempts."""
        if workload.key not in self.old_reservations or _holds_all_seats(workload, view):
            self._put_aside(workload.key)
            return
        patience = self._patience_of(workload)
        reservation = yield from self._unless_lapsed(self.old_reservations[workload.key], view, patience)
        if reservation is None:
            return
        # Once all of its room is free, a workload that does not come for it must let later work go first.
        until = reservation.freed_at + (_COME_FOR_IT_SECONDS if reservation.preempts else 0)
        if self.now < until:
            self._wake_at(until)
            if self._may_reserve(workload, view, patience):
                self._keep(reservation, view, patience)

    def _patience_of(self, workload: Workload) -> Patience:
        """Return a workload's patience. At first, that of a queue's work follows how long it has waited.

        Where work waits for hours, room comes free too slowly for a reservation that lapses in minutes.
        """
        if (patience := self.old_patience.get(workload.key)) is not None:
            return patience
        waited = self.now - workload.waiting_since if workload.queue else 0
        earned = min(_PATIENCE_PART_OF_WAIT * waited, _MOST_FIRST_PATIENCE_SECONDS)
        return Patience(max(self.snapshot.rules.lapse_seconds, earned))

    def _put_aside(self, key: str) -> None:
        """Remember the reservation and the lapses of a workload that holds cards, in case it loses those."""
        if key in self.old_reservations:
            self.set_aside[key] = self.old_reservations[key]
        if key in self.old_patience:
            self.patience[key] = self.old_patience[key]

    def carry_over(self, key: str) -> None:
        """Keep what is known of a workload whose turn this cycle has not reached."""
        if key in self.old_reservations:
            self.reservations[key] = self.old_reservations[key]
        if key in self.old_patience:
            self.patience[key] = self.old_patience[key]
        if key in self.old_hopeless:
            self.hopeless[key] = self.old_hopeless[key]

    def _unless_lapsed(self, old: Reservation, view: View, patience: Patience) -> Steps[Reservation | None]:
        """Return a reservation brought up to date, or None if it has lapsed."""
        reservation = yield from old.advanced(view.what_if, self.now)
        if self.now < reservation.lapses_at(patience):
            return reservation
        lacks_quota = old.quota_only or view.what_if.may_lack_quota(old.workload)
        self._rest(old.workload, view, reservation.lapsed(patience, self.now, lacks_quota=lacks_quota))
        return None

    def _keep(self, reservation: Reservation, view: View, patience: Patience) -> None:
        if not self._has_place_for(quota_only=reservation.quota_only):
            return
        workload, dormant_at = reservation.workload, reservation.nearer_at + self.snapshot.rules.after_seconds
        dormant = not reservation.idles and self.now >= dormant_at
        self.reservations[workload.key] = replace(reservation, dormant=dormant)
        if workload.queue:
            self.patience[workload.key] = patience
        if dormant and len(self._dormant) < _MAX_DORMANT:
            self._dormant[workload.key] = workload.shape
        elif not reservation.quota_only:
            self._taken_pools[workload.queue].add(self._pool(workload, view))
        self._wake_at(reservation.due_at, reservation.lapses_at(patience), dormant_at)

    def _rest(self, workload: Workload, view: View, patience: Patience) -> None:
        """Remember a lapse, and for a while let no later workload keep the same nodes or quota."""
        if patience.rests_until:
            self.patience[workload.key] = patience
            self._wake_at(patience.nodes_rest_until, patience.quota_rests_until, patience.rests_until)
        if self.now < patience.nodes_rest_until:
            self._resting_pools[workload.queue].add(self._pool(workload, view))
        if self.now < patience.quota_rests_until:
            self._resting_namespaces.add(workload.namespace)

    def _is_still_hopeless(self, workload: Workload, gain: Gain | None) -> bool:
        if workload.shape in self._hopeless_shapes:
            return True
        if (found_at := self.old_hopeless.get(workload.key)) is None or gain is None or gain.is_lasting:
            return False
        # A pod that was there to stay may have gone. All look again in the same cycle, and share the work.
        is_old = self.now // _HOPELESS_SECONDS != found_at // _HOPELESS_SECONDS
        return not (is_old and gain.helps(workload.namespace))

    def _may_reserve(self, workload: Workload, view: View, patience: Patience) -> bool:
        """Return whether the workload is the first, among those that want its cards, to have waited long."""
        rules = self.snapshot.rules
        if not rules.reservations or self.now < patience.rests_until:
            return False
        due_at = workload.waiting_since + rules.after_seconds
        if workload.priority <= self.snapshot.lowest_priority and self.now < due_at:
            self._wake_at(due_at)
            return False
        if workload.shape in self._dormant.values() or workload.namespace in self._resting_namespaces:
            return False
        if not self._has_place_for(quota_only=False) or any(
            other.quota_only and _has_same_limits(other.workload, workload) for other in self._active()
        ):
            return False
        # One that has no place for its quota would be planned for in every cycle.
        if not self._has_place_for(quota_only=True) and view.what_if.may_lack_quota(workload):
            return False
        nodes, kinds = self._pool(workload, view)
        resting, earlier = self._resting_pools[workload.queue], self._taken_pools[workload.queue]
        is_resting = any(kinds & taken and not nodes.isdisjoint(on) for on, taken in resting)
        return not is_resting and not any(kinds & taken and nodes <= on for on, taken in earlier)

    def _pool(self, workload: Workload, view: View) -> _Pool:
        kinds = (self.snapshot.planner.card_kinds(member.cards) for member in workload.kinds)
        return view.what_if.nodes_for_any(workload), frozenset().union(*kinds)

    def _has_place_for(self, *, quota_only: bool) -> bool:
        return sum(other.quota_only == quota_only for other in self._active()) < _MAX_RESERVATIONS

    def _active(self) -> Iterator[Reservation]:
        return (each for key, each in self.reservations.items() if key not in self._dormant)

    def _replan_at(self, reservation: Reservation, view: View) -> float:
        """Return when to look for other seats: better ones may exist, or these may never come free."""
        usable = view.what_if.nodes_for_any(reservation.workload)
        if not reservation.choice.victims or not reservation.nodes <= usable:
            return self.now
        # Work of its own priority could use the room until it was due.
        due_at = reservation.due_at if reservation.planned_at < reservation.due_at else inf
        if not reservation.may_improve:
            return due_at
        pods, members = len(self.snapshot.planner.accounts.claims), len(reservation.workload.members)
        seconds = max(_MIN_REPLAN_SECONDS, _REPLAN_SECONDS_A_POD * pods + _REPLAN_SECONDS_A_MEMBER * members)
        waited = reservation.planned_at - reservation.due_at
        return min(due_at, reservation.planned_at + max(seconds, _REPLAN_PART_OF_WAIT * waited))

    def _plan(
        self, workload: Workload, view: View, patience: Patience, earlier: Reservation | None
    ) -> Steps[Reservation | None]:
        reservation = None
        if earlier is not None or (yield from self.room_maker.could_ever_fit(workload)):
            if self._searches == _SEARCHES_A_CYCLE:
                self.again_at = self.now
                return earlier if earlier and earlier.workload.shape == workload.shape else None
            reservation = yield from self.room_maker.reserve(view, workload, patience, earlier)
            self._searches += earlier is not None or reservation is None
        if reservation is None:
            self.hopeless[workload.key] = self.now
            self._hopeless_shapes.add(workload.shape)
        return reservation

    def _wake_at(self, *times: float) -> None:
        self.again_at = min([self.again_at, *(time for time in times if time > self.now)])


def _would_keep_nothing(workload: Workload, view: View) -> bool:
    """Return whether a queue's pod wants one card, and no card has any room that later work could take.

    In a full cluster each queue's next pod is such a one, and to choose its seat would be a search in vain.
    It has its turn before later work once any room is free, and can have a reservation then.
    """
    [member, *others], what_if = workload.members, view.what_if
    if not workload.queue or others or sum(ask.count for ask in member.cards.asks) > 1:
        return False
    return not what_if.is_limited(workload) and not what_if.planner.has_room(member.cards.asks[0].vendor)


def _holds_all_seats(workload: Workload, view: View) -> bool:
    """Return whether the ledger keeps a workload's room. A replica may show some seats gone before others."""
    claims = view.what_if.accounts.claims
    return all(member.uid in claims for member in workload.members if not member.expected)


def _has_same_limits(one: Workload, other: Workload) -> bool:
    return one.queue == other.queue and (bool(one.queue) or one.namespace == other.namespace)
