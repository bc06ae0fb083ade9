"""Writes a table as CSV in which a spreadsheet takes no name for a formula."""

import csv
from collections.abc import Iterable, Sequence
from decimal import Decimal
from types import SimpleNamespace

Cell = str | int | float | Decimal | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\N{FULLWIDTH EQUALS SIGN}")


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Return the table as RFC 4180 has it. None, which stands for unknown, is an empty cell."""
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerow(headings)
    writer.writerows(map(_written, row) for row in rows)
    return "".join(lines)


def _written(cell: Cell) -> str:
    if cell is None:
        return ""
    if not isinstance(cell, str):
        return format(Decimal(str(cell)), "f")
    # The file may be printed in a terminal. Some spreadsheets also split at a semicolon, outside any quotes.
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in cell)
    return ";".join(f"'{part}" if _is_formula(part) else part for part in text.split(";"))


def _is_formula(text: str) -> bool:
    return text.lstrip(' "').startswith(_FORMULA_STARTS)
