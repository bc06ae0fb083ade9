"""The cycle's order, and that it searches again when, and only when, something may have helped."""

from random import Random

import pytest

from tests.builders import MEMORY, gpu
from tests.support.planned_cluster import HOST, WHOLE, PlannedCluster, apart, member, near
from tonnage.accounts.changes import ClaimChange, QuotaChange
from tonnage.model.claims import State
from tonnage.model.quota import Limit

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def cluster():
    cluster = PlannedCluster(preemption=True, reservations=False)
    cluster.add("a", 1)
    return cluster


def test_equal_pods_start_oldest_first_and_a_higher_priority_before_them(cluster):
    cluster.run("first", "a-0", priority=1000)
    for name in "12345":
        cluster.submit(name)
    cluster.submit("urgent", priority=1)
    order = ["first", *cluster.settle()]
    while cluster.waiting:
        cluster.end(order[-1])
        order += cluster.settle()

    assert order == ["first", "urgent", *"12345"]


@pytest.mark.parametrize(("pod", "gang", "winner"), [(1000, 0, "pod"), (0, 0, "pod"), (0, 1, "gang")])
def test_pods_and_gangs_share_one_order(cluster, pod, gang, winner):
    cluster.submit("pod", priority=pod)
    cluster.submit_gang("gang", 2, priority=gang, memory=8000)

    assert (cluster.settle(), cluster.evicted) == ([winner], [])


def test_work_that_fits_no_node_holds_up_nobody():
    cluster = PlannedCluster()
    cluster.add("a", 2)
    cluster.submit_gang("lost", 2, priority=5, nodeSelector={"no": "such"})
    cluster.submit_gang("fine", 2, namespace="other")

    assert cluster.settle(after=60) == ["fine"]


def test_a_cycle_that_ends_early_says_so_and_forgets_nothing(cluster):
    cluster.add("b", 8)
    cluster.submit("large", cards=9, priority=-1)
    finding = cluster.cycle().memory.findings["large"]
    for number in range(70):
        cluster.submit(f"p{number}", memory=100)

    outcome = cluster.cycle()

    assert (len(outcome.proposals), outcome.complete) == (64, False)
    assert outcome.memory.findings == {"large": finding}
    assert len(cluster.settle()) == 70


def test_a_gang_that_holds_its_cards_is_not_refused_with_a_like_gang_that_has_none(cluster):
    cluster.submit_gang("earlier", 2, memory=8000)
    for uid in ("g0", "g1"):
        cluster.run(uid, "a-0", 8000, state=State.HELD)
    cluster.submit_gang("g", 2, memory=8000)

    assert cluster.settle() == ["g"]


@pytest.mark.parametrize("other", ["b", "c"])
def test_a_pod_takes_a_softly_tainted_node_last(other):
    cluster = PlannedCluster()
    for name in "bc":
        cluster.add(name, 2, taints=[] if name == other else [{"key": "k", "effect": "PreferNoSchedule"}])
    for name in "123":
        cluster.submit(name)

    assert cluster.settle() == [*"123"]
    assert [cluster.node_of(name) == other for name in "123"] == [True, True, False]


