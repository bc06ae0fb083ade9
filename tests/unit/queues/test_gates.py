"""Gates stay on beyond a queue's limit, although the pods that were let through do not come to filter."""

from types import SimpleNamespace

import pytest
from msgspec import convert

from tests.builders import VENDORS, gpu, pod_json
from tests.support.queued_cluster import SCHEDULER, QueuedCluster
from tests.unit.scheduler.parts import pending_pods
from tonnage.model import keys
from tonnage.model.full_objects import FullNode, FullPod
from tonnage.model.steps import complete
from tonnage.runtime.settings import QueueSettings
from tonnage.scheduling.cycle import Memory, run_cycle
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.snapshot import CycleRules, Snapshot
from tonnage_scheduler.cluster_watch import ClusterWatch
from tonnage_scheduler.cycle import dispatch
from tonnage_scheduler.gang.groups import PodGroups
from tonnage_scheduler.nodes import NodeWatch
from tonnage_scheduler.preemption.budget_watch import BudgetWatch
from tonnage_scheduler.queue.gates import Gatekeeper
from tonnage_scheduler.queue.listing import list_waiting
from tonnage_scheduler.queue.workloads import Workloads


class Scheduler:
    """A replica that has four free cards, and four gated pods in a queue with a limit of two."""

    def __init__(self):
        cluster = QueuedCluster(4)
        cluster.queue("a", limit=2)
        self.replica = SimpleNamespace(accounts=cluster.planner.accounts, planner=cluster.planner)
        self.watch = ClusterWatch(None, VENDORS.resource_names)
        self.pending, self.lifted = pending_pods(self.watch, self.replica, queues=QueueSettings(True)), []
        nodes = NodeWatch(self.watch, VENDORS, 30, lambda *_: None)
        self.workloads = Workloads(
            VENDORS, self.replica, nodes, self.pending, PodGroups(), self.watch, BudgetWatch(None)
        )
        self.watch._put_node(convert(cluster.nodes["n0"], FullNode))
        for number in range(4):
            self._put(f"p{number}", number + 1, [{"name": keys.QUEUE}])

    def listed(self):
        return complete(list_waiting(self.workloads, lambda uid: False)).workloads

    def activate(self, entry):
        if entry.is_gated:
            self.lifted.append(entry.uid)
            self._put(entry.uid, entry.pod.metadata.version + 10, [])

    def wake(self):
        """There is no task to wake."""

    def _put(self, name, version, gates):
        written = pod_json(gpu(16_000), name=name, namespace="a", version=version)
        written["spec"] |= {"schedulerName": SCHEDULER, "schedulingGates": gates}
        self.watch._put_pod(convert(written, FullPod))


async def test_an_ungated_pod_counts_while_it_rests():
    scheduler = Scheduler()
    scheduler.pending.is_called = True
    keeper = Gatekeeper(scheduler.workloads, scheduler.activate, SimpleNamespace(record=lambda *_: None))
    complete(keeper.review(scheduler.listed()))

    scheduler.pending.record_bind_failed("p0", ["n0"])
    complete(keeper.review(listed := scheduler.listed()))

    assert [each.key for each in listed] == ["p1", "p2", "p3"]
    assert scheduler.lifted == ["p0", "p1"]


async def test_an_ungated_pod_counts_while_it_is_on_its_way_through_filter():
    scheduler = Scheduler()
    scheduler.pending.is_called = True
    keeper = Gatekeeper(scheduler.workloads, scheduler.activate, SimpleNamespace(record=lambda *_: None))
    complete(keeper.review(scheduler.listed()))

    entry = scheduler.pending.all["p0"]
    entry.record_offer(None)
    scheduler.pending.record_placed(entry)
    complete(keeper.review(scheduler.listed()))

    assert "p0" not in scheduler.pending.waiting
    assert scheduler.lifted == ["p0", "p1"]


async def test_a_new_process_keeps_a_pod_that_was_let_through_ahead_of_the_gated_ones_of_its_second():
    scheduler = Scheduler()

    scheduler._put("ungated", 99, [])

    assert scheduler.listed()[0].key == "ungated"


@pytest.mark.parametrize(("seconds", "lifted"), [(3, ["p0", "p1"]), (30, ["p0", "p1", "p2", "p3"])])
async def test_a_replica_that_is_not_called_waits_out_an_outage_before_it_ungates_more(
    monkeypatch, seconds, lifted
):
    it, waited = Scheduler(), [2]
    monkeypatch.setattr(dispatch.Dispatcher, "_waited", lambda *_: waited[0])
    dispatcher = dispatch.Dispatcher(
        it.replica, it.watch, None, it.pending, it.workloads, it, None, None, 30, 0, None
    )

    async def cycle():
        snapshot = Snapshot(it.replica.planner.copy(), it.watch.cluster, Topology({"n0": {}}), CycleRules())
        proposals = complete(run_cycle(snapshot, it.listed(), Memory(), 0)).proposals
        await dispatcher.carry_out(proposals, ())
        return [each.workload.key for each in proposals]

    assert await cycle() == ["p0", "p1"]
    waited[0] = seconds
    assert await cycle() == ["p2", "p3"]

    assert it.lifted == lifted
