"""Whom a pod of priority 10 preempts."""

from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, VENDORS, demand, gpu
from tests.unit.ledger.fleet import WHOLE, Room
from tonnage.accounts.snapshot import ClusterSnapshot
from tonnage.model.claims import State
from tonnage.model.gang import Gang
from tonnage.scheduling.preemption import VictimSelector


@pytest.fixture
def room():
    return Room()


def hunt(room, wanted, offered=None, spared=()):
    """The choice, and how many steps it took."""
    accounts, count = room.accounts, 0
    snapshot = ClusterSnapshot.of(accounts, VENDORS, "ml", wanted.traits)
    steps = VictimSelector(snapshot, wanted, 10).choose(offered or accounts.nodes, spared)
    try:
        while True:
            next(steps)
            count += 1
    except StopIteration as end:
        return end.value, count


def victims(room, wanted=None, **rest):
    choice, _ = hunt(room, wanted or demand(gpu(WHOLE)), **rest)
    return choice and sorted(claim.uid for claim in choice.victims)


def test_one_large_pod_goes_rather_than_two_small(room):
    room.add("a", 2)
    room.run("small-1", "a-0", 8000)
    room.run("small-2", "a-0", 8000)
    room.run("large", "a-1")

    assert victims(room) == ["large"]


def test_a_lower_priority_outranks_fewer_pods(room):
    room.add("a", 2)
    room.run("small-1", "a-0", 8000)
    room.run("small-2", "a-0", 8000)
    room.run("large", "a-1", priority=1)

    assert victims(room) == ["small-1", "small-2"]


def test_of_as_many_pods_the_least_important_go(room):
    room.add("a", 1)
    room.run("low", "a-0", 4000, priority=1)
    room.run("high", "a-0", 5000, priority=5)
    room.run("largest", "a-0", 7000, priority=5)

    assert victims(room, demand(gpu(10_000))) == ["largest", "low"]


@pytest.mark.parametrize(
    "fields", [{"priority": 10}, {"state": State.HELD}, {"state": State.BINDING}, {"state": State.MOVING}]
)
def test_nobody_goes_unless_the_pod_then_fits(room, fields):
    room.add("a", 1)
    room.run("low", "a-0", 8000)
    room.run("safe", "a-0", 8000, **fields)

    assert (victims(room), victims(room, demand(gpu(8000)))) == (None, ["low"])


def test_spared_pods_and_nodes_not_offered_are_left_alone(room):
    for name, priority in (("a", 0), ("b", 1), ("c", 2)):
        room.add(name, 1)
        room.run(name, f"{name}-0", priority=priority)

    assert victims(room, offered=["b", "c", "unknown"], spared={"b"}) == ["c"]


def test_a_pod_that_is_ending_is_waited_for_whatever_its_priority(room):
    room.add("a", 2)
    room.run("low", "a-0")
    room.run("ending", "a-1", priority=99, leaving=True)

    assert victims(room) == ["ending"]


@pytest.mark.parametrize(("priority", "expected"), [(9, ["here", "there"]), (10, None)])
def test_a_gang_goes_whole_or_not_at_all(room, priority, expected):
    room.add("a", 1)
    room.add("b", 1)
    room.run("here", "a-0", gang="g")
    room.run("there", "b-0", gang="g", priority=priority)

    assert victims(room, offered=["a"]) == expected


@pytest.mark.parametrize(("namespace", "expected"), [("ml", None), ("other", ["member"])])
def test_a_replacement_does_not_preempt_its_own_gang(room, namespace, expected):
    room.add("a", 1)
    room.run("member", "a-0", gang="g", namespace=namespace)

    assert victims(room, replace(demand(gpu(WHOLE)), gang=Gang("g", 2))) == expected


def test_quota_is_won_from_its_own_namespace_on_any_node(room):
    room.limit(MEMORY, WHOLE)
    room.add("a", 1)
    room.add("b", 2)
    room.run("stranger", "b-0", namespace="other")
    room.run("kin", "b-1", priority=3)

    assert victims(room, offered=["a"]) == ["kin"]


