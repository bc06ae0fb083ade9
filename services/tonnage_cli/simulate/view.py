"""Runs each policy under a progress bar, and prints the results."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from rich.progress import Progress

from tonnage.views.text import counted
from tonnage_cli import terminal
from tonnage_cli.simulate.gang_view import show_gangs
from tonnage_cli.simulate.notes import show_notes
from tonnage_cli.simulate.plot import draw_plot
from tonnage_simulate.replay import Outcome, progress_steps, replay
from tonnage_simulate.scenario import Scenario

_HEADINGS = "POLICY", ">ALLOCATED", ">GPUS", ">IDLE GPUS", ">PLACED", ">REFUSED"


class SimulationReport(Struct, frozen=True):
    """The whole result of `tonnage simulate`. Its attribute names are the fields of `-o json`."""

    nodes: int
    gpus: int
    pods: int
    load: float
    seed: int
    # Of the policy that allocated most.
    policy: str
    allocated_percent: float
    results: list[Outcome]
    notes: Sequence[str]


def run(scenario: Scenario, policies: Sequence[str], *, steer: bool, plot: bool, as_json: bool) -> None:
    """Replay the scenario under each policy, and print the comparison."""
    with Progress(console=terminal.err, transient=True, disable=not terminal.err.is_terminal) as progress:
        bars, outcomes = {}, []
        for policy in policies:
            bars[policy] = progress.add_task(policy, total=progress_steps(scenario))
        for policy, bar in bars.items():
            outcomes.append(replay(scenario, policy, steer=steer, advance=partial(progress.advance, bar)))
    best, gpus = max(outcomes, key=lambda outcome: outcome.allocated_percent), scenario.capacity
    load = round(sum(arrival.cards for arrival in scenario.arrivals) / gpus, 4)
    report = SimulationReport(
        len(scenario.nodes),
        gpus,
        scenario.pods,
        load,
        scenario.seed,
        best.policy,
        best.allocated_percent,
        outcomes,
        scenario.notes,
    )
    console = terminal.err if as_json else terminal.report_console()
    if as_json:
        terminal.print_json(report)
    else:
        console.print(
            f"{counted(report.pods, 'pod')}, asking for {load:.0%} of {counted(gpus, 'GPU')} "
            f"on {counted(report.nodes, 'node')}\n"
        )
        console.print(terminal.table(_HEADINGS, map(_row, outcomes)))
        show_gangs(console, outcomes, best)
        show_notes(scenario.notes)
    if plot:
        console.print("", draw_plot(outcomes, min(console.width, 100)), sep="\n")


def _row(outcome: Outcome) -> list[str]:
    counts = (f"{count:,}" for count in (outcome.idle_gpus, outcome.placed, outcome.refused))
    return [outcome.policy, f"{outcome.allocated_percent:.2f}%", f"{outcome.allocated_gpus:,.1f}", *counts]
