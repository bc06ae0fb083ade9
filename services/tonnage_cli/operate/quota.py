"""`tonnage quota`."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct
from rich.console import Console, RenderableType
from rich.text import Text

from tonnage.bus.feed import Page
from tonnage.model.message import Message
from tonnage_cli import remote
from tonnage_cli.operate.bars import bar
from tonnage_cli.operate.ledger import read_ledger
from tonnage_cli.operate.usage import UNBOUND, Gauge
from tonnage_cli.options import Format, Target
from tonnage_cli.terminal import plain, print_json, report_console, table


class QuotaUse(Struct, frozen=True):
    namespace: str
    resource: str
    used: int
    held: int
    limit: int | None
    free: int | None  # negative where the limit was lowered below its use
    source: str | None


class Quotas(Message, frozen=True):
    quotas: list[QuotaUse]


def show_quotas(target: Target, namespace: str, output: Format) -> None:
    async def read(way: remote.Remote) -> Page:
        return await read_ledger(await way.bus(), namespace=namespace)

    found = quotas(remote.run(target, read))
    if output is Format.JSON:
        print_json(found)
    else:
        console = report_console()
        console.print(draw(found, console))


def quotas(ledger: Page) -> Quotas:
    holds = Counter[tuple[str, str]]()
    for claim in ledger.claims:
        if claim.state in UNBOUND:
            holds.update({(claim.namespace, resource): amount for resource, amount in claim.quota.items()})
    rows = []
    for account in ledger.quotas:
        for resource in sorted({*account.limits, *account.used}):
            taken, held = account.used.get(resource, 0), holds[account.namespace, resource]
            limit = account.limits.get(resource)
            bound = (limit.amount, limit.amount - taken, limit.source) if limit else (None, None, None)
            rows.append(QuotaUse(account.namespace, resource, taken - held, held, *bound))
    return Quotas(rows)


def draw(found: Quotas, console: Console) -> RenderableType:
    if not found.quotas:
        return plain("No device quota or pod with a card was found.")
    headings = ["Namespace", "Resource", ">Used", ">Held", ">Limit", ">Free", "Quota", "Fill"]
    shown = len(headings) if console.width >= 100 else 6 if console.width >= 70 else 5
    rows: Iterator[list[str | Text]] = (
        [
            *map(str, (row.namespace, row.resource, row.used, row.held)),
            "-" if row.limit is None else str(row.limit),
            "-" if row.free is None else plain(str(row.free), "red" if row.free < 0 else ""),
            row.source or "-",
            "" if row.limit is None else bar(Gauge(row.used, row.held, row.limit), 16, console),
        ]
        for row in found.quotas
    )
    return table(headings[:shown], (row[:shown] for row in rows))
