"""Room is kept for a workload that has waited long, and other work uses it only where that costs nothing."""

from dataclasses import replace as copy_with
from itertools import count
from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY
from tests.support.planned_cluster import HOST, LEAF, START, WHOLE, PlannedCluster, apart, member
from tonnage.accounts.changes import ClaimChange
from tonnage.model import keys


def half_full(ends_by=None, **rules):
    """One node of two cards, of which the pod `old` has one."""
    cluster = PlannedCluster(**rules)
    cluster.add("a", 2)
    cluster.run("old", "a-0", priority=50, ends_by=ends_by)
    return cluster


def starts(cluster, after=0, **pod):
    """Whether a new small pod would start. It is then taken away."""
    cluster.submit("small", **pod)
    started = cluster.settle(after) == ["small"]
    cluster.end("small")
    cluster.waiting.pop("small", None)
    return started


@pytest.mark.parametrize("is_gang", [False, True])
def test_room_is_kept_after_thirty_seconds(is_gang):
    cluster = half_full()
    cluster.submit_gang("large", 2) if is_gang else cluster.submit("large", cards=2)

    assert cluster.cycle().again_at == START + 30
    assert (starts(cluster, after=29), starts(cluster, after=1)) == (True, False)
    cluster.submit("small")
    cluster.end("old")
    assert cluster.settle() == ["large"]


def test_kept_room_is_not_given_up_to_wait_for_a_later_pod():
    cluster = PlannedCluster()
    cluster.add("a", 4)
    cluster.add("b", 4)
    for name in ("a-0", "a-1", "b-0", "b-1", "b-2"):
        cluster.run(name, name)
    cluster.submit("large", cards=4)
    cluster.settle(30)
    cluster.submit("later")
    assert cluster.settle() == ["later"]

    for name in ("b-0", "b-1", "b-2"):
        cluster.end(name)
    cluster.settle(5)

    assert cluster.cycle().memory.reservations["large"].nodes == {"a"}


def test_no_room_is_kept_with_reservations_off():
    cluster = half_full(reservations=False)
    cluster.submit("large", cards=2, priority=1)

    assert starts(cluster, after=60)


def test_a_higher_priority_keeps_room_at_once_but_only_from_lower_work():
    cluster = half_full()
    cluster.submit("large", cards=2, priority=5)

    assert [starts(cluster, priority=priority) for priority in (0, 5, 6)] == [False, True, True]
    assert [starts(cluster, 30, priority=priority) for priority in (0, 5, 6)] == [False, False, True]


@pytest.mark.parametrize(
    ("ends_by", "max_seconds", "expected"),
    [(START + 130, 100, True), (START + 130, 101, False), (START + 130, None, False), (None, 1, False)],
)
def test_work_that_ends_in_time_backfills(ends_by, max_seconds, expected):
    cluster = half_full(ends_by)
    cluster.submit("large", cards=2)

    assert starts(cluster, 30, max_seconds=max_seconds) is expected


@pytest.mark.parametrize(
    ("rules", "pod", "expected"),
    [
        ({}, {}, True),
        ({}, {"priority": 5}, False),
        ({}, {"annotations": {keys.PREEMPTIBLE: "false"}}, False),
        ({}, {"terminationGracePeriodSeconds": 3600}, False),
        ({"min_runtime_seconds": 600}, {}, False),
        ({"preemption": False}, {}, False),
    ],
)
def test_work_that_can_be_evicted_promptly_backfills(rules, pod, expected):
    cluster = half_full(**{"preemption": True} | rules)
    cluster.submit("large", cards=2, priority=5)

    assert starts(cluster, 30, **pod) is expected


def test_backfill_is_evicted_once_the_rest_is_free():
    cluster = half_full(preemption=True)
    cluster.submit("large", cards=2, priority=5)
    cluster.submit("small")
    assert cluster.settle() == ["small"]

    cluster.end("old")

    assert (cluster.settle(), cluster.evicted) == (["large"], ["small"])


