"""The options of `tonnage usage`. It imports its work when it runs, for a quick start."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tonnage_cli.errors import CommandError
from tonnage_cli.options import Config, Context, Dir, Kubeconfig, Target, one_line_errors

app = typer.Typer()


class UsageFormat(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"


@app.command()
def usage(
    first: Annotated[
        str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first UTC day. Default: 30 days in all.")
    ] = "",
    last: Annotated[
        str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last UTC day, included. Default: today.")
    ] = "",
    month: Annotated[str, typer.Option(metavar="YYYY-MM", help="One month, in place of those two.")] = "",
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST", help="Any of namespace, queue, model and day. Default: the first three."
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace. Default: all.")
    ] = "",
    price: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[MODEL=]PRICE", help="The price of a granted card-hour. Repeat it for each model."
        ),
    ] = None,
    prices: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML file of MODEL: PRICE.")] = None,
    idle: Annotated[bool, typer.Option("--idle", help="List the slices that are held and not used.")] = False,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Annotated[
        UsageFormat, typer.Option("--output", "-o", help="How to print the result.")
    ] = UsageFormat.TEXT,
) -> None:
    """Show the card-hours that were granted and used, or the slices that are idle.

    \b
    Examples:
      # The last 30 days
      tonnage usage
      # Each team's cost in one month, for a spreadsheet
      tonnage usage --month 2026-03 --by namespace --price H100=2.50 --price A100=1.20 -o csv
      # Who holds cards without using them, and what they could ask for instead
      tonnage usage --idle
    """
    from tonnage.model.errors import Invalid
    from tonnage_cli.usage import arguments, show

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors(also=(Invalid,)):
        if not idle:
            days = arguments.read_days(first, last, month)
            price_list = arguments.read_prices(price or [], prices)
            show.card_hours(target, namespace, days, arguments.read_by(by or []), price_list, output.value)
        elif first or last or month or by or price or prices:
            raise CommandError("--idle shows the present, so it takes no days, --by or prices")
        else:
            show.idle(target, namespace, output.value)
