"""Whom a pod of priority 10 preempts."""

from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, VENDORS, demand, gpu
from tests.support.planned_cluster import WHOLE, PlannedCluster
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.model.claims import State
from tonnage.model.gang import Gang
from tonnage.scheduling.preemption import VictimSelector


@pytest.fixture
def cluster():
    return PlannedCluster()


def select(cluster, wanted, offered=None, spared=()):
    """The choice, and how many steps it took."""
    accounts, count = cluster.accounts, 0
    snapshot = ClusterSnapshot.of(accounts, VENDORS, "ml", wanted.traits)
    steps = VictimSelector(snapshot, wanted, 10).choose(offered or accounts.nodes, spared)
    try:
        while True:
            next(steps)
            count += 1
    except StopIteration as end:
        return end.value, count


def victims(cluster, wanted=None, **rest):
    choice, _ = select(cluster, wanted or demand(gpu(WHOLE)), **rest)
    return choice and sorted(claim.uid for claim in choice.victims)


def test_one_large_pod_goes_rather_than_two_small(cluster):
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

    assert victims(cluster, demand(gpu(10_000))) == ["largest", "low"]


@pytest.mark.parametrize(
    "fields", [{"priority": 10}, {"state": State.HELD}, {"state": State.BINDING}, {"state": State.MOVING}]
)
def test_nobody_goes_unless_the_pod_then_fits(cluster, fields):
    cluster.add("a", 1)
    cluster.run("low", "a-0", 8000)
    cluster.run("safe", "a-0", 8000, **fields)

    assert (victims(cluster), victims(cluster, demand(gpu(8000)))) == (None, ["low"])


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

    assert victims(cluster, replace(demand(gpu(WHOLE)), gang=Gang("g", 2))) == expected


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

    choice, steps = select(cluster, demand(gpu(WHOLE)))

    assert len(choice.victims) == 10
    assert steps < 5000


def random_case(seed):
    random, cluster = Random(seed), PlannedCluster()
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
    return cluster, demand(gpu(random.choice((6000, 10_000, WHOLE)), gpu=random.choice((1, 1, 2))))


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
    priorities = [claim.priority for claim in going if not claim.leaving]
    return max(priorities, default=-1), len(priorities), sum(priorities)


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
        choice, _ = select(cluster, wanted)
        assert (choice is not None) == bool(valid), seed
        if choice is not None:
            assert allowed(cluster, choice.victims), seed
            assert suffices(cluster, wanted, choice.node, choice.victims), seed
            yield harm(choice.victims), min(map(harm, valid))


def test_it_agrees_with_brute_force():
    found = list(against_brute_force(range(250)))

    assert len(found) > 50
    assert [chosen for chosen, _ in found] == [least for _, least in found]
