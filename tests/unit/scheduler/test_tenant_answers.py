"""Over generated clusters: nothing that is for one namespace names another, its work or its queue."""

import random
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import VENDORS
from tests.support.queued_cluster import QueuedCluster
from tests.unit.scheduler.parts import pending_pods
from tonnage.api.accounting import Earmark, ReserveGang, cards_of
from tonnage.api.explain import Explain, Explanation, JudgedPod
from tonnage.api.queue import ListQueue
from tonnage.bus.replica import Replica
from tonnage.explain.tenant_form import tenant_form
from tonnage.ledger.observations import Gone, Seen
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.steps import complete
from tonnage.runtime.settings import Settings
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.moves.movable import Moves
from tonnage.views.events import for_its_tenant
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.questions import queue
from tonnage_scheduler.questions.explain import Explainer
from tonnage_scheduler.queue.listing import list_waiting
from tonnage_scheduler.queue.workloads import Workloads

# The names of a namespace's pods, gangs, UIDs and queue all hold the namespace's own.
TEAMS = "alfa", "bravo", "charlie"
SEEDS = range(18)


class Scheduler:
    """The real answerers, over what a `QueuedCluster` has come to."""

    def __init__(self, cluster):
        outcome = cluster.cycle()
        replica = Replica(None, VENDORS, lambda *_: None)
        replica.planner, watch = cluster.planner, ClusterWatch(None, VENDORS.resource_names)
        for synced in replica.synced, *watch._synced:
            synced.set()
        pending, nodes = pending_pods(watch, replica), NodeWatch(watch, VENDORS, 30, lambda *_: None)
        workloads = Workloads(VENDORS, replica, nodes, pending, PodGroups(), watch, BudgetWatch(None))
        for node in cluster.nodes.values():
            watch._put_node(msgspec.convert(node, FullNode))
        self.pods = [each.get("bound") or msgspec.convert(each, FullPod) for each in cluster.pods.values()]
        for pod in self.pods:
            watch._put_pod(pod)
        complete(list_waiting(workloads, lambda uid: False))
        workloads.groups.record_refusals(outcome.memory.findings)
        runner = SimpleNamespace(
            replica=replica,
            watch=watch,
            workloads=workloads,
            memory=outcome.memory,
            turns=SimpleNamespace(reservations=outcome.reservations),
            topology=Topology(cluster.labels),
            rules=cluster.rules,
            dispatcher=SimpleNamespace(
                preemptions=SimpleNamespace(under_way=lambda uid: False, spared=lambda now: set()),
                relocations=SimpleNamespace(for_snapshot=Moves),
            ),
        )
        self.list = queue.QueueLister(runner).answer
        self._explainer = Explainer(VENDORS, Settings(), replica, nodes, pending, runner)

    async def explain(self, pod, tenant):
        judged = msgspec.json.decode(msgspec.json.encode(pod), type=JudgedPod)
        return await self._explainer.answer(Explain(judged, tenant=tenant))


def generated(seed):
    """A full cluster, caught in the middle of its evictions."""
    rng = random.Random(seed)
    cluster = QueuedCluster(*(rng.choice((1, 2)) for _ in range(4)), preemption=seed % 4 > 0)

    def submit(count):
        for _ in range(count):
            size, cards = rng.choice(((1, 0.5), (1, 1), (1, 1), (1, 2), (2, 1), (3, 0.5)))
            cluster.submit(rng.choice(TEAMS), size, cards, gang=size > 1, priority=rng.choice((0, 0, 5, 9)))

    if seed % 3:
        cluster.queue("lab", namespaces=[], guarantee=4)
        for team in TEAMS:
            cluster.queue(team, parent="lab", guarantee=rng.choice((0, 1, 2)), limit=rng.choice((3, 9)))
    for _ in range(2):
        submit(4)
        cluster.settle(after=100)
    running = [uid for uid, pod in cluster.pods.items() if "bound" in pod]
    cluster.apply(Gone(cluster.pods.pop(deleted := rng.choice(running))["bound"]))
    cluster.kubernetes.remove(deleted)
    submit(3)
    cluster.now += 100
    begin_evictions(cluster)
    return cluster


def begin_evictions(cluster):
    for proposal in cluster.cycle().proposals:
        seats = [
            cluster.request(each.claim.uid, each.claim.node, cards_of(each.claim))
            for each in proposal.placements
        ]
        if not (victims := tuple(victim.uid for victim in proposal.victims)):
            continue
        request = (
            ReserveGang(tuple(seats), victims)
            if proposal.workload.is_whole_gang
            else Earmark(seats[0], victims)
        )
        for uid in victims if cluster.apply(request).refused is None else ():
            pod = cluster.pods[uid]["bound"]
            meta = replace(pod.metadata, deletion_timestamp="2030-01-01T00:00:00Z", resource_version="99999")
            cluster.apply(Seen(replace(pod, metadata=meta)))


