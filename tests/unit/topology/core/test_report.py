import pytest

from tonnage.api.topology import Report
from tonnage_topology.core.removal_limit import NO_LIMIT, RemovalLimit
from tonnage_topology.core.report import PassFailed, Tally


@pytest.mark.parametrize(
    ("report", "text"),
    [
        (Tally(2, 3).report(), "OK\npatched=2 unchanged=3 skipped=0 missing=0 failed=0\n"),
        (Report(headline="a=1"), "OK a=1\npatched=0 unchanged=0 skipped=0 missing=0 failed=0\n"),
        (Tally(2).report("BlockSizes=1\n", ["ignored"]), "BlockSizes=1\n"),
        (Tally().report(""), ""),
        (Report(status=400, error="bad"), "bad\n"),
    ],
)
def test_text(report, text):
    assert report.text() == text


def test_a_failed_write_fails_the_pass_and_the_rest_is_still_counted():
    report = Tally(1, 2, ["s"], ["n", "m"], {"f": "denied"}).report(None, ["typo"])
    assert (report.status, report.skipped_nodes) == (502, ["s"])
    assert report.text().splitlines() == [
        "1 writes failed, and will be tried again",
        "patched=1 unchanged=2 skipped=1 missing=2 failed=1",
        "missing: m",
        "missing: n",
        "failed: f: denied",
        "warning: typo",
    ]


def test_counts_are_whole_and_lists_are_cut():
    names = [f"n{n:02}" for n in range(60)]
    report = Tally(0, 0, names[::-1], names, dict.fromkeys(names, "x" * 999)).report(None, names)
    assert (report.skipped, report.missing, report.failed) == (60, 60, 60)
    assert [report.skipped_nodes, report.missing_nodes, report.warnings] == [names[:50]] * 3
    assert report.failures == dict.fromkeys(names[:50], "x" * 300)


@pytest.mark.parametrize(
    ("limit", "of", "most"),
    [(RemovalLimit(0.25, 2), 100, 25), (RemovalLimit(0.25, 2), 4, 2), (NO_LIMIT, 9, 9)],
)
def test_removals_stop_past_both_the_share_and_the_floor(limit, of, most):
    limit.check(most, of)
    with pytest.raises(PassFailed, match=f"^{most + 1} of {of} nodes would lose.*allowRemovals$") as caught:
        limit.check(most + 1, of)
    assert caught.value.status == 409
