"""Reads from the locked pod which container the kubelet is asking about, and that container's slices.

The pod has two copies of its device list. One stays as the record. From the other, the plugin removes each
container's segment when it serves that container, so the first segment left is the next container's.
"""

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
    """One container's slices, as one version of its pod records them."""

    pod: Pod
    ask: Ask
    grants: tuple[Grant, ...]
    served: bool  # the pod's annotations show that a plugin has served the container
    last: bool  # no later container is still to be served

    @property
    def container(self) -> Container:
        """The container's spec."""
        return self.pod.spec.all_containers[self.ask.container]

    @property
    def cards(self) -> list[str]:
        """The ids of the container's cards."""
        return [grant.card for grant in self.grants]


def check_pod(pod: Pod, lock: Lock, node: str) -> None:
    """Raise `Refused` unless the kubelet of `node` can be admitting the pod that `lock` names."""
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
    raise Refused(f"the node's lock names a pod that {problem}", f"{lock.namespace}/{lock.name}")


class AllocationReader:
    """Reads containers' NVIDIA allocations from their pod's annotations."""

    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._vendor = vendors[VENDOR]
        self._key = self._vendor.spec.to_allocate_key

    def next_container(self, pod: Pod, count: int) -> ContainerAllocation:
        """Return the allocation of the first container that has not been served.

        Raises `Refused` if there is none, or if that container does not ask for `count` cards.
        """
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        unserved = self._unserved_asks(pod)
        if not unserved:
            raise Refused("the node's lock names a pod that has no container left to serve", name)
        if unserved[0].count != count:
            raise Refused(
                f"the kubelet asks for {count} cards, but the node's lock names a pod "
                f"whose next container asks for {unserved[0].count}",
                f"container {unserved[0].name} of {name}",
            )
        return self.for_container(pod, unserved[0])

    def for_container(self, pod: Pod, ask: Ask) -> ContainerAllocation:
        """Return the allocation of the container that made `ask`.

        Raises `Unservable` if the device lists are malformed or disagree.
        """
        annotations = pod.metadata.annotations
        # Take the amounts as written. Our defaults may not be the scheduler's, and must not raise them.
        asks = [replace(other, memory=0, cores=0) for other in self._asks(pod)]
        try:
            grants = self._vendor.decode(annotations, asks, {})
        except Invalid as error:
            raise Unservable(str(error)) from error
        granted, left = (
            _SEGMENT.findall(annotations.get(k, "")) for k in (self._vendor.spec.allocated_key, self._key)
        )
        if left and granted[-len(left) :] != left:
            raise Unservable("its two device lists disagree, so one of them was edited")
        container_grants = tuple(grant for grant in grants if grant.container == ask.container)
        unserved = [other.container for other in self._unserved_asks(pod)]
        later = any(container > ask.container for container in unserved)
        return ContainerAllocation(
            pod, ask, container_grants, served=ask.container not in unserved, last=not later
        )

    def served_annotations(self, allocation: ContainerAllocation) -> dict[str, str]:
        """Return the annotations that mark the next container as served, and the pod too after its last."""
        rest = _SEGMENT.sub("", allocation.pod.metadata.annotations[self._key], count=1)
        return {self._key: rest} | ({keys.BIND_PHASE: "success"} if allocation.last else {})

    def _asks(self, pod: Pod) -> list[Ask]:
        return [ask for ask in self._vendors.asks(pod, running=True) if ask.vendor == VENDOR]

    def _unserved_asks(self, pod: Pod) -> list[Ask]:
        """Return the asks of the containers that are still to be served.

        They are counted from the end, so it does not matter whether the list has its empty segments.
        """
        left = len(_SEGMENT.findall(pod.metadata.annotations.get(self._key, "")))
        asks = self._asks(pod)
        if left > len(asks):
            raise Unservable(f"{self._key} has devices for {left} containers, and {len(asks)} ask for them")
        return asks[len(asks) - left :]
