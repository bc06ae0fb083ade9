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


@app.command()
def simulate(
    nodes: Annotated[Path, typer.Option(metavar="FILE", help="A kubectl dump of nodes, or a CSV file.")],
    pods: Annotated[Path, typer.Option(metavar="FILE", help="A kubectl dump of pods, or a CSV file.")],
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
    plot: Annotated[bool, typer.Option("--plot", help="Chart allocation against load.")] = False,
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Compare node policies on your own nodes and pods, with no cluster.

    \b
    Examples:
      # Replay what `kubectl get nodes,pods -A -o json` wrote
      tonnage simulate --nodes dump.json --pods dump.json
      # Ask for 130% of the GPUs, and chart the result
      tonnage simulate --nodes nodes.csv --pods pods.csv --load 1.3 --plot
      # See what ten more nodes would give
      tonnage simulate --nodes nodes.csv --pods pods.csv --add-nodes 10
    """
    from tonnage.runtime.settings import load_settings
    from tonnage_cli.simulate import view
    from tonnage_simulate.errors import InputError
    from tonnage_simulate.scenario import read_scenario

    with one_line_errors(also=(InputError,)):
        settings = load_settings(config, os.environ)
        scenario = read_scenario(
            settings, nodes, pods, load=load, seed=seed, added=add_nodes, like=like, prefer=prefer
        )
        policies = [chosen.value for chosen in dict.fromkeys(policy or Policy)]
        view.run(scenario, policies, steer=steer, plot=plot, as_json=output is Format.JSON)
