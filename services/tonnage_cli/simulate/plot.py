"""The charts of a simulation, drawn in characters."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from tonnage_simulate.history.report import HistoryReport
from tonnage_simulate.replay import Outcome

_HEIGHT = 17
_MARGIN = 8
_MARKS = {
    "binpack": ("o", "yellow"),
    "spread": (".", "magenta"),
    "tight": ("#", "green"),
    "in use": ("#", "green"),
    "in use or waited for": (".", "yellow"),
}
# A backlog may be many times the cluster, which would leave no room to show its use.
_MOST_CLUSTERS = 2


def draw_plot(outcomes: Sequence[Outcome], width: int) -> Text:
    """Return a chart of each policy's allocation against load.

    It starts a little before the first policy falls behind the load, since until then they all coincide.
    """
    points = [point for outcome in outcomes for point in outcome.curve]
    last = max(1, *(load for load, _ in points))
    behind = min((load for load, allocated in points if allocated < load - 2), default=0)
    first = max(behind // 10 * 10 - 10, 0)
    loads = np.linspace(first, last, _columns(width))
    lines = {outcome.policy: np.interp(loads, *np.array(outcome.curve).T) for outcome in outcomes}
    low = int(min(line.min() for line in lines.values()))
    high = max(ceil(max(line.max() for line in lines.values())), low + 1)
    axis = f"{f'{first}%':<4}{'load':^{len(loads) - 9}}{f'{last}%':>5}"
    return _chart("GPU allocated", lines, low, high, axis)


def draw_history(report: HistoryReport, width: int) -> Text:
    """Return a chart of the GPUs in use and waited for over time, as parts of the cluster."""
    parts = np.array_split(100 * np.array(report.curve) / report.gpus, _columns(width))
    in_use, wanted = np.array([part.mean(0) for part in parts]).T
    demand, title = in_use + wanted, "GPUs, of the cluster's"
    high = 100 if demand.max() <= 100 else 100 * _MOST_CLUSTERS
    if demand.max() > high:
        title += f"; the top row stands for up to {demand.max():,.0f}%"
    lines = {"in use or waited for": demand.clip(0, high), "in use": in_use.clip(0, high)}
    first, last = report.first_arrival[:16], report.last_start[:16]
    return _chart(title, lines, 0, high, f"{first} {last:>{max(len(parts) - len(first) - 1, 0)}}")


def _columns(width: int) -> int:
    return max(width - _MARGIN - 1, 12)


def _chart(title: str, lines: Mapping[str, NDArray[np.float64]], low: int, high: int, axis: str) -> Text:
    """Return lines of percentages from `low` to `high`. A later line covers an earlier one."""
    columns = max(map(len, lines.values()))
    cells = [[(" ", "")] * columns for _ in range(_HEIGHT)]
    for name, line in lines.items():
        for column, percent in enumerate(line):
            cells[round((high - percent) / (high - low) * (_HEIGHT - 1))][column] = _MARKS[name]

    text = Text(f"{title}\n", no_wrap=True)
    for row, marks in enumerate(cells):
        label = "" if row % 4 else f"{high - (high - low) * row / (_HEIGHT - 1):.1f}%"
        text += Text.assemble(f"{label:>{_MARGIN - 2}} |", *marks)
        text.rstrip()
        text.append("\n")
    text.append(f"{'+':>{_MARGIN}}{'-' * columns}\n")
    text.append(f"{'':{_MARGIN}}{axis}\n{'':{_MARGIN - 3}}")
    for name in lines:
        text += Text.assemble("   ", _MARKS[name], f" {name}")
    return text
