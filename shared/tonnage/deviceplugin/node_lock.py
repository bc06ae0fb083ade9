"""Reads and writes node locks, and decides when a lock may be cleared.

A kubelet does not tell a device plugin which pod it is allocating for. So a scheduler puts a lock, an
annotation that names the pod, on the node before it binds, and the plugin clears the lock when it is done.
Tonnage writes a stamp beside each lock, with the pod's UID and the resourceVersion that the Binding will
carry.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tonnage.model import keys
from tonnage.model.devices import Ask
from tonnage.model.pod_info import PodInfo
from tonnage.vendors.registry import Vendors

_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_NAME = r"[a-z0-9][-a-z0-9.]{0,252}"
_LOCK = re.compile(rf"({_TIME})(?:,({_NAME}),({_NAME}))?", re.ASCII)
_STAMP = re.compile(r"([0-9]{1,20}),([^,]{1,253}),(.*)")
_STAMPS = {
    keys.LOCK: keys.LOCK_STAMP,
    keys.MLU_LOCK: keys.MLU_LOCK_STAMP,
    keys.VENDORS_LOCK: keys.VENDORS_LOCK_STAMP,
}


@dataclass(frozen=True, slots=True)
class Lock:
    """One lock on a node, with what its stamp adds."""

    value: str
    time: str = ""  # empty if the value cannot be parsed
    # The pod. An old plugin's lock names none, and Cambricon's only in the stamp.
    namespace: str = ""
    name: str = ""
    # From the stamp beside the lock, so known only for locks that Tonnage took.
    uid: str = ""
    version: int = 0
    key: str = keys.LOCK

    @property
    def is_pause(self) -> bool:
        """Whether the lock names no pod, and so only keeps every scheduler from binding to the node."""
        return self.key == keys.LOCK and bool(self.time) and not self.name

    @property
    def confirmation(self) -> str:
        """What the node's agent writes to say that it is ready for this lock's Binding."""
        return f"{self.version},{self.uid},{self.value}"


def required_locks(vendors: Vendors, asks: Iterable[Ask]) -> tuple[str, ...]:
    """Return the keys of the node locks under which a pod with these asks is bound."""
    wanted = [vendor.spec.lock for vendor in vendors.of(asks) if vendor.spec.lock]
    # Plugins that share a lock each clear it when they are done, with no thought for the others.
    shared = (keys.VENDORS_LOCK,) if wanted.count(keys.LOCK) > 1 else ()
    return (*sorted(set(wanted)), *shared)


def pods_named_by(locks: Iterable[tuple[str, Lock]], pods: Iterable[PodInfo]) -> list[tuple[str, PodInfo]]:
    """Return each node with each of `pods` that one of the node's locks names."""
    by_name = {(pod.namespace, pod.name): pod for pod in pods}
    named = ((node, pod) for node, lock in locks if (pod := by_name.get((lock.namespace, lock.name))))
    return list({(node, pod.uid): (node, pod) for node, pod in named}.values())


def bindable_without_lock(vendors: Vendors, pods: Iterable[PodInfo]) -> list[PodInfo]:
    """Return the pending pods whose vendors have no node lock, so that no node shows their Binding."""
    return [pod for pod in pods if pod.scheduler and not pod.node and not required_locks(vendors, pod.asks)]


def read_locks(annotations: Mapping[str, str]) -> dict[str, Lock]:
    """Return all the locks in a node's annotations, by key."""
    return {key: lock for key in _STAMPS if (lock := read_lock(annotations, key))}


def read_lock(annotations: Mapping[str, str], key: str = keys.LOCK) -> Lock | None:
    """Return the node's lock under `key`, or None if there is none. A malformed lock has only its value."""
    value = annotations.get(key)
    if value is None:
        return None
    lock = _LOCK.fullmatch(value)
    if lock is None:
        return Lock(value, key=key)
    stamp = _STAMP.fullmatch(annotations.get(_STAMPS[key], ""))
    # A plugin that unlocks leaves the stamp behind, so a stamp counts only for the value that it repeats.
    if stamp and (full := _LOCK.fullmatch(stamp[3])) and _value(stamp[3], key) == value:
        return Lock(value, lock[1], full[2] or "", full[3] or "", stamp[2], int(stamp[1]), key)
    return Lock(value, lock[1], lock[2] or "", lock[3] or "", key=key)


def write_lock(
    time: str, namespace: str, name: str, uid: str, version: int, key: str = keys.LOCK
) -> dict[str, str]:
    """Return the annotations that lock a node for a Binding which will carry the pod's `version`."""
    full = f"{time},{namespace},{name}"
    return {key: _value(full, key), _STAMPS[key]: f"{version},{uid},{full}"}


def _value(full: str, key: str) -> str:
    """Return the lock's value in the form that its plugin reads. Cambricon's plugin takes a bare time."""
    return full.partition(",")[0] if key == keys.MLU_LOCK else full


def why_spent(lock: Lock, node: str, pod: PodInfo) -> str | None:
    """Return why no plugin can need the lock any more, if this view of the lock's pod proves that."""
    if pod.ended:
        return "its pod has ended"
    if lock.uid and pod.uid != lock.uid:
        return "its pod is gone"
    if pod.node and pod.node != node:
        return "its pod is on another node"
    if pod.node:
        # Another vendor's success says nothing of Cambricon's plugin.
        done = pod.started if lock.key == keys.MLU_LOCK else pod.allocated
        return "its pod is past allocation" if done else None
    return "its Binding can no longer land" if lock.uid and pod.version > lock.version else None
