"""Names the one thing that most nearly keeps a pod from starting: now, or even on an idle cluster."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from tonnage.accounts.accounts import AccountsView
from tonnage.explain.host_rules import HostRules, written
from tonnage.model.devices import Demand
from tonnage.model.quota import Headroom
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe_shortfall, summarize
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.workload import Member
from tonnage.vendors.registry import Vendors


class _Stage(IntEnum):
    """How far a pod gets on a node. The node on which it gets furthest shows the real obstacle."""

    NODE = auto()
    CARDS = auto()
    HOST = auto()
    QUOTA = auto()


class _Stop(NamedTuple):
    stage: _Stage
    text: str
    nearness: float = 0


@dataclass(frozen=True)
class Obstacles:
    """Tries pods on every node with cards. It leaves the planner's caches to filter."""

    vendors: Vendors
    accounts: AccountsView
    cluster: ClusterView

    def now(self, member: Member) -> Steps[str]:
        """Return what keeps a pod from starting now, or "" if it fits a node."""
        headroom = self.accounts.headroom(member.resident.namespace, member.demand.traits)
        budget = SearchBudget(TRIAL_LOOKS)

        def stop_at(node: str) -> _Stop | None:
            usage = NodeUsage(self.accounts.nodes.get(node), self.accounts.loads.get(node, {}), headroom)
            stop = self._refusal(member.cards, usage, budget)
            if stop is not None and stop.stage is _Stage.CARDS:
                return stop
            if objection := self.cluster.objection(member.requirements, node):
                return _Stop(_Stage.HOST, objection)
            if node in member.excluded:
                return _Stop(_Stage.HOST, "the nodes with room are locked, or kube-scheduler left them out")
            return stop

        return (yield from self._furthest(member, stop_at))

    def always(self, member: Member) -> Steps[str]:
        """Return what would keep a pod from starting even if every other pod ended, or "" if nothing."""
        accounts = self.accounts.headroom(member.resident.namespace, member.demand.traits)
        unused = tuple(Headroom(each.resource, each.limit.amount, each.limit) for each in accounts)
        rules, budget = HostRules(self.cluster, member.requirements), SearchBudget(TRIAL_LOOKS)

        def stop_at(node: str) -> _Stop | None:
            stop = self._refusal(member.cards, NodeUsage(self.accounts.nodes.get(node), {}, unused), budget)
            if stop is not None and stop.stage is _Stage.CARDS:
                return stop._replace(text=f"even an idle node has {stop.text}")
            for name, (wanted, has) in rules.lacking(node, idle=True).items():
                most = f"no node that would do has more than {written(name, has)}"
                text = f"it requests {written(name, wanted)} of {name}, and {most}"
                return _Stop(_Stage.HOST, text, has / wanted)
            return stop

        return (yield from self._furthest(member, stop_at))

    def _furthest(self, member: Member, stop_at: Callable[[str], _Stop | None]) -> Steps[str]:
        eligible, stops = self.cluster.eligible(member.requirements), Counter[_Stop]()
        for node in list(self.accounts.nodes):
            yield
            if node not in eligible:
                objection = self.cluster.objection(member.requirements, node)
                stops[_Stop(_Stage.NODE, f"every node with cards is ruled out: {objection}")] += 1
            elif (stop := stop_at(node)) is None:
                return ""
            else:
                stops[stop] += 1
        if not stops:
            return "no node has registered any cards"
        return max(stops, key=lambda stop: (stop.stage, stop.nearness, stops[stop])).text

    def _refusal(self, demand: Demand, usage: NodeUsage, budget: SearchBudget) -> _Stop | None:
        if not isinstance(outcome := fit(demand, usage, self.vendors, budget), Refusal):
            return None
        if (shortfall := outcome.shortfall) is not None:
            # The quota is checked before a card's room, and so hides what else is wrong.
            outcome = fit(demand, NodeUsage(usage.inventory, usage.loads, ()), self.vendors, budget)
            if not isinstance(outcome, Refusal):
                return _Stop(_Stage.QUOTA, describe_shortfall(shortfall, "it needs"))
        return _Stop(_Stage.CARDS, summarize(outcome), outcome.has_suitable_cards)
