"""Whom a pod of priority 10 preempts."""

from itertools import combinations
from random import Random

import pytest

from tests.builders import MEMORY
from tests.support.planned_cluster import HOST, LEAF, START, WHOLE, PlannedCluster, apart, member, near
from tonnage.model.claims import State

DAY = 86_400


@pytest.fixture
def cluster():
    return PlannedCluster(preemption=True, reservations=False)


def victims(cluster, offered=None, spared=(), **pod):
    if offered:
        terms = [{"matchExpressions": [{"key": HOST, "operator": "In", "values": offered}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        pod["affinity"] = {"nodeAffinity": required}
    cluster.submit("urgent", priority=10, **pod)
    return cluster.victims(spared=set(spared))


def cards_of(node, count):
    return [f"{node}-{number}" for number in range(count)]


def test_of_equal_cards_one_large_pod_goes_rather_than_two_small(cluster):
    cluster.add("a", 2)
    cluster.run("small-1", "a-0", 8000)
    cluster.run("small-2", "a-0", 8000)
    cluster.run("large", "a-1")

    assert victims(cluster) == ["large"]


def test_a_lower_priority_outranks_fewer_pods(cluster):
    cluster.add("a", 2)
    cluster.run("small-1", "a-0", 8000)
    cluster.run("small-2", "a-0", 8000)
    cluster.run("large", "a-1", priority=1)

    assert victims(cluster) == ["small-1", "small-2"]


def test_of_as_many_pods_the_least_important_go(cluster):
    cluster.add("a", 1)
    cluster.run("low", "a-0", 4000, priority=1)
    cluster.run("high", "a-0", 5000, priority=5)
    cluster.run("largest", "a-0", 7000, priority=5)

    assert victims(cluster, memory=10_000) == ["largest", "low"]


@pytest.mark.parametrize(
    "fields", [{"priority": 10}, {"state": State.HELD}, {"state": State.BINDING}, {"state": State.MOVING}]
)
def test_nobody_goes_unless_the_pod_then_fits(cluster, fields):
    cluster.add("a", 1)
    cluster.run("low", "a-0", 8000)
    cluster.run("safe", "a-0", 8000, **fields)

    assert (victims(cluster), victims(cluster, memory=8000)) == (None, ["low"])


def test_spared_pods_and_nodes_not_offered_are_left_alone(cluster):
    for name, priority in (("a", 0), ("b", 1), ("c", 2)):
        cluster.add(name, 1)
        cluster.run(name, f"{name}-0", priority=priority)

    assert victims(cluster, offered=["b", "c", "unknown"], spared={"b"}) == ["c"]


def test_a_pod_that_is_ending_is_waited_for_whatever_its_priority(cluster):
    cluster.add("a", 2)
    cluster.run("low", "a-0")
    cluster.run("ending", "a-1", priority=99, leaving=True)

    assert victims(cluster) == ["ending"]


@pytest.mark.parametrize(("priority", "expected"), [(9, ["here", "there"]), (10, None)])
def test_a_gang_goes_whole_or_not_at_all(cluster, priority, expected):
    cluster.add("a", 1)
    cluster.add("b", 1)
    cluster.run("here", "a-0", gang="g")
    cluster.run("there", "b-0", gang="g", priority=priority)

    assert victims(cluster, offered=["a"]) == expected


@pytest.mark.parametrize(("namespace", "expected"), [("ml", None), ("other", ["member"])])
def test_a_replacement_does_not_preempt_its_own_gang(cluster, namespace, expected):
    cluster.add("a", 1)
    cluster.run("member", "a-0", gang="g", namespace=namespace)
    cluster.submit_gang("g", 1, priority=10, anchors=("a",))

    assert cluster.victims() == expected


def test_quota_is_won_from_its_own_namespace_on_any_node(cluster):
    cluster.limit(MEMORY, WHOLE)
    cluster.add("a", 1)
    cluster.add("b", 2)
    cluster.run("stranger", "b-0", namespace="other")
    cluster.run("same-quota", "b-1", priority=3)

    assert victims(cluster, offered=["a"]) == ["same-quota"]


def test_a_model_whose_quota_cannot_be_won_does_not_hide_one_whose_can(cluster):
    cluster.add("a", ["A100", "H100"])
    cluster.add("b", ["A100", "H100"])
    for model in ("A100", "H100"):
        cluster.limit(MEMORY, WHOLE, model)
    cluster.run("on-a100", "b-0", priority=0)
    cluster.run("on-h100", "b-1", priority=10)

    assert victims(cluster, offered=["a"]) == ["on-a100"]


def test_a_wide_gang_does_not_crowd_a_single_pod_out_of_the_comparison(cluster):
    for number in range(130):
        cluster.add(f"n{number}", 1)
        cluster.run(f"member-{number}", f"n{number}-0", gang="g")
    cluster.add("z", 2)
    cluster.run("one", "z-0")
    cluster.run("two", "z-1")

    assert victims(cluster) in (["one"], ["two"])


def test_crowded_nodes_take_a_bounded_number_of_fits(cluster):
    for number in range(40):
        cluster.add(f"n{number}", 4)
        for slot in range(40):
            cluster.run(f"p{number}-{slot}", f"n{number}-{slot % 4}", 1600)

    assert len(victims(cluster)) == 10
    assert sum(1 for _ in cluster.steps()) < 5000


@pytest.mark.parametrize(
    ("cards", "cpu", "lost"), [(4, 8, 4), (1, 8, 1), (1, 18, 2), (2, 25, 3), (1, 33, None)]
)
def test_cards_and_cpu_are_won_together(cluster, cards, cpu, lost):
    cluster.add("a", 4, cpu=32)
    cluster.fill("a", pod=member("low", cpu=7))

    chosen = victims(cluster, cards=cards, cpu=cpu)

    assert (chosen and len(chosen)) == lost


@pytest.mark.parametrize("size", [0, 2])
def test_a_pod_without_cards_is_evicted_for_its_cpu_but_a_daemon_is_not(cluster, size):
    cluster.add("a", 2, cpu=10)
    cluster.run_without_cards("daemon", "a", 4, preemptible=False)
    cluster.run_without_cards("low", "a", 4)
    if size:
        cluster.submit_gang("g", size, priority=10, cpu=3)
    else:
        cluster.submit("urgent", priority=10, cpu=6)

    assert cluster.victims() == ["low"]


def test_a_gang_that_holds_the_cpus_too_goes_whole(cluster):
    for node in "ab":
        cluster.add(node, 8, cpu=48)
        cluster.run(node, cards_of(node, 8), pod=member("low", cpu=34), gang="low", gang_size=2)

    assert victims(cluster, cards=8, cpu=34) == ["a", "b"]


def test_a_gang_takes_free_room_and_evicts_for_the_rest(cluster):
    for node in "ab":
        cluster.add(node, 8)
    cluster.run("low", "a-3")
    cluster.submit_gang("g", 2, priority=10, cards=8)

    assert (cluster.settle(), cluster.evicted) == (["g"], ["low"])


@pytest.mark.parametrize(
    "rule", [{"required": LEAF}, {"labels": {"job": "j"}, "affinity": near(LEAF, job="j")}]
)
def test_a_gang_evicts_within_the_one_leaf_where_it_costs_least(cluster, rule):
    for leaf in "abcd":
        for number in "12":
            cluster.add(leaf + number, 4, {LEAF: leaf})
    cluster.run("safe", "a1-0", priority=10)
    cluster.run("three", cards_of("b1", 3))
    cluster.run("c1", "c1-0")
    cluster.run("c2", "c2-0")
    cluster.run("dearer", "d1-0", priority=1)
    cluster.submit_gang("g", 2, priority=10, cards=4, **rule)

    assert (cluster.settle(), sorted(cluster.evicted)) == (["g"], ["c1", "c2"])


def test_a_gang_evicts_nobody_unless_all_of_it_then_fits(cluster):
    cluster.add("a", 2)
    cluster.run("low", "a-0")
    cluster.run("safe", "a-1", priority=10)
    cluster.submit_gang("g", 2, priority=10)

    assert cluster.victims() is None


def test_a_victim_that_a_later_members_victims_make_needless_is_spared(cluster):
    for node in "abc":
        cluster.add(node, 1)
        cluster.run(node, f"{node}-0", gang="" if node == "a" else "low")
    cluster.submit_gang("g", 2, priority=10)

    assert (cluster.settle(), sorted(cluster.evicted)) == (["g"], ["b", "c"])


def test_a_member_finds_free_room_among_many_nodes_that_are_cheaper_to_empty(cluster):
    for number in range(40):
        cluster.add(f"n{number}", 1)
        cluster.run(f"low{number}", f"n{number}-0")
    cluster.add("z", 1)
    cluster.run("safe", "z-0", 4000, priority=10)
    cluster.submit_gang("g", 2, priority=10, memory=12_000)

    assert len(cluster.victims()) == 1


@pytest.mark.parametrize(("cards", "lost"), [(1, 1), (4, 4), (5, 6)])
def test_a_gangs_surplus_goes_before_the_gang(cluster, cards, lost):
    cluster.add("a", 6)
    cluster.fill("a", gang="low", gang_size=2)

    assert len(victims(cluster, cards=cards)) == lost


def test_a_surplus_and_single_pods_together_save_the_gang(cluster):
    cluster.add("a", 8)
    for number in range(8):
        gang = {"gang": "low", "gang_size": 4} if number % 3 or not number else {}
        cluster.run(f"p{number}", f"a-{number}", **gang)

    assert len(victims(cluster, cards=4)) == 4


@pytest.mark.parametrize(("gang_cards", "expected"), [(8, cards_of("d", 4)), (1, ["a", "b", "c"])])
def test_the_cost_is_the_cards_lost(cluster, gang_cards, expected):
    for node in "abc":
        cluster.add(node, max(gang_cards, 4))
        cluster.run(node, cards_of(node, gang_cards), gang="low", gang_size=3)
    cluster.add("d", 4)
    cluster.fill("d")

    assert victims(cluster, cards=4) == expected


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ({"leaving": True, "ends_by": START + DAY}, "b"),
        ({"leaving": True, "ends_by": START + 600}, "b"),
        ({"leaving": True, "ends_by": START + 30}, "a"),
        ({"grace": DAY}, "b"),
        ({"grace": 300}, "a"),
        ({"grace": 300, "priority": 1}, "b"),
    ],
)
def test_a_victim_that_may_take_long_to_end_comes_last(cluster, first, expected):
    cluster.add("n", 2)
    cluster.run("a", "n-0", **first)
    cluster.run("b", "n-1", priority=1)

    assert victims(cluster) == [expected]


def test_a_pod_is_safe_for_the_minimum_runtime_and_no_longer():
    cluster = PlannedCluster(preemption=True, reservations=False, min_runtime_seconds=20)
    cluster.add("a", 1)
    cluster.run("young", "a-0", started=START)
    cluster.submit("urgent", priority=10)

    assert cluster.cycle().again_at == START + 20
    assert (cluster.settle(after=19), cluster.settle(after=1)) == ([], ["urgent"])


def test_a_pod_that_is_not_preemptible_stays_and_protects_its_gang(cluster):
    cluster.add("a", 3)
    cluster.run("protected", "a-0", preemptible=False, gang="g")
    cluster.run("fellow", "a-1", gang="g")
    cluster.run("dear", "a-2", priority=9)

    assert (victims(cluster), victims(cluster, cards=2)) == (["dear"], None)


def test_nobody_is_evicted_with_preemption_off_or_for_a_pod_that_may_not_preempt(cluster):
    for each, may_preempt in (PlannedCluster(), True), (cluster, False):
        each.add("a", 1)
        each.fill("a")
        assert victims(each, may_preempt=may_preempt) is None


@pytest.mark.parametrize("replicas", [2, 3, 4])
def test_replicas_that_keep_apart_evict_one_pod_each(cluster, replicas):
    for node in "abc":
        cluster.add(node, 4)
        cluster.fill(node)
    for number in range(replicas):
        cluster.submit(f"r{number}", priority=10, labels={"app": "x"}, affinity=apart(HOST, app="x"))

    assert len(cluster.settle()) == len(cluster.evicted) == min(replicas, 3)


def test_a_pod_that_the_preemptor_must_keep_away_from_is_evicted(cluster):
    cluster.add("a", 2)
    cluster.run("rival", "a-0", pod=member("rival", labels={"app": "x"}))

    assert victims(cluster, affinity=apart(HOST, app="x")) == ["rival"]


def test_the_pod_that_a_preemptor_must_be_near_stays(cluster):
    cluster.add("a", 2)
    cluster.run("cache", "a-0", pod=member("cache", labels={"app": "cache"}))
    cluster.run("other", "a-1")

    assert victims(cluster, affinity=near(HOST, app="cache")) == ["other"]


def test_nobody_more_is_evicted_if_a_preemption_under_way_will_leave_enough(cluster):
    cluster.add("a", 2)
    cluster.fill("a")
    cluster.submit("urgent", priority=10)

    assert cluster.victims(victims={"a-0"}) is None


def random_case(seed):
    random, cluster = Random(seed), PlannedCluster(preemption=True, reservations=False)
    if random.random() < 0.4:
        cluster.limit(MEMORY, random.choice((24_000, 32_000, 48_000)))
    cards = []
    for name in "ab"[: random.randint(1, 2)]:
        cluster.add(name, count := random.randint(1, 3))
        cards += [f"{name}-{number}" for number in range(count)]
    for number in range(30):
        on, memory = random.choice(cards), random.choice((2000, 4000, 6000, 8000, 12_000))
        if memory <= cluster.free(on) and len(cluster.accounts.claims) < 8:
            cluster.run(
                f"p{number}",
                on,
                memory,
                random.choice(("ml", "other")),
                priority=random.choice((0, 0, 1, 2, 10)),
                gang=random.choice(("", "", "", "g")),
                leaving=random.random() < 0.1,
            )
    return cluster, member(
        "urgent", memory=random.choice((6000, 10_000, WHOLE)), cards=random.choice((1, 1, 2))
    ).demand


def suffices(cluster, wanted, node, going):
    """By arithmetic alone."""
    [ask], left = wanted.asks, [claim for claim in cluster.accounts.claims.values() if claim not in going]
    used = (
        sum(c.cards[id_].memory for c in left if id_ in c.cards) for id_ in cluster.accounts.nodes[node].by_id
    )
    charged = ask.count * ask.memory + sum(c.quota[MEMORY] for c in left if c.namespace == "ml")
    return sum(each + ask.memory <= WHOLE for each in used) >= ask.count and all(
        charged <= limit.amount for limit in cluster.accounts.limits.get("ml", {}).values()
    )


def allowed(cluster, going):
    gangs = {(claim.namespace, claim.gang) for claim in going if claim.gang and not claim.leaving}
    whole = all(each in going or each.leaving for gang in gangs for each in cluster.accounts.members(*gang))
    return whole and all(claim.leaving or claim.priority < 10 for claim in going)


def harm(going):
    """The highest priority, then the memory lost, the pods lost and their priorities."""
    lost = [claim for claim in going if not claim.leaving]
    priorities = [claim.priority for claim in lost]
    return max(priorities, default=-1), sum(claim.quota[MEMORY] for claim in lost), len(lost), sum(priorities)


def against_brute_force(seeds):
    """For each case in which evictions are needed and would help: the harm chosen, and the least."""
    for seed in seeds:
        cluster, wanted = random_case(seed)
        claims, nodes = list(cluster.accounts.claims.values()), cluster.accounts.nodes
        if any(suffices(cluster, wanted, node, ()) for node in nodes):
            continue
        sets = (going for size in range(len(claims)) for going in combinations(claims, size + 1))
        valid = [
            g for g in sets if allowed(cluster, g) and any(suffices(cluster, wanted, n, g) for n in nodes)
        ]
        # Work that outranks nobody simply waits for the pods that are leaving.
        if all(claim.leaving or claim.priority == 10 for claim in claims):
            continue
        cluster.submit("urgent", priority=10, memory=wanted.asks[0].memory, cards=wanted.asks[0].count)
        proposals = cluster.cycle().proposals
        assert bool(proposals) == bool(valid), seed
        for proposal in proposals:
            going = [victim.claim for victim in proposal.victims]
            assert allowed(cluster, going), seed
            assert suffices(cluster, wanted, proposal.placements[0].claim.node, going), seed
            yield harm(going), min(map(harm, valid))


def test_it_agrees_with_brute_force():
    found = list(against_brute_force(range(250)))

    assert len(found) > 50
    assert [chosen for chosen, _ in found] == [least for _, least in found]


@pytest.mark.parametrize(("overdue", "expected"), [(5, "stuck"), (86_400, "quick")])
def test_a_pod_that_should_have_gone_long_ago_is_not_waited_for(overdue, expected):
    cluster = PlannedCluster(preemption=True)
    cluster.add("a", 2)
    cluster.run("stuck", "a-0", leaving=True, ends_by=cluster.now - overdue)
    cluster.run("quick", "a-1")
    cluster.submit("urgent", priority=1000)

    assert cluster.victims() == [expected]


@pytest.mark.parametrize("who_shuns", ["victims", "preemptor"])
def test_anti_affinity_across_a_rack_evicts_on_its_other_nodes_too(who_shuns):
    cluster, rules = PlannedCluster(preemption=True), {"victims": {}, "preemptor": {}}
    rules[who_shuns] = {"affinity": apart(LEAF, app="x")}
    for node, leaf in ("a", "1"), ("b", "1"), ("c", "2"):
        cluster.add(node, 1, {LEAF: leaf})
        cluster.run(node, f"{node}-0", pod=member("low", labels={"app": "x"}, **rules["victims"]))
    cluster.submit(
        "urgent", priority=1000, labels={"app": "x"}, nodeSelector={LEAF: "1"}, **rules["preemptor"]
    )

    assert cluster.victims() == ["a", "b"]


IDLE = member("idle", annotations={"tonnage.io/idle-since": str(START - 3600)})


@pytest.mark.parametrize("idle", ["n00-0", "n37-1", "n99-1"])
def test_of_equal_pods_on_more_nodes_than_are_compared_the_idle_one_goes(cluster, idle):
    for number in range(100):
        cluster.add(node := f"n{number:02}", 2)
        cluster.fill(node)
    cluster.run(idle, idle, pod=IDLE)

    assert victims(cluster) == [idle]


@pytest.mark.parametrize("idle", range(8))
def test_of_equal_slices_on_one_node_the_idle_one_goes(cluster, idle):
    cluster.add("a", 2)
    for number in range(8):
        cluster.run(f"p{number}", f"a-{number % 2}", 4000, **{"pod": IDLE} if number == idle else {})

    assert victims(cluster, memory=4000) == [f"p{idle}"]


@pytest.mark.parametrize("idle", ["b-0", "b-1", "b-2"])
def test_of_equal_holders_of_quota_the_idle_one_goes(cluster, idle):
    cluster.limit(MEMORY, 3 * WHOLE)
    cluster.add("a", 1)
    cluster.add("b", 3)
    cluster.fill("b")
    cluster.run(idle, idle, pod=IDLE)

    assert victims(cluster, offered=["a"]) == [idle]


def test_a_gang_takes_the_switch_whose_pods_are_idle(cluster):
    for number in range(40):
        cluster.add(node := f"n{number:02}", 1, {LEAF: f"leaf-{number // 2:02}"})
        cluster.fill(node, **{"pod": IDLE} if number in (30, 31) else {})
    cluster.submit_gang("g", 2, priority=10, required=LEAF)

    assert cluster.victims() == ["n30-0", "n31-0"]


@pytest.mark.parametrize(("idle_priority", "busy_memory"), [(1, WHOLE), (0, WHOLE // 2)])
def test_idleness_outweighs_neither_priority_nor_the_cards_lost(cluster, idle_priority, busy_memory):
    cluster.add("a", 2)
    cluster.run("idle", "a-0", pod=IDLE, priority=idle_priority)
    cluster.run("busy", "a-1", busy_memory)

    assert victims(cluster) == ["busy"]


def test_nobody_is_evicted_for_idleness_alone(cluster):
    cluster.add("a", 1)
    cluster.run("idle", "a-0", pod=IDLE, priority=10)

    assert victims(cluster) is None


def test_a_pod_that_turns_idle_causes_no_search(cluster):
    cluster.add("a", 1)
    cluster.run("holder", "a-0", priority=10)
    victims(cluster)
    searches = cluster.searches

    cluster.run("holder", "a-0", pod=IDLE, priority=10)

    assert (cluster.victims(), cluster.searches) == (None, searches)
