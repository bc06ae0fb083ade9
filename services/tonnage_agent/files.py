"""Writes files that another process may read at any moment."""

from pathlib import Path
from uuid import uuid4


def write_by_rename(path: Path, text: str) -> None:
    """A reader finds the old text or the new. The draft's name is unique, as two agents may overlap."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4()}.draft")
    try:
        draft.write_text(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
