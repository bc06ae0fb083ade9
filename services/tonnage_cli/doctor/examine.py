"""One run of the command: gather, judge, perhaps run a pod, and print."""

import asyncio
import re
from dataclasses import dataclass

import typer

from tonnage_cli.doctor.checks import judge
from tonnage_cli.doctor.findings import DoctorReport
from tonnage_cli.doctor.gather import gather
from tonnage_cli.doctor.smoke import run_smoke
from tonnage_cli.doctor.smoke_pod import SmokeOptions
from tonnage_cli.doctor.view import draw
from tonnage_cli.errors import CommandError
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json, report_console

# Longer than the API server waits for the webhooks, so that its own error arrives and can be explained.
_REQUEST_SECONDS = 40
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class DoctorOptions:
    """Where the doctor looks, and whether it runs a pod."""

    namespace: str
    pod_namespace: str | None  # None for the namespace of the kubeconfig's context
    smoke: SmokeOptions | None


def examine(target: Target, options: DoctorOptions, output: Format) -> DoctorReport:
    """Check the cluster, print the report and return it."""
    for name in (options.namespace, options.pod_namespace):
        if name is not None and not _NAMESPACE.fullmatch(name):
            raise CommandError(f"{name!r} cannot name a namespace: use lower-case letters, digits and dashes")

    async def work(remote: Remote) -> DoctorReport:
        kube = await remote.kube(_REQUEST_SECONDS)
        pod_namespace = options.pod_namespace or await remote.default_namespace()
        facts = await gather(kube, options.namespace, pod_namespace)
        findings = judge(facts)
        if options.smoke:
            findings += await run_smoke(kube, facts, options.smoke)
        return DoctorReport(remote.server, facts.installed if facts.installation.known else None, findings)

    try:
        report = run_with_remote(target, work)
    except (KeyboardInterrupt, asyncio.CancelledError):
        raise typer.Exit(130) from None
    if output is Format.JSON:
        print_json(report)
    else:
        console = report_console()
        for line in draw(report, console.width):
            console.print(line, soft_wrap=True)
    return report
