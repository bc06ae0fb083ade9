"""The safeguards of queues: limits, the rule for reclaiming, gates and past use."""

from math import inf

from tests.simulation.removal import Removal
from tonnage.accounts.queues.headroom import QueueHeadroom
from tonnage.model.queue import NOT_PREEMPTIBLE, RECLAIMING

HEADROOM = "tonnage.accounts.queues.headroom.QueueHeadroom"
BORROWERS = "tonnage.accounts.queues.reclaim.Borrowers"
ROOM_MAKER = "tonnage.scheduling.room_making.RoomMaker"
GATES = "tonnage_scheduler.queue.gates"
_for_pod = QueueHeadroom.for_pod


def _ignoring(trait):
    def for_pod(self, namespace, traits, **options):
        return _for_pod(self, namespace, tuple(each for each in traits if each != trait), **options)

    return for_pod


def _at_once(result):
    """Steps that end with their first."""
    yield
    return result


def _all_pass(accounts, vendors, workloads, gated):
    return _at_once(dict.fromkeys(gated))


REMOVALS = [
    Removal("queue-limit", "reclaim", {f"{HEADROOM}._ceilings": lambda *_: ()}),
    Removal("cards-per-pod", "reclaim", {f"{HEADROOM}._on_any_card": lambda *_: ()}),
    Removal("reserved-stays-free", "reclaim", {f"{HEADROOM}._reserved_for_others": lambda *_: 0}),
    Removal("unevictable-fits-guarantee", "reclaim", {f"{HEADROOM}.for_pod": _ignoring(NOT_PREEMPTIBLE)}),
    Removal("claimant-keeps-to-share", "reclaim", {f"{HEADROOM}.for_pod": _ignoring(RECLAIMING)}),
    Removal(
        "share-protects", "reclaim", {f"{BORROWERS}._over": lambda self, _, used: self._tree.by_pool(used)}
    ),
    Removal(
        "priority-keeps-to-queue",
        "reclaim",
        {
            "tonnage.scheduling.eviction_rights.EvictionRights._queue_of": lambda it, *_: it.workload.queue,
            "tonnage.ledger.earmarks.refuse_reclaim": lambda *_: None,
        },
    ),
    Removal(
        "queue-minimum-runtime", "reclaim", {"tonnage.accounts.eviction.protected_since": lambda *_: inf}
    ),
    Removal("share-is-reclaimed", "reclaim", {f"{ROOM_MAKER}.chances_to_reclaim": lambda *_: None}),
    Removal("gate-is-lifted", "reclaim", {f"{GATES}.Gatekeeper.review": lambda *_: _at_once(False)}),
    Removal("gate-keeps-to-limit", "reclaim", {f"{GATES}.waiting_for_queues": _all_pass}),
    Removal("room-ungates-once", "reclaim", {f"{GATES}.Absences.must_stay_gated": lambda *_: False}),
    Removal("past-use-is-restored", "reclaim", {"tonnage.ledger.past_use.PastUses.restore": lambda *_: None}),
    Removal(
        "tree-follows-edits", "changing-queues", {"tonnage.ledger.queue_tree._inputs": lambda queue: None}
    ),
]
