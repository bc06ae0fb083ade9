"""Kubernetes' timestamps as numbers, by arithmetic, since the pure core has no `datetime`."""

import re
from functools import lru_cache

_RFC_3339 = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.\d{1,9})?(?:Z|([+-])(\d\d):(\d\d))", re.ASCII
)
_DAYS_BEFORE_1970 = 719_469


@lru_cache(maxsize=1024)
def unix_seconds(timestamp: str | None) -> int | None:
    """Return an RFC 3339 time in whole Unix seconds, or None if the text is not one."""
    if (match := _RFC_3339.fullmatch(timestamp or "")) is None:
        return None
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    # Years are counted from March, so that the leap day is the last.
    year, month = divmod(year * 12 + month - 3, 12)
    days = year * 365 + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day
    sign, hours, minutes = match.groups()[6:]
    ahead = int(f"{sign}1") * (int(hours) * 60 + int(minutes)) if sign else 0
    return (days - _DAYS_BEFORE_1970) * 86_400 + hour * 3600 + (minute - ahead) * 60 + second
