"""Finds a pod's best node on a copy of the books. It only proposes: the writer fits again to grant."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from msgspec import Struct

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import SAMPLE_SIZE, Change
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.claims import State
from tonnage.model.devices import Demand
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.quota import QuotaHeadroom, shortfall
from tonnage.model.refusal import Refusal
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants, fit, vendor_score
from tonnage.scheduling.node_ranking import NodeRanking
from tonnage.vendors.registry import Vendors

_CACHED_SHAPES = 64
_SPARE_NAMES = 16
_TICKS_TO_LEARN = 1024


class Plan(Struct, frozen=True):
    node: str
    grants: Grants
    fullness: float  # how full the node is, from 0 to 30
    policy_score: float  # how the pod's policy sees the node: higher is better
    vendor_score: float  # what its vendors add

    @property
    def rank(self) -> float:
        return self.policy_score + self.vendor_score


@dataclass(frozen=True, slots=True)
class UnschedulableMemo:
    """That a pod fitted none of the nodes offered, as one planner's books once stood."""

    planner: object
    tick: int
    headroom: QuotaHeadroom
    offered: frozenset[str]
    avoided: frozenset[str]

    def holds_in(self, headroom: QuotaHeadroom) -> bool:
        return all(
            any(
                (new.resource, new.limit) == (old.resource, old.limit) and new.free <= old.free
                for new in headroom
            )
            for old in self.headroom
        )


_Outcomes = dict[str, Plan | Refusal]


