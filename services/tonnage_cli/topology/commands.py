"""The `tonnage topology` commands and their options."""

from pathlib import Path
from typing import Annotated

import typer

from tonnage_cli.options import Config, Context, Dir, Format, Kubeconfig, Output, Target, one_line_errors

app = typer.Typer(no_args_is_help=True)

Payload = Annotated[
    Path | None,
    typer.Option("--payload", metavar="FILE", help="A request in JSON. Default: the last one applied."),
]
Model = Annotated[str, typer.Option("--model", metavar="NAME", help="A file in the service's models folder.")]


@app.callback()
def topology() -> None:
    """See and apply the network topology.

    \b
    Examples:
      # See how the nodes are connected
      tonnage topology show
      # See which labels would change
      tonnage topology plan
    """


@app.command()
def show(
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    payload: Payload = None,
    model: Model = "",
    output: Output = Format.TEXT,
) -> None:
    """Print the fabric as a tree.

    \b
    Examples:
      # The cluster's fabric
      tonnage topology show
      # The fabric that another request would find
      tonnage topology show --payload request.json
    """
    from tonnage_cli.topology.client import Client

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        Client(target, payload, model, as_json=output is Format.JSON).show()


@app.command()
def plan(
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    payload: Payload = None,
    model: Model = "",
    output: Output = Format.TEXT,
) -> None:
    """Print the label changes that a pass would make, and write nothing.

    \b
    Examples:
      # Try a request before applying it
      tonnage topology plan --payload request.json
    """
    from tonnage_cli.topology.client import Client

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        Client(target, payload, model, as_json=output is Format.JSON).plan()


@app.command()
def apply(
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    payload: Payload = None,
    model: Model = "",
    output: Output = Format.TEXT,
    allow_removals: Annotated[
        bool, typer.Option("--allow-removals", help="Go ahead although many nodes lose labels.")
    ] = False,
) -> None:
    """Run a pass now, and wait for it.

    \b
    Examples:
      # Repeat the last request
      tonnage topology apply
      # Apply a new request, although many nodes lose labels
      tonnage topology apply --payload request.json --allow-removals
    """
    from tonnage_cli.topology.client import Client

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        Client(target, payload, model, as_json=output is Format.JSON).apply(allow_removals)
