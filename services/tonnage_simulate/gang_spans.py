"""How many leaf switches each gang spans, with the preferences and in a replay without them."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct


class Span(Struct, frozen=True):
    """Where a gang went in one replay."""

    nodes: int
    leaves: int
    unlabelled_nodes: int  # these have no leaf label, and add nothing to `leaves`
    why: str = ""  # it did not start

    @property
    def known(self) -> bool:
        return self.nodes > 0 and not self.unlabelled_nodes


class GangResult(Struct, frozen=True):
    namespace: str
    name: str
    size: int
    required: str
    preferred: str
    with_preference: Span
    without_preference: Span


class Tally(Struct, frozen=True):
    started: int
    allocated_percent: float
    # Of the gangs that are compared; None if there are none.
    mean_leaves: float | None
    within_one_leaf: int


class GangReport(Struct, frozen=True):
    offered: int
    # Those that started on labelled nodes in both replays, so that both means are of the same gangs.
    compared: int
    with_preference: Tally
    without_preference: Tally
    each: list[GangResult]


def compare(gangs: list[GangResult], percent_with: float, percent_without: float) -> GangReport:
    both = [each.with_preference.known and each.without_preference.known for each in gangs]
    return GangReport(
        len(gangs),
        sum(both),
        _tally([each.with_preference for each in gangs], both, percent_with),
        _tally([each.without_preference for each in gangs], both, percent_without),
        gangs,
    )


def _tally(spans: Sequence[Span], compared: Sequence[bool], percent: float) -> Tally:
    leaves = [span.leaves for span, counts in zip(spans, compared, strict=True) if counts]
    mean = round(fmean(leaves), 3) if leaves else None
    return Tally(sum(span.nodes > 0 for span in spans), percent, mean, leaves.count(1))
