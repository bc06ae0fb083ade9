"""Replays a history under a progress bar, and prints the result."""

from functools import partial

from rich.progress import Progress

from tonnage.runtime.settings import Settings
from tonnage.views.text import counted
from tonnage_cli import terminal
from tonnage_cli.simulate.notes import show_notes
from tonnage_cli.simulate.plot import draw_history
from tonnage_simulate.history.report import LARGE_ABOVE, HistoryReport, Order, Waits, replay_history
from tonnage_simulate.history.selection import History

_HEADINGS = (
    "TENANT",
    ">GUARANTEE",
    ">JOBS",
    ">GPU-HOURS",
    ">MEAN WAIT",
    ">P99 WAIT",
    ">LARGE JOBS' WAIT",
    ">EVICTIONS",
)


def run(history: History, settings: Settings, order: Order, *, plot: bool, as_json: bool) -> None:
    """Replay the history, and print the waits. The text always has the chart, and `plot` adds it to JSON."""
    with Progress(console=terminal.err, transient=True, disable=not terminal.err.is_terminal) as progress:
        advance = partial(progress.advance, progress.add_task(order, total=len(history.jobs)))
        report = replay_history(history, settings, order, advance)
    console = terminal.err if as_json else terminal.report_console()
    if as_json:
        terminal.print_json(report)
    else:
        rows = [
            [each.tenant, "-" if each.guarantee is None else f"{each.guarantee:g}", *_figures(each)]
            for each in report.tenants
        ]
        console.print(_summary(report))
        console.print(terminal.table(_HEADINGS, [*rows, ["(all)", "", *_figures(report)]]))
        console.print(f"\nWaits are in seconds. A large job has over {LARGE_ABOVE} GPUs.")
        show_notes(report.notes)
    if plot or not as_json:
        console.print("", draw_history(report, min(console.width, 100)), sep="\n")


def _summary(report: HistoryReport) -> str:
    causes = {
        "of tenants that are not listed": report.left_out.unlisted_tenant,
        "larger than the cluster": report.left_out.larger_than_cluster,
        "with no GPU": report.left_out.no_gpu,
    }
    left_out = [f"{counted(count, 'job')} {cause}" for cause, count in causes.items() if count]
    lost = report.lost_gpu_hours / report.gpu_hours if report.gpu_hours else 0
    return (
        f"{counted(report.jobs, 'job')} in {report.order} order, on {counted(report.gpus, 'GPU')} "
        f"in {counted(report.nodes, 'node')}\n"
        + (f"Left out: {'; '.join(left_out)}\n" if left_out else "")
        + f"{counted(report.evictions, 'eviction')} lost {report.lost_gpu_hours:,.1f} GPU-hours, "
        f"which is {lost:.2%}\n"
    )


def _figures(waits: Waits) -> list[str]:
    has_ended = waits.jobs > waits.jobs_never_started
    return [
        f"{waits.jobs:,}",
        f"{waits.gpu_hours:,.0f}",
        f"{waits.mean_wait_seconds:,.0f}" if has_ended else "-",
        f"{waits.p99_wait_seconds:,.0f}" if has_ended else "-",
        f"{waits.large_mean_wait_seconds:,.0f}" if waits.large_jobs else "-",
        f"{waits.evictions:,}",
    ]
