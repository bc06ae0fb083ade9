"""Asks the view about usage, and prints the answer in the chosen format."""

import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import TypeVar

from rich.console import Console, RenderableType

from tonnage.views.card_hours import CardHours, Dimension, card_hours_csv
from tonnage.views.idle import IdleReport, idle_csv
from tonnage.views.prices import with_prices
from tonnage_cli.options import Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import err, plain, print_json, report_console
from tonnage_cli.usage import hours_view, idle_view

T = TypeVar("T")


def card_hours(
    target: Target,
    namespace: str,
    days: tuple[str, str],
    by: list[Dimension],
    prices: Mapping[str, Decimal] | None,
    output: str,
) -> None:
    """Print card-hours, with costs if there are prices."""
    query = {"from": days[0], "to": days[1], "by": ",".join([*by, "model"] if prices else by)}
    report = _ask(target, "usage", CardHours, namespace, query)
    if prices:
        report = with_prices(report, prices, by)
    _print(report, output, hours_view.draw, card_hours_csv, hours_view.warnings(report))


def idle(target: Target, namespace: str, output: str) -> None:
    """Print the containers whose slices are idle or much too large."""
    report = _ask(target, "idle", IdleReport, namespace, {})
    _print(report, output, idle_view.draw, idle_csv, idle_view.warnings(report))


def _ask(target: Target, resource: str, kind: type[T], namespace: str, query: Mapping[str, str]) -> T:
    async def read(remote: Remote) -> T:
        return await remote.read(
            namespace, lambda asked: remote.view(resource, kind, namespace=asked, query=query)
        )

    return run_with_remote(target, read)


def _print(
    report: T,
    output: str,
    draw: Callable[[T, Console], RenderableType],
    as_csv: Callable[[T], str],
    warnings: list[str],
) -> None:
    """Print a report. Beside CSV, which has no room for them, its warnings go to standard error."""
    if output == "json":
        print_json(report)
    elif output == "csv":
        sys.stdout.buffer.write(as_csv(report).encode())
        sys.stdout.buffer.flush()
        for warning in warnings:
            err.print(plain(warning))
    else:
        console = report_console()
        console.print(draw(report, console))
