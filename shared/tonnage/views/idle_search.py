"""Finds the containers whose slices are idle or much too large, one pod at a time."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from tonnage.model.claims import Claim
from tonnage.model.devices import NO_LOAD, Card, Grant, Load, Role
from tonnage.model.queue import CARD
from tonnage.model.use import SliceUse
from tonnage.vendors.registry import Vendors
from tonnage.views.holdings import cost_by_model, granted_by_model, is_on_node, model_of, rates_by_model
from tonnage.views.idle import MAX_HOLDERS, Holder, IdleReport
from tonnage.views.right_sizing import (
    MIN_OBSERVED_SECONDS,
    Need,
    Suggestion,
    need_from_peaks,
    smaller_request,
)

_PLACES = 4


class IdleSearch:
    """Builds an `IdleReport` from the pods that are added to it."""

    def __init__(self, vendors: Vendors) -> None:
        self._vendors = vendors
        self._holders: list[Holder] = []
        self._granted = self._measured = 0
        # The pods of one workload have the same slices and much the same peaks.
        self._suggestions: dict[object, Suggestion | None] = {}

    def add(self, claim: Claim, cards: Mapping[str, Card], uses: Sequence[SliceUse]) -> None:
        """Look at one pod, given its node's cards and its use."""
        if not is_on_node(claim):
            return
        granted = granted_by_model(claim, cards, self._vendors)
        for rates in rates_by_model(claim, cards, granted, uses).values():
            self._granted += rates.granted
            self._measured += rates.measured
        for grants, own_uses in _containers(claim, cards, uses) if uses and not claim.leaving else ():
            if holder := self._holder(claim, cards, grants, own_uses):
                self._holders.append(holder)

    def report(self) -> IdleReport:
        """Return the report of the pods so far."""
        shown = heapq.nsmallest(MAX_HOLDERS, self._holders, key=_rank)
        return IdleReport(
            shown,
            omitted=len(self._holders) - len(shown),
            granted=_in_cards(self._granted),
            measured=_in_cards(self._measured),
            idle=round(sum(holder.cards for holder in self._holders if holder.idle_seconds), _PLACES),
            saves=round(sum(holder.saves for holder in self._holders), _PLACES),
        )

    def _holder(
        self, claim: Claim, cards: Mapping[str, Card], grants: Sequence[Grant], uses: Sequence[SliceUse]
    ) -> Holder | None:
        idle, observed = min(use.idle_seconds for use in uses), min(use.observed_seconds for use in uses)
        peaks = [use.peak_cores for use in uses if use.peak_cores is not None]
        peak_memory = max(use.peak_memory for use in uses)
        peak_cores = max(peaks) if len(peaks) == len(uses) else None
        names, held = sorted({use.container for use in uses}), min(grants, key=lambda grant: grant.memory)
        suggestion = None
        if observed >= MIN_OBSERVED_SECONDS and len(names) == 1:
            need = need_from_peaks(peak_memory, peak_cores)
            suggestion = self._suggestion(cards[held.card], held, len(grants), need)
        if not idle and suggestion is None:
            return None
        cost = _cost([(grant.card, grant) for grant in grants], cards)
        after = _cost([(grant.card, suggestion.slice) for grant in grants], cards) if suggestion else cost
        if not idle and after == cost:
            return None
        return Holder(
            claim.namespace,
            claim.name,
            ",".join(names),
            claim.node,
            model_of(cards[held.card].type),
            len(grants),
            _in_cards(cost),
            held.memory,
            held.cores,
            peak_memory,
            peak_cores,
            observed,
            idle,
            suggestion.request if suggestion else {},
            _in_cards(cost - after),
        )

    def _suggestion(self, card: Card, held: Grant, count: int, need: Need) -> Suggestion | None:
        key = card.vendor, card.type, card.mode, card.memory, card.cores, held.memory, held.cores, count, need
        if key not in self._suggestions:
            known = held.vendor in self._vendors
            found = smaller_request(self._vendors[held.vendor], card, held, count, need) if known else None
            self._suggestions[key] = found
        return self._suggestions[key]


def _containers(
    claim: Claim, cards: Mapping[str, Card], uses: Sequence[SliceUse]
) -> Iterator[tuple[list[Grant], list[SliceUse]]]:
    """Yield the grants and the uses of each container whose slices are all measured.

    A grant knows its container's position and a use knows its name, so they are paired by their cards.
    Containers with different slices of the same cards cannot be told apart, and are yielded as one.
    """
    # While init containers run, a use may be theirs.
    if not claim.shrunk and any(grant.role is Role.INIT for grant in claim.grants):
        return
    by_position: dict[int, list[Grant]] = {}
    for grant in claim.grants:
        if grant.role is not Role.INIT and grant.card in cards:
            by_position.setdefault(grant.container, []).append(grant)
    by_name: dict[str, list[SliceUse]] = {}
    for use in uses:
        by_name.setdefault(use.container, []).append(use)
    by_cards: dict[tuple[str, ...], tuple[list[list[Grant]], list[list[SliceUse]]]] = {}
    for grants in by_position.values():
        by_cards.setdefault(tuple(sorted({grant.card for grant in grants})), ([], []))[0].append(grants)
    for own in by_name.values():
        by_cards.setdefault(tuple(sorted({use.card for use in own})), ([], []))[1].append(own)
    for granted, used in by_cards.values():
        if len({tuple((grant.memory, grant.cores) for grant in grants) for grants in granted}) == 1:
            yield from zip(granted, used, strict=False)
        elif len(granted) == len(used):
            yield [grant for grants in granted for grant in grants], [use for own in used for use in own]


def _cost(slices: Sequence[tuple[str, Grant]], cards: Mapping[str, Card]) -> int:
    """Return what slices cost on these cards, in billionths of a card."""
    loads: dict[str, Load] = {}
    for card, grant in slices:
        loads[card] = loads.get(card, NO_LOAD) + grant.load
    return sum(cost_by_model(loads, cards).values())


def _rank(holder: Holder) -> tuple[bool, float, str, str, str]:
    size = holder.cards if holder.idle_seconds else holder.saves
    return not holder.idle_seconds, -size, holder.namespace, holder.pod, holder.container


def _in_cards(amount: int) -> float:
    return round(amount / CARD, _PLACES)
