"""Follows the running pods that a controller would make again, and says how many of them may be evicted."""

from math import inf

from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.objects import Metadata
from tonnage.scheduling.kubernetes.interning import interned
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.moves.movable import CONTROLLERS, Movable
from tonnage.workloads.objects import JOB
from tonnage_scheduler.queue.workloads import Workloads

# Past this, a further pod is never moved.
_MAX_PODS = 200_000


class MovablePods:
    """The record of each such pod, by UID. It knows of none unless it `follows` the watch."""

    def __init__(self, workloads: Workloads, scheduler_names: tuple[str, ...], *, follows: bool) -> None:
        self._workloads, self._scheduler_names = workloads, scheduler_names
        self._pods: dict[str, Movable] = {}
        if follows:
            workloads.watch.on_pod(self._on_pod)
            workloads.watch.on_pod_gone(lambda uid: self._pods.pop(uid, None))

    def get(self, uid: str) -> Movable | None:
        """Return a pod's record, if it has one."""
        return self._pods.get(uid)

    def allowance(self, movable: Movable, pod: Resident) -> float:
        """Return how many such pods may be evicted now, without failing a Job or breaking a budget."""
        by_job = inf
        if movable.kind == JOB.name:
            job = self._workloads.watch.objects.cached(JOB, (pod.namespace, movable.name))
            by_job = job.evictions_left if job and job.metadata.uid == movable.controller else 0
        return min(
            by_job, self._workloads.budgets.allows(Metadata(namespace=pod.namespace, labels=dict(pod.labels)))
        )

    def _on_pod(self, pod: FullPod) -> None:
        meta, owner = pod.metadata, pod.metadata.controller
        # A pod that Tonnage did not bind may name its node itself, and so would its replacement.
        is_ours = pod.spec.scheduler_name in self._scheduler_names and keys.ASSIGNED_NODE in meta.annotations
        if not (is_ours and pod.spec.node_name and owner and owner.kind in CONTROLLERS):
            self._pods.pop(meta.uid, None)
            return
        # The first version is nearest to its controller's template, since a pod can be resized.
        known = self._pods.get(meta.uid)
        if known.controller == owner.uid if known else len(self._pods) >= _MAX_PODS:
            return
        try:
            demand = self._workloads.pending.demand(pod)
            ignored = self._workloads.vendors.resource_names
            movable = demand and Movable.of(meta, interned(demand), requirements_of_pod(pod, ignored).shape)
        except Invalid:
            return
        if movable:
            self._pods[meta.uid] = interned(movable)
