"""Consoles that print text as it is, so that a name or message is never read as markup."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tonnage_cli.options import printable

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

_PIPE_WIDTH = 100_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Raise `BrokenPipeError`. Rich would exit with 1, which some commands use as an answer."""
        self.quiet = True
        raise BrokenPipeError


def report_console() -> Console:
    """Return the console for a command's result. Into a pipe nothing is wrapped, unless $COLUMNS is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    unwrapped = not sys.stdout.isatty() and not os.environ.get("COLUMNS")
    return _Console(markup=False, emoji=False, highlight=False, width=_PIPE_WIDTH if unwrapped else None)


def plain(text: str, style: str = "") -> Text:
    """Return `text` as one line to print, with any control characters spelt out."""
    return Text(printable(text), style, overflow="fold")


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """Return a borderless table, in which a cell that is too wide is folded and never cut.

    A heading that starts with `>` marks a column of numbers, which is aligned to the right.
    """
    columns = (
        Column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
        for heading in headings
    )
    result = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def print_json(value: object, *, one_line: bool = False) -> None:
    """Print `value` as JSON on standard output."""
    print(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2), flush=True)
