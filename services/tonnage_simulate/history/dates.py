"""Reads a column of times, as programs write them and as spreadsheets write them again."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from tonnage.model.errors import quoted
from tonnage_simulate.files import Row

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WRITTEN = re.compile(
    r"(?P<first>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>[0-9]{1,2}|[a-z]{3,9})[-/.,]? ?"
    r"(?<![0-9])(?P<third>[0-9]{1,4})"
    r"(?:(?:t|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<seconds>[0-5][0-9](?:[.,][0-9]{1,9})?))?"
    r"\s?(?P<half>[ap]m)? ?(?:z|utc|(?P<sign>[-+])(?P<hours>[01][0-9]):?(?P<minutes>[0-5][0-9])?)?)?"
)
_UNIX_SECONDS = re.compile(r"[0-9]{9,10}(?:[.,][0-9]{1,9})?")
# A cell that has lost its format shows the days since the end of 1899.
_SPREADSHEET_DAYS = re.compile(r"[3-6][0-9]{4}(?:[.,][0-9]{1,15})?")
_DAYS_BEFORE_1970 = 25_569
_DAY = 86_400
_AS_ISO = "write it as 2017-10-09 07:01:55"


def read_times(rows: Sequence[Row], column: str) -> list[float]:
    """Return each row's time in Unix seconds. A time with no zone is taken for UTC.

    Whether 10/09/2017 is in October is decided by the other rows. If none decides it, it is refused.
    """
    written = [_WRITTEN.fullmatch(row.cells.get(column, "").lower()) for row in rows]
    day_first = _is_day_first(rows, written, column)
    return [_read_time(row, column, match, day_first) for row, match in zip(rows, written, strict=True)]


def _is_day_first(rows: Sequence[Row], written: Sequence[re.Match[str] | None], column: str) -> bool:
    proofs: dict[bool, Row] = {}
    in_doubt = None
    for row, match in zip(rows, written, strict=True):
        if match and _has_either_order(match):
            first, second = int(match["first"]), int(match["second"])
            if (first > 12) != (second > 12):
                proofs.setdefault(first > 12, row)
            elif first != second and first <= 12:
                in_doubt = in_doubt or row
            if len(proofs) == 2:
                other = quoted(proofs[first <= 12].cells[column])
                raise row.error(
                    f"{column} {quoted(row.cells[column])} has its day and month in another order than "
                    f"{other}; {_AS_ISO}"
                )
    if in_doubt and not proofs:
        raise in_doubt.error(
            f"{column} {quoted(in_doubt.cells[column])} is ambiguous, since no row shows whether the day or "
            f"the month comes first; {_AS_ISO}"
        )
    return True in proofs


def _has_either_order(match: re.Match[str]) -> bool:
    """Return whether a date starts with two small numbers. With dots, the day is always first."""
    first, second = match["first"], match["second"]
    return first.isdigit() and len(first) <= 2 and second.isdigit() and match["mark"] != "."


def _read_time(row: Row, column: str, match: re.Match[str] | None, day_first: bool) -> float:
    text = row.cells.get(column, "")
    if match:
        try:
            return (_date(match, day_first) + _time_of_day(match)).timestamp()
        except (ValueError, OverflowError):
            pass
    elif _UNIX_SECONDS.fullmatch(text):
        return float(text.replace(",", "."))
    elif _SPREADSHEET_DAYS.fullmatch(text):
        return round((float(text.replace(",", ".")) - _DAYS_BEFORE_1970) * _DAY)
    raise row.error(f"{column} {quoted(text)} is not a date and time; {_AS_ISO}")


def _date(match: re.Match[str], day_first: bool) -> datetime:
    first, second, third = match.group("first", "second", "third")
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (_has_either_order(match) and not day_first):
        month, day, year = first, second, third
    else:
        day, month, year = first, second, third
    if len(year) != 2 and not 1900 <= int(year) < 3000:
        raise ValueError(year)
    names = [name[: len(month)] for name in _MONTHS]
    number = int(month) if month.isdigit() else names.index(month) + 1
    return datetime(int(year) + (2000 if len(year) == 2 else 0), number, int(day), tzinfo=UTC)


def _time_of_day(match: re.Match[str]) -> timedelta:
    hour, minute = int(match["hour"] or 0), int(match["minute"] or 0)
    if hour > (12 if match["half"] else 23) or minute > 59:
        raise ValueError(hour, minute)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    ahead = 60 * int(match["hours"] or 0) + int(match["minutes"] or 0)
    minute += ahead if match["sign"] == "-" else -ahead
    return timedelta(hours=hour, minutes=minute, seconds=float((match["seconds"] or "0").replace(",", ".")))
