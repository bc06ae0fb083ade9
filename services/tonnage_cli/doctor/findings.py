"""What a check concludes, and what the conclusions add up to."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from msgspec import Struct

_NAMES_SHOWN = 5


class Status(StrEnum):
    """How a check turned out."""

    OK = "ok"
    WARNING = "warning"  # Pods run, but less safely or on fewer nodes than they could.
    FAILED = "failed"  # Pods fail, wait, or escape their limits.
    UNCHECKED = "unchecked"  # The cluster did not give a fact that the check needs.
    SKIPPED = "skipped"  # There is nothing for the check to look at.


class Finding(Struct, frozen=True):
    """One conclusion of a check, with the fix if something is wrong."""

    status: Status
    message: str
    fix: str = ""
    nodes: tuple[str, ...] = ()
    check: str = ""  # Filled in by whoever runs the check.


class DoctorReport(Struct, frozen=True):
    """The whole result of `tonnage doctor`. Its attribute names are the fields of `-o json`."""

    server: str
    installed: bool | None  # None if that could not be read.
    findings: list[Finding]

    @property
    def exit_status(self) -> int:
        """The command's exit status: 1 if a check failed, 2 if one could not be made, and otherwise 0."""
        statuses = {finding.status for finding in self.findings}
        return 1 if Status.FAILED in statuses else 2 if Status.UNCHECKED in statuses else 0


def ok(message: str) -> Finding:
    """Return a finding that all is well."""
    return Finding(Status.OK, message)


def skipped(message: str) -> Finding:
    """Return a finding that the check has nothing to look at."""
    return Finding(Status.SKIPPED, message)


def warning(message: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    """Return a finding that pods run, but less safely or on fewer nodes than they could."""
    return Finding(Status.WARNING, message, fix, tuple(sorted(nodes)))


def failed(message: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    """Return a finding that pods fail, wait, or escape their limits."""
    return Finding(Status.FAILED, message, fix, tuple(sorted(nodes)))


def unchecked(reason: str, fix: str, nodes: Iterable[str] = ()) -> Finding:
    """Return a finding that the check could not be made, and why."""
    return Finding(Status.UNCHECKED, f"Could not check: {sentence(reason)}", fix, tuple(sorted(nodes)))


def sentence(text: str, limit: int = 400) -> str:
    """Return another program's message on one line, short enough to read, and with a full stop."""
    text = " ".join(text.split()).rstrip(".")
    return f"{text}." if len(text) <= limit else f"{text[:limit]}..."


def first_names(names: Sequence[str]) -> str:
    """Return the first few names, and how many more there are."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
