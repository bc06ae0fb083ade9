"""`tonnage queue`: reads the queues and the waiting work, and prints them."""

from collections.abc import Awaitable, Callable, Container, Iterator, Sequence
from functools import partial

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api.queue import KeptRoom, QueuePage, Slices, WaitingWork
from tonnage.inquiry.asking import read_queue_page
from tonnage.views.text import counted
from tonnage_cli.operate import queue_tree
from tonnage_cli.options import Format, Target, printable
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json

_HEADINGS = "#", "Namespace", "Name", "Pods", "Priority", "Age", "Asks", "State", "Kept", "Obstacle"
_NUMBERS = "#", "Pods", "Priority", "Age"


def show_queue(target: Target, namespace: str, output: Format) -> None:
    """Print the waiting work of one namespace, or of all if `namespace` is empty."""

    async def read(remote: Remote) -> QueuePage:
        async def from_view(namespace: str) -> QueuePage:
            return await _join_pages(
                lambda cursor: remote.view(
                    "waiting", QueuePage, namespace=namespace, query={"cursor": cursor}
                )
            )

        return await remote.read(namespace, from_view, partial(read_queue, namespace=namespace))

    queue = run_with_remote(target, read)
    if output is Format.JSON:
        print_json(queue)
    else:
        print("\n".join(lines(queue)), flush=True)


async def read_queue(client: Client, namespace: str) -> QueuePage:
    """Return all pages of the queue as one, over NATS."""
    return await _join_pages(partial(read_queue_page, client, namespace))


async def _join_pages(read_page: Callable[[str], Awaitable[QueuePage]]) -> QueuePage:
    work, queues, cursor = [], [], ""
    while True:
        page = await read_page(cursor)
        work += page.work
        queues += page.queues
        if not (cursor := page.cursor):
            return replace(page, work=work, queues=queues)


def lines(queue: QueuePage) -> Iterator[str]:
    """Yield the tree of queues, if there is one, and then the waiting work."""
    if queue.queues:
        yield from table([queue_tree.HEADINGS, *queue_tree.rows(queue.queues)], queue_tree.HEADINGS[1:])
        yield from map(printable, queue_tree.problems(queue.queues))
        yield ""
    if not queue.work:
        yield "Nothing is waiting here." if queue.total else "Nothing is waiting."
        return
    rows = [_HEADINGS, *map(_cells, queue.work)]
    if queue.queues:
        names = ("Queue", *(work.queue for work in queue.work))
        rows = [(row[0], name, *row[1:]) for row, name in zip(rows, names, strict=True)]
    yield from table(rows, _NUMBERS)


def table(rows: Sequence[Sequence[str]], numbers: Container[str]) -> Iterator[str]:
    """Yield rows, headings first. They are aligned by hand, since Rich takes a second for a thousand."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = (">" if heading in numbers else "<" for heading in rows[0])
    template = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    for row in rows:
        line = template.format(*row).rstrip()
        yield line if line.isprintable() else printable(line)


def _cells(work: WaitingWork) -> tuple[str, ...]:
    return (
        str(work.position),
        work.namespace,
        f"gang/{work.name}" if work.kind == "gang" else work.name,
        str(work.pods),
        str(work.priority),
        _age(work.age_seconds),
        ", ".join(map(_slices, work.asks)) or "-",
        work.state,
        _kept(work.kept),
        work.obstacle,
    )


def _age(seconds: int) -> str:
    for unit, length in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def _slices(slices: Slices) -> str:
    if slices.memory:
        return f"{slices.count} x {slices.memory} MiB"
    return (
        f"{slices.count} x {slices.percent}%" if 0 < slices.percent < 100 else counted(slices.count, "card")
    )


def _kept(kept: KeptRoom | None) -> str:
    if kept is None:
        return "-"
    if kept.node_count == 1:
        return kept.nodes[0]
    return counted(kept.node_count, "node") if kept.node_count else "quota"
