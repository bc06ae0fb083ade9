"""Where a whole gang is placed."""

from collections import Counter
from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, demand, gpu
from tests.support.ledger_driver import state
from tests.support.planned_cluster import WHOLE, PlannedCluster
from tonnage.accounts.changes import ClaimChange, HostChange
from tonnage.model.gang import Gang
from tonnage.model.host import HostResources
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.gang_placement import GangPlacer, Member

LEAF, SPINE = "fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"
CARD = demand(gpu(WHOLE))


@pytest.fixture
def cluster():
    return PlannedCluster()


@pytest.fixture
def tree(cluster):
    """Node `xa1` is under spine x and leaf xa. The leaves have 2, 4, 3 and 6 cards."""
    for name, cards in {"xa1": 2, "xb1": 2, "xb2": 2, "yc1": 3, "yd1": 3, "yd2": 3}.items():
        cluster.add(name, cards, {SPINE: name[0], LEAF: name[:2]})
    return cluster


def members(cluster, demands):
    offered = frozenset(cluster.accounts.nodes)
    return [Member(f"m{number}", f"m{number}", each, offered) for number, each in enumerate(demands)]


def placer(cluster, size, **topology):
    return GangPlacer(cluster.planner, Topology(cluster.labels), "ml", Gang("g", size, **topology))


def seat(cluster, demands, anchors=(), **topology):
    """Each member's node, or why there is no room."""
    found = placer(cluster, len(demands), **topology).seat(members(cluster, demands), anchors)
    return describe_gang_refusal(found) if isinstance(found, GangRefusal) else [claim.node for claim in found]


def leaves(nodes):
    assert not isinstance(nodes, str), nodes
    return dict(Counter(node[:2] for node in nodes))


@pytest.mark.parametrize("kind", ["required", "preferred"])
@pytest.mark.parametrize(("size", "leaf"), [(1, "xa"), (3, "yc"), (4, "xb"), (5, "yd")])
def test_the_tightest_domain_that_fits_is_chosen(tree, kind, size, leaf):
    assert leaves(seat(tree, [CARD] * size, **{kind: LEAF})) == {leaf: size}


def test_a_preference_widens_tier_by_tier(tree):
    assert leaves(seat(tree, [CARD] * 7, preferred=LEAF)) == {"yd": 6, "yc": 1}
    assert leaves(seat(tree, [CARD] * 11, preferred=LEAF)) == {"yd": 6, "yc": 3, "xa": 2}


def test_a_preference_never_widens_past_the_requirement(tree):
    why = seat(tree, [CARD] * 10, preferred=LEAF, required=SPINE)

    assert why == f"has room for 9 of 10 members within one value of {SPINE}"


def test_a_gang_that_outgrows_a_key_of_the_operators_own_spans_few_of_its_values(cluster):
    for name, cards in {"aa1": 2, "aa2": 2, "aa3": 2, "bb1": 3, "cc1": 3, "dd1": 3}.items():
        cluster.add(name, cards, {"example.com/rack": name[:2]})

    assert len(leaves(seat(cluster, [CARD] * 9, preferred="example.com/rack"))) == 2


def test_a_label_that_no_node_has(tree):
    assert seat(tree, [CARD], required="nobody/has").endswith("no node with room has that label")
    assert len(leaves(seat(tree, [CARD], preferred="nobody/has"))) == 1


def test_the_accounts_are_left_as_they_were_and_its_own_holds_are_not_in_its_way(tree):
    plan, gang = placer(tree, 6, required=LEAF), members(tree, [CARD] * 6)
    for claim in (first := plan.seat(gang)):
        tree.accounts.apply(ClaimChange(claim.uid, claim))
    before = state(tree.accounts)

    assert (plan.seat(gang), state(tree.accounts)) == (first, before)


def test_each_node_takes_only_the_members_that_its_cpu_can(tree):
    for name in tree.accounts.nodes:
        tree.accounts.apply(HostChange(name, HostResources(1000 if name[:2] == "xa" else 1500, 0)))
    hungry = replace(CARD, host=HostResources(1000, 0))

    assert sorted(seat(tree, [hungry] * 2, required=LEAF)) in (["xb1", "xb2"], ["yd1", "yd2"])
    assert seat(tree, [hungry] * 7) == "has room for 6 of 7 members"


def test_it_says_when_the_quota_or_one_member_is_in_the_way(tree):
    assert seat(tree, [CARD, demand(gpu(WHOLE + 1))]).startswith("has no node for member m1")
    tree.limit(MEMORY, 2 * WHOLE)
    assert seat(tree, [CARD] * 3).startswith(f"needs 48000 of {MEMORY}, but quota q allows only 32000")


def test_anchors_keep_the_rest_in_their_domain(tree):
    assert leaves(seat(tree, [CARD] * 2, ["yd1"], required=LEAF)) == {"yd": 2}
    assert isinstance(seat(tree, [CARD] * 3, ["xa1"], required=LEAF), str)


