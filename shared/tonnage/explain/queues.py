"""Says how a waiting workload stands in its queue: the limit in its way, and why it reclaims nothing."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

from tonnage.accounts.queues.reclaim import Borrowers, lacks_guarantee
from tonnage.accounts.queues.reports import report
from tonnage.accounts.queues.tree import QueueTree
from tonnage.api.explain import QueueStanding
from tonnage.explain.diagnosis import NAMED, listed
from tonnage.model.naming import OTHER_QUEUES, Naming
from tonnage.model.quota import Bound
from tonnage.model.refusal_messages import describe_shortfall
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload


@dataclass(frozen=True)
class InQueue:
    """A workload that waits while there are queues."""

    what_if: WhatIf
    tree: QueueTree
    workload: Workload
    naming: Naming

    def standing(self, next_turn: str, now: float) -> QueueStanding:
        """Return the workload's standing. `next_turn` is the queue whose work is first in the order."""
        workload, queues = self.workload, self.what_if.accounts.queues
        leaves = (
            report(queues, self.tree, name) for name in self.tree.queues if name not in self.tree.children
        )
        borrowing = sorted((each for each in leaves if each.borrowed), key=lambda each: -each.borrowed)
        borrowers = dict[str, float]()
        for each in borrowing:
            name = self._name(each.name)
            borrowers[name] = round(borrowers.get(name, 0) + each.borrowed, 2)
        short = self.what_if.over_queue(workload.namespace, workload.members)
        return QueueStanding(
            report(queues, self.tree, workload.queue[-1]),
            self._name(next_turn),
            dict(list(borrowers.items())[:NAMED]),
            describe_shortfall(short, "it needs") if short else "",
            self._why_no_reclaim(now),
        )

    @cached_property
    def _tenants_queues(self) -> set[str]:
        return self.what_if.accounts.queues.queues_of(self.naming.tenant)

    def _name(self, queue: str) -> str:
        return self.naming.queue(queue, self._tenants_queues)

    def _listed(self, queues: list[str]) -> str:
        shown = [queue for queue in queues if self._name(queue) != OTHER_QUEUES]
        hidden = len(queues) - len(shown)
        return listed([f"{hidden} of other namespaces", *shown] if hidden else shown)

    def _why_no_reclaim(self, now: float) -> str:
        workload, accounts = self.workload, self.what_if.accounts
        members = workload.within_its_share().members
        if short := self.what_if.over_queue(workload.namespace, members, [Bound.SHARE]):
            return f"It takes nothing from other queues: {describe_shortfall(short, 'it needs')}."
        for_guarantee = lacks_guarantee(accounts, self.tree, workload.queue)
        if not (
            owing := sorted(Borrowers(accounts, self.tree, for_guarantee=for_guarantee).owing(workload.queue))
        ):
            return "It is within its queue's share, but no other queue is above its own."
        above = f"It is within its queue's share, and these are above theirs: {self._listed(owing)}."
        if not workload.may_preempt:
            return f"{above} But it may not evict: its preemptionPolicy is Never, or an earlier try failed."
        protected_until = [
            claim.started + queue.min_runtime
            for claim in accounts.claims.values()
            if (queue := accounts.queues.node(accounts.queues.path_of(claim))) and queue.path[-1] in owing
        ]
        if young := [until for until in protected_until if until > now]:
            pods, seconds = f"{len(young)} of their {len(protected_until)} pods", ceil(min(young) - now)
            return f"{above} {pods} are within the minimum runtime, the first for another {seconds} s."
        return f"{above} None of their pods have been found that may go and would leave it room."
