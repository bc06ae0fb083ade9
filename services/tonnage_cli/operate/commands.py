"""The operator's commands and their options. Each imports its work when it runs, for a quick start."""

from typing import Annotated

import typer

from tonnage_cli.options import (
    EVENT_KINDS,
    Config,
    Context,
    Dir,
    Format,
    Kubeconfig,
    Output,
    Target,
    one_line_errors,
)

app = typer.Typer()

Namespace = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace. Default: all.")
]
Nodes = Annotated[str, typer.Option("--node", metavar="PATTERN", help="Only these nodes, such as 'gpu-*'.")]

# The exit statuses of `audit`.
_DRIFT, _UNCHECKED, _PROBLEMS = 1, 2, 3


@app.command()
def top(
    node: Nodes = "",
    model: Annotated[str, typer.Option(metavar="TEXT", help="Only cards whose model contains this.")] = "",
    namespace: Namespace = "",
    every_card: Annotated[bool, typer.Option("--all", help="List every card, however many.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it current until Ctrl-C.")] = False,
    interval: Annotated[
        float,
        typer.Option(min=0.1, max=3600, metavar="SECONDS", help="With --watch: the time between updates."),
    ] = 2,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Show how full each card is.

    \b
    Examples:
      # The whole cluster
      tonnage top
      # Keep watching the A100s of some nodes
      tonnage top --watch --model A100 --node 'gpu-*'
      # The cards that one namespace uses, as JSON
      tonnage top -n ml -o json
    """
    from tonnage.views.cards import CardFilter
    from tonnage_cli.operate.top import Top

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        command = Top(target, CardFilter(node, model, namespace), output, every_card)
        if watch:
            command.watch(interval)
        else:
            command.once()


@app.command()
def explain(
    name: Annotated[
        str,
        typer.Argument(
            metavar="[NAMESPACE/][KIND/]NAME", help="A pod; or a job, deployment, statefulset or gang."
        ),
    ],
    namespace: Annotated[
        str,
        typer.Option(
            "--namespace", "-n", metavar="NAME", help="Its namespace. Default: the context's namespace."
        ),
    ] = "",
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Say why a pod or a workload waits, and what would make it fit.

    \b
    Examples:
      # A pod in the namespace of the kubeconfig's context
      tonnage explain train-0
      # A pod in another namespace
      tonnage explain ml/train-0
      # A Job, by its first waiting pod
      tonnage explain job/train -n ml
    """
    from tonnage_cli.operate.explain import explain_work

    with one_line_errors():
        explain_work(Target(directory, config, kubeconfig, context), name, namespace, output)


@app.command()
def queue(
    namespace: Namespace = "",
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """List the waiting pods and gangs in their order, with each one's obstacle.

    \b
    Examples:
      # The whole cluster
      tonnage queue
      # One namespace, as JSON
      tonnage queue -n ml -o json
    """
    from tonnage_cli.operate.queue import show_queue

    with one_line_errors():
        show_queue(Target(directory, config, kubeconfig, context), namespace, output)


@app.command()
def defrag(
    apply: Annotated[bool, typer.Option("--apply", help="Carry out the plan, which evicts pods.")] = False,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Show which running pods could be moved so that waiting work fits.

    \b
    Examples:
      # Show the plan, and change nothing
      tonnage defrag
      # Carry it out once
      tonnage defrag --apply
    """
    from tonnage_cli.operate.defrag import defragment

    with one_line_errors():
        all_begun = defragment(Target(directory, config, kubeconfig, context), output, apply=apply)
    raise typer.Exit(0 if all_begun else 1)


@app.command()
def quota(
    namespace: Namespace = "",
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what each namespace uses and holds, against its limits.

    \b
    Examples:
      # Every namespace
      tonnage quota
      # One namespace
      tonnage quota -n ml
    """
    from tonnage_cli.operate.quota import show_quotas

    with one_line_errors():
        show_quotas(Target(directory, config, kubeconfig, context), namespace, output)


@app.command()
def events(
    pod: Annotated[str, typer.Option(metavar="[NAMESPACE/]POD", help="Only pods of this name.")] = "",
    namespace: Namespace = "",
    node: Nodes = "",
    kind: Annotated[
        str,
        typer.Option(
            metavar="EVENT",
            help="Only this kind, such as claim, or claim.bound.",
            autocompletion=lambda: list(EVENT_KINDS),
        ),
    ] = "",
    tail: Annotated[int, typer.Option(min=0, max=10_000, metavar="N", help="How many past events.")] = 50,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Print new ones until Ctrl-C.")] = False,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Print what has happened to claims, cards, quotas and labels.

    \b
    Examples:
      # The history of one pod
      tonnage events --pod ml/train-0
      # Cards that fail or recover, from now on
      tonnage events --kind card --tail 0 --follow
    """
    from tonnage_cli.operate.events import Events, filter_of

    target = Target(directory, config, kubeconfig, context)
    with one_line_errors():
        Events(filter_of(pod, namespace, node, kind), tail, output, follow).run(target)


@app.command()
def audit(
    confirm: Annotated[
        float, typer.Option(min=0, max=3600, metavar="SECONDS", help="How long a difference must last.")
    ] = 10,
    ledger: Annotated[bool, typer.Option(help="Compare with Tonnage's ledger, or only recount.")] = True,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Recount from Kubernetes, and compare with the ledger.

    Exits 1 on drift, 2 if it could not check, and 3 if it found only other problems.

    \b
    Examples:
      # Check that the ledger is right
      tonnage audit
      # Look for overbooked cards in a cluster that runs HAMi
      tonnage audit --no-ledger
    """
    from tonnage_cli.operate.audit import audit_cluster

    with one_line_errors(_UNCHECKED):
        report = audit_cluster(Target(directory, config, kubeconfig, context), confirm, output, ledger=ledger)
    raise typer.Exit(_DRIFT if report.drift else _PROBLEMS if report.problems else 0)
