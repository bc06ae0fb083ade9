"""Which pods, other than the one that the node's lock names, the kubelet's call could be for."""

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
_REMEMBERED = 4096


class CompetingPods:
    """Follows the node's pods until the kubelet has admitted them. It is handed the time, and does no I/O."""

    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._allocated_key = vendors[VENDOR].spec.allocated_key
        # Pods that ask for cards and show no sign of admission, in the order that the kubelet takes them.
        self._unadmitted: BoundedDict[str, Pod] = BoundedDict(_REMEMBERED)
        self._deleted_at: BoundedDict[str, float] = BoundedDict(_REMEMBERED)
        # Pods that have had their last answer. Their status may not show it yet.
        self._answered: BoundedDict[str, None] = BoundedDict(_REMEMBERED)
        self._listed = False

    def asks(self, pod: Pod, count: int) -> list[Ask]:
        """The containers for which the kubelet would ask for `count` devices."""
        return [ask for ask in self._asks(pod) if ask.count == count]

    def listed(self, pods: Iterable[Pod]) -> None:
        """Takes a list of the node's pods. The first shows which of them an earlier agent answered.

        Later the phase proves nothing, because a copy of a pod's manifest has it too.
        """
        if not self._listed:
            self._listed = True
            for pod in pods:
                if pod.metadata.annotations.get(keys.BIND_PHASE) in ("success", "failed"):
                    self.answered(pod)

    def seen(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if pod.ended or _started(pod):
            self._unadmitted.pop(uid, None)
        elif uid not in self._unadmitted and self._asks(pod):
            self._unadmitted[uid] = pod

    def deleted(self, uid: str, now: float) -> None:
        self._deleted_at[uid] = now

    def answered(self, pod: Pod) -> None:
        self._answered[pod.metadata.uid] = None

    def refused(self, count: int, now: float) -> None:
        """A refusal ends one pod's admission, and the kubelet takes pods in the order of their Bindings.

        So the first in line is no longer expected to call once it is deleted. While it exists it stays a
        rival, because a kubelet that has just listed its pods takes them in another order.
        """
        for pod in self._in_line(now):
            if self.asks(pod, count):
                self._unadmitted[pod.metadata.uid] = Pod(pod.metadata)  # It asks for nothing.
                return

    def of(
        self, locked: Pod, count: int, present: Iterable[Pod], kubelet: KubeletPods | None, called_at: float
    ) -> list[Pod]:
        """`present` is a list of the node's pods that was made after the call began."""
        pods = {pod.metadata.uid: pod for pod in (*self._in_line(called_at), *present)}
        pods.pop(locked.metadata.uid, None)
        return [pod for pod in pods.values() if self._may_call(pod, count, kubelet)]

    def _in_line(self, now: float) -> list[Pod]:
        return [
            pod
            for uid, pod in self._unadmitted.items()
            if uid not in self._answered and now < self._deleted_at.get(uid, now) + DELETED_SECONDS
        ]

    def _may_call(self, pod: Pod, count: int, kubelet: KubeletPods | None) -> bool:
        meta = pod.metadata
        if pod.ended or meta.uid in self._answered or not (asks := self.asks(pod, count)):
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
