"""Small pieces of English that several reports share."""


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in `1 pod` or `1,200 pods`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
