"""What `tonnage usage` shows: the card-hours that were granted and used over a range of UTC days.

This is the answer of the view's `usage?from=&to=&by=`. The attribute names are the fields of `-o json`.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, get_args

from msgspec import Struct

from tonnage.model.errors import Invalid, quoted
from tonnage.model.message import Message
from tonnage.views.csv_text import Cell, csv_text

Dimension = Literal["day", "namespace", "queue", "model"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

KEPT_DAYS = 400
MAX_ROWS = 100_000  # in one answer
# The name under which a day's smallest totals are added up, if it has more than one record can hold.
OTHER = "(other)"
# The model of a card that its node did not list.
UNKNOWN_MODEL = "(unknown)"


class Hours(Struct, frozen=True, gc=False, kw_only=True, rename="camel"):
    """One row of card-hours. A dimension that the report is not divided by is empty."""

    day: str = ""  # such as 2026-03-31
    namespace: str = ""
    queue: str = ""  # also empty where no Queue existed
    model: str = ""
    granted: float
    measured: float  # the part of `granted` whose use is known. Compare `used` with this.
    used: float | None  # compute; None if nothing was measured
    memory_used: float | None
    cost: Decimal | None = None  # of `granted`; None without prices, or if one of its models has none


class Gap(Struct, frozen=True):
    """A time in which no recorder followed the ledger. Pods that ended in it are missing from the totals."""

    start: str  # RFC 3339
    end: str


class UnreadRecord(Struct, frozen=True):
    """A day's ConfigMap that is left out of the totals, and left as it is."""

    day: str
    name: str
    reason: Literal["damaged", "newer"]


class CardHours(Message, frozen=True, rename="camel"):
    """The whole result of `tonnage usage`. The rows are in order of the dimensions in `by`."""

    first_day: str
    last_day: str  # included
    by: list[Dimension]
    rows: list[Hours]
    total: Hours
    # RFC 3339, and empty until something has been recorded.
    recorded_from: str = ""  # empty too if that is before the first day
    recorded_until: str = ""
    gaps: list[Gap] = []
    unread: list[UnreadRecord] = []
    folded: list[str] = []  # the days whose smallest totals are under `OTHER`
    # Only with prices: those of the models in the report, for one card-hour, and the models that have none.
    prices: dict[str, Decimal] | None = None
    unpriced: list[str] = []
    unmatched: list[str] = []  # the names of prices that match none of its models


def read_dimensions(text: str) -> list[Dimension]:
    """Return the dimensions in a list such as `namespace,model`, each once, or raise `Invalid`."""
    known = {str(dimension): dimension for dimension in DIMENSIONS}
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise Invalid(f"usage cannot be divided by {quoted(unknown[0])}; choose from {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names)]


def card_hours_csv(report: CardHours) -> str:
    """Return the report's rows as CSV, with no total, so that a column can be summed."""
    amounts = ["granted_card_hours", "measured_card_hours", "used_card_hours", "memory_used_card_hours"]
    priced = report.prices is not None

    def cells(row: Hours) -> Iterator[Cell]:
        yield from (getattr(row, dimension) for dimension in report.by)
        yield from (row.granted, row.measured, row.used, row.memory_used)
        if priced:
            yield row.cost

    headings = [*report.by, *amounts, *(["cost"] if priced else [])]
    return csv_text(headings, (list(cells(row)) for row in report.rows))
