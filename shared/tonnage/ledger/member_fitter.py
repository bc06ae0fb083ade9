"""Fits a gang's members one after another, each beside those before it, without changing the accounts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tonnage.accounts.charging import build_hold
from tonnage.accounts.totals import with_charge, without_charges
from tonnage.api.accounting import Refused, Reply, Reserve
from tonnage.ledger import checks
from tonnage.ledger.lifecycle import Stage, stage_of
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD, Demand
from tonnage.model.gang import Owners
from tonnage.model.host import NO_HOST_RESOURCES, HostResources
from tonnage.model.quota import Limit
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import describe
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import Grants
from tonnage.placement.search import NodeUsage

# The most containers that one command fits afresh.
MOST_FITS = 128


@dataclass(frozen=True, slots=True)
class Fitted:
    """One member's hold, and what it was fitted into."""

    member: Reserve
    hold: Claim
    usage: NodeUsage
    limits: Mapping[str, Limit]


class MemberFitter:
    """Fits members on a copy of their nodes and their quota, from which the pods `without` have gone."""

    def __init__(
        self,
        state: WriterState,
        members: Sequence[Reserve],
        owners: Owners,
        without: Collection[str],
        rehearsed: Mapping[str, Fitted] | None,
    ) -> None:
        accounts, namespace = state.accounts, members[0].namespace
        self._state, self._members, self._owners, self._rehearsed = state, members, owners, rehearsed
        # The members of a rehearsed gang that must be fitted afresh share one budget.
        self._budget = None if rehearsed is None else SearchBudget()
        self._fits = 0

        leaving = [accounts.claims[uid] for uid in without if uid in accounts.claims]
        freed_cards = defaultdict(list)
        freed_host: defaultdict[str, HostResources] = defaultdict(HostResources)
        for claim in leaving:
            freed_cards[claim.node].append(claim.cards)
            freed_host[claim.node] += claim.host
        for pod in filter(None, map(state.claimless.get, without)):
            freed_host[pod.node] += pod.host
        nodes = {member.node for member in members}
        self._inventories = {node: accounts.nodes.get(node) for node in nodes}
        self._loads = {
            node: without_charges(accounts.loads.get(node, {}), freed_cards[node], NO_LOAD) for node in nodes
        }
        self._free_host = {
            node: free + freed_host[node] for node in nodes if (free := accounts.free_host(node))
        }
        self._limits = accounts.limits.get(namespace, {})
        self._headroom = checks.headroom_without(state, namespace, None, leaving)
        self._spent: Counter[str] = Counter()
        # A queue's limits do not simply add up, so they are read from accounts that have the earlier members.
        self._imagined = accounts.what_if(without=without) if accounts.queues.in_use else None

    def fit(self) -> Iterator[Fitted | Reply | None]:
        """Yield each member's hold or its refusal, and None after each try that settled nothing.

        Members that keep their cards come first, and then those with proposed cards, so that the writer's own
        choice for one member never takes the cards of another.
        """
        left = {member.uid: member for member in self._members}
        rehearsed = [left[uid] for uid in self._rehearsed or () if uid in left]
        ways: list[tuple[Callable[[Reserve, NodeUsage], Claim | Reply | None], Sequence[Reserve]]] = [
            (self._as_rehearsed, rehearsed),
            (self._as_held, [member for member in self._members if member.uid in self._state.reservations]),
            (self._as_proposed, [member for member in self._members if member.cards]),
            (self._anywhere, self._members),
        ]
        for way, members in ways:
            for member in members:
                if member.uid not in left:
                    continue
                usage = self._usage(member)
                # Only a rehearsal, which pauses, can see this.
                if usage.inventory is not self._state.accounts.nodes.get(member.node):
                    yield Reply(Refused.NO_FIT, f"the cards of {member.node} have changed")
                elif isinstance(hold := way(member, usage), Claim):
                    del left[member.uid]
                    yield self._take(Fitted(member, hold, usage, self._limits))
                else:
                    yield hold

    def _usage(self, member: Reserve) -> NodeUsage:
        headroom = tuple(
            replace(left, free=left.free - self._spent[left.resource])
            for left in self._headroom
            if left.limit.covers(member.demand.traits)
        )
        if self._imagined is not None:
            headroom += self._imagined.queue_headroom(member.namespace, member.demand.traits)
        return NodeUsage(self._inventories[member.node], self._loads[member.node], headroom)

    def _take(self, fitted: Fitted) -> Fitted | Reply:
        hold = fitted.hold
        if hold.host != NO_HOST_RESOURCES and (free := self._free_host.get(hold.node)):
            short = hold.host.cpu > max(free.cpu, 0) or hold.host.memory > max(free.memory, 0)
            if short and not self._is_held(hold):
                return Reply(Refused.NO_FIT, f"{hold.node} lacks the CPU or memory for member {hold.name}")
            self._free_host[hold.node] = free - hold.host
        self._loads[hold.node] = with_charge(self._loads[hold.node], hold.cards, NO_LOAD)
        if self._headroom:
            self._spent.update(hold.quota)
        if self._imagined is not None:
            self._imagined.assume(hold)
        return fitted

    def _is_held(self, hold: Claim) -> bool:
        """Return whether the member already has this CPU and memory, which a repeat does not take away."""
        old = self._state.accounts.claims.get(hold.uid)
        return (
            old is not None and stage_of(old) is Stage.HELD and (old.node, old.host) == (hold.node, hold.host)
        )

    def _as_rehearsed(self, member: Reserve, usage: NodeUsage) -> Claim | None:
        """Return the hold on the rehearsed cards, if the node is as it was and the quota still takes it."""
        earlier = (self._rehearsed or {})[member.uid]
        if (earlier.usage.inventory, earlier.usage.loads) != (usage.inventory, usage.loads):
            return None
        hold = earlier.hold
        if (earlier.member, earlier.limits, hold.owners) != (member, self._limits, self._owners):
            hold = self._build_hold(member, hold.grants)
        return None if checks.breaks_a_limit(hold, usage.headroom) else hold

    def _as_held(self, member: Reserve, usage: NodeUsage) -> Claim | None:
        grants = checks.kept_grants(self._state, member)
        return hold if grants and checks.fits(hold := self._build_hold(member, grants), usage) else None

    def _as_proposed(self, member: Reserve, usage: NodeUsage) -> Claim | None:
        hold = self._fit_afresh(member, checks.on_proposed_cards(member), usage)
        return hold if isinstance(hold, Claim) else None

    def _anywhere(self, member: Reserve, usage: NodeUsage) -> Claim | Reply:
        return self._fit_afresh(member, member.demand, usage)

    def _fit_afresh(self, member: Reserve, demand: Demand, usage: NodeUsage) -> Claim | Reply:
        if self._rehearsed is not None and self._fits > MOST_FITS:
            return Reply(Refused.NO_FIT, "too many of its nodes changed while it was being fitted")
        self._fits += len(demand.asks)
        grants = checks.fit_on(self._state, demand, usage, self._budget)
        if isinstance(grants, Refusal):
            return Reply(Refused.NO_FIT, f"member {member.name} on {member.node}: {describe([grants])}")
        return self._build_hold(member, grants)

    def _build_hold(self, member: Reserve, grants: Grants) -> Claim:
        state = self._state
        return build_hold(state.accounts, state.vendors.quota_charges, member, grants, self._owners)
