"""Reads the days, dimensions and prices that `tonnage usage` is given."""

import calendar
import re
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path

from tonnage.model.errors import Invalid, quoted
from tonnage.runtime.yaml_reader import load_yaml
from tonnage.views.card_hours import Dimension, read_dimensions
from tonnage.views.prices import ANY_MODEL, read_price

_DAY = re.compile(r"(\d{4})-(\d\d?)-(\d\d?)", re.ASCII)


def read_days(first: str, last: str, month: str) -> tuple[str, str]:
    """Return the first and the last day. One that is empty is left to the view, which knows today's date."""
    if not month:
        days = (("--from", first), ("--to", last))
        first, last = (
            text and str(_date(text, option, text, "a day, such as 2026-03-31")) for option, text in days
        )
        if last and first > last:
            raise Invalid(f"--from {first} is after --to {last}")
        return first, last
    if first or last:
        raise Invalid("--month cannot go with --from or --to")
    start = _date(f"{month}-1", "--month", month, "a month, such as 2026-03")
    return str(start), str(start.replace(day=calendar.monthrange(start.year, start.month)[1]))


def read_by(lists: Sequence[str]) -> list[Dimension]:
    """Return the dimensions in all the `--by` options."""
    return read_dimensions(",".join(lists or ["namespace,queue,model"]))


def read_prices(options: Sequence[str], file: Path | None) -> dict[str, Decimal] | None:
    """Return the prices by model, or None if there are none. An option replaces the file's of its name."""
    given: dict[str, Decimal] = {}
    for option in options:
        name, equals, text = option.rpartition("=")
        if (model := name.strip() if equals else ANY_MODEL) in given:
            raise Invalid(f"--price is given twice for {quoted(model)}")
        given[model] = read_price(model, text)
    return (_read_file(file) if file else {}) | given or None


def _read_file(file: Path) -> dict[str, Decimal]:
    content = load_yaml(file, as_text=True)
    if not (isinstance(content, dict) and content):
        raise Invalid(f"{file}: it must have a line for each model, such as `H100: 2.50`")
    try:
        return {str(model): read_price(str(model), str(text)) for model, text in content.items()}
    except Invalid as error:
        raise Invalid(f"{file}: {error}") from error


def _date(text: str, option: str, given: str, expected: str) -> date:
    match = _DAY.fullmatch(text)
    try:
        return date(*map(int, match.groups() if match else (0, 0, 0)))
    except ValueError:
        raise Invalid(f"{option} is {quoted(given)}, not {expected}") from None
