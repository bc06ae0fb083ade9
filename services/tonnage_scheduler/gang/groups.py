"""The members of gangs that have no node yet."""

import asyncio
from dataclasses import dataclass, field

from tonnage.model.devices import Demand
from tonnage.model.gang import Gang
from tonnage.model.objects import Pod
from tonnage.scheduling.gang_placement import Member

# Past this, a further pod waits as if its gang lacked a member.
_MAX_PODS = 50_000


@dataclass(slots=True)
class Recruit:
    pod: Pod
    demand: Demand
    gang: Gang
    # The nodes that kube-scheduler has offered it since the gang was last tried.
    offered: frozenset[str] | None = None
    parked: bool = False  # kube-scheduler will not come back with it unless it is woken
    wakes: int = 0
    wake_after: float = 0

    def on(self, nodes: frozenset[str]) -> Member:
        return Member(self.pod.metadata.uid, self.pod.metadata.name, self.demand, nodes)


@dataclass(slots=True)
class Attempt:
    """One try at starting a gang, from its reservation to the end of its last bind."""

    attempt: str
    seats: dict[str, str]  # each member's node
    deadline: float
    passed: set[str] = field(default_factory=set)  # kube-scheduler has been given their nodes
    arrived: set[str] = field(default_factory=set)  # in bind
    binds: int = 0
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    failure: str = ""


@dataclass(slots=True)
class PodGroup:
    namespace: str
    name: str
    age: tuple[str, int]  # of its first member; the version tells apart those of one second
    recruits: dict[str, Recruit] = field(default_factory=dict)
    joined_at: float = 0
    round: Attempt | None = None
    # What its failed rounds have taught.
    avoid: set[str] = field(default_factory=set)
    failures: int = 0
    rest_until: float = 0
    # Why it last found no room, what the cluster then looked like, and when to look again.
    why: str = ""
    tried: object = None
    try_after: float = 0
    reported: str = ""

    @property
    def turn(self) -> tuple[int, tuple[str, int], str, str]:
        """Lower goes first."""
        priority = max((each.pod.spec.priority for each in self.recruits.values()), default=0)
        return -priority, self.age, self.namespace, self.name


class PodGroups:
    def __init__(self) -> None:
        self.bands: dict[tuple[str, str], PodGroup] = {}
        self._by_uid: dict[str, PodGroup] = {}
        self._joined = asyncio.Event()

    async def manned(self) -> None:
        """Returns once there is any gang."""
        while not self.bands:
            self._joined.clear()
            await self._joined.wait()

    def band_of(self, uid: str) -> PodGroup | None:
        return self._by_uid.get(uid)

    def enrol(self, pod: Pod, demand: Demand, gang: Gang) -> PodGroup:
        meta = pod.metadata
        key, age = (meta.namespace, gang.name), (meta.creation_timestamp or "", meta.version)
        if (known := self._by_uid.get(meta.uid)) is not None and known.name != gang.name:
            self.leave(meta.uid)
        band = self.bands.get(key) or PodGroup(*key, age)
        if (recruit := band.recruits.get(meta.uid)) is not None:
            if recruit.pod.metadata.version <= meta.version:
                band.tried = band.tried if recruit.demand == demand else None
                recruit.pod, recruit.demand, recruit.gang = pod, demand, gang
        elif len(self._by_uid) < _MAX_PODS:
            self.bands[key] = self._by_uid[meta.uid] = band
            band.recruits[meta.uid] = Recruit(pod, demand, gang)
            band.age, band.joined_at = min(band.age, age), asyncio.get_running_loop().time()
            band.tried = None
            self._joined.set()
        return band

    def leave(self, uid: str) -> None:
        if (band := self._by_uid.pop(uid, None)) is not None:
            del band.recruits[uid]
            band.tried = None
            self.tidy(band)

    def tidy(self, band: PodGroup) -> None:
        key = band.namespace, band.name
        if not band.recruits and band.round is None and self.bands.get(key) is band:
            del self.bands[key]

    def pods(self) -> list[Pod]:
        return [recruit.pod for band in self.bands.values() for recruit in band.recruits.values()]
