"""Finds a pod's best node on a replica of the accounts. A plan only proposes: the writer fits again to grant.

A plan takes three steps. `node_ranking` rules out and orders all nodes at once, by the pod's policy in
`node_policies`. `tonnage.placement.fit` then tries the exact fit on the best few. Last, the pod's vendors may
add to a node's score.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import chain

from msgspec import Struct

from tonnage.accounts.accounts import Accounts, AccountsView, WhatIfAccounts
from tonnage.accounts.changes import SAMPLE_SIZE
from tonnage.accounts.queues.estimates import estimate
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import Claim, State
from tonnage.model.devices import ANY_CARD, Demand
from tonnage.model.host import HostResources
from tonnage.model.quota import Headroom, QuotaHeadroom, shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps, complete
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants, fit, vendor_score
from tonnage.scheduling.node_policies import WORKLOAD_POLICIES
from tonnage.scheduling.node_ranking import NodeRanking, RankingView, WhatIfRanking
from tonnage.vendors.registry import Vendors

_CACHED_SHAPES = 64
_SPARE_NAMES = 16
_TICKS_TO_LEARN = 1024


class Plan(Struct, frozen=True):
    """A node that a pod fits, the cards that the pod would get there, and how good the node is."""

    node: str
    grants: Grants
    fullness: float  # of the node's cards, from 0 to 30
    policy_score: float  # from the pod's node policy
    vendor_score: float  # what the pod's vendors add

    @property
    def rank(self) -> float:
        """The node's whole score. Higher is better."""
        return self.policy_score + self.vendor_score


