"""`tonnage quota`."""

from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.api.feed import Page
from tonnage.views.quota import QuotaReport, quota_report
from tonnage.views.usage import Gauge
from tonnage_cli.operate.bars import bar
from tonnage_cli.operate.ledger_query import read_ledger
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import plain, print_json, report_console, table


def show_quotas(target: Target, namespace: str, output: Format) -> None:
    async def read(remote: Remote) -> Page:
        return await read_ledger(await remote.bus(), namespace=namespace)

    found = quota_report(run_with_remote(target, read))
    if output is Format.JSON:
        print_json(found)
    else:
        console = report_console()
        console.print(draw(found, console))


def draw(found: QuotaReport, console: Console) -> RenderableType:
    if not found.quotas and not found.problems:
        return plain("No device quota or pod with a card was found.")
    parts = [_table(found, console)] if found.quotas else []
    if any(row.enforced_by == "kubernetes" for row in found.quotas):
        parts.append(plain("Kubernetes enforces the `requests.` rows itself, and counts waiting pods too."))
    parts += [plain(f"Quota {p.namespace}/{p.source}: {p.message}.", "yellow") for p in found.problems]
    return Group(*parts)


def _table(found: QuotaReport, console: Console) -> RenderableType:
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
