"""Whether a gang could start even on an idle cluster."""

import pytest

from tests.support.planned_cluster import HOST, LEAF, PlannedCluster, apart, near
from tonnage.explain.outlook import Outlook
from tonnage.model.steps import complete
from tonnage.scheduling.what_if import WhatIf

NEVER = "even on an idle cluster, the gang has room for 2 of 3 members, given their pod "


@pytest.mark.parametrize(
    ("affinity", "expected"),
    [
        (near(LEAF, app="g"), f"{NEVER}affinity"),
        (apart(LEAF, app="g"), f"{NEVER}anti-affinity"),
        (apart(HOST, app="g"), ""),
        (near(LEAF, app="another"), ""),
    ],
)
def test_a_gang_is_told_which_of_its_own_rules_no_cluster_of_this_shape_can_meet(affinity, expected):
    cluster = PlannedCluster()
    for node, leaf in zip("abcd", "1122", strict=True):
        cluster.add(node, 1, {LEAF: leaf})
    gang = cluster.submit_gang("g", 3, labels={"app": "g"}, affinity=affinity)

    outlook = Outlook(WhatIf(cluster.planner, cluster.kubernetes), cluster.topology, gang)

    assert complete(outlook.why_gang_never_fits()) == expected
