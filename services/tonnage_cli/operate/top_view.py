"""Draws `top`: every card if they are few, else each model and the cards that need attention."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.views.cards import CardReport, CardTotal, CardUsage, Gauge, main_gauge
from tonnage.views.text import counted
from tonnage_cli.operate.bars import bar, percent
from tonnage_cli.options import printable
from tonnage_cli.terminal import plain, table

MOST_CARDS = 64
_CARDS_IN_SHORT_LIST = 10
_MODELS_SHOWN = 20
_PODS_SHOWN = 2
# The states in which something is wrong with the card itself, worst first.
_FAULTS = "overbooked", "missing", "unhealthy"

_Row = dict[str, str | Text]


def draw(usage: CardReport, console: Console, most_cards: int | None) -> Group:
    """Return the usage as text. With more than `most_cards` cards, list only those that need attention."""
    return Group(*_parts(usage, console, most_cards))


def _parts(usage: CardReport, console: Console, most_cards: int | None) -> Iterator[RenderableType]:
    total, cards = usage.total, usage.cards
    if not cards:
        yield plain("No cards match.")
        return
    counts = counted(total.nodes, "node"), counted(total.cards, "card"), counted(total.pods, "pod")
    yield plain(f"{', '.join(counts)}: {percent(total.memory)} of memory taken", "bold")
    yield ""
    models = sorted(usage.models, key=lambda model: -model.cards)
    droppable: Sequence[str] = (">Nodes", ">Most free", ">Cores", ">Closed", ">Full", ">Idle", "Fill")
    yield _table_that_fits(
        [_model_row(model, console) for model in models[:_MODELS_SHOWN]], droppable, console
    )
    if len(models) > _MODELS_SHOWN:
        yield plain(f"and {counted(len(models) - _MODELS_SHOWN, 'other model')}")
    yield ""
    if hidden := most_cards is not None and len(cards) > most_cards:
        cards = sorted(cards, key=_urgency_key)[:_CARDS_IN_SHORT_LIST]
    droppable = ("Model", ">Slots", "Pods", ">Cores", ">MiB")
    yield _table_that_fits([_card_row(card, console) for card in cards], droppable, console)
    if hidden:
        which = f"{len(cards)} of {counted(total.cards, 'card')}, the closed and then the fullest."
        yield ""
        yield plain(f"{which} Narrow with --node, --model or --namespace, or pass --all.", "dim")


def _urgency_key(card: CardUsage) -> tuple[int, float]:
    """Return a sort key that puts faulty cards first, then other closed cards, then the fullest."""
    gauge = main_gauge(card)
    urgency = _FAULTS.index(card.state) if card.state in _FAULTS else len(_FAULTS) + (card.state == "ok")
    return urgency, -gauge.taken / max(gauge.total, 1)


def _bar_width(console: Console) -> int:
    return 20 if console.width >= 110 else 12 if console.width >= 60 else 6


def _model_row(model: CardTotal, console: Console) -> _Row:
    return {
        "Model": model.model,
        ">Nodes": f"{model.nodes:,}",
        ">Cards": f"{model.cards:,}",
        "Fill": bar(main_gauge(model), _bar_width(console), console),
        ">Taken": percent(main_gauge(model)),
        ">Cores": percent(model.cores),
        ">Idle": f"{model.idle:,}",
        ">Full": f"{model.full:,}",
        ">Closed": f"{model.closed:,}",
        ">Most free": f"{model.most_free_memory} MiB" if model.memory.total else "-",
    }


def _card_row(card: CardUsage, console: Console) -> _Row:
    names = [
        f"{pod.namespace}/{pod.name}{' (deleted)' * pod.deleted}{' (init done)' * pod.kept}"
        for pod in card.pods
    ]
    colour = "red" if card.state in _FAULTS else "yellow"
    return {
        "Node": card.node,
        ">Card": str(card.index) if card.index >= 0 else "?",
        "Model": card.model,
        "Fill": bar(main_gauge(card), _bar_width(console), console),
        ">MiB": _ratio(card.memory),
        ">Cores": _ratio(card.cores),
        ">Slots": _ratio(card.slots).replace("/", f"+{card.kept}/" if card.kept else "/"),
        "State": plain(card.state, colour) if card.state != "ok" else "",
        "Pods": " ".join(names[:_PODS_SHOWN])
        + (f" +{len(names) - _PODS_SHOWN}" if len(names) > _PODS_SHOWN else ""),
    }


def _ratio(gauge: Gauge) -> str:
    return f"{gauge.taken}/{gauge.total}" if gauge.total or gauge.taken else "-"


def _table_that_fits(rows: Sequence[_Row], droppable: Sequence[str], console: Console) -> RenderableType:
    """Return a table without empty columns, and without as many `droppable` ones as the width demands."""
    widths = {name: max(len(printable(str(row[name]))) for row in rows) for name in rows[0]}
    widths = {name: max(width, len(name.lstrip(">"))) for name, width in widths.items() if width}
    for name in droppable:
        if sum(widths.values()) + 2 * (len(widths) - 1) > console.width:
            widths.pop(name, None)
    return table(list(widths), ([row[name] for name in widths] for row in rows))