def test_later_work_does_not_take_kept_room_by_evicting():
    cluster = half_full(preemption=True)
    cluster.run("low", "a-1")
    cluster.submit("large", cards=2, priority=5)

    assert not starts(cluster, 30, priority=5)
    del cluster.waiting["large"]
    assert starts(cluster, priority=5)


def test_what_the_workload_will_leave_over_is_not_kept():
    cluster = half_full()
    cluster.submit("large", cards=2, memory=12_000, cpu=60)

    assert [starts(cluster, 30, memory=memory) for memory in (4000, 4001)] == [True, False]
    assert [starts(cluster, memory=1, cpu=cpu) for cpu in (4, 5)] == [True, False]


def test_room_is_kept_only_on_the_node_that_is_nearest_to_being_free():
    cluster = PlannedCluster()
    for node, busy in {"a": 3, "b": 1, "c": 2}.items():
        cluster.add(node, 4)
        for number in range(busy):
            cluster.run(f"{node}{number}", f"{node}-{number}")
    cluster.submit("large", cards=4)
    cluster.submit("second", cards=4)

    assert [starts(cluster, 30, nodeSelector={HOST: node}) for node in "abc"] == [True, False, True]
    assert list(cluster.memory.reservations) == ["large"]


def test_a_reservation_moves_to_a_node_that_has_become_nearer_to_being_free():
    cluster = PlannedCluster()
    for node in "ab":
        cluster.add(node, 4)
        cluster.fill(node)
    cluster.end("a-0")
    cluster.submit("large", cards=4)
    cluster.settle(after=30)
    cluster.end("b-0", "b-1")
    cluster.settle()

    assert cluster.cycle().again_at == cluster.now + 2
    assert [starts(cluster, 2, nodeSelector={HOST: node}) for node in "ab"] == [True, False]


@pytest.mark.parametrize(
    ("size", "pod"),
    [
        (1, {"cards": 3}),
        (3, {}),
        (2, {"cpu": 31}),
        (1, {"cards": 2, "nodeSelector": {"no": "such"}}),
        (2, {"namespace": "poor"}),
    ],
    ids=["cards", "members", "cpu beside a daemon", "selector", "quota"],
)
def test_work_that_can_never_fit_keeps_nothing_and_the_next_does(size, pod):
    cluster = half_full()
    cluster.limit(MEMORY, WHOLE, namespace="poor")
    cluster.run_without_cards("daemon", "a", 4, preemptible=False)
    cluster.submit_gang("never", size, **pod)

    assert starts(cluster, 30)
    assert list(cluster.memory.hopeless) == ["never"]
    cluster.submit("large", cards=2)
    assert not starts(cluster, 30)


def test_work_that_could_never_fit_keeps_room_as_soon_as_it_could():
    cluster = half_full()
    cluster.submit_gang("large", 3)
    assert starts(cluster, 30)

    cluster.add("b", 1)

    assert not starts(cluster)


def test_a_claim_that_outlives_its_pod_is_waited_for():
    cluster = half_full()
    cluster.kubernetes.remove("old")
    cluster.submit("large", cards=2)

    assert not starts(cluster, 30)
    cluster.accounts.apply(ClaimChange("old", None))
    assert cluster.settle() == ["large"]


def test_work_that_waits_only_for_its_quota_keeps_quota_and_no_cards():
    cluster = half_full()
    cluster.add("b", 2)
    cluster.limit(MEMORY, 2 * WHOLE)
    cluster.submit("large", cards=2)

    assert not starts(cluster, 30)
    for name in "123":
        cluster.submit(name, namespace="other")
    assert cluster.settle() == [*"123"]


