"""`tonnage quota`."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.api.feed import Page, Requested
from tonnage.model.message import Message
from tonnage_cli import remote
from tonnage_cli.operate.bars import bar
from tonnage_cli.operate.ledger import read_ledger
from tonnage_cli.operate.usage import UNBOUND, Gauge
from tonnage_cli.options import Format, Target
from tonnage_cli.terminal import plain, print_json, report_console, table


class QuotaUse(Struct, frozen=True, rename="camel"):
    namespace: str
    resource: str
    unit: str
    used: int
    held: int
    limit: int | None = None
    free: int | None = None  # negative where the limit was lowered below its use
    source: str | None = None
    enforced_by: Literal["tonnage", "kubernetes"] = "tonnage"


class Problem(Struct, frozen=True):
    namespace: str
    source: str
    message: str


class Quotas(Message, frozen=True):
    quotas: list[QuotaUse]
    problems: list[Problem]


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
            row = QuotaUse(account.namespace, resource, account.units.get(resource, ""), taken - held, held)
            if limit:
                row = replace(row, limit=limit.amount, free=limit.amount - taken, source=limit.source)
            rows.append(row)
        rows += [_by_kubernetes(account.namespace, each) for each in account.requested]
    problems = [
        Problem(account.namespace, each.source, each.message)
        for account in ledger.quotas
        for each in account.problems
    ]
    return Quotas(rows, problems)


def _by_kubernetes(namespace: str, quota: Requested) -> QuotaUse:
    free = quota.limit - quota.used
    return QuotaUse(
        namespace, quota.key, quota.unit, quota.used, 0, quota.limit, free, quota.source, "kubernetes"
    )


def draw(found: Quotas, console: Console) -> RenderableType:
    if not found.quotas and not found.problems:
        return plain("No device quota or pod with a card was found.")
    parts = [_table(found, console)] if found.quotas else []
    if any(row.enforced_by == "kubernetes" for row in found.quotas):
        parts.append(plain("Kubernetes enforces the `requests.` rows itself, and counts waiting pods too."))
    parts += [plain(f"Quota {p.namespace}/{p.source}: {p.message}.", "yellow") for p in found.problems]
    return Group(*parts)


def _table(found: Quotas, console: Console) -> RenderableType:
    headings = ["Namespace", "Resource", "Unit", ">Used", ">Held", ">Limit", ">Free", "Quota", "Fill"]
    shown = len(headings) if console.width >= 100 else 7 if console.width >= 76 else 6
    rows: Iterator[list[str | Text]] = (
        [
            *map(str, (row.namespace, row.resource, row.unit, row.used, row.held)),
            "-" if row.limit is None else str(row.limit),
            "-" if row.free is None else plain(str(row.free), "red" if row.free < 0 else ""),
            row.source or "-",
            "" if row.limit is None else bar(Gauge(row.used, row.held, row.limit), 16, console),
        ]
        for row in found.quotas
    )
    return table(headings[:shown], (row[:shown] for row in rows))
