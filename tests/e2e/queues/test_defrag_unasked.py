"""The setting `queues.defragment`."""

import pytest

from tests.e2e.queues.scatter import scatter, until_packed
from tests.support.gangs import member_of
from tests.support.recount import recount
from tests.support.rules import CARD, until_count, worker
from tests.support.stacks import QUEUES
from tests.support.workloads import add_replicas

pytestmark = pytest.mark.stack(QUEUES.replace("queues: {", "queues: {defragment: true, "))


@pytest.mark.parametrize("nodes", [1, 2])
async def test_two_halves_end_on_one_card_when_a_whole_cards_pod_comes(world, nodes):
    await scatter(world, nodes)

    await world.add_pod("whole", worker())

    await until_packed(world)


async def test_a_gang_starts_once_a_queue_at_its_limit_has_been_packed(world, teams):
    await teams.add("a", guarantee=1, limit=1)
    await teams.add("b")
    await world.add_node(cards=4)
    await add_replicas(world, "quarters", 4, worker(mem=CARD // 4))
    assert len(recount(await until_count(world, "quarters", 4))) == 4

    for number in range(3):
        await world.add_pod(
            f"m{number}", worker(), **member_of("g", 3, labels={"app": "g", "tonnage.io/queue": "b"})
        )

    await until_count(world, "g", 3)
    assert len(recount(await until_count(world, "quarters", 4))) == 1
    assert len(world.heard("pod.preempted")) == 3
