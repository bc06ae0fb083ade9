"""The commands and their options. Each imports its work when it runs."""

from typing import Annotated

import typer

from tonnage_cli.options import Config, Context, Dir, Format, Kubeconfig, Output, Target, one_line_errors

app = typer.Typer()

Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")]
Nodes = Annotated[str, typer.Option("--node", metavar="PATTERN", help="Only these nodes, such as 'gpu-*'.")]

DRIFT, UNCHECKED, PROBLEMS = 1, 2, 3


@app.command()
def top(
    node: Nodes = "",
    model: Annotated[str, typer.Option(metavar="TEXT", help="Only cards whose model contains this.")] = "",
    namespace: Namespace = "",
    every_card: Annotated[bool, typer.Option("--all", help="List every card, however many.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it current until Ctrl-C.")] = False,
    interval: Annotated[float, typer.Option(min=0.1, max=3600, metavar="SECONDS", help="With --watch.")] = 2,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Show how full each card is."""
    from tonnage.views.usage import CardFilter
    from tonnage_cli.operate.top import Top

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        command = Top(target, CardFilter(node, model, namespace), output, every_card)
        command.watch(interval) if watch else command.once()


@app.command()
def explain(
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD")],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="With a bare POD.")
    ] = "",
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Say why a pod waits, and what would make it fit."""
    from tonnage_cli.operate.explain import explain_pod

    with one_line_errors():
        name = f"{namespace}/{pod}" if namespace else pod
        explain_pod(Target(directory, config, kubeconfig, context), name, output)


@app.command()
def quota(
    namespace: Namespace = "",
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what each namespace uses and holds, against its limits."""
    from tonnage_cli.operate.quota import show_quotas

    with one_line_errors():
        show_quotas(Target(directory, config, kubeconfig, context), namespace, output)


@app.command()
def events(
    pod: Annotated[str, typer.Option(metavar="[NAMESPACE/]POD", help="Only this pod.")] = "",
    namespace: Namespace = "",
    node: Nodes = "",
    kind: Annotated[str, typer.Option(metavar="EVENT", help="Such as claim, or claim.bound.")] = "",
    tail: Annotated[int, typer.Option(min=0, max=10_000, metavar="N", help="How many past events.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new ones until Ctrl-C.")] = False,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Print what has happened to claims, cards, quotas and labels."""
    from tonnage_cli.operate.events import EventFilter, show_events

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        show_events(target, EventFilter.of(pod, namespace, node, kind), tail, output, follow=follow)


@app.command()
def audit(
    confirm: Annotated[
        float, typer.Option(min=0, max=3600, metavar="SECONDS", help="How long a difference must last.")
    ] = 10,
    ledger: Annotated[bool, typer.Option(help="Look for Tonnage. Without it, only recount.")] = True,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Recount from Kubernetes, and compare with the ledger.

    Exits 1 on drift, 2 if it could not check, and 3 if it found only other problems.
    """
    from tonnage_cli.operate.audit import audit_cluster

    with one_line_errors(UNCHECKED):
        report = audit_cluster(Target(directory, config, kubeconfig, context), confirm, output, ledger=ledger)
    raise typer.Exit(DRIFT if report.drift else PROBLEMS if report.problems else 0)
