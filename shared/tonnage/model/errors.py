"""The error for input that a user can correct, and helpers for its messages."""


class Invalid(ValueError):
    """Bad input. The message is written for the author of the pod, node or annotation at fault."""


def quoted(text: object, limit: int = 60) -> str:
    """Return someone else's text in quotes, short and printable enough to go in a message."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def no_break_hint(content: bytes) -> str:
    """Return a hint for the error about unparsable YAML if it has a no-break space after a colon, else "".

    Text pasted from a web page has such spaces, and they look like ordinary ones.
    """
    before, separator, _ = content.partition(":\u00a0".encode())
    return (
        f"; line {len((before + b':').splitlines())} has a no-break space after a colon" if separator else ""
    )
