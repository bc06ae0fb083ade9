"""`tonnage quota`: prints each namespace's use against its limits."""

from collections.abc import Iterator

from nats.aio.client import Client
from rich.console import Console, Group, RenderableType
from rich.text import Text

from tonnage.inquiry.ledger_query import read_ledger
from tonnage.views.cards import Gauge
from tonnage.views.quota import QuotaReport, quota_report
from tonnage_cli.operate.bars import bar
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import plain, print_json, report_console, table


def show_quotas(target: Target, namespace: str, output: Format) -> None:
    """Print the quota report for one namespace, or for all if `namespace` is empty."""

    async def from_bus(client: Client) -> QuotaReport:
        return quota_report(await read_ledger(client, namespace=namespace))

    async def read(remote: Remote) -> QuotaReport:
        return await remote.read(
            namespace, lambda namespace: remote.view("quotas", QuotaReport, namespace=namespace), from_bus
        )

    report = run_with_remote(target, read)
    if output is Format.JSON:
        print_json(report)
    else:
        console = report_console()
        console.print(draw(report, console))


def draw(report: QuotaReport, console: Console) -> RenderableType:
    """Return the report as a table, followed by the problems of any quotas."""
    if not report.quotas and not report.problems:
        return plain("No device quota or pod with a card was found.")
    parts = [_table(report, console)] if report.quotas else []
    if any(row.enforced_by == "kubernetes" for row in report.quotas):
        parts.append(plain("Kubernetes enforces the `requests.` rows itself, and counts waiting pods too."))
    parts += [
        plain(f"Quota {problem.namespace}/{problem.source}: {problem.message}.", "yellow")
        for problem in report.problems
    ]
    return Group(*parts)


def _table(report: QuotaReport, console: Console) -> RenderableType:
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
        for row in report.quotas
    )
    return table(headings[:shown], (row[:shown] for row in rows))
