"""How long the jobs of Microsoft's Philly trace wait, strictly by age and under queues."""

import argparse
import gc
import sys
import time
from pathlib import Path

from tests.support.data import PHILLY
from tonnage.runtime.settings import Settings
from tonnage_simulate.history.report import replay_history
from tonnage_simulate.history.selection import read_history

CLUSTER, SINCE, UNTIL = "80x8", "2017-10-01", "2017-12-01"
# Of an independent replay of that case, which the trace's README describes.
FIFO_WAITS = 19_188, 28_610


def misses(report, seconds):
    mean, large = report.mean_wait_seconds, report.large_mean_wait_seconds
    if report.order == "fifo":
        return any(
            abs(ours / theirs - 1) > 0.01 for ours, theirs in zip((mean, large), FIFO_WAITS, strict=True)
        )
    return mean > 2900 or large > 15_000 or report.lost_gpu_hours >= 0.02 * report.gpu_hours or seconds >= 180


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=PHILLY, metavar="DIR")
    parser.add_argument("--cluster", default=CLUSTER)
    parser.add_argument("--from", dest="since", default=SINCE, metavar="DATE")
    parser.add_argument("--to", dest="until", default=UNTIL, metavar="DATE")
    parser.add_argument("--orders", nargs="+", choices=("fifo", "fair"), default=["fifo", "fair"])
    options, missed = parser.parse_args(arguments), False
    if not options.trace.is_dir():
        print(f"History is skipped: the Philly trace is not in {options.trace}.")
        return False
    gc.set_threshold(50_000)  # as the command line has it
    for order in options.orders:
        started = time.process_time()
        history = read_history(
            options.trace / "philly.csv",
            options.cluster,
            sizes=options.trace / "tenants.csv",
            queues=None,
            since=options.since,
            until=options.until,
        )
        report, seconds = replay_history(history, Settings(), order), time.process_time() - started
        has_targets = (options.cluster, options.since, options.until) == (CLUSTER, SINCE, UNTIL)
        missed |= (short := has_targets and misses(report, seconds))
        print(
            f"{order}: {report.jobs:,} jobs wait {report.mean_wait_seconds:,.0f} s, "
            f"p99 {report.p99_wait_seconds:,.0f} s, large {report.large_mean_wait_seconds:,.0f} s; "
            f"{report.evictions:,} evictions lose {report.lost_gpu_hours / report.gpu_hours:.3%}; "
            f"{seconds:.0f} s of CPU{'  MISSED' * short}",
            flush=True,
        )
    return missed


if __name__ == "__main__":
    sys.exit(main())