def test_a_replacement_goes_to_the_nearest_domain_with_room(tree):
    [member] = members(tree, [CARD])
    tree.run("one", "xa1-0")
    assert placer(tree, 2, preferred=LEAF).nearby(member, ["xa1"]) == {"xa1"}

    tree.run("two", "xa1-1")
    assert placer(tree, 2, preferred=LEAF).nearby(member, ["xa1"]) == {"xa1", "xb1", "xb2"}
    assert placer(tree, 2, required=LEAF).nearby(member, ["xa1"]) == {"xa1"}


def test_many_domains_that_are_just_too_small_do_not_hide_one_that_fits(cluster):
    for number in range(20):
        cluster.add(f"{number:02}", 8, {LEAF: str(number)})
    cluster.add("zz", 9, {LEAF: "zz"})
    workers, leader = [demand(gpu(2000))] * 64, demand(gpu(1000))

    assert leaves(seat(cluster, [*workers, leader], required=LEAF)) == {"zz": 65}


def test_a_member_that_the_others_crowded_out_goes_first_the_next_time(cluster):
    cluster.add("a", 2)
    cluster.run("one", "a-0", 6000)
    cluster.run("two", "a-1", 8000)

    assert seat(cluster, [demand(gpu(memory)) for memory in (8000, 5000, 5000)]) == ["a"] * 3


def test_domains_of_a_model_that_is_out_of_quota_do_not_hide_the_others(cluster):
    cluster.limit(MEMORY, 0, "H100")
    for number in range(40):
        cluster.add(f"{number:02}", ["H100"] * (8 if number < 20 else 10), {LEAF: str(number)})
    cluster.add("zz", 9, {LEAF: "zz"})

    assert leaves(seat(cluster, [demand(gpu(2000))] * 64, required=LEAF)) == {"zz": 64}


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        (demand(gpu(4000)), 7),
        (demand(gpu(100)), 19),
        (demand(gpu(1000, gpucores=50)), 4),
        (demand(gpu(6000, gpu=2)), 2),
        (demand(gpu(1000, gpu=2)), 9),
    ],
)
def test_max_pods_by_node_counts_what_the_cards_could_take(cluster, wanted, expected):
    cluster.add("a", 3)
    cluster.run("full", "a-0")
    cluster.run("small", "a-1", 1)

    assert cluster.planner.max_pods_by_node(wanted, ["a", "unknown"]) == {"a": expected}


def random_case(seed, *, alike):
    random, cluster = Random(seed), PlannedCluster()
    for name in ("xa1", "xa2", "xb1", "yc1", "yc2", "yd1")[: random.randint(3, 6)]:
        cluster.add(name, count := random.randint(1, 3), {SPINE: name[0], LEAF: name[:2]})
        for number in range(count):
            if memory := random.choice((0, 0, 4000, 8000, 12_000, WHOLE)):
                cluster.run(f"{name}-{number}", f"{name}-{number}", memory)
    shapes = [(random.choice((4000, 6000, 8000, 10_000, WHOLE)), random.choice((1, 1, 1, 2))) for _ in "abc"]
    return cluster, [shapes[0] if alike else random.choice(shapes) for _ in range(random.randint(2, 5))]


def packs(nodes, shapes):
    """Whether some choice of cards takes them all. `nodes` has each node's free memory, by card."""
    if not shapes:
        return True
    (memory, count), *rest = shapes
    return any(
        packs([*nodes[:n], [f - memory * (i in cards) for i, f in enumerate(free)], *nodes[n + 1 :]], rest)
        for n, free in enumerate(nodes)
        for cards in combinations([i for i, f in enumerate(free) if f >= memory], count)
    )


def against_brute_force(seeds, *, alike):
    """For each case that some leaf takes: whether one was found, and for alike members the tightest."""
    for seed in seeds:
        cluster, shapes = random_case(seed, alike=alike)
        free = {}
        for name, inventory in cluster.accounts.nodes.items():
            free.setdefault(name[:2], []).append([cluster.free(id_) for id_ in inventory.by_id])
        fitting = [leaf for leaf, nodes in free.items() if packs(nodes, sorted(shapes, reverse=True))]
        found = seat(cluster, [demand(gpu(memory, gpu=count)) for memory, count in shapes], required=LEAF)
        if isinstance(found, str):
            if fitting:
                yield "missed"
            continue
        [leaf] = leaves(found)
        assert leaf in fitting, seed
        yield "found" if not alike or leaf in tightest(free, fitting, shapes[0]) else "loose"


def tightest(free, fitting, shape):
    memory, count = shape

    def most(cards):
        cards, pods = sorted(each // memory for each in cards), 0
        while len(cards) >= count and cards[-count]:
            cards, pods = sorted(cards[:-count] + [each - 1 for each in cards[-count:]]), pods + 1
        return pods

    sizes = {leaf: sum(map(most, free[leaf])) for leaf in fitting}
    return [leaf for leaf in fitting if sizes[leaf] == min(sizes.values())]


@pytest.mark.parametrize("alike", [True, False])
def test_it_agrees_with_brute_force(alike):
    outcomes = Counter(against_brute_force(range(150), alike=alike))

    assert outcomes["found"] > 50
    assert outcomes["loose"] == 0
    assert outcomes["missed"] <= 1
