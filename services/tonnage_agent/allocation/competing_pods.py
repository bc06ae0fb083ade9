"""Finds the pods, other than the one that the node's lock names, that a kubelet's call could be for.

A pod can reach the node without the lock: by `nodeName`, or through another scheduler. It must not be given
the slice of the pod that has the lock.
"""

from collections.abc import Iterable

from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.devices import Ask, Role
from tonnage.model.objects import Pod
from tonnage.vendors.registry import Vendors
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.kubelet.pod_resources import KubeletPods

# A kubelet that is behind with its watch still admits a pod that has since been deleted.
DELETED_SECONDS = 30
# Far more than the pods of one node.
_MAX_PODS = 4096


class CompetingPods:
    """The node's pods for which the kubelet may still call. It is handed the time, and does no I/O."""

    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._allocated_key = vendors[VENDOR].spec.allocated_key
        # Pods that ask for cards and show no sign of admission, in the order that the kubelet takes them.
        self._unadmitted: BoundedDict[str, Pod] = BoundedDict(_MAX_PODS)
        self._deleted_at: BoundedDict[str, float] = BoundedDict(_MAX_PODS)
        # Pods that have had their last answer. Their status may not show it yet.
        self._answered: BoundedDict[str, None] = BoundedDict(_MAX_PODS)
        self._listed = False

    def asks_for(self, pod: Pod, count: int) -> list[Ask]:
        """Return the pod's asks for which the kubelet would want exactly `count` devices."""
        return [ask for ask in self._asks(pod) if ask.count == count]

    def on_list(self, pods: Iterable[Pod]) -> None:
        """Note which pods an earlier agent has answered, if this is the first list of the node's pods.

        In later lists the bind phase proves nothing, because a copy of a pod's manifest has it too.
        """
        if not self._listed:
            self._listed = True
            for pod in pods:
                if pod.metadata.annotations.get(keys.BIND_PHASE) in ("success", "failed"):
                    self.mark_answered(pod)

    def on_update(self, pod: Pod) -> None:
        """Follow a pod that asks for cards until it has started or ended."""
        uid = pod.metadata.uid
        if pod.ended or _started(pod):
            self._unadmitted.pop(uid, None)
        elif uid not in self._unadmitted and self._asks(pod):
            self._unadmitted[uid] = pod

    def on_delete(self, uid: str, now: float) -> None:
        """Note when a pod was deleted. It stays a competitor for `DELETED_SECONDS` more."""
        self._deleted_at[uid] = now

    def mark_answered(self, pod: Pod) -> None:
        """Note that the pod has had its last answer, so that the kubelet will not call for it again."""
        self._answered[pod.metadata.uid] = None

    def on_refusal(self, count: int, now: float) -> None:
        """Note that a call for `count` devices was refused, which ends one pod's admission.

        The kubelet takes pods in the order of their Bindings, so the first that asks for as many is no longer
        expected to call once it is deleted. While it exists it stays a competitor, because a kubelet that has
        just listed its pods takes them in another order.
        """
        for pod in self._awaiting_admission(now):
            if self.asks_for(pod, count):
                self._unadmitted[pod.metadata.uid] = Pod(
                    pod.metadata
                )  # Without its spec, it asks for nothing.
                return

    def find(
        self, locked: Pod, count: int, present: Iterable[Pod], kubelet: KubeletPods | None, called_at: float
    ) -> list[Pod]:
        """Return the pods other than `locked` that a call for `count` devices could be for.

        `present` must be a list of the node's pods that was made after the call began. `kubelet` is the
        kubelet's own list, or None if it did not answer.
        """
        pods = {pod.metadata.uid: pod for pod in (*self._awaiting_admission(called_at), *present)}
        pods.pop(locked.metadata.uid, None)
        return [pod for pod in pods.values() if self._may_call(pod, count, kubelet)]

    def _awaiting_admission(self, now: float) -> list[Pod]:
        return [
            pod
            for uid, pod in self._unadmitted.items()
            if uid not in self._answered and now < self._deleted_at.get(uid, now) + DELETED_SECONDS
        ]

    def _may_call(self, pod: Pod, count: int, kubelet: KubeletPods | None) -> bool:
        meta = pod.metadata
        if pod.ended or meta.uid in self._answered or not (asks := self.asks_for(pod, count)):
            return False
        if kubelet is None:
            return not _started(pod)
        if (served := kubelet.get((meta.namespace, meta.name))) is None:
            return False
        if not _started(pod):
            return any(ask.name not in served for ask in asks)
        # A pod that was admitted while no plugin was registered calls when one of its containers restarts.
        unserved = any(ask.name not in served and ask.role is not Role.INIT for ask in asks)
        return unserved and self._allocated_key not in meta.annotations

    def _asks(self, pod: Pod) -> list[Ask]:
        return [ask for ask in self._vendors.asks(pod, running=True) if ask.vendor == VENDOR]


def _started(pod: Pod) -> bool:
    return pod.status.start_time is not None or pod.status.phase == "Running"
