"""The messages between the supervisor and the command that started it."""

import msgspec

DETACH = b"d"
"""Sent to the supervisor's standard input: go on after the command has left."""


class Progress(msgspec.Struct, tag=True):
    """A line for the user about the step that is under way."""

    text: str


class Ready(msgspec.Struct, tag=True):
    """The report that pods can now be scheduled."""


class Failed(msgspec.Struct, tag=True):
    """The report that the stack could not start, and why."""

    reason: str


Report = Progress | Ready | Failed
"""One line of the supervisor's standard output."""