def naming_others(answer, team, path=""):
    """Yield where in an answer another team's name is."""
    if isinstance(answer, msgspec.Struct):
        answer = msgspec.to_builtins(answer)
    if isinstance(answer, dict):
        yield from naming_others(list(answer), team, path)
        for key, value in answer.items():
            yield from naming_others(value, team, f"{path}.{key}")
    elif isinstance(answer, list | tuple):
        for each in answer:
            yield from naming_others(each, team, path)
    elif any(other in str(answer) for other in TEAMS if other != team):
        yield path


async def test_a_tenant_is_told_the_same_but_for_others_names():
    operator_saw = Counter()
    for seed in SEEDS:
        cluster = generated(seed)
        scheduler = Scheduler(cluster)
        for pod in scheduler.pods:
            team = pod.metadata.namespace
            full, own = await scheduler.explain(pod, ""), await scheduler.explain(pod, team)
            assert not list(naming_others(own, team)), (seed, own)
            assert outline(own) == outline(full), seed
            operator_saw.update(naming_others(full, team))
        for team in TEAMS:
            full, own = [await scheduler.list(ListQueue(team, tenant=tenant)) for tenant in ("", team)]
            assert not list(naming_others(own, team)), (seed, own)
            assert [(each.position, each.state) for each in own.work] == [
                (each.position, each.state) for each in full.work
            ]
            operator_saw.update(naming_others(full, team))
        for event in map(msgspec.to_builtins, cluster.events):
            if team := event.get("namespace"):
                before_upgrade = {key: value for key, value in event.items() if key != "tenantMessage"}
                assert not list(naming_others([for_its_tenant(event), for_its_tenant(before_upgrade)], team))
                operator_saw.update(naming_others(event, team, event["event"]))

    # The clusters do reach each place where a name is put in.
    assert set(operator_saw) >= {
        *(".message", ".ahead", ".keptFor", ".victims", ".claim.victims", ".remarks.text", ".remarks.names"),
        *(
            ".suggestions.changes.text",
            ".suggestions.changes.names",
            ".queue.obstacle",
            ".queue.kept.waitsFor",
        ),
        *(".share.nextTurn", ".share.borrowers", ".share.reclaim", ".queues.name"),
        *(".work.obstacle", ".work.kept.waitsFor", "pod.preempted.message", "pod.preempting.message"),
    }


def outline(told):
    changes = [(change.kind, change.value) for each in told.suggestions for change in each.changes]
    return told.state, told.groups, told.never, changes, bool(told.victims), bool(told.kept_for)


async def test_a_tenants_next_page_is_not_taken_from_an_operators_listing(monkeypatch):
    monkeypatch.setattr(queue, "_PAGE_BYTES", 1)
    cluster = QueuedCluster(1, preemption=False)
    cluster.run("bravo", cards=0.5)
    cluster.submit("bravo")
    cluster.submit("alfa", 2, 0.25)
    cluster.now += 100
    scheduler = Scheduler(cluster)

    cursor = (await scheduler.list(ListQueue("alfa"))).cursor
    [work] = (await scheduler.list(ListQueue("alfa", cursor, tenant="alfa"))).work

    assert work.obstacle == "the free room is kept for a workload of another namespace"


async def test_a_tenant_cannot_ask_about_another_namespace():
    cluster = QueuedCluster(1)
    cluster.run("bravo")
    scheduler = Scheduler(cluster)

    with pytest.raises(Invalid, match="tenant"):
        await scheduler.explain(scheduler.pods[0], "alfa")
    for namespace in "", "bravo":
        with pytest.raises(Invalid, match="tenant"):
            await scheduler.list(ListQueue(namespace, tenant="alfa"))


def test_a_verdict_gives_way_to_kube_schedulers_own_reasons():
    accounts = QueuedCluster().accounts
    full = "0/2 nodes are available: 2 Insufficient cpu."
    failed = "binding rejected: node n0 has been locked for pod bravo/p for over 30 s"

    told = [tenant_form(Explanation("held", "", verdict=each), "alfa", accounts) for each in (full, failed)]

    assert [(each.verdict, [one.reason for one in each.objections]) for each in told] == [
        ("", ["Insufficient cpu"]),
        ("", []),
    ]
