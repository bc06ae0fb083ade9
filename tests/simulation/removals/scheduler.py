"""The safeguards of the scheduler and of refit."""

from tests.simulation.removal import Removal
from tonnage.api.accounting import Reply
from tonnage.model import keys
from tonnage_scheduler.binding.binder import Binder

_BINDER = "tonnage_scheduler.binding.binder"
_LOCKS = "tonnage_scheduler.binding.node_locks"
_ACTIVATION = "tonnage_scheduler.queue.activator._activation_annotation"
_commit = Binder._commit


async def _skip(*_):
    pass


async def _reuse_earlier_commit(self, bind, demand):
    held = self._unbound_claim(bind)
    if held and held.version and held.node == bind.node:
        return Reply(claim=held, cards=self.replica.accounts.nodes[bind.node].cards)
    return await _commit(self, bind, demand)


async def _commit_then_lock(self, bind, demand):
    reply = await self._commit(bind, demand)
    if reply is not None and reply.claim is not None:
        await self.locks.take(bind.node, bind.pod.metadata, demand)
    return reply


REMOVALS = [
    Removal(
        "binding-names-version", "late-bindings", {f"{_BINDER}._preconditions": lambda pod: {"uid": pod.uid}}
    ),
    Removal("commit-for-each-binding", "changing-pods", {f"{_BINDER}.Binder._commit": _reuse_earlier_commit}),
    Removal("stamp-follows-version", "changing-pods", {f"{_LOCKS}._covers_version": lambda lock, pod: True}),
    Removal(
        "stamp-never-lowered",
        "changing-pods",
        {f"{_LOCKS}._covers_version": lambda lock, pod: lock.version == pod.version},
    ),
    Removal(
        "refit-names-version",
        "late-moves",
        {"tonnage_refit.segments._preconditions": lambda move: {"uid": move.uid}},
    ),
    Removal(
        "allocated-cannot-move",
        "late-moves",
        {
            "tonnage_refit.segments._is_allocated": lambda *_: False,
            "tonnage.ledger.moves._is_past_allocation": lambda pod: False,
        },
    ),
    Removal(
        "lock-before-commit", "takeover-in-flight", {f"{_BINDER}.Binder._lock_then_commit": _commit_then_lock}
    ),
    Removal("node-lock", "contested-locks", {f"{_LOCKS}.NodeLocks.take": _skip}),
    Removal("lock-by-swap", "contested-locks", {f"{_LOCKS}._unchanged_since": lambda state: {}}),
    Removal("waiting-pods-woken", "quotas", {_ACTIVATION: dict}),
    Removal("each-wake-differs", "quotas", {_ACTIVATION: lambda: {keys.WOKEN: "yes"}}),
    Removal(
        "member-rejoins-domain",
        "gangs",
        {
            "tonnage.accounts.accounts.AccountsView.anchors": lambda *_: [],
            "tonnage.accounts.gang_domain.leaves_domain": lambda *_: False,
        },
    ),
    Removal(
        "freed-room-waits-its-turn",
        "turns",
        {"tonnage_scheduler.cycle.turns.Turns.off_limits": lambda *_: set()},
    ),
    Removal(
        "cpu-is-freed-with-cards",
        "turns",
        {
            "tonnage_scheduler.cycle.freed_room.FreedRoom._is_charged": lambda *_: False,
            "tonnage_scheduler.cycle.turns.Turns.record_ending": lambda *_: None,
        },
    ),
    Removal(
        "ended-pod-is-not-waited-for",
        "turns",
        {"tonnage_scheduler.cycle.runner._freed_by_ledger": lambda *_: []},
    ),
    Removal(
        "half-freed-node-waits",
        "turns",
        {"tonnage_scheduler.cluster_watch.ClusterWatch.half_freed_nodes": lambda *_: set()},
    ),
    Removal(
        "backfill-has-no-budget",
        "starvation",
        {"tonnage_scheduler.preemption.budget_watch.BudgetWatch.covers": lambda *_: False},
    ),
    Removal("members-woken", "gangs", {"tonnage_scheduler.queue.activator.activate_pod": _skip}),
    Removal(
        "earmark-noted",
        "preemption",
        {"tonnage_scheduler.preemption.preemption.Preemption._annotate": _skip},
    ),
    Removal(
        "gang-eviction-is-finished",
        "gang-preemption",
        {"tonnage_scheduler.preemption.gang_marks.mark": _skip},
    ),
]
