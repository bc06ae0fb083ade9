"""The device pods that have no node yet: the newest version of each, and which of them are unschedulable."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from tonnage.bus.replica import Replica
from tonnage.kube.client import Kube
from tonnage.kube.informer import Handlers, Informer
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.gang import gang_name
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy, parse_gpu_policy, read_policy
from tonnage.runtime.settings import Settings
from tonnage.scheduling.unschedulable import UnschedulableMemo
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.annotation_size import check_annotation_size
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.gang.groups import PodGroup, PodGroups
from tonnage_scheduler.queue.backoff import ActivationBackoff
from tonnage_scheduler.refusal_messages import PackedMessages

# Past this, the oldest are left to kube-scheduler's own retry every five minutes.
_MAX_PODS = 50_000
_LOWEST_PRIORITY = -(2**31)
_FIRST_BACKOFF_SECONDS = 4


@dataclass(slots=True)
class QueuedPod:
    """A pod that filter refused, and that waits for cards or quota to come free."""

    pod: Pod
    demand: Demand
    # The nodes that kube-scheduler last offered; None if it offered them to an earlier process.
    offered: frozenset[str] | None
    refused_at: float = 0
    backoff: ActivationBackoff = field(default_factory=partial(ActivationBackoff, _FIRST_BACKOFF_SECONDS))
    # Lets the planner try the pod again only on the nodes that have changed.
    memo: UnschedulableMemo | None = None
    # Its last refusals. They are kept only while very many pods wait.
    messages: PackedMessages | None = None
    preempt_after: float = 0
    # It was activated to fetch a fresh offer of nodes, with which to preempt.
    awaits_offer_to_preempt: bool = False

    @property
    def priority(self) -> int:
        """The pod's priority."""
        return self.pod.spec.priority

    def is_expected(self, now: float) -> bool:
        """Return whether the pod can be counted on to come back to filter soon, once it fits."""
        activations = self.backoff.activations
        return activations == 0 or (activations == 1 and not self.backoff.is_due(now))

    def record_refusal(self, demand: Demand, offered: frozenset[str], now: float) -> None:
        """Record that kube-scheduler has brought the pod again, and that filter has refused it again."""
        if self.demand != demand:
            self.demand, self.memo, self.messages = demand, None, None
        self.offered, self.refused_at = offered, now
        self.backoff.reset()
        if self.awaits_offer_to_preempt:
            self.awaits_offer_to_preempt, self.preempt_after = False, 0


