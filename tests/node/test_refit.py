"""Our scheduler chooses NUMA node 1, and the kubelet's Topology Manager NUMA node 0."""

import pytest

from tests.node.harness.agent import FAR_CARDS, MEMORY, NEAR_CARD, SLOTS
from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.waiting import until

ON_NEAR_CARD = {"nvidia.com/use-gpuuuid": NEAR_CARD}


def placed_far(alignment):
    return {"hami.io/gpu-scheduler-policy": "numa", "hami.io/numa-alignment": alignment}


async def assert_moved(node, pod, memory):
    name = pod["metadata"]["name"]
    assert await node.agreed(name) == {"app": (NEAR_CARD, memory)}
    assert node.machine.kubelet_choice(pod) == [NEAR_CARD]
    assert await until(lambda: node.cards_at("claim.moved", name)) == [[NEAR_CARD]]
    [placed] = node.cards_at("claim.bound", name)[0]
    assert placed in FAR_CARDS


@pytest.mark.parametrize("alignment", ["strict", "best-effort"])
async def test_a_pod_moves_to_the_numa_node_that_the_kubelet_chose(node, alignment):
    pod = await node.add_pod("moved", reporter(mem=3000), annotations=placed_far(alignment))

    await assert_moved(node, pod, 3000)
    await node.until_charged({NEAR_CARD: 3000})


async def test_a_pod_moves_on_an_exact_fit(node):
    # With one slot left on its NUMA node the kubelet has no choice, and skips GetPreferredAllocation.
    fillers = [reporter(f"filler-{number}", mem=100) for number in range(SLOTS - 1)]
    filler = await node.add_pod("filler", *fillers, annotations=ON_NEAR_CARD)
    await node.agreed("filler")
    assert node.machine.kubelet_choice(filler) == [NEAR_CARD] * (SLOTS - 1)

    pod = await node.add_pod("last", reporter(mem=5000), annotations=placed_far("strict"))

    await assert_moved(node, pod, 5000)
    await node.until_charged({NEAR_CARD: 5000 + 100 * (SLOTS - 1)})


async def test_with_no_room_to_move_strict_fails_and_best_effort_keeps_its_card(node, world):
    await node.add_pod("filler", reporter(mem=MEMORY - 1000), annotations=ON_NEAR_CARD)
    await node.agreed("filler")

    await node.add_pod("strict", reporter(mem=2000), annotations=placed_far("strict"))
    strict = await world.until_pod("strict", lambda pod: pod["status"]["phase"] == "Failed")
    assert strict["status"]["reason"] == "UnexpectedAdmissionError"
    assert "CardInsufficientMemory" in strict["status"]["message"]
    await world.until_unlocked(NODE)

    pod = await node.add_pod("best-effort", reporter(mem=4000), annotations=placed_far("best-effort"))
    card, memory = (await node.agreed("best-effort"))["app"]
    assert card in FAR_CARDS
    assert memory == 4000
    assert node.machine.kubelet_choice(pod) == [NEAR_CARD]
    assert not world.heard("claim.moved")
    await node.until_charged({NEAR_CARD: MEMORY - 1000, card: 4000})
