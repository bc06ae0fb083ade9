"""How `tonnage audit` confirms a difference."""

import pytest
from msgspec.structs import replace

from tonnage.views.audit import AuditReport, Drift, Problem
from tonnage_cli.operate.audit import confirmed

CLEAN = AuditReport(True, "", 1, 1, 1, 0, [], [])
LATE, STUCK = Drift("pod", "late", "nothing", "1"), Drift("pod", "stuck", "nothing", "1")
FULL = Problem("overbooked", "a", "")


async def confirm(seconds, *looks):
    """The last look is repeated."""
    reports = [replace(CLEAN, **look) for look in looks]

    async def look():
        return reports.pop(0) if len(reports) > 1 else reports[0]

    return await confirmed(look, seconds)


async def test_only_what_lasts_is_reported():
    report = await confirm(0, {"drift": [LATE, STUCK], "problems": [FULL]}, {"drift": [STUCK]})

    assert (report.drift, report.problems) == ([STUCK], [])


@pytest.mark.timeout(30)
async def test_a_slow_ledger_is_waited_for_and_what_came_later_is_not_blamed():
    looks = {"drift": [LATE], "problems": [FULL]}, {"drift": [LATE], "problems": [FULL]}

    report = await confirm(3600, *looks, {"drift": [STUCK], "problems": [FULL]})

    assert (report.drift, report.problems) == ([], [FULL])