class Planner:
    def __init__(self, vendors: Vendors) -> None:
        self.vendors = vendors
        self._stale: set[str] = set()
        self._table = NodeRanking()
        # kube-scheduler retries every waiting pod on every change, and nearly always gets the same answer.
        self._outcomes: BoundedDict[tuple[Demand, QuotaHeadroom], _Outcomes] = BoundedDict(_CACHED_SHAPES)
        # By node: the tick at which it last changed, oldest first.
        self._changed: dict[str, int] = {}
        self._tick = 0
        self._learned = 0, 0  # how many samples had been taken then, and the tick
        self._identity = object()
        self.accounts = Accounts(self._touched)

    def plan(
        self,
        uid: str,
        namespace: str,
        demand: Demand,
        offered: Collection[str],
        avoid: Container[str] = (),
        budget: SearchBudget | None = None,
    ) -> Plan | None:
        """A node that the pod already holds comes first, so that a repeated filter changes nothing."""
        claim = self.accounts.claims.get(uid)
        own = [claim.node] if claim is not None and claim.node in offered else []
        with self.accounts.what_if(self._without_hold(uid)):
            nodes = chain(own, self._table.rank(demand, offered))
            plans = self._plans(namespace, demand, nodes, avoid, budget or SearchBudget())
            best, top = next(plans, None), self._top_merit(demand)
            if best is None or best.node in own or best.vendor_score >= top:
                return best
            for plan in plans:
                if plan.policy_score + top <= best.rank:
                    break
                best = max(best, plan, key=lambda each: each.rank)
            return best

    def plan_again(
        self,
        uid: str,
        namespace: str,
        demand: Demand,
        offered: frozenset[str],
        avoid: Collection[str],
        last: UnschedulableMemo | None,
    ) -> Plan | UnschedulableMemo | None:
        """For a waiting pod: tries only the nodes of which `last`, for the same demand, says nothing now."""
        if uid in self.accounts.claims:
            return self.plan(uid, namespace, demand, offered, avoid)
        headroom, nodes, budget = self._room(namespace, demand), offered, SearchBudget()
        if last is not None and last.planner is self._identity and last.holds_in(headroom):
            changed = takewhile(lambda node: self._changed[node] > last.tick, reversed(self._changed))
            nodes = offered.intersection(chain(changed, last.avoided))
            if offered is not last.offered:
                nodes |= offered - last.offered
        if nodes and (plan := self.plan(uid, namespace, demand, nodes, avoid, budget)):
            return plan
        return (
            last
            if budget.spent
            else UnschedulableMemo(self._identity, self._tick, headroom, offered, frozenset(avoid))
        )

    def plans(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str], avoid: Container[str] = ()
    ) -> list[Plan]:
        """One for every node that fits, best first."""
        with self.accounts.what_if(self._without_hold(uid)):
            plans = self._plans(namespace, demand, self._table.rank(demand, offered), avoid, SearchBudget())
            return sorted(plans, key=lambda plan: -plan.rank)

    def tight_scores(self, host: HostResources, offered: Collection[str]) -> list[float]:
        """How `tight` sees each offered node, for a pod that wants no card but takes what cards need."""
        self._refresh()
        standings: list[float] = self._table.tight_scores(host, offered).tolist()
        return standings

    def refusals(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str]
    ) -> dict[str, Refusal]:
        """Why each offered node does not fit; one that does is left out. Any searching is `plan`'s to do."""
        with self.accounts.what_if(self._without_hold(uid)):
            tried = self._try(self._room(namespace, demand), demand, offered, SearchBudget(0, 0))
            return {node: found for node, found in tried if isinstance(found, Refusal)}

    def least(self, demand: Demand) -> dict[str, int]:
        """A floor under its charge on any node."""
        self._refresh()
        return self._least(demand)

    def max_pods_by_node(self, demand: Demand, offered: Collection[str]) -> dict[str, int]:
        """For each offered node that might fit: how many such pods it could take, at the most."""
        self._refresh()
        found, host = self._table.max_pods_by_node(demand, offered), demand.host or NO_HOST_RESOURCES
        for node in found if host != NO_HOST_RESOURCES else ():
            if (free := self.accounts.free_host(node)) is not None:
                shares = (
                    max(has, 0) // needs
                    for has, needs in ((free.cpu, host.cpu), (free.memory, host.memory))
                    if needs
                )
                found[node] = min(found[node], *shares)
        return {node: count for node, count in found.items() if count}

    def fits_without(
        self, uid: str, namespace: str, demand: Demand, node: str, victims: Iterable[str]
    ) -> bool:
        accounts = self.accounts
        with accounts.what_if([*self._without_hold(uid), *accounts.without(victims)]):
            return not isinstance(
                fit(
                    demand,
                    accounts.node_usage(node, accounts.headroom(namespace, demand.traits)),
                    self.vendors,
                ),
                Refusal,
            )

    def _least(self, demand: Demand) -> dict[str, int]:
        return self.vendors.quota_charges.min_charge(map(self._table.least, demand.asks))

    def _without_hold(self, uid: str) -> list[Change]:
        claim = self.accounts.claims.get(uid)
        return (
            self.accounts.without([uid])
            if claim is not None and claim.state in (State.HELD, State.BINDING)
            else []
        )

    def _plans(
        self,
        namespace: str,
        demand: Demand,
        nodes: Iterable[str],
        avoid: Container[str],
        budget: SearchBudget,
    ) -> Iterator[Plan]:
        headroom = self._room(namespace, demand)
        # The table knows nothing of quotas, and would have every node fitted in vain.
        if headroom and shortfall(self._least(demand), headroom):
            return iter(())
        tried = self._try(headroom, demand, (node for node in nodes if node not in avoid), budget)
        return (found for _, found in tried if isinstance(found, Plan))

    def _try(
        self, headroom: QuotaHeadroom, demand: Demand, nodes: Iterable[str], budget: SearchBudget
    ) -> Iterator[tuple[str, Plan | Refusal]]:
        outcomes = self._outcomes[demand, headroom] = self._outcomes.get((demand, headroom), {})
        for node in nodes:
            if (found := outcomes.get(node)) is None:
                budget.ran_out = False
                found = self._fit(demand, node, headroom, budget)
                # Only the names of real nodes are kept, which bounds the cache.
                if node in self.accounts.nodes and not budget.ran_out:
                    outcomes[node] = found
            yield node, found

    def _fit(
        self, demand: Demand, node: str, headroom: QuotaHeadroom, budget: SearchBudget
    ) -> Plan | Refusal:
        usage = self.accounts.node_usage(node, headroom)
        found = fit(demand, usage, self.vendors, budget)
        if isinstance(found, Refusal):
            return found
        score, policy_score = self._table.score(node), self._table.policy_score(demand, node)
        return Plan(node, found, score, policy_score, vendor_score(found, demand.policy, usage, self.vendors))

    def _top_merit(self, demand: Demand) -> float:
        asks = demand.asks
        return sum(v.max_score([a for a in asks if a.vendor == v.spec.name]) for v in self.vendors.of(asks))

    def _touched(self, node: str) -> None:
        # A replica that is never asked would keep the name of every node that there has been.
        if len(self._stale) > 2 * len(self.accounts.nodes) + _SPARE_NAMES:
            self._refresh()
        self._stale.add(node)

    def _refresh(self) -> None:
        accounts = self.accounts
        self._tick += 1
        for node in sorted(self._stale):
            self._table.arrays.update(
                node, accounts.nodes.get(node), accounts.loads.get(node, {}), accounts.free_host(node)
            )
            for outcomes in self._outcomes.values():
                outcomes.pop(node, None)
            self._changed.pop(node, None)
            if node in accounts.nodes:
                self._changed[node] = self._tick
        self._stale.clear()
        self._learn_workload()

    def _learn_workload(self) -> None:
        """Every price changes with it, so that waits until much of the sample is new, or long enough."""
        taken, tick = self._learned
        news = self.accounts.samples_taken - taken
        if news and (news >= min(taken, SAMPLE_SIZE) or self._tick >= tick + _TICKS_TO_LEARN):
            self._learned = self.accounts.samples_taken, self._tick
            self._table.learn([self.accounts.sample[slot] for slot in sorted(self.accounts.sample)])
            for key in [key for key in self._outcomes if key[0].policy.node == "tight"]:
                del self._outcomes[key]

    def _room(self, namespace: str, demand: Demand) -> QuotaHeadroom:
        """Brings the table up to date too.

        It leaves out limits that this pod cannot reach, so that its refusals outlast changes to them.
        """
        self._refresh()
        if not (headroom := self.accounts.headroom(namespace, demand.traits)):
            return headroom
        return self.vendors.quota_charges.breakable_limits(demand.asks, self._table.arrays.largest, headroom)
