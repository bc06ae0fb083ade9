"""Which victims a pod of priority 10 may have, and that the scheduler chooses only such victims."""

import pytest

from tests.support.planned_cluster import HOST, PlannedCluster
from tonnage.accounts import eviction
from tonnage.model.claims import State
from tonnage.model.objects import PodSpec


@pytest.mark.parametrize(
    ("policy", "expected"), [(None, True), ("PreemptLowerPriority", True), ("Never", False)]
)
def test_only_the_policy_never_forbids_preemption(policy, expected):
    assert eviction.may_preempt(PodSpec(preemption_policy=policy)) is expected


@pytest.mark.parametrize(
    ("victim", "other", "why"),
    [
        ({"priority": 9}, {}, ""),
        ({"priority": 10}, {}, "ml/victim is not of lower priority"),
        ({"priority": 99, "leaving": True}, {}, ""),
        ({"preemptible": False}, {}, "ml/victim is not preemptible"),
        ({"preemptible": False, "started": 101, "leaving": True}, {}, ""),
        ({"started": 100}, {}, ""),
        ({"started": 101}, {}, "ml/victim has yet to run for the minimum runtime"),
        ({"state": State.HELD}, {}, "ml/victim is not bound"),
        ({"gang": "g"}, {"gang": "g", "priority": 10}, "gang ml/g can only be preempted whole"),
        ({"gang": "g"}, {"gang": "g", "leaving": True}, ""),
        ({"gang": "g", "leaving": True}, {"gang": "g"}, ""),
    ],
)
def test_the_scheduler_chooses_a_victim_exactly_when_the_writer_would_allow_it(victim, other, why):
    cluster = PlannedCluster(preemption=True, min_runtime_seconds=50)
    cluster.add("a", 1)
    cluster.add("b", 1)
    cluster.run("victim", "a-0", **victim)
    cluster.run("other", "b-0", **other)
    # Some pod must be outranked, or a pod that is leaving is simply left to go.
    cluster.add("c", 1)
    cluster.run("low", "c-0")
    cluster.now = 150
    cluster.submit("new", priority=10, nodeSelector={HOST: "a"})

    assert (
        eviction.why_protected(cluster.accounts, {"new"}, eviction.Preemptor(10, (), 100, 150), ["victim"])
        == why
    )
    assert cluster.victims() == (None if why else ["victim"])
