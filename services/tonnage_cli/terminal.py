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
        """Rich would exit with 1, which is a command's own answer."""
        self.quiet = True
        raise BrokenPipeError


def report_console() -> Console:
    """Into a pipe nothing is wrapped, unless $COLUMNS asks for it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    unwrapped = not sys.stdout.isatty() and not os.environ.get("COLUMNS")
    return _Console(markup=False, emoji=False, highlight=False, width=_PIPE_WIDTH if unwrapped else None)


def plain(text: str, style: str = "") -> Text:
    """One line, whatever `text` holds."""
    return Text(printable(text), style, overflow="fold")


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A heading that starts with `>` is of a column of numbers. What is too wide is folded, and never cut."""
    columns = (
        Column(each.lstrip(">"), justify="right" if each.startswith(">") else "left", overflow="fold")
        for each in headings
    )
    made = Table(*columns, box=None, pad_edge=False, header_style="bold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return made


def print_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2), flush=True)