def test_many_tenants_that_wait_for_their_quotas_do_not_stop_room_being_kept():
    cluster = half_full()
    for number in range(9):
        cluster.limit(MEMORY, 100, namespace=f"t{number}")
        cluster.run(f"running{number}", "a-1", 100, f"t{number}")
        cluster.submit(f"waiting{number}", memory=100, namespace=f"t{number}")
    cluster.submit("large", cards=2)

    assert not starts(cluster, 30, memory=100)


def test_a_reservation_without_progress_lapses_rests_and_then_waits_twice_as_long():
    cluster = half_full(lapse_seconds=100)
    cluster.submit("large", cards=2)
    cluster.submit("second", cards=2, memory=15_000)
    changes, holders = [], []
    while cluster.now < START + 1000:
        cluster.settle()
        if list(cluster.memory.reservations) != holders:
            holders = list(cluster.memory.reservations)
            changes.append((cluster.now - START, *holders))
        cluster.now = cluster.cycle().again_at

    assert changes[:5] == [(30, "large"), (130,), (230, "second"), (330, "large"), (530,)]


def test_one_change_of_quota_has_a_reservation_planned_again_only_once():
    cluster = half_full()
    cluster.limit(MEMORY, 8 * WHOLE)
    cluster.submit("large", cards=2)
    cluster.settle(after=30)
    cluster.limit(MEMORY, 9 * WHOLE)
    for _ in range(3):
        cluster.settle(after=10)

    assert cluster.memory.reservations["large"].planned_at == START + 40


def test_progress_puts_off_the_lapse():
    cluster = PlannedCluster(lapse_seconds=100)
    cluster.add("a", 4)
    cluster.fill("a")
    cluster.submit("large", cards=4)
    cluster.settle(after=30)
    for number in range(3):
        cluster.end(f"a-{number}")
        assert not starts(cluster)
        assert not starts(cluster, 99)

    assert starts(cluster, 1)


def test_a_reservation_that_keeps_nothing_idle_does_not_lapse():
    cluster = half_full(lapse_seconds=100)
    cluster.run("other", "a-1")
    cluster.submit("large", cards=2)
    cluster.settle(after=30)
    cluster.settle(after=1000)

    assert list(cluster.memory.reservations) == ["large"]


