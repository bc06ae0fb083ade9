"""Prints what a simulation has to remark on its input."""

from collections.abc import Sequence

from tonnage_cli import terminal

_NOTES_SHOWN = 20


def show_notes(notes: Sequence[str]) -> None:
    """Print the first notes on standard error."""
    for note in notes[:_NOTES_SHOWN]:
        terminal.err.print(terminal.plain(f"Note: {note}", "yellow"))
    if notes[_NOTES_SHOWN:]:
        terminal.err.print(f"-o json has all {len(notes):,} notes")
