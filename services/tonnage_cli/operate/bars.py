"""Draws a gauge as a bar or as a percentage."""

from rich.console import Console
from rich.text import Text

from tonnage.views.cards import Gauge


def bar(gauge: Gauge, width: int, console: Console) -> Text:
    """Return the gauge as a bar of `width` characters.

    However small a used, held or free amount is, it gets at least one character.
    """
    used_mark, held_mark, free_mark = "#+." if console.options.ascii_only else "█▒░"
    whole = max(gauge.total, gauge.taken, 1)
    most = width - (gauge.taken < gauge.total)
    taken = min(max(round(width * gauge.taken / whole), bool(gauge.used) + bool(gauge.held)), most)
    held = min(max(round(width * gauge.held / whole), bool(gauge.held)), taken - bool(gauge.used))
    held = held if gauge.used else taken
    share = gauge.taken / max(gauge.total, 1)
    colour = "red" if share > 1 else "yellow" if share >= 0.9 else "green"
    parts = (
        (used_mark * (taken - held), colour),
        (held_mark * held, "cyan"),
        (free_mark * (width - taken), "dim"),
    )
    return Text.assemble(*parts, no_wrap=True)


def percent(gauge: Gauge) -> str:
    """Return the share of the gauge that is taken, or `-` if the gauge has no total."""
    return f"{100 * gauge.taken // gauge.total}%" if gauge.total else "-"
