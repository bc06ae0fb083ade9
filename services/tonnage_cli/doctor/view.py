"""The report as text: a line for each finding, and under each problem its nodes and its fix."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace
from rich.text import Text

from tonnage.views.text import counted
from tonnage_cli.doctor.findings import DoctorReport, Finding, Status, first_names
from tonnage_cli.options import printable
from tonnage_cli.terminal import plain

_STYLES = {
    Status.OK: "green",
    Status.WARNING: "bold yellow",
    Status.FAILED: "bold red",
    Status.UNCHECKED: "bold magenta",
    Status.SKIPPED: "dim",
}
_STATES = {True: "is installed", False: "is not installed", None: "may or may not be installed"}
_STATUS_WIDTH, _CHECK_WIDTH = 11, 16
_INDENT = " " * (_STATUS_WIDTH + _CHECK_WIDTH)
_NARROWEST_MESSAGE = 30


def draw(report: DoctorReport, width: int) -> Iterator[Text]:
    """Yield the report's lines, ready to print. A fix is never wrapped, so that its command can be pasted."""
    yield plain(f"Tonnage {_STATES[report.installed]} at {report.server}.")
    yield Text()
    first_with: dict[str, str] = {}
    for finding in report.findings:
        # One missing permission can stop most checks, and is spelt out only once.
        first = first_with.setdefault(finding.message, finding.check)
        if finding.status is Status.UNCHECKED and first != finding.check:
            finding = replace(finding, message=f"Could not check, for the same reason as {first}.", fix="")
        yield from _lines(finding, max(width - len(_INDENT), _NARROWEST_MESSAGE))
    yield Text()
    yield _summary(report)


def _lines(finding: Finding, width: int) -> Iterator[Text]:
    def wrapped(text: str) -> list[str]:
        return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)

    first, *rest = wrapped(finding.message)
    status = (finding.status.ljust(_STATUS_WIDTH), _STYLES[finding.status])
    yield Text.assemble(status, finding.check.ljust(_CHECK_WIDTH), first)
    if finding.nodes:
        rest += wrapped(f"Nodes: {first_names(finding.nodes)}")
    yield from (Text(_INDENT + line) for line in rest)
    if finding.fix:
        yield Text.assemble(_INDENT, ("Fix: ", "bold"), printable(finding.fix))


def _summary(report: DoctorReport) -> Text:
    counts = Counter(finding.status for finding in report.findings)
    parts = [
        counted(counts[Status.FAILED], "failure") if counts[Status.FAILED] else "No failures",
        counted(counts[Status.WARNING], "warning") if counts[Status.WARNING] else "no warnings",
    ]
    if unchecked := counts[Status.UNCHECKED]:
        parts.append(f"{counted(unchecked, 'check')} could not be made")
    return plain(f"{', '.join(parts)}.", "bold")
