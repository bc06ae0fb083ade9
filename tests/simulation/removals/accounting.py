"""The safeguards of the accounting service: its takeover, its settler and its lock reaper."""

from tests.simulation.removal import Removal
from tonnage.deviceplugin.node_lock import pods_named_by
from tonnage.kube.listing import list_all
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage_accounting.leader import Leader
from tonnage_accounting.lock_reaper import LockReaper

_IN_DOUBT = "tonnage_accounting.pods_in_doubt"
_LEADER = "tonnage_accounting.leader.Leader"
_REAPER = "tonnage_accounting.lock_reaper"
_SETTLER = "tonnage_accounting.settler"

_fence_earlier_writers = Leader._fence_earlier_writers
_load_cluster = Leader._load_cluster


def _nothing(*_):
    pass


async def _skip(*_):
    pass


async def _read_instead_of_writing(self, path):
    pod = await self._kube.get(path, Pod)
    # Or the ledger would ignore a view that is no newer than its own.
    self._writer.ledger._state.pods.pop(pod.metadata.uid, None)
    return pod


async def _load_nodes_last(self):
    for kind in (ResourceQuota, Pod, Node):
        await self._load(kind)


async def _load_then_fence(self):
    await _load_cluster(self)
    await _fence_earlier_writers(self)


def _list_from_cache(kube, path, kind, params, **options):
    return list_all(kube, path, kind, {"resourceVersion": "0"}, **options)


def _unbound_pods_named_by(locks, pods):
    return [(node, pod) for node, pod in pods_named_by(locks, pods) if not pod.node]


REMOVALS = [
    Removal("overdue-is-settled", "late-bindings", {f"{_SETTLER}.Settler._settle_overdue": _nothing}),
    Removal(
        "settle-by-writing",
        "late-bindings",
        {
            f"{_SETTLER}.Settler._write": _read_instead_of_writing,
            "tonnage.ledger.pods._is_past_binding": lambda pod, claim: pod.version >= claim.version,
        },
    ),
    Removal("nodes-before-pods", "takeover-in-flight", {f"{_LEADER}._load_cluster": _load_nodes_last}),
    Removal("consistent-lists", "takeover-in-flight", {"tonnage.kube.informer.list_all": _list_from_cache}),
    Removal("locked-pods-settled", "takeover-in-flight", {f"{_IN_DOUBT}.pods_named_by": lambda *_: []}),
    Removal(
        "lockless-pods-settled", "takeover-in-flight", {f"{_IN_DOUBT}.bindable_without_lock": lambda *_: []}
    ),
    Removal(
        "bound-pods-settled-too", "takeover-in-a-move", {f"{_IN_DOUBT}.pods_named_by": _unbound_pods_named_by}
    ),
    Removal(
        "marker-before-lists",
        "two-writers",
        {f"{_LEADER}._fence_earlier_writers": _load_then_fence, f"{_LEADER}._load_cluster": _skip},
    ),
    Removal(
        "answer-after-ack",
        "a-writer-returns",
        {"tonnage_accounting.writer.Writer._confirm_still_writer": _skip},
    ),
    Removal(
        "unlock-by-swap",
        "contested-locks",
        {f"{_REAPER}._unlock_patch": lambda tracked: {"metadata": {"annotations": {tracked.lock.key: None}}}},
    ),
    Removal("spent-lock-cleared", "contested-locks", {f"{_REAPER}._why_spent_by_watch": _nothing}),
    Removal(
        "vanished-pods-lock-stands",
        "contested-locks",
        {f"{_REAPER}._kubelet_may_be_allocating": lambda *_: False},
    ),
    Removal("idle-lock-investigated", "abandoned-locks", {f"{_REAPER}.LockReaper._investigate": _skip}),
    Removal(
        "settle-before-unlock",
        "abandoned-locks",
        {f"{_REAPER}.LockReaper._prevent_binding": LockReaper._read_pod},
    ),
    Removal(
        "name-is-not-uid", "reused-names", {f"{_SETTLER}._is_gone": lambda pod, current: current is None}
    ),
    Removal("seats-resumed", "gangs", {f"{_LEADER}._restore_holds": _nothing}),
]
