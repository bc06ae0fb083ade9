"""`tonnage audit`: reads Kubernetes and the ledger until a difference is confirmed, and prints the result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from msgspec.structs import astuple, replace
from nats.aio.client import Client
from rich.console import Group, RenderableType
from rich.padding import Padding

from tonnage.inquiry.ledger_query import read_ledger
from tonnage.kube.client import Kube
from tonnage.kube.listing import list_all
from tonnage.model.claims import State
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.vendors.registry import Vendors
from tonnage.views.audit import AuditReport, find_drift, recount
from tonnage.views.text import counted
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import plain, print_json, report_console

_LIVE_PODS = {"fieldSelector": "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"}
_FIRST_PAUSE = 0.25
_SHOWN = 100


def audit_cluster(target: Target, confirm_seconds: float, output: Format, *, ledger: bool) -> AuditReport:
    """Audit the cluster, print the report and return it. Without `ledger`, only recount."""

    async def work(remote: Remote) -> AuditReport:
        kube = await remote.kube()
        bus = await remote.bus() if ledger and await remote.installed() else None
        settings, source = await remote.settings(look_for_tonnage=ledger)
        return await confirmed(partial(_sample, kube, bus, Vendors(settings), source), confirm_seconds)

    report = run_with_remote(target, work)
    if output is Format.JSON:
        print_json(report)
    else:
        report_console().print(Group(*draw(report)))
    return report


async def confirmed(take_sample: Callable[[], Awaitable[AuditReport]], seconds: float) -> AuditReport:
    """Return a report with only the drift that lasts for `seconds`, and the problems that every sample shows.

    No two lists are of one instant, and the ledger trails Kubernetes, so one sample proves nothing.
    """
    clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE
    report = await take_sample()
    deadline, unconfirmed = clock() + seconds, bool(report.drift or report.problems)
    while unconfirmed:
        await asyncio.sleep(min(pause, max(deadline - clock(), 0)))
        pause, is_last = 2 * pause, clock() >= deadline
        drift, problems = set(report.drift), {(item.kind, item.name) for item in report.problems}
        report = await take_sample()
        report = replace(
            report,
            drift=[item for item in report.drift if item in drift],
            problems=[item for item in report.problems if (item.kind, item.name) in problems],
        )
        unconfirmed = bool(report.drift) and not is_last
    return report


async def _sample(kube: Kube, bus: Client | None, vendors: Vendors, source: str) -> AuditReport:
    """List the cluster's objects once, recount them, and compare the result with the ledger."""
    nodes = await list_all(kube, "/api/v1/nodes", Node)
    quotas = await list_all(kube, "/api/v1/resourcequotas", ResourceQuota)
    pods = await list_all(kube, "/api/v1/pods", Pod, _LIVE_PODS)
    ledger = await read_ledger(bus) if bus else None
    # In a thread, so that NATS is still answered while a large cluster is counted.
    recounted = await asyncio.to_thread(recount, vendors, nodes.items, pods.items, quotas.items)
    accounts = recounted.accounts
    return AuditReport(
        installed=ledger is not None,
        settings=source,
        nodes=len(accounts.nodes),
        cards=sum(len(node.cards) for node in accounts.nodes.values()),
        pods=len(accounts.claims),
        in_flight=sum(claim.state is not State.BOUND for claim in ledger.claims) if ledger else 0,
        drift=sorted(find_drift(ledger, accounts), key=astuple) if ledger else [],
        problems=recounted.problems,
    )


def draw(report: AuditReport) -> Iterator[RenderableType]:
    """Yield the lines of the report as text."""
    counts = counted(report.pods, "pod"), counted(report.cards, "card"), counted(report.nodes, "node")
    yield plain("Recounted {} on {} of {}, by {}.".format(*counts, report.settings))
    if not report.installed:
        yield plain("There is no ledger to compare: Tonnage is not installed, or --no-ledger was given.")
    elif report.drift:
        yield plain(f"The ledger has drifted in {counted(len(report.drift), 'place')}:", "bold red")
    else:
        skipped = f", but for {counted(report.in_flight, 'claim')} in flight" if report.in_flight else ""
        yield plain(f"The ledger equals the recount{skipped}.", "green")
    for drift in report.drift[:_SHOWN]:
        yield _indented(f"{drift.kind} {drift.name}", 2)
        yield _indented(f"ledger:  {drift.ledger}", 4)
        yield _indented(f"recount: {drift.recount}", 4)
    if report.problems:
        yield plain(f"{counted(len(report.problems), 'problem')}:", "bold yellow")
    else:
        yield plain("No card is overbooked, and no quota is exceeded.", "green")
    for problem in report.problems[:_SHOWN]:
        pods = f" ({', '.join(problem.pods)})" if problem.pods else ""
        yield _indented(f"{problem.kind} {problem.name}: {problem.message}{pods}", 2)
    if max(len(report.drift), len(report.problems)) > _SHOWN:
        yield plain(f"Only the first {_SHOWN} are shown; -o json has all.")


def _indented(text: str, depth: int) -> Padding:
    return Padding(plain(text), (0, 0, 0, depth), expand=False)
