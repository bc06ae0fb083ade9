"""A gauge as a bar."""

from rich.console import Console
from rich.text import Text

from tonnage.views.usage import Gauge


def bar(gauge: Gauge, width: int, console: Console) -> Text:
    """Any use shows, and so does any room."""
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
    return f"{100 * gauge.taken // gauge.total}%" if gauge.total else "-"
