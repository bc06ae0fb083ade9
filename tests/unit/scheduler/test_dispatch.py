"""What becomes of a proposal that the ledger refuses."""

from types import SimpleNamespace

import pytest

from tests.unit.scheduler.parts import Scheduler, single
from tonnage.api.accounting import Refused, Reply
from tonnage_scheduler.cycle.dispatch import Dispatcher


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
