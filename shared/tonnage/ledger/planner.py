"""Finds a pod's best node on a copy of the books. It only proposes: the writer fits again to grant."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from tonnage.ledger.books import Books, Change, State
from tonnage.model.devices import Demand
from tonnage.model.quota import Room, shortfall
from tonnage.model.recent import Recent
from tonnage.placement.backtrack import Effort
from tonnage.placement.fit import Grants, fit, merit
from tonnage.placement.refusal import Refusal
from tonnage.placement.table import Table
from tonnage.vendors.registry import Vendors

_CACHED_SHAPES = 64


@dataclass(frozen=True, slots=True)
class Plan:
    node: str
    grants: Grants
    score: float  # how full the node is, from 0 to 30
    standing: float  # that, as the pod's policy sees it: higher is better
    merit: float  # what its vendors add

    @property
    def rank(self) -> float:
        return self.standing + self.merit


_Outcomes = dict[str, Plan | Refusal]


class Planner:
    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._stale: set[str] = set()
        self._table = Table()
        # kube-scheduler retries every waiting pod on every change, and nearly always gets the same answer.
        self._outcomes: Recent[tuple[Demand, Room], _Outcomes] = Recent(_CACHED_SHAPES)
        self.books = Books(self._stale.add)

    def plan(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str], avoid: Container[str] = ()
    ) -> Plan | None:
        """A node that the pod already holds comes first, so that a repeated filter changes nothing."""
        claim = self.books.claims.get(uid)
        own = [claim.node] if claim is not None and claim.node in offered else []
        with self.books.what_if(self._without_hold(uid)):
            plans = self._plans(namespace, demand, chain(own, self._table.rank(demand, offered)), avoid)
            best, top = next(plans, None), self._top_merit(demand)
            if best is None or best.node in own or best.merit >= top:
                return best
            for plan in plans:
                if plan.standing + top <= best.rank:
                    break
                best = max(best, plan, key=lambda each: each.rank)
            return best

    def plans(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str], avoid: Container[str] = ()
    ) -> list[Plan]:
        """One for every node that fits, best first."""
        with self.books.what_if(self._without_hold(uid)):
            plans = self._plans(namespace, demand, self._table.rank(demand, offered), avoid)
            return sorted(plans, key=lambda plan: -plan.rank)

    def refusals(
        self, uid: str, namespace: str, demand: Demand, offered: Collection[str]
    ) -> dict[str, Refusal]:
        """Why each offered node does not fit; one that does is left out. Any searching is `plan`'s to do."""
        with self.books.what_if(self._without_hold(uid)):
            tried = self._try(namespace, demand, offered, Effort(0, 0))
            return {node: found for node, found in tried if isinstance(found, Refusal)}

    def fits_without(
        self, uid: str, namespace: str, demand: Demand, node: str, victims: Iterable[str]
    ) -> bool:
        books = self.books
        with books.what_if([*self._without_hold(uid), *books.without(victims)]):
            return not isinstance(
                fit(demand, books.site(node, books.room(namespace)), self._vendors), Refusal
            )

    def _without_hold(self, uid: str) -> list[Change]:
        claim = self.books.claims.get(uid)
        return (
            self.books.without([uid])
            if claim is not None and claim.state in (State.HELD, State.BINDING)
            else []
        )

    def _plans(
        self, namespace: str, demand: Demand, nodes: Iterable[str], avoid: Container[str]
    ) -> Iterator[Plan]:
        tried = self._try(namespace, demand, (node for node in nodes if node not in avoid), Effort())
        return (found for _, found in tried if isinstance(found, Plan))

    def _try(
        self, namespace: str, demand: Demand, nodes: Iterable[str], effort: Effort
    ) -> Iterator[tuple[str, Plan | Refusal]]:
        """The table is brought up to date before the first of `nodes` is asked for."""
        self._refresh()
        room = self._within_reach(self.books.room(namespace), demand)
        outcomes = self._outcomes[demand, room] = self._outcomes.get((demand, room), {})
        for node in nodes:
            if (found := outcomes.get(node)) is None:
                effort.ran_out = False
                found = self._fit(demand, node, room, effort)
                # Only the names of real nodes are kept, which bounds the cache.
                if node in self.books.nodes and not effort.ran_out:
                    outcomes[node] = found
            yield node, found

    def _fit(self, demand: Demand, node: str, room: Room, effort: Effort) -> Plan | Refusal:
        site = self.books.site(node, room)
        found = fit(demand, site, self._vendors, effort)
        if isinstance(found, Refusal):
            return found
        score = self._table.score(node)
        standing = -score if demand.policy.node == "spread" else score
        return Plan(node, found, score, standing, merit(found, demand.policy, site, self._vendors))

    def _top_merit(self, demand: Demand) -> float:
        asks = demand.asks
        return sum(v.top_score([a for a in asks if a.vendor == v.spec.word]) for v in self._vendors.of(asks))

    def _refresh(self) -> None:
        books = self.books
        for node in sorted(self._stale):
            self._table.update(node, books.nodes.get(node), books.loads.get(node, {}))
            for outcomes in self._outcomes.values():
                outcomes.pop(node, None)
        self._stale.clear()

    def _within_reach(self, room: Room, demand: Demand) -> Room:
        """Leaves out limits that this pod cannot reach, so that its refusals outlast changes to them."""
        if not room:
            return room
        most = self._vendors.tariff.most(demand.asks, self._table.largest)
        return tuple(headroom for headroom in room if shortfall(most, (headroom,)))
