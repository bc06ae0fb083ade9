"""Knows which members a declared gang should have, and which of those exist, for as long as it lasts."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf

from tonnage.admission.review import with_vendor_defaults
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.model.claims import Claim, State
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang, Membership, read_membership
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage.model.steps import Steps, complete
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage.workloads.controllers.base import LaterPod
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.sizing import Fellow, Later, not_yet_made, size_gang
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.census import Census
from tonnage_scheduler.gang.reading import Reading
from tonnage_scheduler.queue.entry import PendingPod

_PODS_A_STEP = 20

_Identity = tuple[str, str, str]  # a namespace, a gang's name and its owner


@dataclass
class Roster:
    """One gang, as read through one of its pods."""

    reading: Reading
    bound: set[str] = field(default_factory=set)  # the UIDs of its pods that are on nodes
    later: Sequence[Later[PendingPod]] = ()
    later_revision: int = -1  # of the reading, when `later` was worked out


@dataclass(frozen=True)
class Remainder:
    """What a gang that holds cards still lacks, if its controller makes some members late."""

    identity: _Identity
    anchors: tuple[str, ...]  # the nodes that it has
    missing: int
    expected: list[PendingPod]  # the members that have yet to be made


class Rosters:
    """The roster of every gang that is declared through other objects, and has a pod or a claim."""

    def __init__(
        self,
        kube: Kube,
        watch: ClusterWatch,
        vendors: Vendors,
        replica: Replica,
        settings: Settings,
        on_change: Callable[[], object],
    ) -> None:
        self.watch, self.objects = watch, watch.objects
        self.census = Census(kube, self._is_granted_cards, on_change)
        self._vendors, self._replica, self._settings = vendors, replica, settings
        self._rosters: dict[_Identity, Roster] = {}
        self._bound: dict[str, _Identity] = {}  # by UID
        watch.on_pod(self._on_pod)
        watch.on_pod_gone(self._on_pod_gone)

    def reading(self, pod: FullPod) -> Reading:
        """Return a new reading of a pod."""
        return Reading(self.objects, self._settings.gangs.tiers, pod)

    def asks_for_cards(self, pod: Pod) -> bool:
        """Return whether a pod asks for any device."""
        return bool(self._vendors.asks(pod, running=True))

    def keep(self, first: PendingPod, declared: Declaration) -> Roster:
        """Return the roster of a waiting gang, which from now on is read through its first pod."""
        reading = first.reading or self.reading(first.pod)
        roster = self._rosters.setdefault(
            (first.pod.metadata.namespace, declared.name, declared.owner), Roster(reading)
        )
        if roster.reading is not reading:
            roster.reading, roster.later_revision = reading, -1
        return roster

    def forget_unused(self, waiting: Container[_Identity]) -> None:
        """Drop the rosters of the gangs that have no pod and no claim."""
        for identity, roster in list(self._rosters.items()):
            if not (roster.bound or identity in waiting or any(self._claims(identity))):
                del self._rosters[identity]

    def later_members(self, roster: Roster) -> Steps[Sequence[Later[PendingPod]]]:
        """Return the members that are made only once others run. Raises `Invalid` if one could never be."""
        reading = roster.reading
        reading.refresh(reading.pod)
        if roster.later_revision != (revision := reading.revision):
            later = []
            declared = reading.declaration
            for made, own in reading.reader.later_members(reading.pod, declared) if declared else ():
                later.append(self._later(made, own))
                if len(later) % _PODS_A_STEP == 0:
                    yield
            roster.later, roster.later_revision = later, revision
        return roster.later

    def is_being_looked_up(self) -> bool:
        """Return whether the objects of some gang that is below its size have yet to be read."""
        short = [roster.reading for identity, roster in self._rosters.items() if self._missing(identity) > 0]
        for reading in short:
            reading.refresh(reading.pod)
        return any(reading.is_being_looked_up for reading in short)

    def remainders(self) -> Steps[list[Remainder]]:
        """Return what each gang lacks that holds cards, and has members that are made late."""
        remainders = []
        for identity, roster in list(self._rosters.items()):
            if (missing := self._missing(identity)) <= 0:
                continue
            try:
                later = yield from self.later_members(roster)
            except Invalid:
                # What was last known still holds while an object is being looked up.
                later = roster.later
            if any(each.seat for each in later) and (claims := list(self._claims(identity))):
                expected = self._expected(identity, later, claims[0].gang_size)
                anchors = tuple(sorted({claim.node for claim in claims}))
                remainders.append(Remainder(identity, anchors, missing, expected))
        return remainders

    def size_now(self, member: Claim) -> int:
        """Return how many members with cards a running gang should have by now.

        That is less than it began with if it has been scaled down, or its controller has yet to make some.
        """
        identities = ((member.namespace, member.gang, owner) for owner in member.owners)
        if (roster := next(filter(None, map(self._rosters.get, identities)), None)) is None:
            return member.gang_size
        try:
            later = complete(self.later_members(roster))
        except Invalid:
            return 0
        if (declared := roster.reading.declaration) is None:
            return 0
        fellows = self.census.unfinished(member.namespace, declared.group).values()
        size = min(size_gang(declared, (), fellows, later).size, member.gang_size)
        return size - sum(each.seat is not None for each in not_yet_made(later, fellows))

    def _expected(
        self, identity: _Identity, later: Sequence[Later[PendingPod]], size: int
    ) -> list[PendingPod]:
        namespace, name, owner = identity
        expected, fellows = [], self.census.unfinished(namespace, later[0].declared.group).values()
        for each in not_yet_made(later, fellows):
            if (entry := each.seat) is not None:
                own = each.declared
                gang = Gang(name, size, own.required, own.preferred, owner, own.sole_owner)
                entry.membership = entry.membership or Membership(1, gang, own.segments)
                expected.append(entry)
        return expected

    def _later(self, made: LaterPod, declared: Declaration) -> Later[PendingPod]:
        try:
            pod = with_vendor_defaults(made.pod, self._settings, self._vendors)
            has_cards = self._vendors.demand(pod, Policy()) is not None
        except Invalid as error:
            raise Invalid(f"its member {made.pod.metadata.name}, which is made later: {error}") from error
        seat = PendingPod(pod, pod.metadata.version, inf, expected=True) if has_cards else None
        return Later(made, declared, Fellow.of(pod, has_cards=has_cards), seat)

    def _claims(self, identity: _Identity) -> Iterator[Claim]:
        """Yield the claims of a gang's members that hold cards and are not on their way out."""
        accounts, (namespace, name, owner) = self._replica.accounts, identity
        for roll in accounts.gangs.named(namespace, name).values():
            if owner in roll.owners:
                yield from (
                    each for each in roll.claims() if each.state is State.HELD or accounts.stays(each)
                )

    def _missing(self, identity: _Identity) -> int:
        """Return how many members a gang lacks, or 0 if it holds no cards."""
        rolls = self._replica.accounts.gangs.named(*identity[:2]).values()
        for roll in (roll for roll in rolls if identity[2] in roll.owners):
            if (claim := next(roll.claims(), None)) is not None:
                holding = len(roll.held) + len(roll.binding) + len(roll.bound)
                return claim.gang_size - holding - len(roll.succeeded)
        return 0

    def _is_granted_cards(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._settings.scheduler_names and self.asks_for_cards(pod)

    def _on_pod(self, pod: FullPod) -> None:
        self.census.put(pod)
        meta = pod.metadata
        if pod.spec.node_name and meta.uid not in self._bound and (recorded := read_membership(meta)):
            identity = self._bound[meta.uid] = meta.namespace, recorded.gang.name, recorded.gang.owner
            if identity not in self._rosters:
                self._rosters[identity] = Roster(self.reading(pod))
            self._rosters[identity].bound.add(meta.uid)

    def _on_pod_gone(self, uid: str) -> None:
        self.census.remove(uid)
        if (identity := self._bound.pop(uid, None)) is not None:
            self._rosters[identity].bound.discard(uid)
