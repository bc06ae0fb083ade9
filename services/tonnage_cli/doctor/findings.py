"""What a check concludes, and what the conclusions add up to."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

_NAMES_SHOWN = 5


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"  # Pods run, but less safely or on fewer nodes than they could.
    FAILED = "failed"  # Pods fail, wait, or escape their limits.
    UNCHECKED = "unchecked"  # The cluster did not give a fact that the check needs.
    SKIPPED = "skipped"  # There is nothing for the check to look at.


class Finding(Struct, frozen=True):
    status: Status
    message: str
    fix: str = ""
    nodes: tuple[str, ...] = ()
    check: str = ""  # Filled in by whoever runs the check.


class Report(Struct, frozen=True):
    server: str
    installed: bool | None  # None if that could not be read.
    findings: list[Finding]

    @property
    def exit_status(self) -> int:
        found = {finding.status for finding in self.findings}
        return 1 if Status.FAILED in found else 2 if Status.UNCHECKED in found else 0


def ok(message: str) -> Finding:
    return Finding(Status.OK, message)


def skipped(message: str) -> Finding:
    return Finding(Status.SKIPPED, message)


def warning(message: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding(Status.WARNING, message, fix, tuple(sorted(nodes)))


def failed(message: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding(Status.FAILED, message, fix, tuple(sorted(nodes)))


def unchecked(reason: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    return Finding(Status.UNCHECKED, f"Could not check: {sentence(reason)}", fix, tuple(sorted(nodes)))


def sentence(text: str, limit: int = 400) -> str:
    """Another program's message on one line, short enough to read, and with a full stop."""
    text = " ".join(text.split()).rstrip(".")
    return f"{text}." if len(text) <= limit else f"{text[:limit]}..."


def some(names: Sequence[str]) -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