def test_a_model_whose_quota_cannot_be_won_does_not_hide_one_whose_can(room):
    room.add("a", ["A100", "H100"])
    room.add("b", ["A100", "H100"])
    for model in ("A100", "H100"):
        room.limit(MEMORY, WHOLE, model)
    room.run("on-a100", "b-0", priority=0)
    room.run("on-h100", "b-1", priority=10)

    assert victims(room, offered=["a"]) == ["on-a100"]


def test_a_wide_gang_does_not_crowd_a_single_pod_out_of_the_comparison(room):
    for number in range(130):
        room.add(f"n{number}", 1)
        room.run(f"member-{number}", f"n{number}-0", gang="g")
    room.add("z", 2)
    room.run("one", "z-0")
    room.run("two", "z-1")

    assert victims(room) in (["one"], ["two"])


def test_crowded_nodes_take_a_bounded_number_of_fits(room):
    for number in range(40):
        room.add(f"n{number}", 4)
        for slot in range(40):
            room.run(f"p{number}-{slot}", f"n{number}-{slot % 4}", 1600)

    choice, steps = hunt(room, demand(gpu(WHOLE)))

    assert len(choice.victims) == 10
    assert steps < 5000


def random_case(seed):
    random, room = Random(seed), Room()
    if random.random() < 0.4:
        room.limit(MEMORY, random.choice((24_000, 32_000, 48_000)))
    cards = []
    for name in "ab"[: random.randint(1, 2)]:
        room.add(name, count := random.randint(1, 3))
        cards += [f"{name}-{number}" for number in range(count)]
    for number in range(30):
        on, memory = random.choice(cards), random.choice((2000, 4000, 6000, 8000, 12_000))
        if memory <= room.free(on) and len(room.accounts.claims) < 8:
            room.run(
                f"p{number}",
                on,
                memory,
                random.choice(("ml", "other")),
                priority=random.choice((0, 0, 1, 2, 10)),
                gang=random.choice(("", "", "", "g")),
                leaving=random.random() < 0.1,
            )
    return room, demand(gpu(random.choice((6000, 10_000, WHOLE)), gpu=random.choice((1, 1, 2))))


def suffices(room, wanted, node, going):
    """By arithmetic alone."""
    [ask], left = wanted.asks, [claim for claim in room.accounts.claims.values() if claim not in going]
    used = (
        sum(c.cards[id_].memory for c in left if id_ in c.cards) for id_ in room.accounts.nodes[node].by_id
    )
    charged = ask.count * ask.memory + sum(c.quota[MEMORY] for c in left if c.namespace == "ml")
    return sum(each + ask.memory <= WHOLE for each in used) >= ask.count and all(
        charged <= limit.amount for limit in room.accounts.limits.get("ml", {}).values()
    )


def allowed(room, going):
    gangs = {(claim.namespace, claim.gang) for claim in going if claim.gang and not claim.leaving}
    whole = all(each in going or each.leaving for gang in gangs for each in room.accounts.members(*gang))
    return whole and all(claim.leaving or claim.priority < 10 for claim in going)


def harm(going):
    priorities = [claim.priority for claim in going if not claim.leaving]
    return max(priorities, default=-1), len(priorities), sum(priorities)


def against_brute_force(seeds):
    """For each case in which evictions are needed and would help: the harm chosen, and the least."""
    for seed in seeds:
        room, wanted = random_case(seed)
        claims, nodes = list(room.accounts.claims.values()), room.accounts.nodes
        if any(suffices(room, wanted, node, ()) for node in nodes):
            continue
        sets = (going for size in range(len(claims)) for going in combinations(claims, size + 1))
        valid = [g for g in sets if allowed(room, g) and any(suffices(room, wanted, n, g) for n in nodes)]
        choice, _ = hunt(room, wanted)
        assert (choice is not None) == bool(valid), seed
        if choice is not None:
            assert allowed(room, choice.victims), seed
            assert suffices(room, wanted, choice.node, choice.victims), seed
            yield harm(choice.victims), min(map(harm, valid))


def test_it_agrees_with_brute_force():
    found = list(against_brute_force(range(250)))

    assert len(found) > 50
    assert [chosen for chosen, _ in found] == [least for _, least in found]
