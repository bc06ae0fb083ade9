"""How many leaf switches each gang spans, with the preferences and in a replay without them.

The attribute names of the structs are the fields of `-o json`.
"""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct


class Span(Struct, frozen=True):
    """Where a gang went in one replay."""

    nodes: int
    leaves: int
    unlabelled_nodes: int  # these have no leaf label, and add nothing to `leaves`
    why: str = ""  # why the gang did not start

    @property
    def known(self) -> bool:
        """Whether the gang started, and all its nodes have a leaf label."""
        return self.nodes > 0 and not self.unlabelled_nodes


class GangResult(Struct, frozen=True):
    """One gang, and where it went in each of the two replays."""

    namespace: str
    name: str
    size: int
    required: str
    preferred: str
    with_preference: Span
    without_preference: Span


class GangTotals(Struct, frozen=True):
    """The figures of all gangs in one replay."""

    started: int
    allocated_percent: float
    # Of the gangs that are compared; None if there are none.
    mean_leaves: float | None
    within_one_leaf: int


class GangReport(Struct, frozen=True):
    """The comparison of the two replays under one node policy."""

    offered: int
    # How many gangs started on labelled nodes in both replays. Both means are of only these gangs.
    compared: int
    with_preference: GangTotals
    without_preference: GangTotals
    each: list[GangResult]


def compare(gangs: list[GangResult], percent_with: float, percent_without: float) -> GangReport:
    """Return the totals of both replays. The percentages are how much of the GPUs each replay allocated."""
    comparable = [gang.with_preference.known and gang.without_preference.known for gang in gangs]
    return GangReport(
        len(gangs),
        sum(comparable),
        _totals([gang.with_preference for gang in gangs], comparable, percent_with),
        _totals([gang.without_preference for gang in gangs], comparable, percent_without),
        gangs,
    )


def _totals(spans: Sequence[Span], compared: Sequence[bool], percent: float) -> GangTotals:
    leaves = [span.leaves for span, counts in zip(spans, compared, strict=True) if counts]
    mean = round(fmean(leaves), 3) if leaves else None
    return GangTotals(sum(span.nodes > 0 for span in spans), percent, mean, leaves.count(1))
