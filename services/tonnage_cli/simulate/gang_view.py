"""The tables about gangs."""

from collections.abc import Sequence

from rich.console import Console

from tonnage.views.text import counted
from tonnage_cli import terminal
from tonnage_simulate.gang_spans import GangReport, GangResult, Span, Tally
from tonnage_simulate.replay import Outcome

_LISTED = 20
_TALLY = "POLICY", "PREFERENCE", ">ALLOCATED", ">STARTED", ">COMPARED", ">IN ONE LEAF", ">MEAN LEAVES"
_EACH = "GANG", ">SIZE", ">LEAVES WITH", ">WITHOUT", "NOTE"


def show_gangs(console: Console, outcomes: Sequence[Outcome], best: Outcome) -> None:
    if (gangs := best.gangs) is None:
        return
    console.print(
        f"\nLeaf switches spanned by {counted(gangs.offered, 'gang')}, with and without the preference\n"
    )
    rows = (
        [outcome.policy, word, *_tally(report, tally)]
        for outcome in outcomes
        if (report := outcome.gangs)
        for word, tally in (("with", report.with_preference), ("without", report.without_preference))
    )
    console.print(terminal.table(_TALLY, rows))
    some = f", the first {_LISTED} (-o json has all)" if gangs.offered > _LISTED else ""
    console.print(f"\nUnder {best.policy}{some}\n")
    console.print(terminal.table(_EACH, map(_gang, gangs.each[:_LISTED])))


def _tally(report: GangReport, tally: Tally) -> list[str]:
    counts = (f"{count:,}" for count in (tally.started, report.compared, tally.within_one_leaf))
    mean = "-" if tally.mean_leaves is None else f"{tally.mean_leaves:.2f}"
    return [f"{tally.allocated_percent:.2f}%", *counts, mean]


def _gang(gang: GangResult) -> list[str]:
    own = gang.with_preference
    unlabelled = max(own.unlabelled_nodes, gang.without_preference.unlabelled_nodes)
    note = own.why or ("? is for nodes with no leaf label" if unlabelled else "")
    return [f"{gang.namespace}/{gang.name}", str(gang.size), _span(own), _span(gang.without_preference), note]


def _span(span: Span) -> str:
    if not span.nodes:
        return "-"
    return "+".join([str(span.leaves)] * bool(span.leaves) + ["?"] * bool(span.unlabelled_nodes))
