"""A pod whose annotations leave no room for its allocation is refused, and harms no other pod."""

import re

from tests.support.world import BY_HAND

LIMIT = 256 << 10
REASON = "leave too little of Kubernetes' 256 KiB"


def size(pod):
    return sum(len(f"{key}{value}".encode()) for key, value in pod["metadata"]["annotations"].items())


async def test_a_pod_is_told_how_much_to_cut_and_then_runs_with_room_to_spare(world):
    await world.add_node(cards=8)
    # Kubernetes counts bytes, and each of these letters has two.
    letters = (LIMIT - 2000) // 2
    await world.add_pod("large", gpu=8, mem=100, annotations={"notes": "é" * letters})

    excess = int(re.search(r"shorten them by (\d+) bytes", await world.waiting("large", REASON))[1])
    assert await world.claims() == {}
    await world.annotate("large", {"notes": "é" * (letters - (excess + 1) // 2)})

    pod = await world.running("large")
    del pod["metadata"]["annotations"]["tonnage.io/simulated-env"]
    assert LIMIT - (16 << 10) < size(pod) <= LIMIT - (4 << 10)


async def test_a_pod_that_grows_after_filter_is_not_bound(world):
    node = await world.add_node(kubelet=False)
    pod = await world.add_pod("grows", mem=100, scheduler=BY_HAND)
    await world.hold(pod, node)
    await world.annotate("grows", {"notes": "x" * (LIMIT - 2000)})

    assert REASON in await world.bind(pod, node)

    await world.until_unlocked(node)
    await world.until_ledger_equals_recount()
    assert "nodeName" not in (await world.pod("grows"))["spec"]
