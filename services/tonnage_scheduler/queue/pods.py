"""The device pods that have no node yet: their newest view, and which of them are waiting for room."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.kube.listing import Listed
from tonnage.kube.watch import Changed, Deleted, follow
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import gang_name
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy, parse_gpu_policy, read_policy
from tonnage.runtime.settings import Settings
from tonnage.scheduling.planner import UnschedulableMemo
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.annotation_size import check_annotation_size
from tonnage_scheduler.gang.groups import PodGroup, PodGroups
from tonnage_scheduler.refusal_messages import PackedMessages

# Past this, the oldest are left to kube-scheduler's own retry every five minutes.
_MAX_PODS = 50_000
_LOWEST_PRIORITY = -(2**31)


@dataclass(slots=True)
class QueuedPod:
    pod: Pod
    demand: Demand
    # The nodes that kube-scheduler last offered; None if it offered them to an earlier process.
    offered: frozenset[str] | None
    wakes: int = 0  # since it was last refused
    wake_after: float = 0
    nowhere: UnschedulableMemo | None = None
    words: PackedMessages | None = None
    refused_at: float = 0
    preempt_after: float = 0
    eager: bool = False  # it was woken for a fresh offer, with which to preempt

    @property
    def priority(self) -> int:
        return self.pod.spec.priority

    def expected(self, now: float) -> bool:
        """Whether it can be counted on to come back to filter soon, once it fits."""
        return self.wakes == 0 or (self.wakes == 1 and now < self.wake_after)


class PendingPods:
    def __init__(
        self,
        kube: Kube,
        vendors: Vendors,
        replica: Replica,
        all_settings: Settings,
        on_adopted: Callable[[], None],
    ) -> None:
        settings = all_settings.scheduler
        self.waiting: BoundedDict[str, QueuedPod] = BoundedDict(_MAX_PODS)
        self.top_priority = _LOWEST_PRIORITY  # no waiting pod has a higher one
        self.listed = False
        self.roster = PodGroups()
        self._kube = kube
        self._vendors = vendors
        self._replica = replica
        self._names = all_settings.scheduler_names
        self._policy = Policy(settings.node_policy, parse_gpu_policy(settings.gpu_policy))
        self._on_adopted = on_adopted
        self._views: BoundedDict[str, Pod] = BoundedDict(_MAX_PODS)
        self._offered: BoundedDict[str, frozenset[str]] = BoundedDict(_MAX_PODS)
        # Every pod that had no node at that version, as far as the watch has come.
        self._present: set[str] = set()
        self._version = 0
        self._offers: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()

    def demand(self, pod: Pod) -> Demand | None:
        """None for a pod that asks for no device. Raises `Invalid` for one that can never be bound."""
        if (demand := self._vendors.demand(pod, self._policy)) is not None:
            check_annotation_size(pod, demand, self._replica.planner.accounts.nodes.values())
        return demand

    def policy(self, pod: Pod) -> Policy:
        return read_policy(pod.metadata.annotations, self._policy, strict=False)

    def view(self, uid: str) -> Pod | None:
        return self._views.get(uid)

    def offered(self, uid: str) -> frozenset[str]:
        """The nodes among which filter placed the pod; none if that was in another process."""
        return self._offered.get(uid) or frozenset()

    def placed(self, pod: Pod, offered: Iterable[str] = ()) -> None:
        self.waiting.pop(pod.metadata.uid, None)
        if not self._has_left(pod):
            self._remember(pod)
            self._offered[pod.metadata.uid] = self.shared(offered)

    def shared(self, offered: Iterable[str]) -> frozenset[str]:
        """Thousands of waiting pods are usually offered the same thousands of nodes."""
        nodes = frozenset(offered)
        known = self._offers.setdefault(hash(nodes), nodes)
        return known if known is nodes or known == nodes else nodes

    def refused(self, pod: Pod, demand: Demand, offered: frozenset[str]) -> bool:
        """True the first time."""
        if self._has_left(pod):
            return False
        entry = self.waiting.get(pod.metadata.uid)
        self.top_priority = max(self.top_priority if self.waiting else _LOWEST_PRIORITY, pod.spec.priority)
        now = asyncio.get_running_loop().time()
        if entry is None:
            self.waiting[pod.metadata.uid] = QueuedPod(pod, demand, offered, refused_at=now)
        else:
            # Changed in place, so that it keeps its turn.
            if entry.demand != demand:
                entry.demand, entry.nowhere, entry.words = demand, None, None
            entry.offered, entry.wakes, entry.wake_after, entry.refused_at = offered, 0, 0, now
            if entry.eager:
                entry.eager, entry.preempt_after = False, 0
        return entry is None

    def enrol(self, pod: Pod, demand: Demand | None) -> PodGroup | None:
        """None for a pod that is in no gang, or is no longer pending."""
        if demand is None or demand.gang is None or pod.ended or self._has_left(pod):
            self.roster.leave(pod.metadata.uid)
            return None
        return self.roster.enrol(pod, demand, demand.gang)

    def forget(self, uid: str) -> None:
        self.roster.leave(uid)
        self.waiting.pop(uid, None)
        self._views.pop(uid, None)
        self._offered.pop(uid, None)

    async def run(self) -> None:
        async with aclosing(
            follow(self._kube, "/api/v1/pods", Pod, {"fieldSelector": "spec.nodeName="})
        ) as notices:
            async for notice in notices:
                match notice:
                    case Listed(pods, version):
                        self._relisted(pods, int(version))
                    case Changed(pod):
                        self._present.add(pod.metadata.uid)
                        self._version = pod.metadata.version
                        self._note_gang(pod)
                        if pod.metadata.uid in self._views:
                            self._remember(pod)
                    case Deleted(pod):
                        self._present.discard(pod.metadata.uid)
                        self._version = pod.metadata.version
                        self.forget(pod.metadata.uid)

    def _note_gang(self, pod: Pod) -> None:
        """A gang's members are counted, and have their turn, before kube-scheduler has brought them all."""
        if self.roster.band_of(pod.metadata.uid) or (gang_name(pod.metadata) and self._ours(pod)):
            try:
                self.enrol(pod, self.demand(pod))
            except Invalid:
                self.roster.leave(pod.metadata.uid)

    def _ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._names and not pod.spec.scheduling_gates

    def _has_left(self, pod: Pod) -> bool:
        """kube-scheduler may ask about a pod after its deletion was seen here, and no other will come."""
        return 0 < pod.metadata.version <= self._version and pod.metadata.uid not in self._present

    def _remember(self, pod: Pod) -> None:
        known = self._views.get(pod.metadata.uid)
        if known is None or known.metadata.version <= pod.metadata.version:
            self._views[pod.metadata.uid] = pod

    def _relisted(self, pods: list[Pod], version: int) -> None:
        self._present, self._version = {pod.metadata.uid for pod in pods}, version
        for known in [*self._views.values(), *(e.pod for e in self.waiting.values()), *self.roster.pods()]:
            if known.metadata.uid not in self._present and known.metadata.version <= version:
                self.forget(known.metadata.uid)
        for pod in pods:
            self._note_gang(pod)
        if not self.listed:
            self._adopt(pods)
        self.listed = True

    def _adopt(self, pods: list[Pod]) -> None:
        """kube-scheduler does not ask again about the pods that this service refused before it restarted."""
        for pod in pods:
            uid = pod.metadata.uid
            if (band := self.roster.band_of(uid)) is not None:
                band.recruits[uid].parked = uid not in self._views
            elif self._ours(pod) and uid not in self.waiting and uid not in self._views:
                with suppress(Invalid):
                    if (demand := self.demand(pod)) is not None:
                        self.waiting[uid] = QueuedPod(pod, demand, None)
        self._on_adopted()
