"""A ledger filled from plain objects, and what the commands would get from it."""

import io
from types import SimpleNamespace

import msgspec
from rich.console import Console

from tests.builders import ALLOCATED, VENDORS, card, gpu, node_json, pod_json, quota_json
from tonnage.api.accounting import Reserve
from tonnage.api.explain import JudgedPod
from tonnage.api.feed import NodeAccount, Page
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.explain.explanation import WaitingPod
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Seen
from tonnage.ledger.quota_use import quota_account
from tonnage.model.naming import NAME_ALL
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage_scheduler.questions.explain import Explainer


def ledger_of(nodes=(), pods=(), quotas=()):
    ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10)
    for kind, items in ((Node, nodes), (Pod, pods), (ResourceQuota, quotas)):
        for item in items:
            ledger.apply(Seen(msgspec.convert(item, kind)), 0)
    return ledger


def tenant(name, card, memory, cores=0, node="n1", **metadata):
    annotations = {ALLOCATED: f"{card},NVIDIA,{memory},{cores}:;"}
    return pod_json(gpu(memory, gpucores=cores), name=name, node=node, annotations=annotations, **metadata)


def demand_of(pod):
    return VENDORS.demand(msgspec.convert(pod, Pod), Policy())


def reserve(ledger, pod, node):
    """Whether the writer grants it."""
    meta = pod["metadata"]
    request = Reserve(meta["uid"], meta["namespace"], meta["name"], node, demand_of(pod))
    return ledger.apply(request, 0).reply.refused is None


def page_of(ledger):
    accounts = ledger.accounts
    nodes = [
        NodeAccount(n, accounts.nodes.get(n), accounts.loads.get(n, {}), accounts.spare.get(n))
        for n in {*accounts.nodes, *accounts.loads}
    ]
    names = sorted({*accounts.limits, *accounts.used, *ledger.quotas})
    quotas = [quota_account(ledger, n) for n in names]
    return Page(1, 1, sorted(nodes, key=lambda node: node.name), quotas, list(accounts.claims.values()), "")


def troubled_page():
    """An unhealthy, a missing and an overbooked card, a quota that is exceeded, and a hold."""
    nodes = [node_json(card("a0"), card("a1", health=False)), node_json(card("b0", type="T4"), name="n2")]
    pods = [
        tenant("p", "a0", 8000, 30),
        tenant("q", "b0", 17000, node="n2", namespace="web"),
        tenant("r", "zz", 5),
    ]
    ledger = ledger_of(nodes, pods, [quota_json(gpumem=20000), quota_json(namespace="web", gpumem=100)])
    assert reserve(ledger, pod_json(gpu(4000), name="s"), "n1")
    return page_of(ledger)


def steps(ledger, pod, offered=None, stuck=()):
    return WaitingPod(msgspec.convert(pod, JudgedPod), demand_of(pod), offered, stuck, NAME_ALL).explain(
        VENDORS, ledger.accounts
    )


def finish(work):
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def explained(ledger, pod, **more):
    return finish(steps(ledger, pod, **more))


def explainer(ledger, offers=None):
    """Over a replica that is in step, with no lock stuck. `offers` are by pod UID."""

    async def synced(seconds):
        pass

    replica = SimpleNamespace(wait_until_synced=synced, accounts=ledger.accounts)
    waiting = {
        uid: SimpleNamespace(offered=frozenset(nodes), reading=None, membership=None)
        for uid, nodes in (offers or {}).items()
    }
    pending = SimpleNamespace(
        all=waiting, waiting={}, is_called=bool(offers), demand=lambda pod: VENDORS.demand(pod, Policy())
    )
    nodes = SimpleNamespace(stuck=lambda demand: set(), paused=[])
    return Explainer(VENDORS, Settings(), replica, nodes, pending, runner=None)


def printed(draw, width=200, encoding="utf-8"):
    """`draw` takes the console."""
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, width=width, markup=False, emoji=False, highlight=False, color_system=None)
    console.print(draw(console))
    file.seek(0)
    return "\n".join(line.rstrip() for line in file.read().splitlines())
