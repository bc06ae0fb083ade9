"""Passwords and tokens: two parties must agree on each, but learn of a change at different times.

One party reads the Secret and can work with two values. The other has a copy of exactly one: NATS's
configuration has each password, and the webhook's path has admission's token. So a value is replaced in three
steps, an overlap apart:

1. The Secret gets the new value, and keeps the old one under `KEY.previous`.
2. The copy changes to the new value.
3. The old value is removed from the Secret.
"""

from tonnage_credentials.core.model import OVERLAP_SECONDS, RENEW_AFTER, Generator, Progress, Secret


def renew(
    stored: Secret,
    key: str,
    now: int,
    generator: Generator,
    *,
    copy: str = "",
    given: str = "",
    lifetime: int | None = None,
) -> tuple[Secret, str]:
    """Return what the Secret should hold under `key`, and what the other party's copy should be.

    `copy` is that party's present value. Without one, a new value applies at once. `given` is a value that
    the administrator chose. Without a `lifetime`, only a missing value is replaced.
    """
    data, previous = dict(stored.data), f"{key}.previous"
    # The Secret's readers ignore the line end that `echo | base64` leaves.
    value = data.get(key, "").strip()
    # A value of unknown age counts from now, so that an upgrade never begins with a renewal.
    since = stored.progress.changed_at or now
    due = lifetime is not None and now >= since + lifetime * RENEW_AFTER
    if (value != given) if given else (due or not value):
        value = data[key] = given or generator.password()
        since = now

    overlapped = now >= since + OVERLAP_SECONDS
    if copy in ("", value):
        copy = value
        if overlapped:
            data.pop(previous, None)
    elif data.get(previous) != copy:
        data[previous], since = copy, now
    elif overlapped:
        copy, since = value, now
    return Secret(data, Progress(changed_at=since)), copy
