"""The command line. Each command imports what it needs, so that a service starts without the rest."""

import contextlib
import importlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from tonnage_cli.console import app as console
from tonnage_cli.doctor.command import app as doctor
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.commands import app as operate
from tonnage_cli.options import DEFAULT_DIR, Config, one_line_errors
from tonnage_cli.services import RUNNABLE
from tonnage_cli.simulate.command import app as simulate
from tonnage_cli.topology.commands import app as topology
from tonnage_cli.usage.command import app as usage

app = typer.Typer(
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.add_typer(doctor)
app.add_typer(operate)
app.add_typer(usage)
app.add_typer(console)
app.add_typer(simulate)
app.add_typer(topology, name="topology")

Dir = Annotated[Path, typer.Option("--dir", metavar="DIR", help="The stack's folder.")]


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"tonnage {version('tonnage')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Share GPUs between Kubernetes pods.

    \b
    Examples:
      # See it work, with no cluster and no GPU
      tonnage demo
      # Check a cluster before installing
      tonnage doctor
      # Ask why a pod waits
      tonnage explain train-0
    """


@app.command()
def run(
    service: Annotated[
        str,
        typer.Argument(
            metavar="SERVICE", help=f"One of {', '.join(RUNNABLE)}.", autocompletion=lambda: list(RUNNABLE)
        ),
    ],
    config: Config = None,
) -> None:
    """Run one service in this process.

    \b
    Examples:
      # Run the scheduler with a settings file
      tonnage run scheduler --config settings.yaml
    """
    from tonnage.runtime.process import run_service
    from tonnage.runtime.settings import load_settings

    with one_line_errors():
        if service not in RUNNABLE:
            raise CommandError(f"no service is called {service!r}; choose from {', '.join(RUNNABLE)}")
        settings = load_settings(config, os.environ)
    raise typer.Exit(run_service(service, settings, importlib.import_module(RUNNABLE[service].module).serve))


@app.command()
def up(
    directory: Dir = DEFAULT_DIR,
    nodes: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="How many simulated GPU nodes. Default: 2.")
    ] = None,
    fleet: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="A YAML list of card models, counts and leaves, in place of --nodes."
        ),
    ] = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Fill it with a mixed fleet, teams, gangs and waiting work.")
    ] = False,
    config: Config = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once pods can be scheduled.")] = False,
) -> None:
    """Start a local Kubernetes control plane, NATS and Tonnage.

    \b
    Examples:
      # Run until Ctrl-C
      tonnage up
      # Run in the background, with four simulated GPU nodes
      tonnage up --nodes 4 --detach
      # Run a mixed fleet
      tonnage up --fleet docs/examples/fleet.yaml
      # Run a busy cluster, to look at with the console
      tonnage up --sample
    """
    from tonnage_cli.stack import control

    with one_line_errors(), _interruptible():
        control.up(directory, nodes=nodes, fleet=fleet, config=config, sample=sample, detach=detach)


@app.command()
def down(directory: Dir = DEFAULT_DIR) -> None:
    """Stop a local stack.

    \b
    Examples:
      # Stop the stack in .tonnage
      tonnage down
      # Stop the stack in another folder
      tonnage down --dir trial
    """
    from tonnage_cli.stack import control

    with one_line_errors():
        typer.echo(
            "Stopped the stack." if control.down(directory) else f"No stack is running in {directory}."
        )


@app.command()
def demo() -> None:
    """Show shared GPUs, a quota, gangs, preemption and queues on a throwaway stack.

    \b
    Examples:
      # It needs no cluster and no GPU
      tonnage demo
    """
    from tonnage_cli.demo.steps import run_demo

    with one_line_errors(), _interruptible():
        run_demo()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Makes `kill` and a closed terminal clean up as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # `nohup` ignores SIGHUP on purpose.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
