"""Adds to a waiting pod's explanation what only the queue and the cycle know."""

from dataclasses import dataclass
from dataclasses import replace as replace_fields
from math import ceil

from msgspec.structs import replace

from tonnage.accounts import eviction
from tonnage.api.explain import Explanation, QueueStanding
from tonnage.api.queue import WaitingWork
from tonnage.explain.diagnosis import NAMED, listed
from tonnage.explain.outlook import Outlook
from tonnage.explain.preemption import Preemptor
from tonnage.explain.queues import InQueue
from tonnage.model.naming import Naming
from tonnage.model.steps import Steps
from tonnage.scheduling.moves.search import MoveSearch
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.view import View
from tonnage.scheduling.what_if import WhatIf
from tonnage.views.text import counted
from tonnage_scheduler.clock import loop_time, unix_time
from tonnage_scheduler.cycle.runner import CycleRunner
from tonnage_scheduler.questions.lineup import Work, line_up
from tonnage_scheduler.questions.standing import Describer

_WORKLOADS_A_STEP = 500
_NEEDS_NO_ROOM = "incomplete", "preempting", "starting"


@dataclass(frozen=True)
class TurnExplainer:
    """Says what is ahead of a pod's workload, what is kept for it, and what it waits for."""

    runner: CycleRunner
    naming: Naming

    def extend(self, explanation: Explanation, uid: str) -> Steps[Explanation]:
        """Return the explanation of the pod with this UID, with its workload's place and prospects."""
        line, describer = (yield from line_up(self.runner.workloads)), Describer(self.runner, self.naming)
        if (index := (yield from _index_of(line, uid))) is None:
            return explanation
        work = line[index]
        row = yield from describer.describe(work, index + 1)
        explanation = replace(explanation, queue=row, ahead=(yield from self._first_names(line[:index])))
        if row.state == "never":
            return _never(explanation, row.obstacle)
        if row.state in _NEEDS_NO_ROOM or not (workload := (yield from describer.workload(work))):
            return explanation
        planner = self.runner.replica.planner.copy()
        what_if = WhatIf(planner, self.runner.watch.with_holders(planner.accounts.claims))
        outlook = Outlook(what_if, self.runner.topology, workload)
        if (tree := planner.accounts.queues.in_use) and planner.accounts.queues.node(workload.queue):
            next_turn = self.runner.workloads.queue_of(line[0].entries[0])[-1:] or workload.queue[-1:]
            standing = InQueue(what_if, tree, workload, self.naming).standing(next_turn[0], unix_time())
            explanation = _with_standing(explanation, standing, row)
        if not (yield from outlook.fits()):
            return (yield from self._without_room(explanation, work, outlook))
        earlier = describer.kept_from(workload)
        if not earlier or (yield from outlook.fits(beside=earlier)):
            return explanation
        names = describer.names_of(earlier)
        message = f"There is room for it, but that is kept for earlier work: {listed(names)}."
        state = "gang" if work.gang else "refused"
        return replace(explanation, state=state, message=message, kept_for=names, suggestions=[])

    def _first_names(self, line: list[Work]) -> Steps[list[str]]:
        """Return the first few workloads that the reader may know."""
        names = []
        for count, work in enumerate(line, 1):
            if self.naming.shows(work.namespace):
                names.append(f"{work.namespace}/{'gang/' * bool(work.gang)}{work.name}")
            if len(names) == NAMED:
                break
            if count % _WORKLOADS_A_STEP == 0:
                yield
        return names

    def _without_room(self, explanation: Explanation, work: Work, outlook: Outlook) -> Steps[Explanation]:
        if not any(all(change.kind == "pods" for change in each.changes) for each in explanation.suggestions):
            waiting = yield from outlook.suggest_waiting(self.naming)
            if not waiting and work.gang and (why := (yield from outlook.why_gang_never_fits())):
                return _never(explanation, why)
            # Waiting alone will do, so waiting and then some is no advice.
            others = (
                each for each in explanation.suggestions if not waiting or each.changes[0].kind != "pods"
            )
            explanation = replace(explanation, suggestions=[*others, *waiting])
        if count := (yield from self._pods_to_move(outlook)):
            hint = f"Moving {counted(count, 'pod')} would make room for it: see `tonnage defrag`."
            explanation = replace(explanation, message=f"{explanation.message} {hint}")
        patience = self.runner.memory.patience.get(work.key)
        if patience is not None and (rest := patience.rests_until - unix_time()) > 0:
            lapsed = (
                f"Its reservation made no progress, so no room is kept for it for another {ceil(rest)} s."
            )
            explanation = replace(explanation, message=f"{explanation.message} {lapsed}")
        rules, queue = self.runner.rules, outlook.what_if.accounts.queues.node(outlook.workload.queue)
        preemptor = Preemptor(
            outlook.workload,
            replace_fields(rules, min_runtime_seconds=queue.min_runtime) if queue else rules,
            all(eviction.may_preempt(entry.pod.spec) for entry in work.needed),
            max(entry.preempt_after for entry in work.needed),
            self.runner.dispatcher.preemptions.spared(loop_time()),
        )
        return replace(
            explanation, preemption=(yield from preemptor.why_nobody(outlook.what_if, unix_time()))
        )

    def _pods_to_move(self, outlook: Outlook) -> Steps[int]:
        """Return how many pods would have to be moved for the workload to fit, or 0 if no moves would do."""
        runner, workload, what_if = self.runner, outlook.workload, outlook.what_if.branch()
        if what_if.accounts.queues.tree is None or not workload.may_preempt:
            return 0
        for kept in runner.turns.reservations:
            if kept.workload.key != workload.key and kept.binds(workload, unix_time()):
                yield from what_if.assume_all(kept.kept(what_if))
        snapshot = Snapshot(
            what_if.planner,
            what_if.cluster,
            runner.topology,
            runner.rules,
            victims=what_if.accounts.victims.keys(),
            moves=runner.dispatcher.relocations.for_snapshot(),
        )
        own = {member.controller for member in workload.members}
        plan = yield from MoveSearch(snapshot, View(what_if), workload, unix_time(), busy=own).plan()
        return len(plan.places) if plan else 0


def _index_of(line: list[Work], uid: str) -> Steps[int | None]:
    for index, work in enumerate(line):
        if any(entry.uid == uid for entry in work.entries):
            return index
        if index % _WORKLOADS_A_STEP == 0:
            yield
    return None


def _with_standing(explanation: Explanation, standing: QueueStanding, row: WaitingWork) -> Explanation:
    """Add the queue's standing. If the queue is what the pod waits for, room on a node would not help."""
    explanation = replace(explanation, share=standing)
    if not standing.limit and row.state != "gated":
        return explanation
    state = "gated" if row.state == "gated" else "gang" if row.kind == "gang" else "refused"
    message = f"It waits for its queue: {standing.limit or row.obstacle}."
    return replace(explanation, state=state, message=message, fitting=[], suggestions=[])


def _never(explanation: Explanation, why: str) -> Explanation:
    message = f"{explanation.message} It can never start as things are: {why}."
    return replace(explanation, message=message, never=True)
