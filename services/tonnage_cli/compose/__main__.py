"""One command for each helper container."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tonnage.kube.client import KubeError
from tonnage.runtime.errors import SettingsError
from tonnage_cli.compose import cluster, containers, host, relay, volume
from tonnage_cli.errors import CommandError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Nodes = Annotated[int, typer.Option(min=0)]
HostUrl = Annotated[str, typer.Option(help="As the host reaches it.")]


@app.command()
def configure(api_url: HostUrl) -> None:
    """Write keys and configuration to the volume, and a kubeconfig to the host."""
    volume.populate(containers.STACK, Path("/host/settings"))
    volume.give_to_container_user(containers.STACK)
    host.write_kubeconfig(containers.STACK, Path("/host/output"), Path("/host/checkout"), api_url)


@app.command()
def seed(nodes: Nodes, nats_url: HostUrl) -> None:
    """Create the services' identities and the simulated nodes."""
    asyncio.run(cluster.seed(containers.STACK, nodes, nats_url))


@app.command()
def register(nodes: Nodes) -> None:
    """Register the view and the webhook, and have the nodes labelled."""
    asyncio.run(cluster.register(containers.STACK, nodes))
    typer.echo("The stack is ready.")


@app.command()
def kubelet() -> None:
    """Stand in for the kubelet of the simulated nodes."""
    os.execv(
        sys.executable, [sys.executable, *containers.configuration(containers.STACK).kubelet_arguments()]
    )


@app.command()
def trace_relay(viewer_url: str) -> None:
    """Pass traces on to the viewer, if it runs."""
    relay.serve(viewer_url)


if __name__ == "__main__":
    try:
        app()
    except (CommandError, KubeError, OSError, SettingsError) as error:
        sys.exit(f"error: {error}")
