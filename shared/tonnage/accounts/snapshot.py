"""A copy of the accounts at one instant, for work that pauses while the real accounts go on changing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from tonnage.accounts.accounts import AccountsView
from tonnage.accounts.totals import without_charges
from tonnage.model.charge import Loads
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD, Demand, Inventory
from tonnage.model.quota import Amounts, Headroom, QuotaHeadroom
from tonnage.model.refusal import Refusal
from tonnage.model.scopes import Traits
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import Grants, fit
from tonnage.placement.search import NodeUsage
from tonnage.vendors.registry import Vendors


class QuotaUser(Protocol):
    """Whatever is charged to one namespace's quota: a claim, or the claims of a gang taken together."""

    @property
    def namespace(self) -> str:
        """The namespace that is charged."""

    @property
    def quota(self) -> Amounts:
        """The charge, by account."""


@dataclass(frozen=True)
class ClusterSnapshot:
    """The cluster at one instant, as one pod meets it: every node and claim, and the pod's quota headroom."""

    vendors: Vendors
    namespace: str
    nodes: Mapping[str, Inventory]
    loads: Mapping[str, Loads]
    claims: Sequence[Claim]
    headroom: QuotaHeadroom

    @classmethod
    def of(
        cls, accounts: AccountsView, vendors: Vendors, namespace: str, traits: Traits
    ) -> "ClusterSnapshot":
        """Copy the accounts, for a pod that has these traits in this namespace."""
        nodes, loads, claims = dict(accounts.nodes), dict(accounts.loads), list(accounts.claims.values())
        return cls(vendors, namespace, nodes, loads, claims, accounts.quota_headroom(namespace, traits))

    def node_usage(self, node: str, headroom: QuotaHeadroom = ()) -> NodeUsage:
        """Return what the pod would be fitted into on `node`; by default, under no quota."""
        return NodeUsage(self.nodes.get(node), self.loads.get(node, {}), headroom)

    def node_usage_without(self, node: str, leaving: Iterable[Claim], headroom: QuotaHeadroom) -> NodeUsage:
        """Return what the pod would be fitted into if these pods, all of which are on `node`, left."""
        loads = without_charges(self.loads.get(node, {}), (claim.cards for claim in leaving), NO_LOAD)
        return NodeUsage(self.nodes.get(node), loads, headroom)

    def headroom_without(self, leaving: Iterable[QuotaUser]) -> QuotaHeadroom:
        """Return the quota headroom that the pod would have if these pods left, from any node."""
        if not self.headroom:
            return ()
        used = {account.resource: account.limit.amount - account.free for account in self.headroom}
        used = without_charges(used, (user.quota for user in leaving if user.namespace == self.namespace), 0)
        return tuple(
            Headroom(account.resource, account.limit.amount - used.get(account.resource, 0), account.limit)
            for account in self.headroom
        )

    def fit(self, demand: Demand, usage: NodeUsage, budget: SearchBudget) -> Steps[Grants | Refusal]:
        """Pause, and then fit the pod on one node."""
        yield
        return fit(demand, usage, self.vendors, budget)

    def first_fit(self, demand: Demand, nodes: Iterable[str], headroom: QuotaHeadroom) -> Steps[str | None]:
        """Return the first of `nodes` that the pod fits, or None."""
        budget = SearchBudget(TRIAL_LOOKS)
        for node in nodes:
            if not isinstance(
                (yield from self.fit(demand, self.node_usage(node, headroom), budget)), Refusal
            ):
                return node
        return None
