"""Prints the tables about gangs."""

from collections.abc import Sequence

from rich.console import Console

from tonnage.views.text import counted
from tonnage_cli import terminal
from tonnage_simulate.gang_spans import GangReport, GangResult, GangTotals, Span
from tonnage_simulate.replay import Outcome

_LISTED = 20
_TOTALS_HEADINGS = (
    "POLICY",
    "PREFERENCE",
    ">ALLOCATED",
    ">STARTED",
    ">COMPARED",
    ">IN ONE LEAF",
    ">MEAN LEAVES",
)
_GANG_HEADINGS = "GANG", ">SIZE", ">LEAVES WITH", ">WITHOUT", "NOTE"


def show_gangs(console: Console, outcomes: Sequence[Outcome], best: Outcome) -> None:
    """Print each policy's totals for gangs, if there are any, and each gang under the best policy."""
    if (gangs := best.gangs) is None:
        return
    console.print(
        f"\nLeaf switches spanned by {counted(gangs.offered, 'gang')}, with and without the preference\n"
    )
    rows = (
        [outcome.policy, preference, *_totals_cells(report, totals)]
        for outcome in outcomes
        if (report := outcome.gangs)
        for preference, totals in (("with", report.with_preference), ("without", report.without_preference))
    )
    console.print(terminal.table(_TOTALS_HEADINGS, rows))
    limit = f", the first {_LISTED} (-o json has all)" if gangs.offered > _LISTED else ""
    console.print(f"\nUnder {best.policy}{limit}\n")
    console.print(terminal.table(_GANG_HEADINGS, map(_gang_row, gangs.each[:_LISTED])))


def _totals_cells(report: GangReport, totals: GangTotals) -> list[str]:
    counts = (f"{count:,}" for count in (totals.started, report.compared, totals.within_one_leaf))
    mean = "-" if totals.mean_leaves is None else f"{totals.mean_leaves:.2f}"
    return [f"{totals.allocated_percent:.2f}%", *counts, mean]


def _gang_row(gang: GangResult) -> list[str]:
    span = gang.with_preference
    unlabelled = max(span.unlabelled_nodes, gang.without_preference.unlabelled_nodes)
    note = span.why or ("? is for nodes with no leaf label" if unlabelled else "")
    return [
        f"{gang.namespace}/{gang.name}",
        str(gang.size),
        _span(span),
        _span(gang.without_preference),
        note,
    ]


def _span(span: Span) -> str:
    if not span.nodes:
        return "-"
    return "+".join([str(span.leaves)] * bool(span.leaves) + ["?"] * bool(span.unlabelled_nodes))
