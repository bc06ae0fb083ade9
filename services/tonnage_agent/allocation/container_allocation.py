"""Which container of the locked pod the kubelet is asking about, and which slices are its own."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.deviceplugin.node_lock import Lock
from tonnage.model import keys
from tonnage.model.devices import Ask, Grant
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Pod
from tonnage.vendors.registry import Vendors
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.errors import Refused, Unservable

_SEGMENT = re.compile(r"[^;\s][^;]*")


@dataclass(frozen=True, slots=True)
class ContainerAllocation:
    """One container's allocation, in one version of its pod."""

    pod: Pod
    ask: Ask
    grants: tuple[Grant, ...]
    served: bool
    last: bool

    @property
    def container(self) -> Container:
        return self.pod.spec.all_containers[self.ask.container]

    @property
    def cards(self) -> list[str]:
        return [grant.card for grant in self.grants]


def check_pod(pod: Pod, lock: Lock, node: str) -> None:
    """Raises unless the kubelet of `node` can be admitting this pod."""
    meta = pod.metadata
    if lock.uid and meta.uid != lock.uid:
        problem = "has been replaced by another of that name"
    elif pod.spec.node_name != node:
        problem = "is not bound to this node"
    elif pod.status.phase != "Pending":
        problem = f"is {pod.status.phase}, not Pending"
    elif meta.deletion_timestamp is not None:
        problem = "is being deleted"
    elif meta.annotations.get(keys.BIND_PHASE) == "failed":
        problem = "has already failed its allocation"
    else:
        return
    raise Refused(f"the node's lock names pod {lock.namespace}/{lock.name}, which {problem}")


class AllocationReader:
    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._vendor = vendors[VENDOR]
        self._key = self._vendor.spec.to_allocate_key

    def next(self, pod: Pod, count: int) -> ContainerAllocation:
        """The first container that has not been served, which must ask for `count` cards."""
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        waiting = self._waiting(pod)
        if not waiting:
            raise Refused(f"the node's lock names pod {name}, which has no container left to serve")
        if waiting[0].count != count:
            raise Refused(
                f"the kubelet asks for {count} cards, but the node's lock names pod {name}, "
                f"whose container {waiting[0].name} asks for {waiting[0].count}"
            )
        return self.of(pod, waiting[0])

    def of(self, pod: Pod, ask: Ask) -> ContainerAllocation:
        annotations = pod.metadata.annotations
        # The numbers as written: our own defaults may not be the scheduler's, and must not raise them.
        asks = [replace(each, memory=0, cores=0) for each in self._asks(pod)]
        try:
            grants = self._vendor.decode(annotations, asks, {})
        except Invalid as error:
            raise Unservable(str(error)) from error
        granted, left = (
            _SEGMENT.findall(annotations.get(k, "")) for k in (self._vendor.spec.allocated_key, self._key)
        )
        if left and granted[-len(left) :] != left:
            raise Unservable("its two device lists disagree, so one of them was edited")
        own = tuple(grant for grant in grants if grant.container == ask.container)
        waiting = [each.container for each in self._waiting(pod)]
        later = any(container > ask.container for container in waiting)
        return ContainerAllocation(pod, ask, own, served=ask.container not in waiting, last=not later)

    def served_annotations(self, allocation: ContainerAllocation) -> dict[str, str]:
        """The annotations that record a turn as served."""
        rest = _SEGMENT.sub("", allocation.pod.metadata.annotations[self._key], count=1)
        return {self._key: rest} | ({keys.BIND_PHASE: "success"} if allocation.last else {})

    def _asks(self, pod: Pod) -> list[Ask]:
        return [ask for ask in self._vendors.asks(pod, running=True) if ask.vendor == VENDOR]

    def _waiting(self, pod: Pod) -> list[Ask]:
        """Counted from the end, so it does not matter whether the list has its empty segments."""
        left = len(_SEGMENT.findall(pod.metadata.annotations.get(self._key, "")))
        asks = self._asks(pod)
        if left > len(asks):
            raise Unservable(f"{self._key} has devices for {left} containers, and {len(asks)} ask for them")
        return asks[len(asks) - left :]
