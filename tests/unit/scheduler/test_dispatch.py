"""What becomes of a proposal that the ledger refuses."""

from types import SimpleNamespace

import pytest

from tests.unit.scheduler.parts import Scheduler, single
from tonnage.api.accounting import Refused, Reply
from tonnage_scheduler.cycle.dispatch import Dispatcher
from tonnage_scheduler.gang.groups import PodGroups


@pytest.mark.parametrize(("refused", "waits"), [(Refused.GONE, False), (Refused.NO_FIT, True)])
async def test_a_pod_that_the_ledger_knows_to_be_gone_leaves_the_queue_before_the_watch_says_so(
    refused, waits
):
    async def hold(*_, **__):
        return Reply(refused)

    scheduler, pod = Scheduler(), single("late", memory=99_000)
    await scheduler.filter(pod)
    pending, ledger = scheduler._filter.pending, SimpleNamespace(hold=hold, new_attempt=lambda: "1")
    dispatcher = Dispatcher(scheduler.replica, None, ledger, pending, None, None, None, None, 30, 0, None)

    assert not await dispatcher._hold(pending.waiting[pod.metadata.uid], [])
    assert (pod.metadata.uid in pending.waiting) == waits


@pytest.mark.parametrize("others_are_away", [True, False])
async def test_a_gated_pod_takes_no_room_while_ungated_pods_of_its_queue_are_away(others_are_away):
    held = []

    class Ready(Dispatcher):
        """It has an offer for every pod, as it does once one pod of that shape has come."""

        def _may_act(self, *_):
            return True

        def _waited(self, _):
            return 0

        async def _hold(self, entry, _):
            held.append(entry.uid)
            return True

    entry = SimpleNamespace(uid="gated", is_gated=True, placed_until=0)
    member = SimpleNamespace(uid="gated", demand=None)
    workload = SimpleNamespace(key="gated", is_preempting=False, is_whole_gang=False)
    placement = SimpleNamespace(member=member, claim=SimpleNamespace(node="n1"))
    proposal = SimpleNamespace(workload=workload, placements=[placement], displaces=(), victims=())
    pending, activator = SimpleNamespace(waiting={"gated": entry}), SimpleNamespace(planned_nodes=set())
    workloads, replica = SimpleNamespace(groups=PodGroups()), Scheduler().replica

    await Ready(replica, None, None, pending, workloads, activator, None, None, 30, 0, None)._carry_out(
        proposal, SimpleNamespace(must_stay_gated=lambda *_: others_are_away)
    )

    assert held == ([] if others_are_away else ["gated"])
