"""Allocation against load, drawn in characters."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from rich.text import Text

from tonnage_simulate.replay import Outcome

_HEIGHT = 17
_MARGIN = 8
_MARKS = {"binpack": ("o", "yellow"), "spread": (".", "magenta"), "tight": ("#", "green")}


def draw_plot(outcomes: Sequence[Outcome], width: int) -> Text:
    """Return a chart of each policy's allocation against load.

    It starts a little before the first policy falls behind the load, since until then they all coincide.
    """
    points = [point for outcome in outcomes for point in outcome.curve]
    last = max(1, *(load for load, _ in points))
    behind = min((load for load, allocated in points if allocated < load - 2), default=0)
    first = max(behind // 10 * 10 - 10, 0)
    loads = np.linspace(first, last, max(width - _MARGIN - 1, 12))
    lines = {outcome.policy: np.interp(loads, *np.array(outcome.curve).T) for outcome in outcomes}
    low = int(min(line.min() for line in lines.values()))
    high = max(ceil(max(line.max() for line in lines.values())), low + 1)
    cells = [[(" ", "")] * len(loads) for _ in range(_HEIGHT)]
    for policy, line in lines.items():
        for column, allocated in enumerate(line):
            cells[round((high - allocated) / (high - low) * (_HEIGHT - 1))][column] = _MARKS[policy]

    text = Text("GPU allocated\n", no_wrap=True)
    for row, marks in enumerate(cells):
        label = "" if row % 4 else f"{high - (high - low) * row / (_HEIGHT - 1):.1f}%"
        text += Text.assemble(f"{label:>{_MARGIN - 2}} |", *marks)
        text.rstrip()
        text.append("\n")
    text.append(f"{'+':>{_MARGIN}}{'-' * len(loads)}\n")
    text.append(
        f"{'':{_MARGIN}}{f'{first}%':<4}{'load':^{len(loads) - 9}}{f'{last}%':>5}\n{'':{_MARGIN - 3}}"
    )
    for policy in lines:
        text += Text.assemble("   ", _MARKS[policy], f" {policy}")
    return text