class PlannerView(ABC):
    """The questions that can be put to a planner, whether it is the real `Planner` or a `WhatIfPlanner`.

    In each question, `offered` are the nodes to choose from and `avoid` are nodes to pass over. A pod's own
    hold is never in its way.
    """

    accounts: AccountsView
    _ranking: RankingView

    def __init__(self, vendors: Vendors) -> None:
        self.vendors = vendors
        # The nodes that have changed since the ranking and the outcomes were last brought up to date.
        self._stale: set[str] = set()
        # By demand and headroom, then by node. kube-scheduler retries every waiting pod at every change, and
        # nearly always gets the same answer.
        self._outcomes: BoundedDict[tuple[Demand, QuotaHeadroom], dict[str, Plan | Refusal]]
        self._outcomes = BoundedDict(_CACHED_SHAPES)

    def what_if(self, *, without: Iterable[str] = ()) -> "WhatIfPlanner":
        """Return a planner for the cluster as it would be without the claims of the UIDs `without`."""
        imagined = WhatIfPlanner(self)
        for uid in without:
            imagined.forget(uid)
        return imagined

    def plan(
        self,
        uid: str,
        namespace: str,
        demand: Demand,
        offered: Collection[str],
        avoid: Container[str] = (),
        budget: SearchBudget | None = None,
    ) -> Plan | None:
        """Return the best plan for a pod, or None if the pod fits no offered node.

        A node on which the pod already holds cards comes first, so that a repeated filter changes nothing.
        """
        return complete(self.plan_in_steps(uid, namespace, demand, offered, avoid, budget))

    def plan_in_steps(
        self,
        uid: str,
        namespace: str,
        demand: Demand,
        offered: Collection[str],
        avoid: Container[str] = (),
        budget: SearchBudget | None = None,
    ) -> Steps[Plan | None]:
        """Return what `plan` does, pausing after each node that will not do. Nothing may change meanwhile."""
        planner, claim = self._without_hold(uid), self.accounts.claims.get(uid)
        held_node = [claim.node] if claim is not None and claim.node in offered else []
        nodes, best = chain(held_node, planner._ranking.rank(demand, offered)), None
        max_vendor_score = self._max_vendor_score(demand)
        for plan in planner._outcomes_on(nodes, namespace, demand, avoid, budget or SearchBudget()):
            if isinstance(plan, Plan):
                if best is None and (plan.node in held_node or plan.vendor_score >= max_vendor_score):
                    return plan
                # Later nodes score less under the policy, but their vendors may make up for that.
                if best is not None and plan.policy_score + max_vendor_score <= best.rank:
                    break
                if best is None or plan.rank > best.rank:
                    best = plan
            yield
        return best

    def likely_node(
        self, namespace: str, demand: Demand, offered: Collection[str], avoid: Container[str]
    ) -> str | None:
        """Return the best node by the ranking alone, for a pod with no hold, or None if that is a poor guess.

        If the pod fits that node, `plan` chooses it too. This spares the exact fit, which the writer repeats.
        """
        self.refresh()
        # For an ask with tags, a vendor may take from a node's score.
        is_plain = len(demand.asks) == 1 and demand.asks[0].selector == ANY_CARD and not demand.asks[0].tags
        if not is_plain or self._max_vendor_score(demand) or self._headroom(namespace, demand):
            return None
        known = self._outcomes.get((demand, ()), {})
        for node in self._ranking.rank(demand, offered):
            if node not in avoid and not isinstance(known.get(node), Refusal):
                return node
        return None

    def fullness(self, node: str) -> float:
        """Return how full a node's cards are, from 0 to 30, as of the last question."""
        return self._ranking.fullness(node)

    def plans(
        self,
        uid: str,
        namespace: str,
        demand: Demand,
        offered: Collection[str],
        avoid: Container[str] = (),
        budget: SearchBudget | None = None,
    ) -> list[Plan]:
        """Return a plan for every offered node that the pod fits, best first."""
        planner = self._without_hold(uid)
        nodes = planner._ranking.rank(demand, offered)
        outcomes = planner._outcomes_on(nodes, namespace, demand, avoid, budget or SearchBudget())
        return sorted((plan for plan in outcomes if isinstance(plan, Plan)), key=lambda plan: -plan.rank)

    def refusals(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str]
    ) -> dict[str, Refusal]:
        """Return why the pod does not fit each offered node. A node that it fits is left out.

        No other arrangement of the containers is searched for, since `plan` has done that.
        """
        planner = self._without_hold(uid)
        outcomes = planner._try(offered, demand, planner._headroom(namespace, demand), SearchBudget(0, 0))
        return {node: outcome for node, outcome in outcomes if isinstance(outcome, Refusal)}

    def fits_without(
        self, uid: str, namespace: str, demand: Demand, node: str, victims: Iterable[str]
    ) -> bool:
        """Return whether the pod would fit `node` if the pods with the UIDs `victims` left."""
        accounts = self.accounts.what_if(without=[uid, *victims] if self._has_hold(uid) else victims)
        usage = accounts.node_usage(node, accounts.headroom(namespace, demand.traits))
        return not isinstance(fit(demand, usage, self.vendors), Refusal)

    def tight_scores(self, host: HostResources, offered: Collection[str]) -> list[float]:
        """Return each offered node's score under `tight`, for a pod that wants no card.

        Such a pod still takes the CPU and memory that a node needs to keep its cards busy.
        """
        self.refresh()
        scores: list[float] = self._ranking.tight_scores(host, offered).tolist()
        return scores

    def min_charge(self, demand: Demand) -> dict[str, int]:
        """Return the least that a pod would be charged on any node, by resource."""
        self.refresh()
        return self._min_charge(demand)

    def could_break_a_limit(self, namespace: str, demand: Demand, pods: int) -> bool:
        """Return whether so many such pods could break a limit, on the dearest cards that there are."""
        self.refresh()
        headroom = self.accounts.headroom(namespace, demand.traits)
        shares = tuple(
            Headroom(account.resource, account.free // pods, account.limit) for account in headroom
        )
        largest = self._ranking.arrays.largest
        return bool(self.vendors.quota_charges.breakable_limits(demand.asks, largest, shares))

    def breakable_limits(self, namespace: str, demand: Demand) -> QuotaHeadroom:
        """Return the headroom of only the limits that one such pod could break."""
        self.refresh()
        return self._headroom(namespace, demand)

    def card_kinds(self, demand: Demand) -> set[int]:
        """Return the numbers of the kinds of card, by vendor and model, that a pod might accept."""
        self.refresh()
        accepted = (self._ranking.arrays.accepted(ask.vendor, ask.selector) for ask in demand.asks)
        return {kind for mask in accepted for kind in mask.nonzero()[0].tolist()}

    def max_pods_by_node(self, demand: Demand, offered: Collection[str]) -> dict[str, int]:
        """Return the most such pods that each offered node's cards could take, if they take any."""
        self.refresh()
        pods = self._ranking.max_pods_by_node(demand, offered)
        return {node: count for node, count in pods.items() if count}

    def has_room(self, vendor: str) -> bool:
        """Return whether any of a vendor's cards could take the smallest of slices."""
        self.refresh()
        return self._ranking.has_room(vendor)

    def _has_hold(self, uid: str) -> bool:
        claim = self.accounts.claims.get(uid)
        return claim is not None and claim.state in (State.HELD, State.BINDING)

    def _without_hold(self, uid: str) -> "PlannerView":
        """Return an up-to-date planner in which the pod's own hold, if it has one, is not in its way."""
        planner = self.what_if(without=[uid]) if self._has_hold(uid) else self
        planner.refresh()
        return planner

    def _headroom(self, namespace: str, demand: Demand) -> QuotaHeadroom:
        """Return the headroom of only the limits that the pod could break.

        The pod's cached outcomes then outlast changes in what is used of the other limits.
        """
        if not (headroom := self.accounts.headroom(namespace, demand.traits)):
            return headroom
        return self.vendors.quota_charges.breakable_limits(
            demand.asks, self._ranking.arrays.largest, headroom
        )

    def _min_charge(self, demand: Demand) -> dict[str, int]:
        return self.vendors.quota_charges.min_charge(map(self._ranking.smallest_grant, demand.asks))

    def _is_past_queue(self, demand: Demand, headroom: QuotaHeadroom) -> bool:
        tree = self.accounts.queues.in_use
        return tree is not None and bool(estimate(tree, self.vendors, demand.asks).shortfall(headroom))

    def _max_vendor_score(self, demand: Demand) -> float:
        if len(asks := demand.asks) == 1:
            return self.vendors[asks[0].vendor].max_score(asks)
        return sum(
            vendor.max_score([ask for ask in demand.asks if ask.vendor == vendor.spec.name])
            for vendor in self.vendors.of(demand.asks)
        )

    def _outcomes_on(
        self,
        nodes: Iterable[str],
        namespace: str,
        demand: Demand,
        avoid: Container[str],
        budget: SearchBudget,
    ) -> Iterator[Plan | Refusal]:
        headroom = self._headroom(namespace, demand)
        # The ranking knows nothing of quotas, and would have every node fitted in vain.
        if headroom and (
            shortfall(self._min_charge(demand), headroom) or self._is_past_queue(demand, headroom)
        ):
            return
        for _, outcome in self._try((node for node in nodes if node not in avoid), demand, headroom, budget):
            yield outcome

    def _try(
        self, nodes: Iterable[str], demand: Demand, headroom: QuotaHeadroom, budget: SearchBudget
    ) -> Iterator[tuple[str, Plan | Refusal]]:
        """Yield each node with the outcome of the exact fit there, from the cache where that has one."""
        outcomes = self._outcomes[demand, headroom] = self._outcomes.get((demand, headroom), {})
        for node in nodes:
            if (outcome := outcomes.get(node)) is None:
                budget.ran_out = False
                outcome = self._fit(node, demand, headroom, budget)
                # Only the names of real nodes are kept, which bounds the cache.
                if node in self.accounts.nodes and not budget.ran_out:
                    outcomes[node] = outcome
            yield node, outcome

    def _fit(
        self, node: str, demand: Demand, headroom: QuotaHeadroom, budget: SearchBudget
    ) -> Plan | Refusal:
        usage = self.accounts.node_usage(node, headroom)
        if isinstance(grants := fit(demand, usage, self.vendors, budget), Refusal):
            return grants
        fullness, policy_score = self._ranking.fullness(node), self._ranking.policy_score(demand, node)
        return Plan(
            node, grants, fullness, policy_score, vendor_score(grants, demand.policy, usage, self.vendors)
        )

    def _update_node(self, ranking: NodeRanking | WhatIfRanking, node: str) -> None:
        """Give the ranking a node's present state, and drop the node's cached outcomes."""
        accounts = self.accounts
        ranking.update(node, accounts.nodes.get(node), accounts.loads.get(node, {}), accounts.free_host(node))
        for outcomes in self._outcomes.values():
            outcomes.pop(node, None)

    @abstractmethod
    def refresh(self) -> None:
        """Bring the ranking and the cached outcomes up to date with the accounts."""


class Planner(PlannerView):
    """The planner of a replica. It owns the replica's accounts, and follows every change to them."""

    accounts: Accounts
    _ranking: NodeRanking

    def __init__(self, vendors: Vendors) -> None:
        super().__init__(vendors)
        self.accounts = Accounts(self._on_node_changed)
        self._ranking = NodeRanking()
        # When the workload was last learnt: how many samples had been taken, and the tick.
        self._learnt_at = 0, 0
        self._tick = 0  # rises each time that the planner is asked something

    def copy(self) -> "Planner":
        """Return a planner for the accounts as they are now, which later changes to them do not reach."""
        self.refresh()
        twin = Planner(self.vendors)
        twin.accounts = self.accounts.copy(twin._on_node_changed)
        twin._ranking = NodeRanking(self._ranking.arrays.copy())
        twin._ranking.workload.learn(self._ranking.workload.sample)
        twin._learnt_at = self.accounts.samples_taken, 0
        return twin

    def _on_node_changed(self, node: str) -> None:
        # A replica that is never asked would keep the name of every node that there has been.
        if len(self._stale) > 2 * len(self.accounts.nodes) + _SPARE_NAMES:
            self.refresh()
        self._stale.add(node)

    def refresh(self) -> None:
        """Take in the nodes that have changed, and the latest sample of pods."""
        self._tick += 1
        self.take_in_nodes()
        self._learn_workload()

    def take_in_nodes(self) -> None:
        """Take in the nodes that have changed. Any question would, so this only saves the next one time."""
        for node in sorted(self._stale):
            self._update_node(self._ranking, node)
        self._stale.clear()

    def _learn_workload(self) -> None:
        """Give the ranking the latest sample of pods, once much of it is new or enough ticks have passed.

        Every score under `tight` changes with the sample, so this is too costly to do for each new pod.
        """
        (taken, tick), accounts = self._learnt_at, self.accounts
        new_samples = accounts.samples_taken - taken
        if new_samples and (new_samples >= min(taken, SAMPLE_SIZE) or self._tick >= tick + _TICKS_TO_LEARN):
            self._learnt_at = accounts.samples_taken, self._tick
            self._ranking.workload.learn([accounts.sample[slot] for slot in sorted(accounts.sample)])
            for demand, headroom in list(self._outcomes):
                if demand.policy.node in WORKLOAD_POLICIES:
                    del self._outcomes[demand, headroom]


class WhatIfPlanner(PlannerView):
    """A planner for the cluster as it would be with some claims added or taken away.

    It has overlays of the base planner's accounts and ranking, and a cache of its own. So nothing imagined
    reaches the base, and there is nothing to undo: just drop the what-if. For a node that it has not changed,
    it asks the base, whose answer is true of the base too.

    It may be kept across an `await`. If the base has changed by the time of the next plan, the imagined
    claims are laid over the base afresh.
    """

    accounts: WhatIfAccounts

    def __init__(self, base: PlannerView) -> None:
        super().__init__(base.vendors)
        self._base = base
        self._imagined_claims: dict[str, Claim | None] = {}  # by UID; None for a pod that holds nothing
        self._start_from_base()

    def assume(self, claim: Claim) -> None:
        """Imagine that a pod has this claim, in place of any other."""
        self._imagined_claims[claim.uid] = claim
        self.accounts.assume(claim)

    def forget(self, uid: str) -> None:
        """Imagine that a pod holds nothing."""
        self._imagined_claims[uid] = None
        self.accounts.forget(uid)

    def _start_from_base(self) -> None:
        """Lay the imagined claims over the base as it now is."""
        self._base_state = self._base.accounts, self._base.accounts.revision
        self._sample = self._base._ranking.workload.sample
        self._changed_nodes: set[str] = set()
        self._stale.clear()
        self._outcomes.clear()
        self._ranking = self._base._ranking
        self._own_ranking: WhatIfRanking | None = None
        self.accounts = WhatIfAccounts(self._base.accounts, self._stale.add)
        for uid, claim in self._imagined_claims.items():
            if claim is None:
                self.accounts.forget(uid)
            else:
                self.accounts.assume(claim)

    def refresh(self) -> None:
        """Take in the base's changes, and the nodes whose claims are imagined."""
        base = self._base
        base.refresh()
        if self._base_state != (base.accounts, base.accounts.revision):
            self._start_from_base()
        if self._sample is not base._ranking.workload.sample:
            self._sample = base._ranking.workload.sample
            self._outcomes.clear()
        if self._stale:
            self._own_ranking = self._own_ranking or WhatIfRanking(base._ranking)
            for node in sorted(self._stale):
                self._update_node(self._own_ranking, node)
            self._changed_nodes |= self._stale
            self._stale.clear()
        self._ranking = self._own_ranking or base._ranking

    def _fit(
        self, node: str, demand: Demand, headroom: QuotaHeadroom, budget: SearchBudget
    ) -> Plan | Refusal:
        if node in self._changed_nodes:
            return super()._fit(node, demand, headroom, budget)
        [(_, outcome)] = self._base._try([node], demand, headroom, budget)
        return outcome
