"""Suggests what would make a refused pod fit. Nothing is suggested until the real fit has accepted it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from msgspec.structs import replace

from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.api.explain import Change, Suggestion
from tonnage.explain.diagnosis import NAMED, Diagnosis, listed
from tonnage.explain.host_rules import HostRules
from tonnage.explain.smaller_request import Dimension, Shrinker, SmallerRequest, demand_of
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_PLUGIN, Card, Demand, Inventory
from tonnage.model.naming import Naming
from tonnage.model.objects import Pod
from tonnage.model.policy import Policy
from tonnage.model.quota import Amounts, Headroom, QuotaHeadroom, shortfall
from tonnage.model.refusal import Refusal
from tonnage.model.steps import Steps
from tonnage.placement.backtrack import TRIAL_LOOKS, SearchBudget
from tonnage.placement.search import NodeUsage

_PER_KIND = 4  # nodes tried, of each way of being close
_GROUPS = 16
_CLAIMS_A_STEP = 2000
_DIMENSIONS: tuple[Dimension, ...] = ("memory", "cores", "count")


@dataclass(frozen=True)
class Adviser:
    """Finds suggestions for one pod that fits no node."""

    snapshot: ClusterSnapshot
    pod: Pod
    demand: Demand
    diagnosis: Diagnosis
    rules: HostRules | None
    naming: Naming

    def advise(self, locked: Sequence[str], ruled_out: Sequence[str]) -> Steps[list[Suggestion]]:
        """Return every suggestion that was verified.

        `locked` nodes have room, but are stuck behind their lock. `ruled_out` nodes were not offered by
        kube-scheduler.
        """
        near = self._shortlist()
        suggestions = [
            *(yield from self._suggest_more_quota()),
            *(yield from self._suggest_unlocking(locked)),
            *(yield from self._suggest_ruled_out_node(ruled_out)),
            *(yield from self._suggest_smaller_request(near)),
            *(yield from self._suggest_removing_annotation()),
            *(yield from self._suggest_repair()),
            *((yield from self._suggest_waiting_for_quota()) or (yield from self._suggest_waiting(near))),
        ]
        if not (self.diagnosis.costs or locked):
            suggestions += yield from self._suggest_new_node(near)
        if not self.diagnosis.costs:
            return suggestions
        # More quota would do by itself, so whatever is suggested along with it is needless.
        return [each for each in suggestions if not _mixes_quota_with_more(each)]

    def _shortlist(self) -> list[str]:
        """Return the few nodes that come nearest to fitting the pod, in any of several ways."""
        diagnosis = self.diagnosis
        orders = (
            sorted(diagnosis.misses, key=lambda miss: miss.share),
            sorted(diagnosis.misses, key=lambda miss: (bool(miss.cores or miss.slots), miss.memory)),
            sorted(diagnosis.misses, key=lambda miss: (bool(miss.memory or miss.slots), miss.cores)),
        )
        near = list(diagnosis.costs)[:_PER_KIND] + [
            miss.node for order in orders for miss in order[:_PER_KIND]
        ]
        groups = sorted(diagnosis.refused.values(), key=len, reverse=True)[:_GROUPS]
        near += (min(nodes, key=lambda node: len(self.snapshot.loads.get(node, ()))) for nodes in groups)
        return [node for node in dict.fromkeys(near) if node in self.snapshot.nodes]

    def _verify(
        self, changes: list[Change], demand: Demand, node: str, usage: NodeUsage, looks: int = TRIAL_LOOKS
    ) -> Steps[list[Suggestion]]:
        """Return one suggestion if the changes make the pod fit `usage`, or else none.

        If the pod also needs a higher quota, that change is added.
        """
        outcome = yield from self.snapshot.fit(demand, usage, SearchBudget(looks))
        if isinstance(outcome, Refusal) and outcome.shortfall is not None:
            grants = yield from self.snapshot.fit(
                demand, NodeUsage(usage.inventory, usage.loads, ()), SearchBudget(looks)
            )
            if not isinstance(grants, Refusal):
                cost = self.snapshot.vendors.quota_charges.cost(
                    grants, self.snapshot.nodes[node].by_id, usage.headroom
                )
                headroom, raises = self._raise_limits(usage.headroom, cost)
                changes = changes + raises
                outcome = yield from self.snapshot.fit(
                    demand, NodeUsage(usage.inventory, usage.loads, headroom), SearchBudget(looks)
                )
        return [] if isinstance(outcome, Refusal) else [Suggestion(node, changes)]

    def _verify_on_node_as_it_is(
        self, changes: list[Change], demand: Demand, node: str
    ) -> Steps[list[Suggestion]]:
        return self._verify(
            changes,
            demand,
            node,
            self.snapshot.node_usage(node, self.snapshot.headroom),
            SearchBudget().looks,
        )

    def _raise_limits(self, headroom: QuotaHeadroom, cost: Amounts) -> tuple[QuotaHeadroom, list[Change]]:
        """Return the headroom with each limit raised just enough for `cost`, and the changes that do so."""
        units = {
            vendor.spec.memory_resource: vendor.to_mebibytes(Fraction(1)) for vendor in self.snapshot.vendors
        }
        raised, changes = [], []
        for account in headroom:
            if shortfall(cost, (account,)):
                resource = account.limit.of or account.resource
                used, unit = account.limit.amount - account.free, units.get(resource, Fraction(1))
                value = max(math.ceil((used + cost[account.resource]) / unit), 1)
                limit = replace(account.limit, amount=int(value * unit))
                account = Headroom(account.resource, limit.amount - used, limit)
                text = f"raise limits.{resource} in quota {limit.source} to {value}"
                changes.append(Change("quota", text, resource, value, [limit.source]))
            raised.append(account)
        return tuple(raised), changes

    def _suggest_more_quota(self) -> Steps[list[Suggestion]]:
        if not (costs := self.diagnosis.costs):
            return []
        return (
            yield from self._verify_on_node_as_it_is(
                [], self.demand, min(costs, key=lambda node: sum(costs[node].values()))
            )
        )

    def _suggest_unlocking(self, locked: Sequence[str]) -> Steps[list[Suggestion]]:
        if not locked:
            return []
        text = f"check the device plugin on {locked[0]}, which has not taken the last pod sent to it"
        change = Change("unlock", text, "", len(locked), list(locked[:NAMED]))
        return (yield from self._verify_on_node_as_it_is([change], self.demand, locked[0]))

    def _suggest_ruled_out_node(self, ruled_out: Sequence[str]) -> Steps[list[Suggestion]]:
        if self.rules is not None:
            ruled_out = yield from self.rules.nearest_first(ruled_out)
        if (node := (yield from self.snapshot.first_fit(self.demand, ruled_out, ()))) is None:
            return []
        text = f"get kube-scheduler to accept {node}, which it ruled out"
        if self.snapshot.nodes[node].unschedulable:
            text += "; it is cordoned"
        changes = (self.rules and self.rules.changes_for(node)) or [
            Change("constraints", text, "", 1, [node])
        ]
        return (yield from self._verify_on_node_as_it_is(changes, self.demand, node))

    def _suggest_smaller_request(self, near: Sequence[str]) -> Steps[list[Suggestion]]:
        options: list[list[SmallerRequest]] = []
        # Only if no request gets past the quota is it worth changing both.
        for headroom in dict.fromkeys(
            (self.snapshot.headroom, () if not self.diagnosis.costs else self.snapshot.headroom)
        ):
            for vendor in self.snapshot.vendors.of(self.demand.asks):
                shrinker, by_dimension = (
                    Shrinker(self.snapshot, vendor, self._default_policy, near, headroom),
                    {},
                )
                for dimension in _DIMENSIONS:
                    by_dimension[dimension] = yield from shrinker.largest(self.pod, dimension)
                options += ([smaller] for smaller in by_dimension.values() if smaller)
                if not (by_dimension["memory"] or by_dimension["cores"]) and (
                    pair := (yield from shrinker.less_memory_and_cores(self.pod))
                ):
                    options.append(pair)
            if options:
                break
        suggestions = []
        for option in options:
            if demand := demand_of(self.snapshot, option[-1].pod, self._default_policy):
                suggestions += yield from self._verify_on_node_as_it_is(
                    list(map(_limit_change, option)), demand, option[-1].node
                )
        return suggestions

    def _suggest_removing_annotation(self) -> Steps[list[Suggestion]]:
        refused = [node for nodes in self.diagnosis.refused.values() for node in nodes]
        meta, suggestions = self.pod.metadata, []
        for key in () if self.diagnosis.costs else self._restricting_annotations():
            yield
            rest = {name: value for name, value in meta.annotations.items() if name != key}
            demand = demand_of(
                self.snapshot,
                replace(self.pod, metadata=replace(meta, annotations=rest)),
                self._default_policy,
            )
            if demand is None or demand == self.demand:
                continue
            if node := (yield from self.snapshot.first_fit(demand, refused, ())):
                change = Change("annotation", f"remove the pod's annotation {key}", key)
                suggestions += yield from self._verify_on_node_as_it_is([change], demand, node)
        return suggestions

    def _restricting_annotations(self) -> list[str]:
        """Return the pod's annotations that could rule out cards: those in its vendors' domains.

        A pod can have any number of other annotations, which are not worth trying.
        """
        domains = {"hami.io"}
        for vendor in self.snapshot.vendors.of(self.demand.asks):
            names = (*vendor.spec.resources, *vendor.spec.selector_keys.ids)
            domains |= {name.partition("/")[0] for name in names}
        in_domains = (key for key in self.pod.metadata.annotations if key.partition("/")[0] in domains)
        return sorted(key for key in in_domains if key not in (keys.NODE_POLICY, keys.SCORING_WEIGHTS))[:64]

    @property
    def _default_policy(self) -> Policy:
        """The policy to fall back on where an annotation is removed."""
        policy = self.demand.policy
        annotated = keys.GPU_POLICY in self.pod.metadata.annotations
        return replace(policy, gpu=Policy().gpu) if annotated else policy

    def _suggest_repair(self) -> Steps[list[Suggestion]]:
        budget = SearchBudget(TRIAL_LOOKS)
        for node in (node for nodes in self.diagnosis.refused.values() for node in nodes):
            yield
            inventory = self.snapshot.nodes.get(node)
            closed = (
                {card.id: card for card in inventory.cards if card.cordoned or not card.healthy}
                if inventory
                else {}
            )
            if inventory is None or not closed or node in self.diagnosis.costs:
                continue
            loads, all_repaired = (
                self.snapshot.loads.get(node, {}),
                _with_cards_repaired(inventory, list(closed)),
            )
            grants = yield from self.snapshot.fit(self.demand, NodeUsage(all_repaired, loads, ()), budget)
            if not isinstance(grants, Refusal) and (
                ids := sorted({grant.card for grant in grants} & closed.keys())
            ):
                text = _describe_repair(node, [closed[card_id] for card_id in ids])
                change, repaired = (
                    Change("cards", text, "", len(ids), ids),
                    _with_cards_repaired(inventory, ids),
                )
                return (
                    yield from self._verify(
                        [change], self.demand, node, NodeUsage(repaired, loads, self.snapshot.headroom)
                    )
                )
        return []

    def _suggest_waiting_for_quota(self) -> Steps[list[Suggestion]]:
        """Suggest waiting for pods of its own namespace, on any node, if only the quota is in the way."""
        snapshot, costs = self.snapshot, self.diagnosis.costs
        if not costs:
            return []
        node = min(costs, key=lambda node: sum(costs[node].values()))
        short = (account for account in snapshot.headroom if shortfall(costs[node], (account,)))
        missing = {account.resource: costs[node][account.resource] - account.free for account in short}
        if not (leaving := (yield from _enough_to_free(missing, snapshot.claims, snapshot.namespace))):
            return []
        usage = snapshot.node_usage(node, snapshot.headroom_without(leaving))
        return (yield from self._verify([self._wait_for(leaving)], self.demand, node, usage))

    def _suggest_waiting(self, near: Sequence[str]) -> Steps[list[Suggestion]]:
        """Suggest waiting for the fewest pods found whose end would let the pod fit."""
        suggestions: list[Suggestion] = []
        for node, claims in (yield from self._claims_on(near[: 2 * _PER_KIND])).items():
            for ignore_quota in (False, True) if self.snapshot.headroom else (False,):
                if leaving := (yield from self._must_leave(node, claims, ignore_quota=ignore_quota)):
                    usage = self.snapshot.node_usage_without(
                        node, leaving, self.snapshot.headroom_without(leaving)
                    )
                    suggestions += yield from self._verify(
                        [self._wait_for(leaving)], self.demand, node, usage
                    )
                    break
        suggestions.sort(key=lambda suggestion: (len(suggestion.changes), suggestion.changes[0].value))
        return suggestions[:1]

    def _wait_for(self, leaving: Sequence[Claim]) -> Change:
        names = self.naming.pods(
            (each.namespace, each.name + " (deleted)" * each.deleted) for each in leaving
        )
        return Change("pods", f"wait for {listed(names)} to end", "", len(leaving), names[:NAMED])

    def _claims_on(self, nodes: Sequence[str]) -> Steps[dict[str, list[Claim]]]:
        by_node: dict[str, list[Claim]] = {node: [] for node in nodes}
        for count, claim in enumerate(self.snapshot.claims):
            if claim.node in by_node:
                by_node[claim.node].append(claim)
            if count % _CLAIMS_A_STEP == 0:
                yield
        return by_node

    def _must_leave(self, node: str, claims: list[Claim], *, ignore_quota: bool) -> Steps[list[Claim]]:
        """Return pods whose end would let the pod fit `node`, of which none can be left out; or no pods."""
        snapshot, budget = self.snapshot, SearchBudget(TRIAL_LOOKS)

        def fits_without(leaving: list[Claim]) -> Steps[bool]:
            headroom = () if ignore_quota else snapshot.headroom_without(leaving)
            outcome = yield from snapshot.fit(
                self.demand, snapshot.node_usage_without(node, leaving, headroom), budget
            )
            return not isinstance(outcome, Refusal)

        if not (yield from fits_without(claims)):
            return []
        leaving = claims
        for spared in sorted(claims, key=lambda claim: sum(load.memory for load in claim.cards.values())):
            if (yield from fits_without(rest := [claim for claim in leaving if claim is not spared])):
                leaving = rest
        return leaving

    def _suggest_new_node(self, near: Sequence[str]) -> Steps[list[Suggestion]]:
        for node in near:
            change = Change("node", f"add a node like {node}", "", 1, [node])
            usage = NodeUsage(self.snapshot.nodes[node], {}, self.snapshot.headroom)
            if suggestions := (yield from self._verify([change], self.demand, node, usage)):
                return suggestions
        return []


def _mixes_quota_with_more(suggestion: Suggestion) -> bool:
    kinds = {change.kind for change in suggestion.changes}
    return "quota" in kinds and len(kinds) > 1


def _enough_to_free(missing: Amounts, claims: Sequence[Claim], namespace: str) -> Steps[list[Claim]]:
    """Return claims of a namespace that hold the missing quota, of which none can be left out; or none."""
    own, spare = [], {account: -amount for account, amount in missing.items()}
    for count, claim in enumerate(claims):
        if claim.namespace == namespace:
            own.append((-sum(claim.quota.get(account, 0) for account in missing), claim.name, count))
            for account in spare:
                spare[account] += claim.quota.get(account, 0)
        if count % _CLAIMS_A_STEP == 0:
            yield
    if any(amount < 0 for amount in spare.values()):
        return []
    leaving = []
    for count, (*_, index) in enumerate(sorted(own, reverse=True)):
        rest = {account: amount - claims[index].quota.get(account, 0) for account, amount in spare.items()}
        if all(amount >= 0 for amount in rest.values()):
            spare = rest
        else:
            leaving.append(claims[index])
        if count % _CLAIMS_A_STEP == 0:
            yield
    return leaving


def _limit_change(smaller: SmallerRequest) -> Change:
    where = f"container{'s' * (len(smaller.containers) > 1)} {listed(smaller.containers)}"
    text = f"set {smaller.resource} to {smaller.value} in {where}"
    return Change("limit", text, smaller.resource, smaller.value, smaller.containers)


def _describe_repair(node: str, cards: Sequence[Card]) -> str:
    steps = [
        f"get the device plugin on {node} registered" if why == NO_PLUGIN else f"make node {node} Ready"
        for why in sorted({card.closed for card in cards} - {""})
    ]
    verbs = {"uncordon" for card in cards if card.cordoned} | {"repair" for card in cards if card.failed}
    if ids := [card.id for card in cards if card.cordoned or card.failed]:
        steps.append(f"{' and '.join(sorted(verbs))} {listed(ids)} on {node}")
    return " and ".join(steps)


def _with_cards_repaired(inventory: Inventory, ids: list[str]) -> Inventory:
    """Return a node's inventory with these cards healthy and uncordoned.

    The kubelet does not count an unhealthy card's slots as allocatable, and does once the card is repaired.
    """
    cards, allocatable = [], dict(inventory.allocatable)
    for card in inventory.cards:
        cards.append(replace(card, healthy=True, cordoned=False, closed="") if card.id in ids else card)
        if card.id in ids and not card.healthy and card.vendor in allocatable:
            allocatable[card.vendor] += card.slots
    return replace(inventory, cards=tuple(cards), allocatable=allocatable)
