"""What a pod's odd end could leave behind, or undone."""

from collections import Counter

import pytest

from tests.overload import lifetimes
from tests.overload.sites import light_site
from tests.support.world import BY_HAND
from tonnage.model.keys import ASSIGNED_NODE


@pytest.mark.own_cluster
async def test_pods_of_every_fate_leave_nothing_behind(tmp_path):
    async with light_site(tmp_path) as site:
        start, outcomes = await lifetimes.sample(site, 0), Counter()
        await lifetimes.live(site, 0, 25 * 21, outcomes, pods_each=21)

        assert outcomes.keys() >= {"placed", "refused", "bound", "bind failed"}
        left_over = lifetimes.left_over(start, await lifetimes.settled(site, start, 0, 45))
        assert not left_over, "\n".join(left_over)


async def test_a_binding_that_no_running_bind_knows_of_gets_its_label(world):
    node = await world.add_node(kubelet=False)
    await world.add_pod("p", mem=1000, scheduler=BY_HAND)
    binding = {"metadata": {"name": "p", "annotations": {ASSIGNED_NODE: node}}, "target": {"name": node}}

    await world.kube.post(f"{world.pods_path}/p/binding", binding, dict)

    await world.until_pod("p", lambda pod: pod["metadata"].get("labels", {}).get(ASSIGNED_NODE) == node)
