"""Writes files that another process may read at any moment."""

from pathlib import Path
from uuid import uuid4


def write_by_rename(path: Path, text: str) -> None:
    """Write a file atomically, so that a reader finds either the old text or the new.

    The temporary file's name is unique, because two agents may run at once.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4()}.draft")
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
