"""The cluster as it would be after some pods had been placed or had ended."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.accounts.queues.estimates import estimate, joint_shortfall
from tonnage.api.accounting import Reserve
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand
from tonnage.model.quota import Bound, Headroom, Shortfall, with_bounds
from tonnage.model.steps import Steps
from tonnage.placement.fit import Grants
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.kubernetes.requirements import PodRequirements
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.planner import PlannerView
from tonnage.scheduling.workload import Companion, Member, Workload

_PODS_A_STEP = 32


@dataclass(frozen=True, slots=True)
class Placement:
    """A member, and the hold that it would get."""

    member: Member
    claim: Claim

    def on_seat_of(self, other: "Placement") -> "Placement":
        """Return this member on the node and cards of a like member."""
        return Placement(self.member, replace(other.claim, uid=self.claim.uid, name=self.claim.name))

    def pinned(self) -> Demand:
        """Return the member's demand, changed to accept only the cards that it has here."""
        asks = []
        for ask in self.member.cards.asks:
            ids = tuple(grant.card for grant in self.claim.grants if grant.container == ask.container)
            asks.append(replace(ask, selector=replace(ask.selector, ids=ids)))
        return replace(self.member.cards, asks=tuple(asks))


class WhatIf:
    """A what-if of both the accounts and Kubernetes' own view, so that a planned pod counts in both.

    Nothing that is imagined here reaches the planner or the cluster that it was made from.
    """

    def __init__(self, planner: PlannerView, cluster: ClusterView) -> None:
        self.planner = planner.what_if()
        self.cluster = cluster.what_if()
        self._changes = 0
        # The most of each resource that any node has free, with the revision at which that was so.
        self._most_free: tuple[int, dict[str, int]] = -1, {}
        # The last answer of `_by_preference` that no pod can change, with its question.
        self._preferred: tuple[Hashable, list[frozenset[str]]] = None, []

    @property
    def accounts(self) -> AccountsView:
        """The accounts, with all that has been imagined."""
        return self.planner.accounts

    def branch(self, *, without: Iterable[str] = ()) -> "WhatIf":
        """Return a what-if on top of this one, in which the pods with the UIDs `without` have ended."""
        what_if = WhatIf(self.planner, self.cluster)
        for uid in without:
            what_if.forget(uid)
        return what_if

    def assume(self, claim: Claim, resident: Resident) -> None:
        """Imagine that a pod has this claim, and is on the claim's node."""
        self.planner.assume(claim)
        self.cluster.put(claim.uid, claim.node, resident)

    def forget(self, uid: str) -> None:
        """Imagine that a pod has ended."""
        if uid in self.accounts.claims:
            self.planner.forget(uid)
        self.cluster.remove(uid)

    def assume_all(self, pods: Iterable[tuple[Claim, Resident]]) -> Steps[None]:
        """Imagine that many pods have these claims."""
        for claim, resident in pods:
            self.assume(claim, resident)
            yield from self._pause_at_times()

    def forget_all(self, uids: Iterable[str]) -> Steps[None]:
        """Imagine that many pods have ended."""
        for uid in uids:
            self.forget(uid)
            yield from self._pause_at_times()

    def restore(self, uids: Iterable[str], earlier: "WhatIf") -> Steps[None]:
        """Imagine that these pods are again as in `earlier`."""
        for uid in uids:
            if (claim := earlier.accounts.claims.get(uid)) is not None:
                self.planner.assume(claim)
            if (placed := earlier.cluster.pod(uid)) is not None:
                self.cluster.put(uid, *placed)
            yield from self._pause_at_times()

    def nodes_for(self, member: Member) -> frozenset[str]:
        """Return the nodes that a member could use if they were empty."""
        eligible = self.cluster.eligible(member.requirements)
        return eligible - member.excluded if member.excluded else eligible

    def nodes_for_any(self, workload: Workload) -> frozenset[str]:
        """Return the nodes that some member could use if they were empty."""
        first, *others = {self.nodes_for(member) for member in workload.kinds}
        return first.union(*others) if others else first

    def rules_state(self, workload: Workload) -> tuple[object, ...]:
        """Return a value that differs whenever the other pods or the volumes that bear on a member differ."""
        rules = (self.cluster.rules_state(member.requirements) for member in workload.kinds)
        companions = {each.requirements.shape: each for each in workload.companions}.values()
        return *rules, *(self._room_for(each, workload) for each in companions)

    def nodes_of_companions(self, workload: Workload, placements: Iterable[Placement]) -> list[str]:
        """Return a node for each companion once the members have these places, up to the first with none."""
        cluster, nodes = self.cluster.what_if(), list[str]()
        for each in placements if workload.companions else ():
            cluster.put(each.member.uid, each.claim.node, each.member.resident)
        for number, companion in enumerate(workload.companions):
            if (node := next(_nodes_allowing(cluster, companion.requirements), None)) is None:
                break
            cluster.put(f"companion {number}", node, companion.resident)
            nodes.append(node)
        return nodes

    def _room_for(self, companion: Companion, workload: Workload) -> int:
        """Return how many nodes have room for a companion, up to more than the workload could fill."""
        needs, plenty = companion.requirements, len(workload.members) + len(workload.companions)
        anywhere = PodRequirements(replace(needs.shape, affinity=None), needs.labels)
        return len(list(islice(_nodes_allowing(self.cluster, anywhere), plenty)))

    def seats(self, member: Member, nodes: Collection[str]) -> dict[str, int]:
        """Return the most such members that each node's cards and resources could take, if they take any."""
        seats = self.planner.max_pods_by_node(member.cards, nodes)
        states, footprint = self.cluster.snapshot() if seats else {}, member.requirements.shape.footprint
        for node, count in seats.items():
            free = states[node].free
            fitting = [free.get(name, 0) // wanted for name, wanted in footprint.resources.items()]
            seats[node] = min(1 if footprint.ports else count, *fitting, count)
        return {node: count for node, count in seats.items() if count > 0}

    def nodes_with_room(self, workload: Workload, nodes: Collection[str] | None) -> Steps[frozenset[str]]:
        """Return those of `nodes`, or of all, on which some member might fit. This needs no search."""
        with_room = set[str]()
        for member in workload.kinds:
            yield
            usable = self.nodes_for(member)
            with_room.update(self.seats(member, usable if nodes is None else usable.intersection(nodes)))
        return frozenset(with_room)

    def over_quota(
        self, namespace: str, members: Sequence[Member], refunds: Mapping[str, int] | None = None
    ) -> Shortfall | None:
        """Return the limit that even the members' least charge breaks.

        With `refunds` to the accounts of the namespace's quotas, only those limits are looked at.
        """
        if refunds is None and (short := self.over_queue(namespace, members)):
            return short
        if namespace not in self.accounts.limits:
            return None
        needs, refunds = Counter[Headroom](), refunds or {}
        for demand, count in Counter(member.cards for member in members).items():
            min_charge = self.planner.min_charge(demand)
            for account in self.accounts.quota_headroom(namespace, demand.traits):
                # Whether a limit on some card models applies depends on the cards that are chosen.
                resource = account.limit.of or account.resource
                if not account.limit.models and resource in min_charge:
                    needs[account] += count * min_charge[resource]
        broken = (each for each, need in needs.items() if need > each.free + refunds.get(each.resource, 0))
        return next((Shortfall(needs[account], account) for account in broken), None)

    def over_queue(
        self, namespace: str, members: Sequence[Member], bounds: Collection[Bound] = tuple(Bound)
    ) -> Shortfall | None:
        """Return a queue's limit, of one of these `bounds`, that the members would break on any cards."""
        if (tree := self.accounts.queues.in_use) is None:
            return None
        demands = Counter(member.cards for member in members)
        for traits in dict.fromkeys(demand.traits for demand in demands):
            pods = [
                (estimate(tree, self.planner.vendors, demand.asks), count)
                for demand, count in demands.items()
                if demand.traits == traits
            ]
            if short := joint_shortfall(
                pods, with_bounds(self.accounts.queue_headroom(namespace, traits), bounds)
            ):
                return short
        return None

    def is_limited(self, workload: Workload) -> bool:
        """Return whether a quota or a queue sets the workload any limit."""
        accounts, namespace = self.accounts, workload.namespace
        return namespace in accounts.limits or (
            bool(workload.queue)
            and any(accounts.queue_headroom(namespace, member.demand.traits) for member in workload.kinds)
        )

    def may_lack_quota(self, workload: Workload) -> bool:
        """Return whether the members could break a limit on any choice of cards."""
        return self.is_limited(workload) and any(
            self.planner.could_break_a_limit(workload.namespace, member.cards, len(workload.members))
            for member in workload.kinds
        )

    def best_placement(
        self, namespace: str, member: Member, nodes: frozenset[str], objected: set[str] | None = None
    ) -> Steps[Placement | None]:
        """Return the member's best placement on `nodes`: by its preferences, and then by its node policy.

        `objected` are the nodes on which one of Kubernetes' rules is known to fail. It gains those found.
        """
        revision, most_free = self._most_free
        wanted = member.requirements.shape.footprint.resources.items()
        if revision == self.cluster.revision and any(
            amount > most_free.get(name, 0) for name, amount in wanted
        ):
            return None
        avoid = _ObjectedNodes(self.cluster, member, set() if objected is None else objected)
        for equally_good in self._by_preference(member, nodes):
            yield
            steps = self.planner.plan_in_steps(member.uid, namespace, member.cards, equally_good, avoid)
            if plan := (yield from steps):
                return self.placement(namespace, member, plan.node, plan.grants)
        # Having looked at so many nodes in vain, it saves the next pod that is too large from doing so.
        if len(avoid.known) > len(self.cluster.nodes) // 2 and revision != self.cluster.revision:
            self._note_most_free()
        return None

    def placement(self, namespace: str, member: Member, node: str, grants: Grants) -> Placement:
        """Return the placement that gives a member these cards."""
        request = Reserve(member.uid, namespace, member.name, node, member.demand)
        return Placement(
            member, build_hold(self.accounts, self.planner.vendors.quota_charges, request, grants)
        )

    def _note_most_free(self) -> None:
        most_free: dict[str, int] = {}
        for state in self.cluster.snapshot().values():
            for name, free in state.free.items():
                most_free[name] = max(most_free.get(name, 0), free)
        self._most_free = self.cluster.revision, most_free

    def _pause_at_times(self) -> Steps[None]:
        self._changes += 1
        if self._changes % _PODS_A_STEP == 0:
            # Or the planner would later catch up with all the nodes in one step.
            self.planner.refresh()
            yield

    def _by_preference(self, member: Member, nodes: frozenset[str]) -> list[frozenset[str]]:
        """Return the nodes in groups that the member likes equally, the best group first."""
        requirements, cluster, shape = member.requirements, self.cluster, member.requirements.shape
        if not (
            member.avoided or requirements.has_preferences or cluster.discouraged(shape.choice.tolerations)
        ):
            return [nodes]
        question = shape, member.avoided, nodes
        if question != self._preferred[0] or shape.preferred_pods or shape.preferred_spreads:
            rank = {node: (node in member.avoided, -cluster.preference(requirements, node)) for node in nodes}
            groups = groupby(sorted(nodes, key=rank.__getitem__), rank.__getitem__)
            self._preferred = question, [frozenset(group) for _, group in groups]
        return self._preferred[1]


def _nodes_allowing(cluster: ClusterView, needs: PodRequirements) -> Iterator[str]:
    return (node for node in sorted(cluster.eligible(needs)) if not cluster.objection(needs, node))


@dataclass(frozen=True, slots=True)
class _ObjectedNodes:
    """The nodes on which one of Kubernetes' rules now fails for a member. Each is checked when asked for."""

    cluster: ClusterView
    member: Member
    known: set[str]

    def __contains__(self, node: object) -> bool:
        if node not in self.known and self.cluster.objection(self.member.requirements, str(node)):
            self.known.add(str(node))
        return node in self.known
