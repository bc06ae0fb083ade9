"""The error for input that a user can correct."""


class Invalid(ValueError):
    """Its message is written for the author of the pod, node or annotation at fault."""


def quoted(text: object, limit: int = 60) -> str:
    """Someone else's text, made short and printable enough to sit in a message."""
    text = str(text)
    return repr(text if len(text) <= limit else text[:limit] + "...")


def no_break_hint(content: bytes) -> str:
    """For YAML that cannot be parsed. Text pasted from a web page has these, and they look like spaces."""
    before, found, _ = content.partition(":\u00a0".encode())
    return f"; line {len((before + b':').splitlines())} has a no-break space after a colon" if found else ""
