"""While a password or token in FILE is being replaced, the one before it lies in FILE.previous."""

from pathlib import Path


def previous_value(file: str) -> str:
    """Empty if there is none."""
    try:
        return Path(f"{file}.previous").read_text(errors="replace").strip() if file else ""
    except OSError:
        return ""
