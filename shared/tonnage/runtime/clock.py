"""Wall-clock time as text. Deadlines use the event loop's clock instead."""

from datetime import UTC, datetime


def timestamp(precision: str = "seconds") -> str:
    """Return the current time in RFC 3339, in UTC."""
    return datetime.now(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
