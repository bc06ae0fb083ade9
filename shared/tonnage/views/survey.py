"""The whole fleet at one moment, from which the console's answers for every viewer are made.

What is worked out about a node is kept until the node, its claims or its use change. A survey is unfiltered:
each answer must leave out what its audience may not see.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Literal, TypeVar

from msgspec import Struct

from tonnage.accounts.accounts import AccountsView
from tonnage.api.feed import NodeAccount
from tonnage.model.claims import Claim
from tonnage.model.steps import Steps
from tonnage.model.use import LatestUse, SliceUse
from tonnage.views import capacity
from tonnage.views.audience import OPERATOR, Audience
from tonnage.views.card_state import JudgedCard, judge_cards
from tonnage.views.cards import UNBOUND

T = TypeVar("T")
SliceKind = Literal["granted", "idle", "starting"]

_NODES_A_STEP = 50
_CLAIMS_A_STEP = 5000


class HeldSlice(Struct, frozen=True, gc=False):
    """One pod's share of one card."""

    claim: Claim
    kind: SliceKind
    share: float  # of the card
    is_measured: bool


class SurveyedCard(Struct, frozen=True, gc=False):
    """A card, with its slices from the oldest to the newest."""

    judged: JudgedCard
    slices: list[HeldSlice]
    rest: capacity.Rest


@dataclass
class SurveyedNode:
    """One node. It equals another survey's if nothing that its properties depend on has changed."""

    account: NodeAccount
    claims: list[Claim]
    measured: list[list[SliceUse]]  # for each claim
    use: LatestUse = field(compare=False)
    # What an answer has derived from this node alone, under a key of its own.
    kept: dict[str, str] = field(default_factory=dict, compare=False)

    @cached_property
    def capacity(self) -> capacity.CapacityReport:
        """The node's part of the fleet's capacity."""
        return capacity.node_capacity(self.account, self.claims, self.use)

    @cached_property
    def namespaces(self) -> frozenset[str]:
        """The namespaces that hold any of the node's cards."""
        return frozenset([claim.namespace for claim in self.claims])

    def shown_claims(self, audience: Audience) -> list[Claim]:
        """Return the claims that an answer may name. For a tenant, most nodes have none."""
        if audience == OPERATOR:
            return self.claims
        if audience.namespace and audience.namespace not in self.namespaces:
            return []
        return [claim for claim in self.claims if is_shown(claim, audience)]

    @cached_property
    def models(self) -> frozenset[str]:
        """The models of the node's cards."""
        return frozenset([each.model for each in self.judged])

    @cached_property
    def judged(self) -> list[JudgedCard]:
        """The node's cards, each with its state."""
        return list(judge_cards(self.account))

    @cached_property
    def cards(self) -> list[SurveyedCard]:
        """The node's cards, each with its slices."""
        has_room = capacity.has_room_for_a_pod(self.account, self.claims)
        cards = {
            each.id: SurveyedCard(each, [], capacity.rest_of(each, has_room=has_room)) for each in self.judged
        }
        for claim, measured in sorted(zip(self.claims, self.measured, strict=True), key=_oldest_first):
            for id_, load in claim.cards.items():
                if card := cards.get(id_):
                    share = capacity.share_of(card.judged.card, load)
                    idle = [each.idle_seconds for each in measured if each.card == id_]
                    card.slices.append(HeldSlice(claim, _kind(claim, idle), share, bool(idle)))
        return list(cards.values())


Survey = Mapping[str, SurveyedNode]  # by the node's name


def survey(accounts: AccountsView, use: LatestUse, earlier: Survey) -> Steps[Survey]:
    """Return a survey of the accounts as they are at this call, with the unchanged nodes of `earlier`."""
    nodes, loads, spare = dict(accounts.nodes), dict(accounts.loads), dict(accounts.spare)
    all_claims = list(accounts.claims.values())

    def steps() -> Steps[Survey]:
        claims, surveyed = defaultdict[str, list[Claim]](list), {}
        for batch in batches(all_claims, _CLAIMS_A_STEP):
            for claim in batch:
                claims[claim.node].append(claim)
            yield
        for names in batches(sorted(nodes.keys() | loads.keys())):
            for name in names:
                account = NodeAccount(name, nodes.get(name), loads.get(name, {}), spare.get(name))
                measured = [use.of_pod(name, claim.uid) for claim in claims[name]]
                node = SurveyedNode(account, claims[name], measured, use)
                surveyed[name] = earlier[name] if earlier.get(name) == node else node
            yield
        return surveyed

    return steps()


def batches(items: Sequence[T], size: int = _NODES_A_STEP) -> Iterator[Sequence[T]]:
    """Yield the items in runs, by default of as many nodes as one step may work on."""
    return (items[start : start + size] for start in range(0, len(items), size))


def is_shown(holder: Claim | capacity.NamespaceSum, audience: Audience) -> bool:
    """Return whether an answer names a holder: its audience may see it, and asked about its namespace."""
    return audience.namespace in ("", holder.namespace) and audience.may_see(holder.namespace)


def _oldest_first(entry: tuple[Claim, object]) -> tuple[float, str]:
    """Return a key that keeps slices in their places, and does not hint at another tenant's name."""
    return entry[0].started or inf, entry[0].uid


def _kind(claim: Claim, idle_seconds: Sequence[int]) -> SliceKind:
    if claim.state in UNBOUND:
        return "starting"
    return "idle" if idle_seconds and all(idle_seconds) else "granted"
