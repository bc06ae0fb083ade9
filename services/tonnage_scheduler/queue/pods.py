"""The one queue: every pod without a node that Tonnage is to schedule, from its own watch and from filter."""

from collections.abc import Callable, Collection, Set

from msgspec.structs import replace

from tonnage.bus.replica import Replica
from tonnage.model import keys
from tonnage.model.devices import Demand
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import gang_name
from tonnage.model.host import pod_host_requests
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy, parse_gpu_policy, read_policy
from tonnage.model.queue import has_queue_gate
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.annotation_size import check_annotation_size
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.directory import GangDirectory
from tonnage_scheduler.queue.entry import Activations, PendingPod
from tonnage_scheduler.queue.offers import Offer

# Past this, a further pod is left to kube-scheduler's own order and retries.
_MAX_PODS = 100_000
# More than any resource version.
_BEFORE_THE_GATED = 2**62


class PendingPods:
    """The pods that have no node, by UID.

    Most pods never wait: kube-scheduler brings them in its own order, which is by priority and age too, and
    filter places them at once. The rest are in `waiting`, for the cycle. `on_change` tells of their changes.
    """

    def __init__(
        self,
        watch: ClusterWatch,
        vendors: Vendors,
        replica: Replica,
        settings: Settings,
        gangs: GangDirectory,
        on_change: Callable[[], None],
    ) -> None:
        self.all: dict[str, PendingPod] = {}
        self.waiting: dict[str, PendingPod] = {}
        # Whether kube-scheduler's leader calls this replica, as far as is known; and when it last did.
        self.is_called = False
        self.called_at = 0.0
        self.gangs = gangs
        self._watch = watch
        self._vendors = vendors
        self._replica = replica
        self._scheduler_names = settings.scheduler_names
        self._gates_pods = settings.queues.enabled
        self._hold_seconds = settings.scheduler.hold_seconds
        self._policy = Policy(settings.scheduler.node_policy, parse_gpu_policy(settings.scheduler.gpu_policy))
        self._on_change = on_change
        self._listed = False
        watch.on_pod(self._on_pod)
        watch.on_pod_gone(self.forget)
        watch.on_pods_listed(self._on_listed)

    def demand(self, pod: Pod) -> Demand | None:
        """Return what the pod asks for, as far as the pod alone shows; or None if it asks for no device.

        Raises `Invalid` for a pod that can never be bound.
        """
        if (demand := self._vendors.demand(pod, self._policy)) is not None:
            check_annotation_size(pod, demand, self._replica.accounts.nodes.values())
        return demand

    def demand_of(self, entry: PendingPod) -> Demand | None:
        """Return a pod's demand, with the gang that other objects declare.

        Raises `Invalid` for a faulty declaration too, and `Undecided` while it is not known.
        """
        demand = self.demand(entry.pod)
        if demand is None or not (entry.reading or entry.expected):
            return demand
        self.gangs.refresh(entry)
        if entry.reading and (problem := entry.reading.problem):
            raise type(problem)(*problem.args)
        if entry.membership is None:
            return replace(demand, gang=None)
        return replace(demand, gang=entry.membership.gang, host=pod_host_requests(entry.pod.spec))

    def entry_for(self, pod: FullPod) -> PendingPod:
        """Return a pod's entry, or one that is not kept if the pod is not in the queue."""
        return self._entry(pod, keep=False)

    def policy(self, pod: Pod) -> Policy:
        """Return the pod's node and GPU policies, with the settings' defaults for those it does not name."""
        return read_policy(pod.metadata.annotations, self._policy, strict=False)

    def newest(self, uid: str) -> FullPod | None:
        """Return the newest known version of a pod."""
        return self.all[uid].pod if uid in self.all else None

    def record_offer(self, pod: FullPod, demand: Demand, offer: Offer) -> PendingPod:
        """Record that kube-scheduler has brought a pod to filter, and return the pod's entry."""
        entry = self._entry(pod, keep=not self._has_left(pod))
        if not self.is_called or entry.backoff.rests_until or entry.offer_asked:
            self._on_change()
        self.is_called, self.called_at = True, loop_time()
        if entry.pod.metadata.version == pod.metadata.version and entry.reading is None:
            entry.demand = demand
        entry.record_offer(offer)
        entry.placed_until = 0
        return entry

    def record_placed(self, entry: PendingPod) -> None:
        """Record that a pod has passed filter."""
        entry.refused, entry.expected_since, entry.messages, entry.attempt = False, None, None, ""
        entry.placed_until = loop_time() + self._hold_seconds
        self._sort(entry)

    def record_refused(self, entry: PendingPod) -> bool:
        """Have a pod that filter has refused wait for the cycle, and return whether that is news."""
        is_news, entry.refused = not entry.refused, True
        self._sort(entry)
        return is_news

    def record_bind_failed(self, uid: str, nodes: Collection[str]) -> None:
        """Have a pod rest, since kube-scheduler now retries it by itself, and then avoid the nodes."""
        if (entry := self.all.get(uid)) is not None:
            entry.placed_until, entry.activations = 0, Activations()
            entry.backoff.fail(nodes, loop_time())
            self._on_change()

    def forget(self, uid: str) -> None:
        """Drop all that is known of a pod that has been bound or deleted."""
        self.all.pop(uid, None)
        if self.waiting.pop(uid, None) is not None:
            self._on_change()

    def _entry(self, pod: FullPod, *, keep: bool) -> PendingPod:
        if (entry := self.all.get(pod.metadata.uid)) is not None:
            entry.update(pod)
        else:
            entry = PendingPod(pod, self._first_version(pod), unix_time())
            if keep and len(self.all) < _MAX_PODS:
                self.all[entry.uid] = entry
        entry.reading = entry.reading or self.gangs.new_reading(entry.pod)
        return entry

    def _first_version(self, pod: FullPod) -> int:
        """Return what orders a pod among those that were made in the same second.

        Lifting a gate gives a pod a later version than those behind it. A new process would let them overtake
        it, and they would be ungated too.
        """
        was_let_through = self._gates_pods and not pod.spec.scheduling_gates
        return pod.metadata.version - (_BEFORE_THE_GATED if was_let_through else 0)

    def _sort(self, entry: PendingPod) -> None:
        """Put a pod in `waiting`, or take it out."""
        pod, was_waiting = entry.pod, entry.uid in self.waiting
        # kube-scheduler calls nobody for a pod that its own rules keep off every node, and only marks it.
        # A mark that was there when the pod passed filter is out of date.
        stuck = entry.refused or entry.was_gated or (pod.unschedulable and not entry.placed_until)
        if self.all.get(entry.uid) is entry and (
            stuck or self.gangs.refresh(entry) or gang_name(pod.metadata)
        ):
            self.waiting[entry.uid] = entry
        else:
            self.waiting.pop(entry.uid, None)
        if was_waiting != (entry.uid in self.waiting):
            self._on_change()

    def _on_pod(self, pod: FullPod) -> None:
        entry = self.all.get(pod.metadata.uid)
        if pod.spec.node_name or pod.ended:
            if (
                entry is not None
                and not entry.placed_until
                and keys.ASSIGNED_NODE in pod.metadata.annotations
            ):
                self.is_called = False  # Another replica has bound it.
            self.forget(pod.metadata.uid)
        elif entry is not None or self._is_ours(pod):
            was_marked = entry is not None and entry.pod.unschedulable
            entry = self._entry(pod, keep=True)
            if pod.unschedulable and not was_marked and entry.pod is pod and not self._has_claim(entry):
                entry.placed_until = 0
            # kube-scheduler does not bring again the pods that were refused before this process started.
            entry.refused |= not self._listed and entry.offer is None and not entry.is_gated
            entry.was_gated |= entry.is_gated
            self._sort(entry)
            if entry.uid in self.waiting:
                self._on_change()

    def _on_listed(self, present: Set[str]) -> None:
        """Forget the pods that a list shows to have gone. Filter may have brought a pod that is newer."""
        self._listed = True
        for entry in list(self.all.values()):
            if entry.uid not in present and entry.pod.metadata.version <= self._watch.pods_version:
                self.forget(entry.uid)

    def _has_claim(self, entry: PendingPod) -> bool:
        return entry.uid in self._replica.accounts.claims

    def _is_ours(self, pod: Pod) -> bool:
        spec = pod.spec
        return spec.scheduler_name in self._scheduler_names and (
            not spec.scheduling_gates or has_queue_gate(spec)
        )

    def _has_left(self, pod: Pod) -> bool:
        """Return whether the watch has already shown the pod bound or deleted.

        kube-scheduler may still ask about such a pod, and no later event would remove it from the queue.
        """
        watch = self._watch
        return 0 < pod.metadata.version <= watch.pods_version and pod.metadata.uid not in watch.unbound
