"""Draws `top`: sums by model and namespace, and the cards; of many, only those that need attention."""

from collections.abc import Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.views.capacity import Capacity, NamespaceSum
from tonnage.views.cards import CardReport, CardTotal, CardUsage, Gauge, main_gauge
from tonnage.views.text import counted
from tonnage_cli.operate.bars import bar, percent
from tonnage_cli.options import printable
from tonnage_cli.terminal import plain, table

MOST_CARDS = 64
_CARDS_IN_SHORT_LIST = 10
_MODELS_SHOWN = 20
_NAMESPACES_SHOWN = 10
_PODS_SHOWN = 2
# The states in which something is wrong with the card itself, worst first.
_FAULTS = "overbooked", "missing", "unhealthy"

_Row = dict[str, str | Text]


def draw(usage: CardReport, console: Console, most_cards: int | None) -> Group:
    """Return the usage as text. With more than `most_cards` cards, list only those that need attention."""
    return Group(*_parts(usage, console, most_cards))


def lines_above_cards(usage: CardReport) -> int:
    """Return at most how many lines `draw` takes besides those of the cards."""
    models, namespaces = len(usage.capacity.models), len(usage.capacity.namespaces)
    return min(models, _MODELS_SHOWN) + min(namespaces, _NAMESPACES_SHOWN) + 10


def _parts(usage: CardReport, console: Console, most_cards: int | None) -> Iterator[RenderableType]:
    total = usage.total
    if usage.cards:
        counts = counted(total.nodes, "node"), counted(total.cards, "card"), counted(total.pods, "pod")
        yield plain(f"{', '.join(counts)}: {percent(total.memory)} of memory taken", "bold")
    else:
        yield plain("No cards match.")
    if usage.capacity.models:
        yield ""
        yield from _models(usage, console)
    if usage.capacity.namespaces:
        yield ""
        yield from _namespaces(usage.capacity.namespaces, console, every_one=most_cards is None)
    if usage.cards:
        yield ""
        yield from _cards(usage.cards, console, most_cards)


def _models(usage: CardReport, console: Console) -> Iterator[RenderableType]:
    models = sorted(usage.capacity.models, key=lambda model: -model.cards)
    if usage.namespace:
        yield plain("Over all namespaces:")
        rows = [{"Model": each.model, ">Cards": f"{each.cards:,}"} | _room(each) for each in models]
    else:
        totals = {total.model: total for total in usage.models}
        rows = [_model_row(totals[each.model], each, console) for each in models]
    droppable = ">Nodes", ">Full", ">Most free", ">Closed", ">Busy", ">Cores", ">Empty", ">Idle", "Fill"
    droppable_last = ">Used", ">Measured", ">Free nodes", ">Stranded", ">Free"
    yield _table_that_fits(rows[:_MODELS_SHOWN], (*droppable, *droppable_last), console)
    if len(models) > _MODELS_SHOWN:
        yield plain(f"and {counted(len(models) - _MODELS_SHOWN, 'other model')}")


def _namespaces(
    namespaces: Sequence[NamespaceSum], console: Console, *, every_one: bool
) -> Iterator[RenderableType]:
    largest = sorted(namespaces, key=lambda sums: -sums.granted)[: None if every_one else _NAMESPACES_SHOWN]
    rows: list[_Row] = [
        {
            "Namespace": sums.namespace,
            ">Pods": f"{sums.pods:,}",
            ">Granted": _in_cards(sums.granted),
            ">Measured": _in_cards(sums.measured) * bool(sums.measured),
            ">Used": _in_cards(sums.memory_used) * bool(sums.measured),
            ">Busy": _in_cards(sums.cores_used) * bool(sums.cores_measured),
            ">Idle": _in_cards(sums.idle) * bool(sums.measured),
        }
        for sums in largest
    ]
    yield _table_that_fits(rows, (">Measured", ">Busy", ">Pods", ">Idle", ">Used"), console)
    if len(namespaces) > len(largest):
        yield plain(
            f"and {counted(len(namespaces) - len(largest), 'other namespace')}; --all lists them", "dim"
        )


def _cards(cards: Sequence[CardUsage], console: Console, most_cards: int | None) -> Iterator[RenderableType]:
    hidden = most_cards is not None and len(cards) > most_cards
    shown = sorted(cards, key=_urgency_key)[:_CARDS_IN_SHORT_LIST] if hidden else cards
    droppable = "Model", ">Slots", ">Busy", "Pods", ">Cores", ">Used", ">MiB"
    yield _table_that_fits([_card_row(card, console) for card in shown], droppable, console)
    if hidden:
        which = f"{len(shown)} of {counted(len(cards), 'card')}, the closed and then the fullest."
        yield ""
        yield plain(f"{which} Narrow with --node, --model or --namespace, or pass --all.", "dim")


def _urgency_key(card: CardUsage) -> tuple[int, float]:
    """Return a sort key that puts faulty cards first, then other closed cards, then the fullest."""
    gauge = main_gauge(card)
    urgency = _FAULTS.index(card.state) if card.state in _FAULTS else len(_FAULTS) + (card.state == "ok")
    return urgency, -gauge.taken / max(gauge.total, 1)


def _bar_width(console: Console) -> int:
    return 20 if console.width >= 110 else 12 if console.width >= 60 else 6


def _model_row(model: CardTotal, capacity: Capacity, console: Console) -> _Row:
    partly_measured = 0 < capacity.measured < 0.99 * capacity.granted
    return {
        "Model": model.model,
        ">Nodes": f"{model.nodes:,}",
        ">Cards": f"{model.cards:,}",
        "Fill": bar(main_gauge(model), _bar_width(console), console),
        ">Taken": percent(main_gauge(model)),
        ">Measured": f"{capacity.measured / capacity.cards:.0%}" * partly_measured,
        ">Used": f"{capacity.memory_used / capacity.cards:.0%}" * bool(capacity.measured),
        ">Cores": percent(model.cores),
        ">Busy": f"{capacity.cores_used / capacity.cards:.0%}" * bool(capacity.cores_measured),
        ">Idle": _in_cards(capacity.idle) * bool(capacity.measured),
        **_room(capacity),
        ">Full": f"{model.full:,}",
        ">Closed": f"{model.closed:,}",
        ">Most free": f"{model.most_free_memory} MiB" if model.memory.total else "-",
    }


def _room(capacity: Capacity) -> _Row:
    return {
        ">Free": _in_cards(capacity.free),
        ">Empty": f"{capacity.free_cards:,}",
        ">Free nodes": f"{capacity.free_nodes:,}",
        ">Stranded": _in_cards(capacity.stranded),
    }


def _in_cards(amount: float) -> str:
    return f"{amount:,.2f}"


def _card_row(card: CardUsage, console: Console) -> _Row:
    names = [
        f"{pod.namespace}/{pod.name}{' (deleted)' * pod.deleted}{' (init done)' * pod.kept}"
        + " (idle)" * bool(pod.use and pod.use.idle_seconds)
        for pod in card.pods
    ]
    colour = "red" if card.state in _FAULTS else "yellow"
    return {
        "Node": card.node,
        ">Card": str(card.index) if card.index >= 0 else "?",
        "Model": card.model,
        "Fill": bar(main_gauge(card), _bar_width(console), console),
        ">MiB": _ratio(card.memory),
        ">Used": str(card.use.memory) if card.use else "",
        ">Cores": _ratio(card.cores),
        ">Busy": f"{card.use.cores:.0f}" if card.use and card.use.cores is not None else "",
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
