"""Pods that arrive while NATS is away for long."""

from tests.support.gangs import add_gang, nodes_of
from tonnage.bus.replica import LEDGER_UNAVAILABLE
from tonnage.model import keys


async def test_they_are_refused_and_then_woken_so_that_no_backoff_grows(world):
    await world.add_node(cards=3)

    with world.paused("nats"):
        await world.add_pod("lone", mem=16_000)
        # Until the outage has lasted a few seconds, the scheduler expects the ledger back.
        await world.waiting("lone", LEDGER_UNAVAILABLE)
        names = ["lone", *await add_gang(world, "pair", 2)]
        for name in names:
            # An error of the extender's would have the reason SchedulerError.
            pod = await world.until_pod(name, lambda pod: "Unschedulable" in str(pod["status"]))
            assert LEDGER_UNAVAILABLE in str(pod["status"])

    await nodes_of(world, names)
    # Once one has been woken and bound, kube-scheduler retries the rest by itself.
    assert any(keys.WOKEN in pod["metadata"]["annotations"] for pod in await world.pods())
    await world.until_ledger_equals_recount()
    assert "lost the connection to NATS" in world.stack.log("scheduler").read_text()
    assert "outbound buffer" not in world.stack.log("accounting").read_text()
