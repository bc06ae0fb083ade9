"""The queue's pages and the waiting metrics, over the scheduler's real watch and queue."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import VENDORS, card, container, gpu, inventory, node_json, pod_json
from tests.support.monitoring import samples
from tests.unit.scheduler.parts import pending_pods
from tonnage.accounts.changes import NodeChange
from tonnage.api.queue import ListQueue, Slices
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import WrongReplica
from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.steps import complete
from tonnage.runtime.settings import Settings
from tonnage.scheduling.cycle import Memory
from tonnage_cli.operate import queue as command
from tonnage_scheduler import cluster_watch, gauges
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle.turns import Turns
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.questions import queue
from tonnage_scheduler.queue.listing import list_waiting
from tonnage_scheduler.queue.workloads import Workloads


class Scheduler:
    """Has one idle node with one card, and runs no cycle."""

    def __init__(self):
        replica = Replica(None, VENDORS, lambda *_: None)
        self.watch = watch = ClusterWatch(None, VENDORS.resource_names)
        for synced in replica.synced, *watch._synced:
            synced.set()
        self.pending = pending_pods(watch, replica)
        nodes = NodeWatch(watch, VENDORS, 30, lambda *_: None)
        self.workloads = Workloads(
            VENDORS, replica, nodes, self.pending, PodGroups(), watch, BudgetWatch(None)
        )
        node = node_json(card("c"))
        node["status"]["allocatable"] |= {"cpu": "8", "pods": "10"}
        watch._put_node(msgspec.convert(node, FullNode))
        replica.accounts.apply(NodeChange("n1", inventory(card("c"))))
        dispatcher = SimpleNamespace(preemptions=SimpleNamespace(under_way=lambda uid: False))
        self.lister = queue.QueueLister(
            SimpleNamespace(
                replica=replica,
                watch=watch,
                workloads=self.workloads,
                memory=Memory(),
                turns=Turns(),
                dispatcher=dispatcher,
            )
        )

    def add(self, name, app=None, *, priority=0, gang=None, **metadata):
        if gang:
            metadata |= {"labels": {keys.POD_GROUP: gang[0]}, "annotations": {keys.GANG_SIZE: str(gang[1])}}
        pod = pod_json(app or gpu(1000), name=name, version=len(self.pending.all) + 1, **metadata)
        pod["spec"] |= {"priority": priority, "schedulerName": Settings().scheduler.name}
        self.watch._put_pod(msgspec.convert(pod, FullPod))


async def test_every_kind_of_work_is_listed_in_its_order_and_no_group_changes():
    own, greedy = Scheduler(), gpu(1000)
    greedy["resources"]["limits"]["cpu"] = "200"
    own.add("first")
    own.add("g-0", gang=("g", 3), priority=9)
    own.add("g-1", gang=("g", 3))
    own.add("greedy", greedy, namespace="other")
    own.add("plain", container())
    own.add("invalid", gpu("16Gi"))
    own.add("urgent", gpu(16001), priority=5)
    complete(list_waiting(own.workloads, lambda uid: False))
    own.add("late-0", gang=("late", 1))

    page = await own.lister.answer(ListQueue())

    assert [(work.position, work.name, work.state) for work in page.work] == [
        (1, "urgent", "never"),
        (2, "first", "queued"),
        (3, "g", "incomplete"),
        (4, "greedy", "never"),
        (5, "plain", "no-device"),
        (6, "invalid", "invalid"),
        (7, "late", "new"),
    ]
    gang = page.work[2]
    assert (gang.obstacle, gang.asks) == ("it has 2 of its 3 members", [Slices("NVIDIA", 2, 1000, 0, 0)])
    assert page.work[3].obstacle == "it requests 200 of cpu, and no node that would do has more than 8"
    assert list(own.workloads.groups.by_key) == ["ml/g"]
    assert (await own.lister.answer(ListQueue("other"))).work[0].position == 4


async def test_a_gang_is_listed_with_the_priority_of_the_members_that_the_cycle_seats():
    own = Scheduler()
    for name, owner, priority in ("a-0", "a", 9), ("a-1", "a", 9), ("b-0", "b", 1):
        job = {"kind": "Job", "name": owner, "uid": owner, "controller": True}
        own.add(name, gang=("g", 2), priority=priority, ownerReferences=[job])

    [gang] = (await own.lister.answer(ListQueue())).work

    assert gang.priority == 1


async def test_a_node_that_was_not_offered_is_no_longer_excluded_once_the_watch_shows_why():
    own, large = Scheduler(), gpu(1000)
    large["resources"]["limits"]["cpu"] = "6"
    own.add("waits", large)
    own.pending.record_refused(entry := own.pending.all["waits"])
    entry.record_unexplained(frozenset({"n1"}), asyncio.get_running_loop().time())

    def excluded_after(app):
        own.watch._put_pod(msgspec.convert(pod_json(app, name="other", node="n1"), FullPod))
        return complete(list_waiting(own.workloads, lambda uid: False)).workloads[0].members[0].excluded

    assert (excluded_after(container()), excluded_after(large)) == ({"n1"}, set())


async def test_a_long_queue_comes_in_pages_from_any_replica_and_others_run_meanwhile(monkeypatch):
    replicas, sizes, turns = [Scheduler(), Scheduler()], [], 0
    for own in replicas:
        own.pending.is_called = True
        for number in range(600):
            own.add(f"p{number}", priority=number % 2)

    async def call(client, subject, request, reply, seconds):
        page = await replicas[len(sizes) % 2].lister.answer(request)
        sizes.append(len(msgspec.json.encode(page)))
        return page

    monkeypatch.setattr("tonnage.bus.rpc.call", call)
    monkeypatch.setattr(queue, "_PAGE_BYTES", 20_000)
    reading = asyncio.create_task(command.read_queue(None, ""))
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)

    names = [f"p{number}" for number in (*range(1, 600, 2), *range(0, 600, 2))]
    assert [work.name for work in reading.result().work] == names
    assert (len(sizes) > 4, max(sizes) < 21_000, turns > 600) == (True, True, True)


async def test_a_standby_and_a_bad_cursor_are_refused():
    with pytest.raises(WrongReplica):
        await Scheduler().lister.answer(ListQueue(need_offer=True))
    with pytest.raises(Invalid):
        await Scheduler().lister.answer(ListQueue(cursor="[1]"))


async def test_the_metrics_count_every_pod_and_name_namespaces_only_to_those_who_may_see():
    own = Scheduler()
    own.add("old", creationTimestamp="2020-01-01T00:00:00Z")
    own.add("g-0", gang=("g", 2))
    own.add("new", namespace="other")

    found = {
        (each.name, each.labels.get("namespace")): each.value
        for each in samples("".join(gauges.waiting_metrics(own.pending, True)))
    }

    assert [found["tonnage_namespace_pods_waiting", name] for name in ("ml", "other")] == [2, 1]
    assert found["tonnage_oldest_wait_seconds", None] == found["tonnage_namespace_oldest_wait_seconds", "ml"]
    assert (
        found["tonnage_namespace_oldest_wait_seconds", "other"]
        < 3600
        < found["tonnage_oldest_wait_seconds", None]
    )
    assert "namespace" not in "".join(gauges.waiting_metrics(own.pending, False))


async def test_a_node_that_has_just_changed_is_not_excluded_for_being_left_out(monkeypatch):
    own = Scheduler()
    own.add("waits")
    filter_ = SimpleNamespace(replica=own.workloads.replica, workloads=own.workloads, watch=own.watch)

    def excluded_at(now):
        monkeypatch.setattr(cluster_watch, "loop_time", lambda: now)
        return Filter._unexplained(filter_, own.pending.all["waits"])

    later = asyncio.get_running_loop().time() + 100
    assert excluded_at(later) == {"n1"}
    node = own.watch.cluster.nodes["n1"]
    own.watch._put_node(replace(node, metadata=replace(node.metadata, annotations={"a": "b"})))
    assert excluded_at(later) == {"n1"}
    own.watch._put_node(replace(node, metadata=replace(node.metadata, labels={"a": "b"})))
    assert (excluded_at(later), excluded_at(later + 1)) == (set(), {"n1"})
