"""UTC days and server times, to and from text. A day is counted from 1970."""

from datetime import UTC, date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def day_of(when: date) -> int:
    """Return the number of a date."""
    return (when - _EPOCH.date()).days


def day_text(day: int) -> str:
    """Return a day as in `2026-03-31`."""
    return (_EPOCH.date() + timedelta(days=day)).isoformat()


def time_text(time: int) -> str:
    """Return Unix milliseconds in RFC 3339, to the second."""
    return (_EPOCH + timedelta(milliseconds=time)).strftime("%Y-%m-%dT%H:%M:%SZ")
