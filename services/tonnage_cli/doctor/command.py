"""`tonnage doctor` and its options. It imports its work when it runs, for a quick start."""

from typing import Annotated

import typer

from tonnage_cli.errors import CommandError
from tonnage_cli.options import Config, Context, Dir, Format, Kubeconfig, Output, Target, one_line_errors

app = typer.Typer()

_UNCHECKED = 2


@app.command()
def doctor(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="Where Tonnage is to be installed.")
    ] = "tonnage",
    pod_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where to try pods. Default: the context's namespace.")
    ] = None,
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Also run one slice, and check its limit from inside.")
    ] = False,
    image: Annotated[
        str,
        typer.Option(
            "--image",
            metavar="IMAGE",
            help="With --smoke: an image with python3 and glibc. Default: Tonnage's own.",
        ),
    ] = "",
    node: Annotated[str, typer.Option(metavar="NAME", help="With --smoke: the node to try.")] = "",
    timeout: Annotated[
        int, typer.Option(min=1, max=3600, metavar="SECONDS", help="With --smoke: how long the pod may take.")
    ] = 180,
    directory: Dir = None,
    kubeconfig: Kubeconfig = None,
    context: Context = "",
    config: Config = None,
    output: Output = Format.TEXT,
) -> None:
    """Check a cluster before or after the install, and name each fix.

    It changes nothing, unless --smoke is given. Exits 1 if a check fails, and otherwise 2 if one could not be
    made.

    \b
    Examples:
      # Check the cluster of the kubeconfig's context
      tonnage doctor
      # Also run a pod on one node, and test its memory limit
      tonnage doctor --smoke --node gpu-1 --pod-namespace ml
    """
    from tonnage_cli.doctor.examine import DoctorOptions, examine
    from tonnage_cli.doctor.smoke_pod import SmokeOptions

    with one_line_errors(_UNCHECKED):
        if (image or node) and not smoke:
            raise CommandError("--image and --node go with --smoke")
        options = DoctorOptions(
            namespace, pod_namespace, SmokeOptions(image.strip(), node, timeout) if smoke else None
        )
        report = examine(Target(directory, config, kubeconfig, context), options, output)
    raise typer.Exit(report.exit_status)
