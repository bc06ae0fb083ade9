"""Says why a workload that waits preempts nobody."""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from math import ceil

from tonnage.accounts import eviction
from tonnage.model import keys
from tonnage.model.steps import Steps
from tonnage.scheduling.snapshot import CycleRules
from tonnage.scheduling.victims import is_bound
from tonnage.scheduling.what_if import WhatIf
from tonnage.scheduling.workload import Workload

NO_DEVICE = (
    "Tonnage preempts only for pods with cards, and kube-scheduler's own preemption is off under this "
    "schedulerName. Leave the name out to have the default scheduler preempt for it."
)


@dataclass(frozen=True)
class Preemptor:
    """A workload that waits, with all that decides whether it may evict. Times are Unix seconds."""

    workload: Workload
    rules: CycleRules
    policy_allows: bool  # no member's preemptionPolicy is Never
    not_before: float
    spared: Set[str]  # the UIDs of pods that a disruption budget has protected

    def why_nobody(self, what_if: WhatIf, now: float) -> Steps[str]:
        """Return the reason as a sentence, or "" if preemption is off and would make no difference."""
        lower = yield from self._lower_pods(what_if, now)
        if not self.rules.preemption:
            return "Pods of lower priority hold cards, but preemption.enabled is not set." if lower else ""
        if not lower:
            which = "of its queue" if self.workload.queue else "in its way"
            return f"No pod {which} has a priority below its own, {self.workload.priority}."
        if not self.policy_allows:
            return "Pods of lower priority are running, but its preemptionPolicy is Never."
        if now < self.not_before:
            seconds = ceil(self.not_before - now)
            return f"An earlier try did not get it started, so it preempts nobody for another {seconds} s."
        protected = "".join(f" Of those, {why}: {count}." for why, count in sorted(lower.items()) if why)
        return f"No pods of lower priority have been found that may go and would leave it room.{protected}"

    def _lower_pods(self, what_if: WhatIf, now: float) -> Steps[Counter[str]]:
        """Count the pods of lower priority on its nodes or under its quota, by what protects them."""
        workload, accounts, lower = self.workload, what_if.accounts, Counter[str]()
        usable = frozenset().union(*map(what_if.nodes_for, workload.kinds))
        has_quota = workload.namespace in accounts.limits
        for node in list(accounts.nodes):
            yield
            for uid, pod in what_if.cluster.pods_on(node).items():
                claim = accounts.claims.get(uid)
                shares_quota = has_quota and claim is not None and pod.namespace == workload.namespace
                matters = claim is not None or (self.rules.preemption and pod.preemptible)
                in_the_way = matters and is_bound(claim) and (node in usable or shares_quota)
                label = claim.queue if claim else pod.labels.get(keys.QUEUE, "")
                is_fellow = accounts.queues.path(pod.namespace, label) == workload.queue
                if in_the_way and is_fellow and eviction.outranks(workload.priority, pod.priority):
                    taken = uid in accounts.victims
                    lower["being evicted already" if taken else self._protection(uid, claim or pod, now)] += 1
        return lower

    def _protection(self, uid: str, pod: eviction.Evictable, now: float) -> str:
        if pod.leaving:
            return "ending already"
        if not pod.preemptible:
            return "not preemptible"
        if pod.started > eviction.protected_since(now, self.rules.min_runtime_seconds):
            return "within the minimum runtime"
        return "protected by a disruption budget" if uid in self.spared else ""
