"""The wall clock, for the times that are stored or shown. Deadlines use the event loop's clock instead."""

from datetime import UTC, datetime


def utc_now() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)


def timestamp(precision: str = "seconds") -> str:
    """Return the current time in RFC 3339, in UTC."""
    return utc_now().isoformat(timespec=precision).replace("+00:00", "Z")
