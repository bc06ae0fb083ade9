"""Draws the containers whose slices are idle or much too large."""

from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.views.idle import Holder, IdleReport, suggestion_text
from tonnage.views.right_sizing import MIN_OBSERVED_SECONDS
from tonnage.views.text import counted
from tonnage_cli.terminal import plain, table

_WIDTH_FOR_MODEL, _WIDTH_FOR_ONE_LINE = 150, 110


def draw(report: IdleReport, console: Console) -> RenderableType:
    """Return a summary, the holders, and what to request instead."""
    if not report.granted:
        return plain("No pod holds a card.")
    if not report.measured:
        return plain("No pod's use is measured, so none is known to be idle. Tonnage's agent measures it.")
    parts: list[RenderableType] = [
        plain(f"Of {report.granted:,.2f} cards granted, {report.idle:,.2f} are idle.", "bold")
    ]
    if report.holders:
        parts += ["", _holders(report.holders, console.width >= _WIDTH_FOR_MODEL)]
    if smaller := [holder for holder in report.holders if holder.suggestion]:
        heading = plain(f"Smaller requests would free {report.saves:,.2f} cards.", "bold")
        parts += ["", heading, "", _suggestions(smaller, console.width >= _WIDTH_FOR_ONE_LINE)]
    notes = ["A request covers the peaks so far and a fifth more."] if smaller else []
    if any(holder.observed_seconds < MIN_OBSERVED_SECONDS for holder in report.holders):
        notes.append(
            f"None is suggested before a container has been observed for {_duration(MIN_OBSERVED_SECONDS)}."
        )
    ending = [*(plain(note, "dim") for note in notes), *(plain(each, "yellow") for each in warnings(report))]
    return Group(*parts, *([""] if ending else []), *ending)


def warnings(report: IdleReport) -> list[str]:
    """Return a sentence for each thing that is missing from the report."""
    said = []
    if (unknown := report.granted - report.measured) >= 0.005:
        said.append(f"The use of {unknown:,.2f} granted cards is not measured.")
    if report.omitted:
        said.append(
            f"Not listed: {counted(report.omitted, 'smaller holder')}. -n NAME lists one namespace's."
        )
    return said


def _holders(holders: list[Holder], with_model: bool) -> RenderableType:
    def cells(holder: Holder) -> list[str | Text]:
        peak_cores = "?" if holder.peak_cores is None else f"{holder.peak_cores:.0f}"
        return [
            _name(holder),
            *([holder.node, holder.model] if with_model else []),
            f"{holder.cards:.2f}",
            plain(_duration(holder.idle_seconds), "yellow") if holder.idle_seconds else "busy",
            f"{holder.peak_memory:,} of {holder.memory:,}",
            f"{peak_cores} of {holder.cores or 'any'}",
        ]

    where = ["Node", "Model"] if with_model else []
    return table(["Container", *where, ">Cards", ">Idle", ">Peak MiB", ">Peak cores"], map(cells, holders))


def _suggestions(holders: list[Holder], wide: bool) -> RenderableType:
    def cells(holder: Holder) -> list[str | Text]:
        request = Text(" " if wide else "\n").join(map(plain, suggestion_text(holder).split()))
        observed = [_duration(holder.observed_seconds)] if wide else []
        return [_name(holder), *observed, f"{holder.saves:.2f}", request]

    headings = ["Container", *([">Observed"] if wide else []), ">Frees", "Request instead"]
    return table(headings, map(cells, holders))


def _name(holder: Holder) -> str:
    return f"{holder.namespace}/{holder.pod}/{holder.container}"


def _duration(seconds: int) -> str:
    """Return a time in one unit, rounded down."""
    for unit, length, least in (("d", 86_400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * length:
            return f"{seconds // length} {unit}"
    return f"{seconds} s"
