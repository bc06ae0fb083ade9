"""Which obstacle is named, where nodes refuse for different reasons."""

import pytest

from tests.support.planned_cluster import WHOLE, PlannedCluster, member
from tonnage.explain.obstacles import Obstacles
from tonnage.model.reasons import Reason
from tonnage.model.steps import complete
from tonnage.scheduling.gang_placement import place
from tonnage.scheduling.what_if import WhatIf

L4 = {"nvidia.com/use-gputype": "L4"}


@pytest.fixture
def cluster():
    """Most nodes have a model that the pods do not want, and the one L4 is taken."""
    cluster = PlannedCluster()
    for name in "abc":
        cluster.add(name, 1)
    cluster.add("l4", ["L4"])
    cluster.fill("l4")
    return cluster


def test_a_pods_obstacle_is_that_of_the_model_it_wants(cluster):
    obstacles = Obstacles(cluster.planner.vendors, cluster.accounts, cluster.kubernetes)

    assert Reason.MEMORY in complete(obstacles.now(member("p", annotations=L4)))
    assert Reason.MEMORY in complete(obstacles.always(member("p", memory=2 * WHOLE, annotations=L4)))


def test_a_gangs_obstacle_is_that_of_the_model_it_wants(cluster):
    gang = cluster.submit_gang("g", 2, annotations=L4)

    refusal = complete(place(WhatIf(cluster.planner, cluster.kubernetes.what_if()), cluster.topology, gang))

    assert refusal.refusal.reasons == (Reason.MEMORY,)
