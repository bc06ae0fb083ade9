"""Draws card-hours as a table, with what a reader must know about them."""

from decimal import ROUND_HALF_UP, Context, Decimal

from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.views.card_hours import OTHER, CardHours, Hours
from tonnage.views.text import counted
from tonnage_cli.terminal import plain, table

_BAR_WIDTH = 20
_MOST_GAPS = 5
_BAR = ""  # its column's heading
# The columns that a narrow terminal loses, in order. No use is shown without the hours that it is of.
_LEAST_NEEDED = (_BAR,), (">Memory",), (">Used",), (">Measured", ">Compute")
_CENT = Decimal("0.01")
_UNREAD = {"damaged": "is damaged", "newer": "was written by a newer Tonnage"}
_WIDE = Context(prec=60, rounding=ROUND_HALF_UP)


def draw(report: CardHours, console: Console) -> RenderableType:
    """Return the whole report."""
    days = (
        report.first_day
        if report.first_day == report.last_day
        else f"{report.first_day} to {report.last_day}"
    )
    parts: list[RenderableType] = [plain(f"Card-hours, {days} (UTC)", "bold"), ""]
    parts += _table(report, console) if report.rows else [plain(_why_empty(report))]
    return Group(*parts, *(plain(warning, "yellow") for warning in warnings(report)))


def warnings(report: CardHours) -> list[str]:
    """Return a sentence for each thing that is missing from the report."""
    said = [f"There are no records before {_minute(report.recorded_from)}."] if report.recorded_from else []
    said += [
        f"Not recorded in full from {_minute(gap.start)} to {_minute(gap.end)}: "
        "pods that ended then may be missing."
        for gap in report.gaps[:_MOST_GAPS]
    ]
    if (more := len(report.gaps) - _MOST_GAPS) > 0:
        said.append(f"-o json lists {counted(more, 'further gap')}.")
    said += [f"Left out: ConfigMap {each.name} {_UNREAD[each.reason]}." for each in report.unread]
    if report.folded:
        said.append(
            f"On {counted(len(report.folded), 'day')}, the cluster's smallest totals are under {OTHER}."
        )
    if report.unpriced:
        said.append(f"No price for {', '.join(report.unpriced)}. Add --price MODEL=PRICE.")
    if report.unmatched and report.rows:
        said.append(f"No model in this report matches the price of {', '.join(report.unmatched)}.")
    return said


def _why_empty(report: CardHours) -> str:
    if not report.recorded_until:
        return "Nothing has been recorded yet."
    if _day(report.recorded_from) > report.last_day or _day(report.recorded_until) < report.first_day:
        return "Nothing is recorded for these days."
    return "No pod held a card."


def _table(report: CardHours, console: Console) -> list[RenderableType]:
    """Return the table and its key."""
    has_queues = any(row.queue for row in report.rows)
    by = [each for each in report.by if each != "queue" or has_queues] or report.by
    rows, marks = _in_order(report, by[0]), "#-?" if console.options.ascii_only else "█░·"
    largest = max(row.granted for row in rows)
    lines: list[dict[str, Text]] = [
        {
            **{each.capitalize(): plain(getattr(row, each) or "-") for each in by},
            **{heading: plain(text) for heading, text in _numbers(row, report).items()},
            _BAR: _bar(row, largest, marks),
        }
        for row in rows
    ]
    if len(rows) > 1:
        total = {by[0].capitalize(): "Total", **_numbers(report.total, report)}
        lines.append({heading: plain(total.get(heading, ""), "bold") for heading in lines[0]})
    shown = _fitting(lines, console.width)
    key = []
    if _BAR in shown:
        key.append(f"{marks[0]} used  {marks[1]} not used  {marks[2]} not measured")
    if report.total.measured and ">Compute" in shown:
        key.append("Percentages are of the measured hours.")
    if report.prices:
        key.append(f"A granted hour costs {', '.join(f'{p:f} on {m}' for m, p in report.prices.items())}.")
    drawn = table(shown, ([line[heading] for heading in shown] for line in lines))
    return [drawn, "", *(plain(line, "dim") for line in key)]


def _fitting(lines: list[dict[str, Text]], width: int) -> list[str]:
    """Return the headings of the columns that a terminal has room for."""
    widths = {h: max(len(h.lstrip(">")), *(line[h].cell_len for line in lines)) + 2 for h in lines[0]}
    for headings in _LEAST_NEEDED:
        if sum(widths.values()) - 2 > width:
            widths = {heading: each for heading, each in widths.items() if heading not in headings}
    return list(widths)


def _in_order(report: CardHours, first: str) -> list[Hours]:
    """Return the rows by day, or else with the largest value of the first dimension first."""
    if first == "day":
        return sorted(report.rows, key=lambda row: (row.day, -row.granted))
    sizes: dict[str, float] = {}
    for row in report.rows:
        sizes[getattr(row, first)] = sizes.get(getattr(row, first), 0) + row.granted
    return sorted(
        report.rows, key=lambda row: (-sizes[getattr(row, first)], getattr(row, first), row.day, -row.granted)
    )


def _numbers(row: Hours, report: CardHours) -> dict[str, str]:
    """Return a row's numbers by heading."""
    numbers = {
        ">Granted": _hours(row.granted),
        ">Measured": _hours(row.measured or None),
        ">Used": _hours(row.used),
    }
    for heading, used in ((">Compute", row.used), (">Memory", row.memory_used)):
        numbers[heading] = "-" if used is None else f"{used / row.measured:.0%}"
    if report.prices is not None:
        numbers[">Cost"] = "no price" if row.cost is None else f"{_WIDE.quantize(row.cost, _CENT):,}"
    return numbers


def _hours(hours: float | None) -> str:
    return "-" if hours is None else "<0.01" if 0 < hours < 0.005 else f"{hours:,.2f}"


def _bar(row: Hours, largest: float, marks: str) -> Text:
    """Return a bar whose length is the row's granted hours."""
    whole = max(round(_BAR_WIDTH * row.granted / (largest or 1)), 1)
    measured = min(round(whole * row.measured / (row.granted or 1)), whole)
    used = min(round(whole * (row.used or 0) / (row.granted or 1)), measured)
    lengths, styles = (used, measured - used, whole - measured), ("green", "yellow", "dim")
    return Text.assemble(*zip(map(str.__mul__, marks, lengths), styles, strict=True), no_wrap=True)


def _day(time: str) -> str:
    return time[:10]


def _minute(time: str) -> str:
    return time[:16].replace("T", " ")