@pytest.mark.parametrize(("reservations", "priority"), [(True, 0), (True, 5), (False, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_a_large_gang_starts_under_a_stream_of_small_pods(seed, reservations, priority):
    cluster, random, ends, names = PlannedCluster(reservations=reservations), Random(seed), {}, count()
    for node in "abc":
        cluster.add(node, 2)
    spread = {"hami.io/node-scheduler-policy": "spread"}
    for second in range(0, 200, 2):
        cluster.end(*(uid for uid, end in ends.items() if end == second))
        cluster.submit(f"small{next(names)}", memory=random.choice((500, 1000, 4000)), annotations=spread)
        if second == 40:
            cluster.submit_gang("large", 2, cards=2, priority=priority)
        if "large" in (started := cluster.settle(after=2)):
            break
        ends |= {uid: second + random.randrange(20, 60, 2) for uid in started}

    assert ("large" not in cluster.waiting) is reservations
    assert not reservations or second <= 40 + 30 + 60


def test_work_for_another_card_model_has_a_reservation_of_its_own():
    cluster = PlannedCluster()
    for model in ("A100", "H100"):
        cluster.add(model, [model] * 2)
        cluster.run(f"old-{model}", f"{model}-0")
        cluster.submit(f"large-{model}", cards=2, annotations={"nvidia.com/use-gputype": model})

    cluster.settle(after=30)

    assert cluster.memory.reservations.keys() == {"large-A100", "large-H100"}


@pytest.mark.parametrize(
    "stuck", [{"nodeSelector": {"pool": "x"}}, {"labels": {"app": "web"}, "affinity": apart(LEAF, app="web")}]
)
def test_a_pod_that_waits_for_a_service_does_not_starve_the_work_behind_it(stuck):
    cluster = PlannedCluster()
    cluster.add("a", 2, {LEAF: "1"})
    cluster.add("x", 1, {LEAF: "1", "pool": "x"})
    cluster.run("web", "x-0", pod=member("web", labels={"app": "web"}))
    cluster.run("old", "a-0")
    cluster.submit("stuck", **stuck)
    cluster.submit("large", cards=2)
    cluster.settle(30)

    assert not starts(cluster, after=30)
    cluster.end("old")
    assert cluster.settle() == ["large"]


def test_work_backfills_by_its_jobs_deadline():
    cluster = half_full(START + 130)
    cluster.submit("large", cards=2)
    for name, ends_by in ("late", START + 131), ("early", START + 130):
        cluster.waiting[name] = copy_with(cluster.submit(name), ends_by=ends_by)

    assert cluster.settle(30) == ["early"]


def test_work_under_a_disruption_budget_is_not_counted_on_to_make_way():
    cluster = half_full(preemption=True)
    cluster.submit("large", cards=2, priority=5)
    cluster.waiting["web"] = copy_with(cluster.submit("web"), has_budget=True)

    assert cluster.settle() == []


def test_stalled_workloads_do_not_take_turns_at_keeping_a_quota_idle():
    cluster = PlannedCluster()
    cluster.add("a", 8)
    cluster.limit(MEMORY, 2 * WHOLE)
    cluster.run("service", "a-0")
    cluster.submit("first", cards=2)
    cluster.submit("second", cards=2, cpu=1)

    assert (starts(cluster, after=30), starts(cluster, after=300)) == (False, True)


def test_room_stays_kept_while_its_workload_rests_but_still_lapses():
    cluster = half_full()
    cluster.submit("large", cards=2)
    cluster.settle(30)

    cluster.resting.add("large")

    assert (starts(cluster, after=299), starts(cluster, after=1)) == (False, True)


def test_room_is_kept_for_a_preemptor_whose_preemption_comes_to_nothing():
    cluster = half_full(preemption=True)
    cluster.submit("large", cards=2, priority=100)
    assert cluster.victims() == ["old"]

    cluster.resting.add("large")

    assert not starts(cluster, annotations={keys.PREEMPTIBLE: "false"})


def test_a_dormant_reservation_does_not_protect_the_pod_that_it_waits_for():
    cluster = PlannedCluster(preemption=True)
    cluster.add("a", 1)
    cluster.run("service", "a-0")
    cluster.submit("patient", priority=20, may_preempt=False)
    cluster.submit("urgent", priority=10)

    assert (cluster.settle(), cluster.settle(30)) == ([], ["urgent"])


def test_room_that_is_all_free_is_not_kept_for_a_workload_that_rests():
    cluster = half_full()
    cluster.submit("large", cards=2)
    cluster.settle(30)

    cluster.resting.add("large")
    cluster.end("old")

    assert starts(cluster)


def test_room_that_is_all_free_is_kept_briefly_for_a_preemptor_that_rests():
    cluster, later = half_full(preemption=True), {keys.PREEMPTIBLE: "false"}
    cluster.submit("large", cards=2, priority=100)
    assert cluster.victims() == ["old"]

    cluster.resting.add("large")
    cluster.end("old")

    assert (starts(cluster, annotations=later), starts(cluster, after=5, annotations=later)) == (False, True)


def test_room_is_kept_for_a_gang_whose_earmark_has_gone_from_only_some_seats():
    cluster = half_full(preemption=True)
    gang = cluster.submit_gang("large", 2, priority=100)
    [proposal] = cluster.cycle().proposals
    on_the_victim = next(each.claim for each in proposal.placements if "a-0" in each.claim.cards)

    cluster.accounts.apply(ClaimChange(on_the_victim.uid, replace(on_the_victim, cards={}, waits=True)))
    cluster.waiting["large"] = copy_with(gang, is_preempting=True)

    assert not starts(cluster, annotations={keys.PREEMPTIBLE: "false"})
