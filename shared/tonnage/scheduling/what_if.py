"""The cluster as it would be after some pods had been placed or had ended."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.charging import build_hold
from tonnage.api.accounting import Reserve
from tonnage.model.claims import Claim
from tonnage.placement.fit import Grants
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.planner import PlannerView
from tonnage.scheduling.workload import Member


@dataclass(frozen=True, slots=True)
class Placement:
    """A member, and the hold that it would get."""

    member: Member
    claim: Claim

    def on_seat_of(self, other: "Placement") -> "Placement":
        """Return this member on the node and cards of a like member."""
        return Placement(self.member, replace(other.claim, uid=self.claim.uid, name=self.claim.name))


class WhatIf:
    """A what-if of both the accounts and Kubernetes' own view, so that a planned pod counts in both.

    Nothing that is imagined here reaches the planner or the cluster that it was made from.
    """

    def __init__(self, planner: PlannerView, cluster: ClusterView) -> None:
        self.planner = planner.what_if()
        self.cluster = cluster.what_if()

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

    def nodes_for(self, member: Member) -> frozenset[str]:
        """Return the nodes that a member could use if they were empty."""
        eligible = self.cluster.eligible(member.requirements)
        return eligible - member.excluded if member.excluded else eligible

    def best_placement(self, namespace: str, member: Member, nodes: Collection[str]) -> Placement | None:
        """Return the member's best placement on `nodes`: by its preferences, and then by its node policy."""
        objected = _ObjectedNodes(self.cluster, member)
        for equally_good in self._by_preference(member, nodes):
            if plan := self.planner.plan(member.uid, namespace, member.cards, equally_good, objected):
                return self.placement(namespace, member, plan.node, plan.grants)
        return None

    def placement(self, namespace: str, member: Member, node: str, grants: Grants) -> Placement:
        """Return the placement that gives a member these cards."""
        request = Reserve(member.uid, namespace, member.name, node, member.demand)
        return Placement(
            member, build_hold(self.accounts, self.planner.vendors.quota_charges, request, grants)
        )

    def _by_preference(self, member: Member, nodes: Collection[str]) -> Iterable[Collection[str]]:
        """Return the nodes in groups that the member likes equally, the best group first."""
        requirements, cluster = member.requirements, self.cluster
        if not (
            member.avoided
            or requirements.has_preferences
            or cluster.discouraged(requirements.shape.choice.tolerations)
        ):
            return [nodes]
        rank = {node: (node in member.avoided, -cluster.preference(requirements, node)) for node in nodes}
        ranked = sorted(nodes, key=rank.__getitem__)
        return (set(group) for _, group in groupby(ranked, rank.__getitem__))


@dataclass(frozen=True, slots=True)
class _ObjectedNodes:
    """The nodes on which one of Kubernetes' rules now fails for a member. Each is checked when asked for."""

    cluster: ClusterView
    member: Member

    def __contains__(self, node: object) -> bool:
        return self.cluster.objection(self.member.requirements, str(node)) is not None
