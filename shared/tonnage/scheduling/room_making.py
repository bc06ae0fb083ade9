"""For a workload that does not fit, finds the pods to evict or else the pods to wait for."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from tonnage.accounts import eviction
from tonnage.accounts.charging import build_hold
from tonnage.accounts.queues.reclaim import Borrowers, lacks_guarantee
from tonnage.accounts.queues.tree import Path
from tonnage.accounts.queues.use import STAYING
from tonnage.api.accounting import MAX_VICTIMS, Reserve
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.quota import Bound
from tonnage.model.steps import Steps
from tonnage.scheduling import victims
from tonnage.scheduling.capacity import rank
from tonnage.scheduling.clearing import Clearing
from tonnage.scheduling.eviction_rights import RETRY_SECONDS, EvictionRights
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.kubernetes.node_rules import Footprint
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.preemption import Choice, VictimSearch
from tonnage.scheduling.reservation import Patience, Reservation, is_there_to_stay, tier_to_wait_for
from tonnage.scheduling.snapshot import Snapshot
from tonnage.scheduling.victims import Tier
from tonnage.scheduling.view import View
from tonnage.scheduling.what_if import Placement, WhatIf
from tonnage.scheduling.workload import Workload

# How soon a preemptor looks again if something unforeseen protects the pods that it outranks, such as their
# gangs.
_SLOW_RETRY_SECONDS = 30


@dataclass
class RoomMaker:
    """Answers for one cycle. Workloads that outrank the same pods share nearly all of the work."""

    snapshot: Snapshot
    now: float
    _clearings: dict[int, Clearing] = field(default_factory=dict)  # by how many ranks go
    # Each with when a pod that it passes over may be chosen after all.
    _searches: dict[Hashable, tuple[VictimSearch, float]] = field(default_factory=dict)
    _borrowers: dict[bool, Borrowers] = field(default_factory=dict)
    _chances: dict[Path, object] = field(default_factory=dict)
    _once_victims_end: dict[Hashable, WhatIf] = field(default_factory=dict)

    def may_evict(self, workload: Workload) -> bool:
        """Return whether the workload may preempt, and outranks any running pod."""
        return self.snapshot.rules.preemption and workload.may_preempt and self._outranked(workload) > 0

    def nodes_worth_clearing(self, workload: Workload, nodes: Collection[str]) -> Steps[frozenset[str]]:
        """Return those of `nodes` on which a member might fit if all the pods that it outranks ended."""
        return self._without_outranked(workload).nodes_with_room(workload, nodes)

    def could_fit_by_evicting(self, workload: Workload, nodes: Collection[str] | None) -> Steps[bool]:
        """Return whether the workload might fit if all the pods that it outranks ended, protected or not."""
        clearing = self._without_outranked(workload)
        return bool((yield from clearing.place(self.snapshot.topology, workload.needing_no_pod(), nodes)))

    def could_ever_fit(self, workload: Workload) -> Steps[bool]:
        """Return whether the workload might fit if every pod ended that is not there to stay."""
        return bool((yield from self._without_any.place(self.snapshot.topology, workload.needing_no_pod())))

    def chances_to_reclaim(self, workload: Workload) -> object:
        """Return what decides whether a workload can take cards from other queues, or None if it cannot."""
        if not (workload.queue and workload.may_preempt):
            return None
        if workload.queue not in self._chances:
            self._chances[workload.queue] = None
            queues, leaf, borrowers = (
                self.snapshot.planner.accounts.queues,
                workload.queue[-1],
                self._borrowers_for(workload),
            )
            if borrowers and (
                owed := [(each, borrowers.excess[each]) for each in borrowers.owing(workload.queue)]
            ):
                self._chances[workload.queue] = (
                    owed,
                    queues.may_reclaim_up_to(leaf),
                    queues.used(leaf, STAYING),
                )
        return self._chances[workload.queue]

    def victims_to_reclaim(self, view: View, workload: Workload) -> Steps[Choice | float]:
        """Return the pods to evict so that a workload ends within its share, or else when to look again.

        Pods of its own queue that it outranks may be among them.
        """
        if (first_at := self._first_reclaimable_at(workload)) > self.now:
            return min(first_at, self.now + _SLOW_RETRY_SECONDS)
        limited = workload.within_its_share()
        own_limits = Bound.SHARE, Bound.GUARANTEE, Bound.POD, Bound.LABEL
        if view.what_if.over_queue(workload.namespace, limited.members, own_limits) and not self._outranked(
            workload
        ):
            return inf
        if not isinstance(choice := (yield from self.victims_for(view, limited, reclaims=True)), Choice):
            return choice
        members = {member.uid: member for member in workload.members}
        return Choice(
            [Placement(members[each.member.uid], each.claim) for each in choice.placements], choice.victims
        )

    def victims_for(self, view: View, workload: Workload, *, reclaims: bool = False) -> Steps[Choice | float]:
        """Return the pods to evict for a workload, or else when to look again."""
        if (yield from self.fits_once_victims_end(view, workload)):
            return self.now + RETRY_SECONDS
        retry_at = self.now + _SLOW_RETRY_SECONDS
        rights = EvictionRights(
            self.snapshot, self.now, workload, self._borrowers_for(workload) if reclaims else None
        )
        for needed in (yield from _pods_to_leave_alone(view.what_if, workload)):
            key = view.capacity, self._outranked(workload), needed, workload.queue, reclaims
            if key not in self._searches:
                self._searches[key] = yield from rights.new_search(view, needed)
            search, freed_at = self._searches[key]
            if (choice := (yield from search.choose(workload))) and len(choice.victims) <= MAX_VICTIMS:
                return choice
            retry_at = min(retry_at, freed_at)
        return retry_at

    def earmark_to_displace(
        self, view: View, workload: Workload
    ) -> Steps[tuple[str, list[Placement]] | None]:
        """Return a preemptor of lower priority whose room the workload could have, and where it would go.

        That preemptor would otherwise start first, only to be evicted or to be protected as too young.
        """
        if (yield from self.fits_once_victims_end(view, workload)):
            return None
        accounts, looked_at = view.what_if.accounts, set[str]()
        for uid in sorted(self.snapshot.preemptors.keys() & accounts.claims.keys()):
            if uid in looked_at or (placed := self.snapshot.cluster.pod(uid)) is None:
                continue
            seats = [seat.uid for seat in accounts.earmarked_with(accounts.claims[uid])]
            looked_at.update(seats)
            is_fellow = accounts.queues.path_of(accounts.claims[uid]) == workload.queue
            if is_fellow and eviction.outranks(workload.priority, placed[1].priority):
                later, awaited = view.what_if.branch(), set(accounts.awaited(accounts.claims[uid]))
                yield from later.forget_all([*seats, *sorted(awaited - view.awaited - self.snapshot.spared)])
                if isinstance(
                    placements := (yield from place(later, self.snapshot.topology, workload)), list
                ):
                    return uid, placements
        return None

    def reserve(
        self, view: View, workload: Workload, patience: Patience, earlier: Reservation | None
    ) -> Steps[Reservation | None]:
        """Return a reservation on the seats that are nearest to being free, or None if none ever will be."""
        rules, what_if, now = self.snapshot.rules, view.what_if, self.now
        for needed in (yield from _pods_to_leave_alone(what_if, workload)):
            if choice := (yield from self._pods_to_wait_for(what_if, workload, patience, earlier, needed)):
                break
        else:
            return None
        keeps_quota, unlimited = what_if.is_limited(workload), replace(workload, namespace="")
        queue = what_if.accounts.queues.node(workload.queue)
        min_runtime = queue.min_runtime if queue else rules.min_runtime_seconds
        quota_only = keeps_quota and isinstance(
            (yield from place(what_if, self.snapshot.topology, unlimited)), list
        )
        cards = victims.cost(choice.victims)[1]
        planned = Reservation(
            workload,
            choice,
            keeps_quota=keeps_quota,
            quota_only=quota_only,
            due_at=workload.waiting_since + rules.after_seconds,
            may_evict=rules.preemption and workload.may_preempt and not min_runtime,
            planned_at=now,
            progress_at=earlier.progress_at if earlier and cards >= earlier.least_cards else now,
            least_cards=min(cards, earlier.least_cards if earlier else inf),
            nearer_at=earlier.nearer_at if earlier and cards >= earlier.least_cards else now,
            first_holders=earlier.first_holders if earlier else frozenset(what_if.accounts.claims),
        )
        return replace(planned, idles=(yield from planned.idles_room(what_if)))

    def _pods_to_wait_for(
        self,
        what_if: WhatIf,
        workload: Workload,
        patience: Patience,
        earlier: Reservation | None,
        needed: frozenset[str],
    ) -> Steps[Choice | None]:
        may_evict, rights = self.may_evict(workload), EvictionRights(self.snapshot, self.now, workload)

        def tier_of(uid: str, pod: Resident, claim: Claim | None) -> Tier | None:
            if uid in needed or is_there_to_stay(pod, claim):
                return None
            # A gang's member may be protected by the rest of its gang, so it is not counted on.
            evictable = (
                may_evict
                and not (claim and claim.gang)
                and not pod.leaving
                and rights.evictable_at(uid, pod, claim) <= self.now
            )
            return (
                victims.FREE if evictable else tier_to_wait_for(uid, pod, claim, patience, earlier, self.now)
            )

        candidates = yield from victims.find_candidates(
            what_if, lambda node: self._holders(what_if, node), tier_of, gangs_go_whole=False
        )
        return (yield from VictimSearch(what_if, self.snapshot.topology, candidates).choose(workload))

    def fits_once_victims_end(self, view: View, workload: Workload) -> Steps[bool]:
        """Return whether the preemptions under way will leave enough over, so that nobody more need go."""
        if not self.snapshot.victims:
            return False
        if (later := self._once_victims_end.get(view.capacity)) is None:
            later = self._once_victims_end[view.capacity] = view.what_if.branch()
            yield from later.forget_all(sorted(self.snapshot.victims - view.awaited))
            yield from later.assume_all(self._earmarks_in_full(later))
        return isinstance((yield from place(later, self.snapshot.topology, workload)), list)

    def _earmarks_in_full(self, what_if: WhatIf) -> Iterator[tuple[Claim, Resident]]:
        """Yield each preemptor's hold as it will be. Its earmark leaves out what its victims have."""
        accounts, charges = what_if.accounts, what_if.planner.vendors.quota_charges
        for uid, demand in self.snapshot.preemptors.items():
            if (earmark := accounts.claims.get(uid)) is not None:
                request = Reserve(uid, earmark.namespace, earmark.name, earmark.node, demand)
                placed = what_if.cluster.pod(uid)
                hold = build_hold(accounts, charges, request, earmark.grants)
                yield hold, placed[1] if placed else _stand_in(earmark)

    def _outranked(self, workload: Workload) -> int:
        """Return how many ranks of running pods are below the workload's, or 0 if none is in its queue."""
        # Most work has the default priority, and then no pod need be looked at.
        if workload.priority <= self._least_priority:
            return 0
        if workload.queue and self._lowest_ranks.get(workload.queue, inf) >= workload.priority:
            return 0
        return bisect_left(self._ranks, workload.priority)

    def _first_reclaimable_at(self, workload: Workload) -> float:
        """Return when the first pod of the queues above their shares will have run for its minimum."""
        borrowers = self._borrowers_for(workload)
        owing = borrowers.owing(workload.queue) if borrowers else ()
        return min((self._old_enough_at.get(queue, -inf) for queue in owing), default=inf)

    @cached_property
    def _old_enough_at(self) -> Mapping[str, float]:
        """By leaf that has a minimum runtime: when the oldest of its running pods will have run for it."""
        accounts, oldest, times = (
            self.snapshot.planner.accounts,
            dict[tuple[str, str], float](),
            dict[str, float](),
        )
        queues = accounts.queues
        if not any(queue.min_runtime for queue in (queues.tree.queues.values() if queues.tree else ())):
            return {}
        for claim in filter(victims.is_bound, accounts.claims.values()):
            if claim.started < oldest.get(key := (claim.namespace, claim.queue), inf):
                oldest[key] = claim.started
        for key, started in oldest.items():
            if (queue := queues.node(queues.path(*key))) and queue.min_runtime:
                times[queue.path[-1]] = min(times.get(queue.path[-1], inf), started + queue.min_runtime)
        return times

    def _borrowers_for(self, workload: Workload) -> Borrowers | None:
        accounts = self.snapshot.planner.accounts
        if (tree := accounts.queues.in_use) is None:
            return None
        if (lacks := lacks_guarantee(accounts, tree, workload.queue)) not in self._borrowers:
            self._borrowers[lacks] = Borrowers(accounts, tree, for_guarantee=lacks)
        return self._borrowers[lacks]

    @cached_property
    def _least_priority(self) -> float:
        return self.snapshot.cluster.least_priority

    @cached_property
    def _lowest_ranks(self) -> Mapping[Path, float]:
        """By queue: the lowest rank of its pods on nodes with cards, without those that are leaving."""
        cluster, accounts, lowest = self.snapshot.cluster, self.snapshot.planner.accounts, dict[Path, float]()
        pods = (pod for node in accounts.nodes for pod in cluster.pods_on(node).values() if not pod.leaving)
        for namespace, label, each in {
            (pod.namespace, pod.labels.get(keys.QUEUE, ""), rank(pod)) for pod in pods
        }:
            queue = accounts.queues.path(namespace, label)
            lowest[queue] = min(lowest.get(queue, inf), each)
        return lowest

    def _without_outranked(self, workload: Workload) -> Clearing:
        def going(node: str) -> list[str]:
            return [uid for uid, pod in self._holders(what_if, node).items() if rank(pod) < workload.priority]

        if (outranked := self._outranked(workload)) not in self._clearings:
            what_if = WhatIf(self.snapshot.planner, self.snapshot.cluster)
            self._clearings[outranked] = Clearing(what_if, going)
        return self._clearings[outranked]

    @cached_property
    def _without_any(self) -> Clearing:
        what_if, claims = (
            WhatIf(self.snapshot.planner, self.snapshot.cluster),
            self.snapshot.planner.accounts.claims,
        )

        def going(node: str) -> list[str]:
            pods = self._holders(what_if, node).items()
            return [uid for uid, pod in pods if not is_there_to_stay(pod, claims.get(uid))]

        return Clearing(what_if, going)

    @cached_property
    def _ranks(self) -> list[float]:
        """The ranks of the pods on nodes with cards, in order, without those that are leaving."""
        cluster, nodes = self.snapshot.cluster, self.snapshot.planner.accounts.nodes
        return sorted({rank(pod) for node in nodes for pod in cluster.pods_on(node).values()} - {-inf})

    def _holders(self, what_if: WhatIf, node: str) -> Mapping[str, Resident]:
        """Return a node's pods, with a stand-in for each that has gone and left its claim behind."""
        pods = what_if.cluster.pods_on(node)
        return {**self._left_behind[node], **pods} if node in self._left_behind else pods

    @cached_property
    def _left_behind(self) -> Mapping[str, Mapping[str, Resident]]:
        by_node = defaultdict[str, dict[str, Resident]](dict)
        for uid, claim in self.snapshot.planner.accounts.claims.items():
            if self.snapshot.cluster.pod(uid) is None:
                by_node[claim.node][uid] = _stand_in(claim)
        return dict(by_node)


def _stand_in(claim: Claim) -> Resident:
    return Resident(claim.namespace, {}, Footprint({}), leaving=True, name=claim.name)


def _pods_to_leave_alone(what_if: WhatIf, workload: Workload) -> Steps[list[frozenset[str]]]:
    """Return the sets of UIDs to try leaving alone, in turn.

    A pod needs the running members of the gang that it joins. It may need the pods that it must be near.
    """
    own_gang = frozenset[str]()
    if workload.gang is not None and not workload.is_whole_gang:
        roll = what_if.accounts.joined(workload.namespace, workload.gang)
        own_gang = frozenset(claim.uid for claim in roll.claims()) if roll else own_gang
    wanted = (member.requirements.shape.affinity for member in workload.kinds)
    terms, near = {term for affinity in wanted if affinity for term in affinity.terms}, set[str]()
    for node in what_if.accounts.nodes if terms else ():
        yield
        near.update(
            uid
            for uid, pod in what_if.cluster.pods_on(node).items()
            if any(term.selects(pod.namespace, pod.labels, {}) for term in terms)
        )
    return list(dict.fromkeys((own_gang | near, own_gang)))
