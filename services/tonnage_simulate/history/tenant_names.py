"""Matches tenants' names between two files, of which a spreadsheet may have saved only one.

A spreadsheet takes a name such as `6214e9` or `007` for a number, and saves it as `6.21E+12` or `7`.
"""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from unicodedata import normalize

from tonnage_simulate.files import Row

_NUMBER = re.compile(r"[0-9]{1,30}(?:[.,][0-9]{1,20})?(?:[eE]\+?[0-9]{1,3})?")
_ROUNDED = re.compile(r"[0-9](?:[.,]([0-9]+))?[eE]\+[0-9]+")


def name_in(row: Row, column: str) -> str:
    """Return the name in a cell, with its accents stored in one way whichever system saved them."""
    return normalize("NFC", row.cells.get(column, ""))


def respelt(used: Iterable[str], listed: Collection[str]) -> dict[str, str]:
    """Return the listed name for each used one that is listed, or that can only be one listed number."""
    names = set(used)
    unused = [name for name in listed if name not in names and _NUMBER.fullmatch(name)]
    found = {name: name for name in names if name in listed}
    for name in filter(_NUMBER.fullmatch, names - found.keys()):
        if len(same := [other for other in unused if _are_one_number(name, other)]) == 1:
            found[name] = same[0]
    return found


def _are_one_number(*names: str) -> bool:
    rounded = filter(None, map(_ROUNDED.fullmatch, names))
    decimals = min((len(match[1] or "") for match in rounded), default=50)
    return len({f"{Decimal(name.replace(',', '.')):.{decimals}e}" for name in names}) == 1