class PendingPods:
    """All that the scheduler knows of pods without a node, from filter calls and from a watch.

    A refused single pod is in `unschedulable`, by UID. The members of gangs are in `groups`.
    `on_adopted` is called once the pods that an earlier process refused have been queued.
    """

    def __init__(
        self,
        kube: Kube,
        vendors: Vendors,
        replica: Replica,
        settings: Settings,
        on_adopted: Callable[[], None],
    ) -> None:
        self.unschedulable: BoundedDict[str, QueuedPod] = BoundedDict(_MAX_PODS)
        self.top_priority = _LOWEST_PRIORITY  # no unschedulable pod has a higher one
        self.groups = PodGroups()
        self._informer = Informer(kube, "/api/v1/pods", Pod, {"fieldSelector": "spec.nodeName="})
        self._vendors = vendors
        self._replica = replica
        self._scheduler_names = settings.scheduler_names
        self._policy = Policy(settings.scheduler.node_policy, parse_gpu_policy(settings.scheduler.gpu_policy))
        self._on_adopted = on_adopted
        # By UID, for each pod that has passed filter: its newest version, and the nodes that it was offered.
        self._placed: BoundedDict[str, Pod] = BoundedDict(_MAX_PODS)
        self._offered: BoundedDict[str, frozenset[str]] = BoundedDict(_MAX_PODS)
        # The UID of every pod that has no node, as far as the informer has come.
        self._present: set[str] = set()
        self._node_sets: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()

    @property
    def listed(self) -> bool:
        """Whether the pods have been listed."""
        return self._informer.synced.is_set()

    def demand(self, pod: Pod) -> Demand | None:
        """Return what the pod asks for, or None if it asks for no device.

        Raises `Invalid` for a pod that can never be bound.
        """
        if (demand := self._vendors.demand(pod, self._policy)) is not None:
            check_annotation_size(pod, demand, self._replica.accounts.nodes.values())
        return demand

    def policy(self, pod: Pod) -> Policy:
        """Return the pod's node and GPU policies, with the settings' defaults for those it does not name."""
        return read_policy(pod.metadata.annotations, self._policy, strict=False)

    def newest(self, uid: str) -> Pod | None:
        """Return the newest known version of a pod that has passed filter."""
        return self._placed.get(uid)

    def offered_nodes(self, uid: str) -> frozenset[str]:
        """Return the nodes among which filter placed the pod, or none if another process placed it."""
        return self._offered.get(uid) or frozenset()

    def intern_nodes(self, names: Iterable[str]) -> frozenset[str]:
        """Return the node names as a set that is shared with all pods that have the same set.

        Thousands of waiting pods are usually offered the same thousands of nodes.
        """
        nodes = frozenset(names)
        known = self._node_sets.setdefault(hash(nodes), nodes)
        return known if known is nodes or known == nodes else nodes

    def record_placed(self, pod: Pod, offered: Iterable[str] = ()) -> None:
        """Take a pod that has passed filter out of the queue, and remember the pod for its bind."""
        self.dequeue(pod.metadata.uid)
        if not self._has_left(pod):
            self._keep_newest(pod)
            self._offered[pod.metadata.uid] = self.intern_nodes(offered)

    def record_refused(self, pod: Pod, demand: Demand, offered: frozenset[str]) -> bool:
        """Queue a pod that filter has refused, and return whether this is the pod's first refusal."""
        if self._has_left(pod):
            return False
        queued = self.unschedulable.get(pod.metadata.uid)
        highest = self.top_priority if self.unschedulable else _LOWEST_PRIORITY
        self.top_priority = max(highest, pod.spec.priority)
        if queued is None:
            self.unschedulable[pod.metadata.uid] = QueuedPod(pod, demand, offered, loop_time())
        else:
            # Changed in place, so that the pod keeps its turn.
            queued.record_refusal(demand, offered, loop_time())
        return queued is None

    def add_member(self, pod: Pod, demand: Demand | None) -> PodGroup | None:
        """Put a pod in its gang's group and return the group, or None if it is in no gang or not pending."""
        if demand is None or demand.gang is None or pod.ended or self._has_left(pod):
            self.groups.remove(pod.metadata.uid)
            return None
        return self.groups.add(pod, demand, demand.gang, loop_time())

    def dequeue(self, uid: str) -> None:
        """Stop treating a pod as unschedulable."""
        self.unschedulable.pop(uid, None)

    def forget(self, uid: str) -> None:
        """Drop all that is known of a pod that has been bound or deleted."""
        self.groups.remove(uid)
        self.dequeue(uid)
        self._placed.pop(uid, None)
        self._offered.pop(uid, None)

    async def run(self) -> None:
        """Watch the pods that have no node, until cancelled."""
        handlers: Handlers[Pod] = Handlers(
            on_update=self._on_update,
            on_delete=lambda uid, _: self._on_delete(uid),
            before_list=lambda _: self._present.clear(),
            after_list=self._adopt,
            known_keys=self._uids_older_than_list,
        )
        await self._informer.run(handlers)

    def _uids_older_than_list(self) -> list[str]:
        """Return the known pods that a list would show. A filter call may have brought a newer pod."""
        queued_pods = (queued.pod for queued in self.unschedulable.values())
        known = (pod.metadata for pod in (*self._placed.values(), *queued_pods, *self.groups.pods()))
        return [meta.uid for meta in known if meta.version <= self._informer.version]

    def _on_update(self, pod: Pod) -> None:
        self._present.add(pod.metadata.uid)
        self._track_member(pod)
        if pod.metadata.uid in self._placed:
            self._keep_newest(pod)

    def _on_delete(self, uid: str) -> None:
        self._present.discard(uid)
        self.forget(uid)

    def _track_member(self, pod: Pod) -> None:
        """Count a gang's member, so that the gang has its turn before kube-scheduler has brought them all."""
        if self.groups.of(pod.metadata.uid) or (gang_name(pod.metadata) and self._is_ours(pod)):
            try:
                self.add_member(pod, self.demand(pod))
            except Invalid:
                self.groups.remove(pod.metadata.uid)

    def _is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._scheduler_names and not pod.spec.scheduling_gates

    def _has_left(self, pod: Pod) -> bool:
        """Return whether the watch has already shown the pod bound or deleted.

        kube-scheduler may still ask about such a pod, and no later event would remove it from the queue.
        """
        return 0 < pod.metadata.version <= self._informer.version and pod.metadata.uid not in self._present

    def _keep_newest(self, pod: Pod) -> None:
        known = self._placed.get(pod.metadata.uid)
        if known is None or known.metadata.version <= pod.metadata.version:
            self._placed[pod.metadata.uid] = pod

    def _adopt(self, pods: list[Pod]) -> None:
        """Queue the pods of the first list.

        kube-scheduler does not ask again about the pods that were refused before this process started.
        """
        if self.listed:
            return
        for pod in pods:
            uid = pod.metadata.uid
            if (group := self.groups.of(uid)) is not None:
                group.members[uid].adopt(placed=uid in self._placed)
            elif self._is_ours(pod) and uid not in self.unschedulable and uid not in self._placed:
                with suppress(Invalid):
                    if (demand := self.demand(pod)) is not None:
                        self.unschedulable[uid] = QueuedPod(pod, demand, None)
        self._on_adopted()
