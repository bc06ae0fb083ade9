"""When filter leaves a lone pod's exact fit to the writer, and what it does if the writer finds none."""

import pytest

from tests.builders import VENDORS, card, gpu, node, pod, quota
from tests.support.ledger_driver import Driver
from tests.unit.scheduler.parts import Scheduler, single
from tonnage.accounts.changes import ClaimChange
from tonnage.api.accounting import Reserve
from tonnage.model.policy import Policy


class Writer:
    """A real ledger behind the client's methods. On n1, a pod has all the cores and little of the memory."""

    def __init__(self):
        self.ledger, self.asked = Driver(), []
        self.ledger.see(node(card("GPU-n1")), node(card("GPU-n2"), name="n2"))
        self.scheduler = Scheduler(nodes=2, ledger_client=self)
        reply = self.ledger.reserve("tenant", 1000, gpucores=100)
        self.scheduler.replica.accounts.apply(ClaimChange("tenant", reply.claim))

    def new_attempt(self):
        return f"attempt-{len(self.asked)}"

    async def reserve(self, meta, on, demand, seconds, attempt):
        self.asked.append(on)
        return self.ledger.apply(Reserve(meta.uid, meta.namespace, meta.name, on, demand, seconds, attempt))

    async def filter(self, name):
        return (await self.scheduler.filter(single(name, 1000, version=2))).nodes


async def test_a_node_that_only_the_exact_fit_rules_out_costs_one_request_once():
    writer = Writer()

    assert [await writer.filter("first"), await writer.filter("second")] == [["n2"], ["n2"]]
    assert writer.asked == ["n1", "n2", "n2"]


async def test_behind_waiting_work_a_pod_takes_no_room_that_only_the_writer_knows_is_free():
    writer = Writer()
    assert not (await writer.scheduler.filter(single("earlier", 16_001))).nodes
    writer.ledger.release("tenant")

    assert await writer.filter("later") == ["n2"]


@pytest.mark.parametrize(
    ("apps", "annotations", "limit", "likely"),
    [
        ([gpu(1000)], {}, 100_000, "n1"),
        ([gpu(1000)], {}, 500, None),
        ([gpu(1000), gpu(1000, "second")], {}, 100_000, None),
        ([gpu(1000)], {"nvidia.com/use-gpuuuid": "GPU-n2"}, 100_000, None),
    ],
    ids=["plain", "near a quota", "two containers", "a named card"],
)
def test_no_node_is_likely_where_the_ranking_knows_too_little(apps, annotations, limit, likely):
    planner, ledger = Scheduler(nodes=2).replica.planner, Driver()
    ledger.see(quota(gpumem=limit))
    for change in ledger.last.changes:
        planner.accounts.apply(change)
    wanted = VENDORS.demand(pod(*apps, annotations=annotations), Policy())

    assert planner.likely_node("ml", wanted, ["n1", "n2"], ()) == likely
