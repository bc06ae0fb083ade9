"""Which unschedulable pods are activated, in what order, and who may take the cards meanwhile."""

import pytest

from tests.unit.scheduler.parts import Scheduler, single
from tonnage_scheduler.clock import loop_time
from tonnage_scheduler.queue.backoff import ActivationBackoff
from tonnage_scheduler.queue.ordering import BATCH


async def activated(scheduler):
    return [queued.pod.metadata.name for queued in await scheduler.queue.pods_to_activate()]


def ignore_activations(scheduler, uid, count):
    for _ in range(count):
        scheduler.pending.unschedulable[uid].backoff.record(loop_time() - 100)


async def test_higher_priority_goes_first_and_then_the_longest_wait():
    scheduler = Scheduler(nodes=3)
    scheduler.refuse(single("old"), single("new"), single("urgent", priority=10), single("newest"))

    assert await activated(scheduler) == ["urgent", "old", "new"]


async def test_a_pod_that_is_refused_again_keeps_its_turn():
    scheduler = Scheduler()
    scheduler.refuse(single("first"), single("second"), single("first"))

    assert await activated(scheduler) == ["first"]


async def test_a_pod_that_fits_nowhere_does_not_hold_up_smaller_pods():
    scheduler = Scheduler()
    scheduler.refuse(single("huge", 20_000, priority=10), *(single(name, 8000) for name in "abc"))

    assert await activated(scheduler) == ["a", "b"]


async def test_choosing_pods_leaves_no_claim_in_the_replica():
    scheduler = Scheduler()
    scheduler.refuse(single("a"))

    assert await activated(scheduler) == ["a"]
    assert (scheduler.replica.accounts.claims, scheduler.replica.accounts.loads) == ({}, {})


async def test_at_most_one_batch_is_activated_at_once():
    scheduler = Scheduler(nodes=BATCH + 5)
    scheduler.refuse(*(single(f"p{index}") for index in range(BATCH + 5)))

    assert len(await activated(scheduler)) == BATCH


async def test_a_pod_in_backoff_is_not_activated():
    scheduler = Scheduler()
    scheduler.refuse(single("first"), single("second"))
    scheduler.pending.unschedulable["first"].backoff.record(loop_time())

    assert await activated(scheduler) == ["second"]


async def test_a_pod_that_ignored_an_activation_goes_last_and_lets_one_more_be_tried():
    scheduler = Scheduler()
    scheduler.refuse(single("absent", priority=10), single("a"), single("b"), single("c"))
    ignore_activations(scheduler, "absent", 1)

    assert await activated(scheduler) == ["a", "b"]


@pytest.mark.parametrize(("priority", "nodes"), [(0, []), (10, ["n1"]), (20, ["n1"])])
async def test_a_freed_card_is_kept_from_a_newcomer_of_lower_priority(priority, nodes):
    scheduler = Scheduler()
    scheduler.refuse(single("waiting", priority=10))
    scheduler.capacity_freed.set()

    assert (await scheduler.filter(single("newcomer", priority=priority))).nodes == nodes


async def test_a_card_is_not_kept_for_a_pod_that_does_not_come_back():
    scheduler = Scheduler()
    scheduler.refuse(single("absent", priority=10))
    ignore_activations(scheduler, "absent", 2)
    scheduler.capacity_freed.set()

    assert (await scheduler.filter(single("newcomer"))).nodes == ["n1"]


@pytest.mark.parametrize(("first", "delays"), [(4, [4, 8, 16, 32, 64, 64]), (2, [2, 4, 8, 16, 32, 64])])
def test_the_backoff_doubles_up_to_a_limit_and_is_exhausted_by_six_activations(first, delays):
    backoff = ActivationBackoff(first)
    for delay in delays:
        assert not backoff.exhausted
        backoff.record(100)
        assert backoff.is_due(100 + delay)
        assert not backoff.is_due(99.9 + delay)

    assert backoff.exhausted
