"""`tonnage console`: serves the web console on loopback until it is interrupted."""

import asyncio
import os
import signal
import sys
from typing import Annotated

import typer

from tonnage_cli.options import Context, Dir, Kubeconfig, Target, one_line_errors, printable

app = typer.Typer()


@app.command()
def console(
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Start in this namespace. Default: all, or the context's if you may not see all.",
        ),
    ] = "",
    port: Annotated[
        int,
        typer.Option(
            "--port",
            min=0,
            max=65535,
            metavar="PORT",
            help="On 127.0.0.1. Default: a free one.",
            show_default=False,
        ),
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open it in a browser, if there is a desktop.")] = True,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
) -> None:
    """Show the cards, queues, waiting work and usage in a web page, until Ctrl-C.

    \b
    Examples:
      # The cluster of the current context
      tonnage console
      # One namespace, on a port that an SSH tunnel forwards
      tonnage console -n ml --port 8470 --no-browser
    """
    from tonnage_cli.remote import run_quietly

    with one_line_errors():
        target = Target(directory, None, kubeconfig, context)
        run_quietly(_serve(target, namespace, port, browser=browser and _has_desktop()))


async def _serve(target: Target, namespace: str, port: int, *, browser: bool) -> None:
    import threading
    import webbrowser

    from tonnage_cli.remote import find_route
    from tonnage_console.local import local_console

    route, stopped = find_route(target, os.environ), asyncio.Event()
    async with local_console(route.kubeconfigs, route.context, namespace, port) as running:
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
        typer.echo(running.address)
        server = printable(running.server)
        typer.echo(f"Whoever has this address can see what you see of {server}. Ctrl-C stops it.", err=True)
        if browser:
            # Some browsers return only when they are closed, which must not keep this command alive.
            threading.Thread(target=webbrowser.open, args=[running.one_time_address], daemon=True).start()
        await stopped.wait()


def _has_desktop() -> bool:
    """Return whether a person ran the command, and a browser would open somewhere other than the terminal."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return sys.stdout.isatty() and (has_display or sys.platform == "darwin")
