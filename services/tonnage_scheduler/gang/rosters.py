"""Knows which members a declared gang should have, and which of those exist, for as long as it lasts."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from tonnage.admission.review import with_vendor_defaults
from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.model.claims import Claim, State
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import Gang, Membership, read_membership
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage.model.steps import Steps
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage.workloads.controllers.base import LaterPod
from tonnage.workloads.declaration import Declaration
from tonnage.workloads.pods import groups_of
from tonnage.workloads.sizing import Fellow, Later, companions, expected_members, size_gang
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.census import Census
from tonnage_scheduler.gang.reading import Reading
from tonnage_scheduler.gang.wait import Shortfall
from tonnage_scheduler.queue.entry import PendingPod

_PODS_A_STEP = 20
_HAVE_LATER_PODS_WITHOUT_CARDS = {"mpi", "jobset"}

_Identity = tuple[str, str, str]  # a namespace, a gang's name and its owner


@dataclass
class Roster:
    """One gang, as read through one of its pods."""

    reading: Reading
    membership: Membership | None = None  # of one of the members with which it starts
    bound: set[str] = field(default_factory=set)  # the UIDs of its pods that are on nodes
    later: Sequence[Later[PendingPod]] = ()
    later_revision: int = -1  # of the reading, when `later` was worked out


@dataclass(frozen=True)
class Remainder:
    """What a gang that holds cards still lacks, if it has later members."""

    identity: _Identity
    gang: Gang
    anchors: tuple[str, ...]  # the nodes that it has
    missing: int  # how many members with cards
    expected: list[PendingPod]  # those of them that have yet to be made
    companions: list[FullPod]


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
        identity, pod = (first.pod.metadata.namespace, declared.name, declared.owner), first.pod
        roster = self._rosters.get(identity)
        if roster is None or roster.reading.pod.metadata.uid != first.uid:
            reading = self.reading(pod)
            # What the API server has said for the pod's own reading will do for this one.
            reading.since = first.reading.since if first.reading else reading.since
            roster = self._rosters.setdefault(identity, Roster(reading))
            roster.reading, roster.later_revision = reading, -1
        roster.reading.refresh(pod)
        return roster

    def joining(self, namespace: str, declared: Declaration, size: int) -> Membership:
        """Return the membership of a pod that joins its gang, with any topology that only others state."""
        gang, roster = declared.as_gang(size), self._rosters.get((namespace, declared.name, declared.owner))
        if roster and (first := roster.membership):
            # A segment that had all the first members need not have this one.
            is_stated = all(segment.key != first.gang.required for segment in first.segments)
            required = gang.required or (first.gang.required if is_stated else "")
            gang = replace(gang, required=required, preferred=gang.preferred or first.gang.preferred)
        return Membership(1, gang, declared.segments)

    def forget_unused(self, waiting: Container[_Identity]) -> None:
        """Drop the rosters of the gangs that have no pod and no claim."""
        for identity, roster in list(self._rosters.items()):
            if not (roster.bound or identity in waiting or any(self._claims(identity))):
                del self._rosters[identity]

    def later_members(self, roster: Roster) -> Steps[Sequence[Later[PendingPod]]]:
        """Return the members that are made only once others run. Raises `Invalid` if one could never be."""
        reading = roster.reading
        reading.refresh(reading.pod)
        if reading.problem is not None:
            raise type(reading.problem)(*reading.problem.args)
        if roster.later_revision != (revision := reading.revision):
            later, declared = [], reading.declaration
            pods = reading.reader.later_members(reading.pod, declared) if declared else ()
            for position, (made, own) in enumerate(pods, 1):
                later += [self._later(made, own)] if own else []
                if position % _PODS_A_STEP == 0:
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
        """Return what each gang lacks that holds cards, and has later members."""
        remainders = []
        for identity, roster in list(self._rosters.items()):
            missing = max(self._missing(identity), 0)
            if missing or groups_of(roster.reading.pod).keys() & _HAVE_LATER_PODS_WITHOUT_CARDS:
                # What was last known still holds while an object cannot be read.
                with suppress(Invalid):
                    yield from self.later_members(roster)
                if roster.later and (missing or any(each.entry is None for each in roster.later)):
                    remainders += self._remainder(identity, roster.later, missing)
        return remainders

    def shortfall(self, member: Claim, succeeded: int) -> Shortfall:
        """Return why a gang is below the size with which it began, given how many of it have succeeded."""
        identities = ((member.namespace, member.gang, owner) for owner in member.owners)
        if (roster := next(filter(None, map(self._rosters.get, identities)), None)) is None:
            return Shortfall.BROKEN
        roster.reading.refresh(roster.reading.pod)
        if (declared := roster.reading.declaration) is None:
            return Shortfall.INTENDED
        fellows = self.census.unfinished(member.namespace, declared.group).values()
        if any(each.entry for each in expected_members(roster.later, fellows)):
            return Shortfall.NOT_YET_MADE
        size = min(size_gang(declared, (), fellows, roster.later).size, member.gang_size) - succeeded
        made = [each for each in fellows if each.needs_seat]
        # With fewer pods than its size it may have been scaled down, and could not start again if evicted.
        is_broken = sum(each.has_node for each in made) < size <= len(made)
        return Shortfall.BROKEN if is_broken else Shortfall.INTENDED

    def _remainder(
        self, identity: _Identity, later: Sequence[Later[PendingPod]], missing: int
    ) -> list[Remainder]:
        if not (claims := list(self._claims(identity))):
            return []
        namespace, declared, size = identity[0], later[0].declared, claims[0].gang_size
        fellows = list(self.census.unfinished(namespace, declared.group).values())
        if any(each.entry is None for each in later):
            fellows += self.census.succeeded(namespace, declared.group).values()
        expected = expected_members(later, fellows)
        for each in expected:
            if each.entry is not None and each.entry.membership is None:
                each.entry.membership = self.joining(namespace, each.declared, size)
        anchors = tuple(sorted({claim.node for claim in claims}))
        entries = [each.entry for each in expected if each.entry is not None]
        others = companions(declared, fellows, expected)
        return [Remainder(identity, declared.as_gang(size), anchors, missing, entries, others)]

    def _later(self, made: LaterPod, declared: Declaration) -> Later[PendingPod]:
        try:
            pod = with_vendor_defaults(made.pod, self._settings, self._vendors)
            has_cards = self._vendors.demand(pod, Policy()) is not None
        except Invalid as error:
            raise Invalid(f"its member {made.pod.metadata.name}, which is made later: {error}") from error
        entry = PendingPod(pod, pod.metadata.version, inf, expected=True) if has_cards else None
        return Later(made, declared, Fellow.of(pod, has_cards=has_cards), entry)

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
                return claim.gang_size - roll.present
        return 0

    def _is_granted_cards(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._settings.scheduler_names and self.asks_for_cards(pod)

    def _on_pod(self, pod: FullPod) -> None:
        self.census.put(pod)
        meta = pod.metadata
        if pod.spec.node_name and meta.uid not in self._bound and (recorded := read_membership(meta)):
            identity = self._bound[meta.uid] = meta.namespace, recorded.gang.name, recorded.gang.owner
            if identity not in self._rosters:
                self._rosters[identity] = Roster(self.reading(pod), recorded)
            self._rosters[identity].bound.add(meta.uid)

    def _on_pod_gone(self, uid: str) -> None:
        self.census.remove(uid)
        if (identity := self._bound.pop(uid, None)) is not None:
            self._rosters[identity].bound.discard(uid)
