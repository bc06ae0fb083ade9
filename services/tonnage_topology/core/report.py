"""Counts what a pass does, for its report."""

from dataclasses import dataclass, field

from tonnage.api.topology import Report

_MAX_NAMED = 50


class PassFailed(Exception):
    """A pass could not be completed. `status` is the HTTP status to report."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Tally:
    """The outcome so far for each node or object of a pass."""

    patched: int = 0
    unchanged: int = 0
    skipped: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)

    def report(self, output: str | None = None, warnings: list[str] | None = None) -> Report:
        """Return the counts as a report, which names only the first few nodes of each kind."""
        return Report(
            status=502 if self.failures else 200,
            error=f"{len(self.failures)} writes failed, and will be tried again" if self.failures else "",
            output=output,
            patched=self.patched,
            unchanged=self.unchanged,
            skipped=len(self.skipped),
            missing=len(self.missing),
            failed=len(self.failures),
            skipped_nodes=sorted(self.skipped)[:_MAX_NAMED],
            missing_nodes=sorted(self.missing)[:_MAX_NAMED],
            failures={name: why[:300] for name, why in sorted(self.failures.items())[:_MAX_NAMED]},
            warnings=(warnings or [])[:_MAX_NAMED],
        )