@pytest.mark.parametrize("liked", ["a", "b"])
def test_a_pod_follows_its_preferred_node_affinity(cluster, liked):
    cluster.add("b", 1)
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [liked]}]}
    cluster.submit("p", affinity={"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}})

    assert (cluster.settle(), cluster.node_of("p")) == (["p"], liked)


HELPS = {
    "a pod ends": (lambda c: c.run("x", "a-0"), {}, lambda c: c.end("x")),
    "a node comes": (lambda c: c.run("x", "a-0"), {}, lambda c: c.add("b", 1)),
    "a card comes": (lambda c: c.run("x", "a-0"), {}, lambda c: c.add("a", 2)),
    "cpu is freed": (lambda c: c.run_without_cards("x", "a", 64), {"cpu": 1}, lambda c: c.end("x")),
    "a label comes": (lambda c: None, {"nodeSelector": {"k": "v"}}, lambda c: c.add("a", 1, {"k": "v"})),
    "a cordon goes": (lambda c: c.add("a", 1, unschedulable=True), {}, lambda c: c.add("a", 1)),
    "quota is raised": (lambda c: c.limit(MEMORY, 1), {}, lambda c: c.limit(MEMORY, WHOLE)),
    "quota is freed on another node": (
        lambda c: (c.limit(MEMORY, WHOLE), c.add("b", 1), c.run("x", "b-0")),
        {"nodeSelector": {HOST: "a"}},
        lambda c: c.end("x"),
    ),
    "a friend comes": (
        lambda c: None,
        {"affinity": near(HOST, app="x")},
        lambda c: c.run_without_cards("x", "a", 0, labels={"app": "x"}),
    ),
    "a rival goes": (
        lambda c: c.run_without_cards("x", "a", 0, labels={"app": "x"}),
        {"affinity": apart(HOST, app="x")},
        lambda c: c.end("x"),
    ),
}


@pytest.mark.parametrize("is_gang", [False, True])
@pytest.mark.parametrize(("obstacle", "pod", "help_"), HELPS.values(), ids=HELPS)
def test_a_workload_rests_until_it_is_helped(cluster, is_gang, obstacle, pod, help_):
    obstacle(cluster)
    cluster.submit_gang("w", 2, memory=8000, **pod) if is_gang else cluster.submit("w", **pod)

    assert (cluster.settle(), cluster.settle(after=100), cluster.searches) == ([], [], 1)
    help_(cluster)
    assert cluster.settle() == ["w"]


def test_a_preemptor_notices_that_a_victim_has_taken_the_place_of_a_pod_that_was_safe(cluster):
    cluster.add("b", 1, unschedulable=True)
    cluster.run("far", "b-0")
    cluster.run("safe", "a-0", priority=10)
    cluster.submit("urgent", priority=10)
    assert cluster.settle() == []

    cluster.end("safe")
    cluster.run("low", "a-0")

    assert (cluster.settle(), cluster.evicted) == (["urgent"], ["low"])


def test_a_preemptor_notices_the_first_pod_that_it_outranks(cluster):
    cluster.run("ending", "a-0", leaving=True)
    cluster.submit("urgent", priority=10)
    assert cluster.settle() == []

    cluster.end("ending")
    cluster.run("low", "a-0")

    assert (cluster.settle(), cluster.evicted) == (["urgent"], ["low"])


@pytest.mark.parametrize("limits", [{}, {MEMORY: Limit(WHOLE, "q")}, {MEMORY: Limit(9 * WHOLE, "q")}])
def test_a_preemptor_evicts_once_its_quota_allows_it_to_start(cluster, limits):
    cluster.limit(MEMORY, 1)
    cluster.run("low", "a-0", namespace="other")
    cluster.submit("urgent", priority=10)
    assert cluster.settle() == []

    cluster.accounts.apply(QuotaChange("ml", limits))

    assert (cluster.settle(), cluster.evicted) == (["urgent"], ["low"])


def test_a_preemptor_looks_again_once_a_budget_no_longer_spares_its_victim(cluster):
    cluster.run("low", "a-0")
    cluster.submit("urgent", priority=10)

    assert (cluster.settle(spared={"low"}), cluster.settle(after=3)) == ([], ["urgent"])


def test_a_gang_starts_when_room_comes_free_on_its_nodes_at_different_times(cluster):
    cluster.add("b", 1)
    cluster.submit_gang("g", 2)
    for busy in ("a-0", "b-0", "a-0"):
        cluster.run("x", busy)
        assert cluster.settle() == []
        cluster.end("x")

    assert cluster.settle() == ["g"]


def test_a_pod_starts_when_the_claim_of_a_pod_that_has_gone_is_released(cluster):
    cluster.run("x", "a-0")
    cluster.submit("w")
    cluster.settle()
    cluster.kubernetes.remove("x")
    assert cluster.settle() == []

    cluster.accounts.apply(ClaimChange("x", None))

    assert cluster.settle() == ["w"]


def searches_while_pods_come_and_go(cluster, cards):
    """Three small pods run at any time. The waiting work has had its turn before the first comes."""
    assert cluster.settle() == cluster.settle(after=31) == []
    before = cluster.searches
    for number in range(30):
        cluster.run(f"small{number}", cards[number % len(cards)], 100, priority=number % 2 * 20)
        cluster.end(f"small{number - 3}")
        assert cluster.settle(after=1) == []
    return cluster.searches - before


@pytest.mark.parametrize("has_quota", [False, True])
def test_pods_of_many_containers_cost_no_search_while_others_come_and_go(has_quota):
    cluster, random = PlannedCluster(preemption=True), Random(0)
    if has_quota:
        cluster.limit(MEMORY, 100 * WHOLE)
    for number in range(20):
        cluster.add(f"n{number}", 8)
    for number in range(15):
        cluster.submit(f"p{number}", *(gpu(random.randint(6001, 9000), f"c{each}") for each in range(25)))

    assert searches_while_pods_come_and_go(cluster, ["n0-0", "n0-1", "n1-0", "n2-5"]) == 0


@pytest.mark.parametrize("priority", [0, 10])
@pytest.mark.parametrize("obstacle", ["cards", "quota"])
def test_gangs_cost_no_search_while_others_come_and_go(priority, obstacle):
    cluster = PlannedCluster(preemption=True)
    cluster.limit(MEMORY, WHOLE if obstacle == "quota" else 100 * WHOLE)
    for node in "ab":
        cluster.add(node, 2)
        if obstacle == "cards":
            cluster.fill(node, memory=9000, priority=10)
    for number in range(200):
        cluster.submit_gang(f"g{number}-", 2, priority=priority, memory=9000 + number)
    # Some come and go from the start, so that their end is a gain.
    for number in (-3, -2, -1):
        cluster.run(f"small{number}", "a-0", 100)

    assert searches_while_pods_come_and_go(cluster, ["a-0", "b-1", "a-1"]) == 0


def test_like_workloads_share_one_search(cluster):
    for number in range(50):
        cluster.submit_gang(f"g{number}-", [member(f"g{number}-{each}") for each in "ab"])

    assert cluster.cycle().searches == 1
