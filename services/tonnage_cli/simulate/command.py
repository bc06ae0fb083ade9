"""`tonnage simulate` and its options. It imports its work when it runs, for a quick start."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tonnage_cli.options import Config, Format, Output, one_line_errors

app = typer.Typer()


class Policy(StrEnum):
    """The node policies that can be compared."""

    BINPACK = "binpack"
    SPREAD = "spread"
    TIGHT = "tight"


class Order(StrEnum):
    """The orders in which a history's jobs can start."""

    FIFO = "fifo"
    FAIR = "fair"


# The parameters of each kind of simulation. The first two are required.
_FOR_PODS = "nodes", "pods", "policy", "load", "seed", "add_nodes", "like", "prefer", "steer"
_FOR_JOBS = "jobs", "cluster", "tenants", "queues", "since", "until", "order"


@app.command()
def simulate(
    context: typer.Context,
    nodes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A kubectl dump of nodes, or a CSV file.")
    ] = None,
    pods: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A kubectl dump of pods, or a CSV file.")
    ] = None,
    policy: Annotated[
        list[Policy] | None, typer.Option(help="A node policy to try; may be repeated. Default: all.")
    ] = None,
    load: Annotated[
        float | None,
        typer.Option(
            metavar="RATIO",
            help="Shuffle the pods, and repeat or drop some until they ask for this share of the GPUs.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="With --load: the random seed.")] = 42,
    add_nodes: Annotated[
        int, typer.Option(min=0, max=10_000, metavar="N", help="Add N nodes, for the same pods.")
    ] = 0,
    like: Annotated[
        str,
        typer.Option(
            metavar="NODE", help="The node that --add-nodes copies. Default: the commonest GPU node."
        ),
    ] = "",
    prefer: Annotated[
        str,
        typer.Option(metavar="LABEL", help="The preferred topology of gangs that state none, such as leaf."),
    ] = "",
    steer: Annotated[bool, typer.Option(help="Let `tight` place the pods that want no GPU too.")] = True,
    jobs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV file of past jobs, to replay over time.")
    ] = None,
    cluster: Annotated[
        str, typer.Option(metavar="NODESxGPUS", help="With --jobs: the cluster's size, such as 80x8.")
    ] = "",
    tenants: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --jobs: a CSV file of tenants' sizes. Default: all equal."),
    ] = None,
    queues: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --jobs: Queue manifests, in place of --tenants.")
    ] = None,
    since: Annotated[str, typer.Option("--from", metavar="DATE", help="With --jobs: the first day.")] = "",
    until: Annotated[
        str, typer.Option("--to", metavar="DATE", help="With --jobs: the first day that is left out.")
    ] = "",
    order: Annotated[Order, typer.Option(help="With --jobs: strictly by age, or by queues.")] = Order.FAIR,
    plot: Annotated[
        bool, typer.Option("--plot", help="Chart allocation against load, or with --jobs against time.")
    ] = False,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Compare node policies, or replay past jobs, with no cluster.

    \b
    Examples:
      # Replay what `kubectl get nodes,pods -A -o json` wrote
      tonnage simulate --nodes dump.json --pods dump.json
      # Ask for 130% of the GPUs, and chart the result
      tonnage simulate --nodes nodes.csv --pods pods.csv --load 1.3 --plot
      # See what ten more nodes would give
      tonnage simulate --nodes nodes.csv --pods pods.csv --add-nodes 10
      # See how long past jobs would have waited under queues
      tonnage simulate --jobs jobs.csv --tenants tenants.csv --cluster 80x8
    """
    from tonnage.runtime.settings import load_settings
    from tonnage_cli.simulate import history_view, view
    from tonnage_simulate.errors import InputError
    from tonnage_simulate.history.selection import read_history
    from tonnage_simulate.scenario import read_scenario

    _check_options(context)
    as_json = output is Format.JSON
    with one_line_errors(also=(InputError,)):
        settings = load_settings(config, os.environ)
        if jobs:
            history = read_history(jobs, cluster, sizes=tenants, queues=queues, since=since, until=until)
            history_view.run(history, settings, order.value, plot=plot, as_json=as_json)
        elif nodes and pods:
            scenario = read_scenario(
                settings, nodes, pods, load=load, seed=seed, added=add_nodes, like=like, prefer=prefer
            )
            policies = [chosen.value for chosen in dict.fromkeys(policy or Policy)]
            view.run(scenario, policies, steer=steer, plot=plot, as_json=as_json)


def _check_options(context: typer.Context) -> None:
    """Fail unless the options are those of one kind of simulation, with all that it requires."""
    flags = {each.name: each.opts[0] for each in context.command.params}
    sources = {name: context.get_parameter_source(name) for name in (*_FOR_PODS, *_FOR_JOBS)}
    given = {name for name, source in sources.items() if source and source.name == "COMMANDLINE"}
    for_pods, for_jobs = ([name for name in kind if name in given] for kind in (_FOR_PODS, _FOR_JOBS))
    if not given:
        context.fail("Give --nodes and --pods, or --jobs and --cluster.")
    if for_pods and for_jobs:
        context.fail(f"{flags[for_pods[0]]} cannot be used with {flags[for_jobs[0]]}.")
    if {"tenants", "queues"} <= given:
        context.fail("--tenants cannot be used with --queues.")
    if missing := [name for name in (_FOR_JOBS if for_jobs else _FOR_PODS)[:2] if name not in given]:
        context.fail(f"Missing option '{flags[missing[0]]}'.")
