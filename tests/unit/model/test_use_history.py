import pytest

from tonnage.model.use import SliceUse
from tonnage.model.use_history import UseHistory, idle_mark


def test_a_report_has_the_mean_since_the_last_one_and_the_peaks_since_the_start():
    history = UseHistory(0)
    for now, memory, cores in [(5, 900, 80), (10, 100, None), (15, 200, 20)]:
        history.add(now, memory, cores, quiet=False)
    assert history.take_report("p", "c", "g", 15, 60) == SliceUse("p", "c", "g", 200, 50, 900, 80, 15)

    history.add(20, 300, None, quiet=False)
    assert history.take_report("p", "c", "g", 20, 60) == SliceUse("p", "c", "g", 300, None, 900, 80, 20)


def test_a_report_that_comes_before_the_next_sample_repeats_the_mean():
    history = UseHistory(0)
    history.add(5, 100, 40, quiet=False)

    assert [history.take_report("p", "c", "g", now, 60).cores for now in (6, 7)] == [40, 40]


def test_hidden_work_leaves_the_peak_unknown_until_some_is_seen():
    history, seen = UseHistory(0), []
    for cores in (0, None, 0, 30):
        history.add(0, 1, cores, quiet=False, hidden=cores is None)
        use = history.take_report("p", "c", "g", 0, 60)
        seen.append((use.cores, use.peak_cores))

    assert seen == [(0, 0), (None, None), (0, None), (30, 30)]


def test_one_sample_that_is_not_quiet_starts_the_count_again():
    history, seen = UseHistory(0), []
    for now, quiet in [(0, True), (59, True), (60, True), (65, False), (70, True), (129, True), (131, True)]:
        history.add(now, 1, 0, quiet=quiet)
        seen.append(history.idle_seconds(now, 60))

    assert seen == [0, 0, 60, 0, 0, 0, 61]


@pytest.mark.parametrize(
    ("idle", "current", "wanted"),
    [
        ([], "1", None),
        ([2000, 0], "8000", None),
        ([2000, 3000], None, "8000"),
        ([2000], "8003", "8003"),
        ([2000], "5000", "8000"),
        ([2000], "soon", "8000"),
    ],
)
def test_a_pod_is_marked_from_when_its_last_slice_stopped(idle, current, wanted):
    assert idle_mark(idle, 10_000.5, current) == wanted
