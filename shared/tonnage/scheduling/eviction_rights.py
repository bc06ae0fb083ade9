"""Which running pods one workload may evict, from when, and which it would rather."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from tonnage.accounts import eviction
from tonnage.accounts.queues.reclaim import Borrowers
from tonnage.accounts.queues.tree import Path
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.steps import Steps
from tonnage.scheduling import victims
from tonnage.scheduling.capacity import rank
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import VictimSearch
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import SOON_SECONDS, Candidate, Tier
from tonnage.scheduling.view import View
from tonnage.scheduling.workload import Workload

# How soon a preemptor looks again if a possible victim was only passed over for now.
RETRY_SECONDS = 3
# What other queues have borrowed comes back before any pod of the workload's own queue goes. A queue that any
# eviction would take below its share comes last of those, since it could not reclaim the difference.
_RECLAIMED, _RECLAIMED_PAST_SHARE, _EVICTED, _SLOW_TO_END = 1, 2, 3, 4


@dataclass
class EvictionRights:
    """A workload's rights at one moment. With `borrowers`, it may also take what others have borrowed."""

    snapshot: Snapshot
    now: float
    workload: Workload
    borrowers: Borrowers | None = None
    _owed: dict[Hashable, bool] = field(default_factory=dict)
    _paths: dict[tuple[str, str], Path] = field(default_factory=dict)  # by namespace and label

    def new_search(self, view: View, needed: frozenset[str]) -> Steps[tuple[VictimSearch, float]]:
        """Return a search among all but the `needed` pods, and when one that it passes over may go."""
        what_if, freed_at = view.what_if, inf

        def tier_of(uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
            nonlocal freed_at
            evictable_at = inf if uid in needed else self.evictable_at(uid, pod, claim)
            if uid in view.awaited:
                evictable_at = max(evictable_at, self.now + RETRY_SECONDS)
            if evictable_at > self.now:
                freed_at = min(freed_at, evictable_at)
                return None
            return self._tier(pod, claim)

        pods_on = what_if.cluster.pods_on
        candidates = yield from victims.find_candidates(
            what_if, pods_on, tier_of, gangs_go_whole=True, idle_first=True
        )
        permits = self._may_all_go if self.borrowers else None
        return VictimSearch(what_if, self.snapshot.topology, candidates, permits), freed_at

    def evictable_at(self, uid: str, pod: Resident, claim: Claim | None) -> float:
        """Return the earliest time at which the workload may have a pod as its victim."""
        snapshot, now, queue = self.snapshot, self.now, self._queue_of(pod, claim)
        priority: float = self.workload.priority
        if queue != self.workload.queue and not pod.leaving:
            if not (claim and queue in self._owing and self._is_owed(queue, claim)):
                return inf
            priority = inf
        if rank(pod) >= priority:
            return inf
        if not victims.is_bound(claim) or uid in snapshot.victims or uid in snapshot.spared:
            return now + RETRY_SECONDS
        node = snapshot.planner.accounts.queues.node(queue)
        min_runtime = node.min_runtime if node else snapshot.rules.min_runtime_seconds
        # The writer judges a pod that has a claim by the claim, which may lag behind the pod.
        judged, protected_since = claim or pod, eviction.protected_since(now, min_runtime)
        if not eviction.may_evict(priority, judged, protected_since=protected_since):
            return judged.started + min_runtime if judged.started > protected_since else now + RETRY_SECONDS
        return (pod.ends_by or now) - snapshot.rules.wait_seconds if pod.leaving else now

    def _is_owed(self, queue: Path, claim: Claim) -> bool:
        """Return whether another queue owes a pod. Its pods on the same types of card share the answer."""
        if (kind := (queue, claim.has_evicted, *claim.fractions)) not in self._owed:
            self._owed[kind] = self.borrowers is not None and self.borrowers.owes(self.workload.queue, claim)
        return self._owed[kind]

    def _tier(self, pod: Resident, claim: Claim | None) -> Tier:
        """Return how little the workload likes a victim. One that may keep it waiting long comes last."""
        if pod.leaving:
            is_slow = (pod.ends_by or 0) > self.now + SOON_SECONDS or pod.is_overdue(self.now)
            return (_SLOW_TO_END, -inf) if is_slow else victims.FREE
        tier, position = _EVICTED, pod.priority
        if (queue := self._queue_of(pod, claim)) != self.workload.queue:
            tier = _RECLAIMED if queue in self._owing_a_whole_pod else _RECLAIMED_PAST_SHARE
            # A tenant chooses its own priorities, so they only say which of its own pods go first.
            position = sum(each < pod.priority for each in self._priorities[queue])
        outlasts_the_wait = pod.grace_seconds > max(self.snapshot.rules.wait_seconds, SOON_SECONDS)
        return _SLOW_TO_END if outlasts_the_wait else tier, position

    def _queue_of(self, pod: Resident, claim: Claim | None) -> Path:
        return self._path(pod.namespace, claim.queue if claim else pod.labels.get(keys.QUEUE, ""))

    def _path(self, namespace: str, label: str) -> Path:
        if (path := self._paths.get(key := (namespace, label))) is None:
            path = self._paths[key] = self.snapshot.planner.accounts.queues.path(*key)
        return path

    def _may_all_go(self, pods: Iterable[Candidate]) -> bool:
        claims = (pod.claim for pod in pods if pod.claim is not None)
        return self.borrowers is None or not self.borrowers.why_not(self.workload.queue, claims)

    @cached_property
    def _owing(self) -> set[Path]:
        queues = self.snapshot.planner.accounts.queues
        nodes = (
            queues.node((name,))
            for name in (self.borrowers.owing(self.workload.queue) if self.borrowers else ())
        )
        return {node.path for node in nodes if node}

    @cached_property
    def _owing_a_whole_pod(self) -> set[Path]:
        """The queues that could lose a pod and still have their shares."""
        return {
            queue
            for queue, claims in self._running.items()
            if self.borrowers and any(self.borrowers.can_spare(queue, claim) for claim in claims)
        }

    @cached_property
    def _priorities(self) -> Mapping[Path, set[int]]:
        """By queue: the priorities of its running pods that could be evicted."""
        by_queue = {queue: {claim.priority for claim in claims} for queue, claims in self._running.items()}
        return defaultdict(set, by_queue)

    @cached_property
    def _running(self) -> Mapping[Path, list[Claim]]:
        """By queue that owes something: the claims of its running pods that could be evicted."""
        accounts, running = self.snapshot.planner.accounts, defaultdict[Path, list[Claim]](list)
        for claim in accounts.claims.values():
            queue = self._path(claim.namespace, claim.queue)
            if queue in self._owing and victims.is_bound(claim) and claim.preemptible:
                running[queue].append(claim)
        return running
