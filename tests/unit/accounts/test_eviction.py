"""Which victims a pod of priority 10 may have, and that the scheduler chooses only such victims."""

import pytest

from tests.builders import VENDORS, demand, gpu
from tests.support.planned_cluster import WHOLE, PlannedCluster
from tonnage.accounts import eviction
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.model.claims import State
from tonnage.model.objects import PodSpec
from tonnage.model.steps import complete
from tonnage.scheduling.preemption import VictimSelector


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
    cluster = PlannedCluster()
    cluster.add("a", 1)
    cluster.add("b", 1)
    cluster.run("victim", "a-0", **victim)
    cluster.run("other", "b-0", **other)
    accounts = cluster.accounts

    selector = VictimSelector(ClusterSnapshot.of(accounts, VENDORS, "ml", ()), demand(gpu(WHOLE)), 10, 100)
    choice = complete(selector.choose(["a"], ()))

    assert eviction.why_protected(accounts, {"new"}, 10, ["victim"], protected_since=100) == why
    assert (choice is None) == bool(why)
