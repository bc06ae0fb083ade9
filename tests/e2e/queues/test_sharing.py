"""The cases by which other schedulers' queues are known, with whole cards and with halves."""

import pytest

from tests.support.rules import until_listed
from tests.support.stacks import QUEUES

pytestmark = pytest.mark.stack(QUEUES)
sizes = pytest.mark.parametrize("size", [1, 0.5], ids=["whole", "half"])


def cards(amount):
    return f"{amount:g}"


@sizes
@pytest.mark.parametrize(
    ("fleet", "wanted", "a", "b", "shares"),
    [
        (8, 6, {"weight": 1}, {"weight": 3}, (3, 5)),
        (12, 6, {"limit": 5}, {}, (5, 6)),
        # A queue has no priority. Weight 0 puts it after its siblings.
        (6, 6, {"weight": 0}, {"weight": 1}, (2, 4)),
        (11, 10, {"weight": 1}, {"weight": 4}, (3.4, 7.6)),
    ],
)
async def test_two_queues_divide_the_surplus(world, teams, size, fleet, wanted, a, b, shares):
    await world.add_node(cards=fleet)
    await teams.add("a", guarantee=2, **a)
    await teams.add("b", guarantee=2, **b)
    pods = int(wanted / size)

    await teams.run("a", min(pods, int(a.get("limit", fleet) / size)), size)
    if "limit" in a:
        await teams.submit("a", int(1 / size), size, app="past-the-limit")
    await teams.submit("b", pods, size)

    for name, share in zip("ab", shares, strict=True):
        await teams.until_status(name, share=cards(share))
    # Only what ends within its share is reclaimed, so the first comer keeps what is left of a slice.
    of_b = int(shares[1] / size)
    await teams.until_running(a=min(int(fleet / size) - of_b, int(a.get("limit", wanted) / size)), b=of_b)


@sizes
@pytest.mark.parametrize(
    ("a", "b", "reaches"), [({}, {}, 21), ({"limit": 10}, {}, 10), ({}, {"reserved": 11}, 10)]
)
async def test_how_far_a_queue_may_borrow(world, teams, size, a, b, reaches):
    for _ in range(3):
        await world.add_node(cards=7)
    await teams.add("a", guarantee=9, **a)
    await teams.add("b", guarantee=12, **b)

    await teams.submit("a", int((reaches + 1) / size), size)

    await teams.until_running(a=int(reaches / size))
    await teams.until_status("a", use=cards(reaches), borrowed=cards(reaches - 9), waiting="1")


async def three_equal_queues(world, teams, size, **running):
    await world.add_node(cards=9)
    for name in "abc":
        await teams.add(name, guarantee=3)
    for name, amount in running.items():
        await teams.run(name, int(amount / size), size)


@sizes
@pytest.mark.parametrize("claimant", "ca")
async def test_the_queue_that_is_above_its_share_gives_way(world, teams, size, claimant):
    await three_equal_queues(world, teams, size, a=3, b=5, c=1)

    await teams.run(claimant, int(1 / size), size, app="more")

    await teams.until_status("b", use="4", waiting="1")
    assert teams.evictions == ["b"] * int(1 / size)


@sizes
async def test_nobody_is_evicted_only_to_reverse_an_imbalance(world, teams, size):
    await three_equal_queues(world, teams, size, a=3, b=5)

    await teams.submit("a", int(2 / size), size, app="more", gang=True)

    await teams.until_status("a", share="4.5")
    await until_listed(world, "more", lambda work: work["kept"])
    await teams.until_running(more=0, b=int(5 / size))
    assert teams.evictions == []


@sizes
async def test_a_queue_takes_back_its_guarantee(world, teams, size):
    for _ in range(2):
        await world.add_node(cards=4)
    await teams.add("a", guarantee=2)
    await teams.add("b", guarantee=6)
    await teams.run("a", int(8 / size), size)

    await teams.submit("b", int(8 / size), size)

    await teams.until_running(a=int(2 / size), b=int(6 / size))
    await teams.until_status("a", use="2", waiting="6")
    assert teams.evictions == ["a"] * int(6 / size)
    await world.until_ledger_equals_recount()
