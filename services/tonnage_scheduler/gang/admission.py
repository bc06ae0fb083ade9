"""Which gang may start, and where: all of it on the replica, with nothing held."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from tonnage.accounts.changes import ClaimChange
from tonnage.bus.replica import Replica
from tonnage.model.claims import Claim
from tonnage.model.gang import Gang
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import GangPlacer, Member
from tonnage_scheduler.binding.node_locks import NodeLocks
from tonnage_scheduler.gang.groups import PodGroup, Recruit
from tonnage_scheduler.queue.pods import PendingPods

# An older gang keeps its turn for this long while kube-scheduler has yet to bring its last members.
_GRACE_SECONDS = 5.0
_OLDER_GANGS = 32
# A gang that finds no room takes at most this share of the scheduler's time.
_REST_FACTOR = 20


@dataclass(frozen=True)
class GangAdmission:
    replica: Replica
    locks: NodeLocks
    pending: PendingPods
    topology: Topology

    def begun(self, band: PodGroup) -> bool:
        return self.replica.planner.accounts.begun(band.namespace, band.name)

    def lacks(self, band: PodGroup) -> str:
        """What it waits for, other than room."""
        gangs = {recruit.gang for recruit in band.recruits.values()}
        if len(gangs) > 1:
            return "has members that differ in its size or its topology"
        size = next(iter(gangs)).size if gangs else 1
        if len(band.recruits) < size:
            return f"has {len(band.recruits)} of its {size} members"
        if len(self._ready(band)) < size:
            absent = next(each for each in band.recruits.values() if each.offered is None)
            return f"waits for kube-scheduler to offer nodes to member {absent.pod.metadata.name}"
        return band.why if _now() < band.rest_until else ""

    def seats(self, band: PodGroup) -> list[Claim] | None:
        """For a gang that `lacks` nothing. If there are none, `band.why` says why."""
        began = _now()
        if band.why and began < band.try_after:
            return None
        with self.replica.planner.accounts.what_if() as suppose:
            ahead = None
            for older in islice(self._ahead_of(band), _OLDER_GANGS):
                if not isinstance(claims := self._seat(older, list(older.recruits.values())), GangRefusal):
                    ahead = ahead or older
                    for claim in claims:
                        suppose(ClaimChange(claim.uid, claim))
            found = self._seat(band, self._ready(band))
        if not isinstance(found, GangRefusal):
            band.why, band.tried = "", None
            return found
        behind = f", behind gang {ahead.namespace}/{ahead.name}" if ahead else ""
        # One that waits behind another is tried again even if nothing changes, since that may lose its turn.
        band.why, band.tried = describe_gang_refusal(found) + behind, None if ahead else self.instant
        band.try_after = _now() + _REST_FACTOR * (_now() - began)
        return None

    def reseat(
        self, band: PodGroup, moving: list[Recruit], staying: Collection[str]
    ) -> list[Claim] | GangRefusal:
        members = [self._member(recruit, ()) for recruit in moving]
        return self._seating(band, moving[0].gang).seat(members, staying)

    def nearby(self, band: PodGroup, recruit: Recruit) -> frozenset[str]:
        """The nodes for a member of a gang that has begun."""
        accounts, member = self.replica.planner.accounts, self._member(recruit, ())
        others = accounts.members(band.namespace, band.name)
        anchors = [claim.node for claim in others if accounts.stays(claim)]
        own = accounts.claims.get(member.uid)
        # A seat from a round that another has replaced may be in the wrong domain.
        if (
            own is not None
            and own.node in member.offered
            and not own.victims
            and self.topology.domains(recruit.gang, "", (own.node,), anchors)
        ):
            return frozenset((own.node,))
        return self._seating(band, recruit.gang).nearby(member, anchors)

    @property
    def instant(self) -> object:
        """Changes with anything that could give a gang room."""
        return self.replica.position, self.locks.relabelled, self.locks.stuck_nodes

    def _ahead_of(self, band: PodGroup) -> list[PodGroup]:
        turn, instant = band.turn, self.instant
        bands = (b for b in self.pending.roster.bands.values() if b.round is None and b.tried != instant)
        return sorted((b for b in bands if b.turn < turn and self._expected(b)), key=lambda b: b.turn)

    def _expected(self, band: PodGroup) -> bool:
        """Whether it would come for the room, if it were left some."""
        recruits, now = band.recruits.values(), _now()
        if self.begun(band) or any(each.wakes > 1 for each in recruits) or now < band.rest_until:
            return False
        whole = all(len(recruits) >= each.gang.size for each in recruits)
        return not self.lacks(band) or (whole and now < band.joined_at + _GRACE_SECONDS)

    def _seat(self, band: PodGroup, recruits: list[Recruit]) -> list[Claim] | GangRefusal:
        seating = self._seating(band, recruits[0].gang)
        recruits = recruits[: recruits[0].gang.size]
        avoid = set(band.avoid).union(*(self.locks.slow(recruit.demand) for recruit in recruits))
        found = seating.seat([self._member(recruit, avoid) for recruit in recruits])
        if isinstance(found, GangRefusal) and avoid:
            return seating.seat([self._member(recruit, ()) for recruit in recruits])
        return found

    def _member(self, recruit: Recruit, avoid: Collection[str]) -> Member:
        nodes = recruit.offered
        if nodes is None:
            nodes = self.pending.shared(self.replica.planner.accounts.nodes)
        shunned = self.locks.stuck(recruit.demand).union(avoid)
        return recruit.on(self.pending.shared(nodes - shunned) if shunned else nodes)

    def _seating(self, band: PodGroup, gang: Gang) -> GangPlacer:
        return GangPlacer(self.replica.planner, self.topology, band.namespace, gang)

    @staticmethod
    def _ready(band: PodGroup) -> list[Recruit]:
        return [recruit for recruit in band.recruits.values() if recruit.offered is not None]


def _now() -> float:
    return asyncio.get_running_loop().time()
