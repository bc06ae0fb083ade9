"""Reads the password or token that is being replaced. During a rotation of FILE, it is in FILE.previous."""

from pathlib import Path


def previous_value(file: str) -> str:
    """Return the secret that `file` held before its rotation, or an empty string if there is none."""
    try:
        return Path(f"{file}.previous").read_text(errors="replace").strip() if file else ""
    except OSError:
        return ""
