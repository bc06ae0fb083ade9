"""Where a whole gang is placed."""

from collections import Counter
from itertools import combinations, permutations
from random import Random

import pytest
from msgspec.structs import replace

from tests.builders import MEMORY, demand, gpu
from tests.support.ledger_driver import state
from tests.support.planned_cluster import HOST, LEAF, SPINE, WHOLE, PlannedCluster, apart, member, near
from tonnage.accounts.changes import ClaimChange
from tonnage.model.gang import Gang
from tonnage.model.refusal import GangRefusal
from tonnage.model.refusal_messages import describe_gang_refusal
from tonnage.model.steps import complete
from tonnage.scheduling.gang_placement import GangPlacer, nearest_domain
from tonnage.scheduling.what_if import WhatIf

CARD = {}
NINE_SLICES = 11_000, 7000, 6000, 10_000, 9000, 5000, 8200, 8000, 7800
SOFT_TAINT = [{"key": "scale-down", "effect": "PreferNoSchedule"}]
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def cluster():
    return PlannedCluster()


@pytest.fixture
def tree(cluster):
    """Node `xa1` is under spine x and leaf xa. The leaves have 2, 4, 3 and 6 cards."""
    for name, cards in {"xa1": 2, "xb1": 2, "xb2": 2, "yc1": 3, "yd1": 3, "yd2": 3}.items():
        cluster.add(name, cards, {SPINE: name[0], LEAF: name[:2]})
    return cluster


def placements(cluster, pods, anchors=(), **topology):
    """`pods` are the arguments of each member."""
    members = [member(f"m{number}", **each) for number, each in enumerate(pods)]
    what_if, gang = WhatIf(cluster.planner, cluster.kubernetes), Gang("g", len(pods), **topology)
    return complete(GangPlacer(what_if, cluster.topology, "ml", gang).seat(members, anchors))


def seat(cluster, pods, anchors=(), **topology):
    """Each member's node, or why there is no room."""
    if isinstance(found := placements(cluster, pods, anchors, **topology), GangRefusal):
        return describe_gang_refusal(found)
    what_if = WhatIf(cluster.planner, cluster.kubernetes)
    for each in found:
        assert what_if.cluster.objection(each.member.requirements, each.claim.node) is None
        what_if.assume(each.claim, each.member.resident)
    return [each.claim.node for each in found]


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
    for each in (first := placements(tree, [CARD] * 6, required=LEAF)):
        tree.accounts.apply(ClaimChange(each.claim.uid, each.claim))
    before = state(tree.accounts)

    assert (placements(tree, [CARD] * 6, required=LEAF), state(tree.accounts)) == (first, before)


def test_each_node_takes_only_the_members_that_its_cpu_can(tree):
    for name in list(tree.accounts.nodes):
        tree.run_without_cards(name, name, 63 if name[:2] == "xa" else 62.5)
    hungry = {"cpu": 1}

    assert sorted(seat(tree, [hungry] * 2, required=LEAF)) in (["xb1", "xb2"], ["yd1", "yd2"])
    assert seat(tree, [hungry] * 7) == "has room for 6 of 7 members"


def test_it_says_when_the_quota_or_one_member_is_in_the_way(tree):
    assert seat(tree, [CARD, {"memory": WHOLE + 1}]).startswith("has no node for member m1")
    tree.limit(MEMORY, 2 * WHOLE)
    assert seat(tree, [CARD] * 3).startswith(f"needs 48000 of {MEMORY}, but quota q allows only 32000")


def test_anchors_keep_the_rest_in_their_domain(tree):
    assert leaves(seat(tree, [CARD] * 2, ["yd1"], required=LEAF)) == {"yd": 2}
    assert isinstance(seat(tree, [CARD] * 3, ["xa1"], required=LEAF), str)


def test_a_replacement_goes_to_the_nearest_domain_with_room(tree):
    def nearby(**topology):
        wanted = replace(demand(gpu(WHOLE)), gang=Gang("g", 2, **topology))
        return nearest_domain(tree.planner, tree.topology, "ml", "new", wanted, tree.accounts.nodes)

    tree.run("one", "xa1-0", gang="g")
    assert nearby(preferred=LEAF) == {"xa1"}

    tree.run("two", "xa1-1")
    assert nearby(preferred=LEAF) == {"xa1", "xb1", "xb2"}
    assert nearby(required=LEAF) == {"xa1"}


def test_many_domains_that_are_just_too_small_do_not_hide_one_that_fits(cluster):
    for number in range(20):
        cluster.add(f"{number:02}", 8, {LEAF: str(number)})
    cluster.add("zz", 9, {LEAF: "zz"})
    workers, leader = [{"memory": 2000}] * 64, {"memory": 1000}

    assert leaves(seat(cluster, [*workers, leader], required=LEAF)) == {"zz": 65}


def test_a_member_that_the_others_crowded_out_goes_first_the_next_time(cluster):
    cluster.add("a", 2)
    cluster.run("one", "a-0", 6000)
    cluster.run("two", "a-1", 8000)

    assert seat(cluster, [{"memory": memory} for memory in (8000, 5000, 5000)]) == ["a"] * 3


def test_domains_of_a_model_that_is_out_of_quota_do_not_hide_the_others(cluster):
    cluster.limit(MEMORY, 0, "H100")
    for number in range(40):
        cluster.add(f"{number:02}", ["H100"] * (8 if number < 20 else 10), {LEAF: str(number)})
    cluster.add("zz", 9, {LEAF: "zz"})

    assert leaves(seat(cluster, [{"memory": 2000}] * 64, required=LEAF)) == {"zz": 64}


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


def racks(cluster, sizes, cards=8):
    """Leaves `00`, `01` and so on, with so many nodes each."""
    for rack, size in enumerate(sizes):
        for number in range(size):
            cluster.add(f"{rack:02}n{number}", cards, {LEAF: f"{rack:02}"})


@pytest.mark.parametrize(
    ("sizes", "count", "leaf"),
    [((2, 2, 4, 2, 2), 4, "02"), ((3,) * 30 + (5,), 5, "30"), ((15, 19, 20), 20, "02")],
)
def test_members_that_keep_apart_find_the_leaf_with_enough_nodes(cluster, sizes, count, leaf):
    racks(cluster, sizes)
    pod = {"cards": 2, "labels": {"job": "j"}, "affinity": apart(HOST, job="j")}

    assert leaves(nodes := seat(cluster, [pod] * count, required=LEAF)) == {leaf: count}
    assert len(set(nodes)) == count


@pytest.mark.parametrize(("sizes", "count"), [((2, 2, 2, 4, 2, 2, 2), 4), ((17, 3, 19, 20, 18), 20)])
def test_a_gang_that_attracts_itself_finds_the_rack_that_takes_it(cluster, sizes, count):
    racks(cluster, sizes)
    pod = {"cards": 8, "labels": {"job": "j"}, "affinity": near(LEAF, job="j")}

    assert leaves(seat(cluster, [pod] * count)) == {"03": count}


@pytest.mark.parametrize("workers", [2, 20])
@pytest.mark.parametrize("leader_cards", [1, 8])
def test_workers_that_need_their_leader_start_with_it_where_all_fit(cluster, workers, leader_cards):
    racks(cluster, (1, workers, workers + 1, 2))
    leader = {"cards": leader_cards, "labels": {"role": "leader"}}
    worker = {"cards": 8, "affinity": near(LEAF, role="leader")}

    assert leaves(seat(cluster, [*[worker] * workers, leader])) == {"02": workers + 1}


def test_members_that_differ_only_in_a_label_that_others_look_for_are_told_apart(cluster):
    cluster.add("a", 1)
    cluster.add("b", 2)
    leader, worker = {"labels": {"role": "leader"}}, {"affinity": near(HOST, role="leader")}

    for pods in permutations([leader, CARD, worker]):
        assert sorted(seat(cluster, pods)) == ["a", "b", "b"]


def test_members_spread_over_zones(cluster):
    racks(cluster, (1, 1, 1), cards=4)
    spread = {"labelSelector": {"matchLabels": {"job": "j"}}, "topologyKey": LEAF, "maxSkew": 1}
    pod = {
        "labels": {"job": "j"},
        "topologySpreadConstraints": [spread | {"whenUnsatisfiable": "DoNotSchedule"}],
    }

    assert leaves(seat(cluster, [pod] * 6)) == {"00": 2, "01": 2, "02": 2}


@pytest.mark.parametrize("nodes", [(3,), (1, 1, 1), (2, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_slices_that_fill_the_cards_exactly_are_placed(cluster, nodes, seed):
    for number, cards in enumerate(nodes):
        cluster.add(f"n{number}", cards, size=24_000)
    random, sizes = Random(seed), list(NINE_SLICES)
    if seed:
        pairs = [(random.randrange(6100, 9000), random.randrange(6100, 9000)) for _ in range(3)]
        sizes = [size for pair in pairs for size in (*pair, 24_000 - sum(pair))]

    found = seat(cluster, [{"memory": size} for size in sizes])

    assert isinstance(found, list), found


def test_a_card_that_one_member_names_is_left_for_it(cluster):
    cluster.add("a", 2)

    for id_ in ("a-0", "a-1"):
        named = {"memory": 9000, "annotations": {"nvidia.com/use-gpuuuid": id_}}
        assert seat(cluster, [CARD, named]) == ["a", "a"]


@pytest.mark.parametrize("topology", [{}, {"required": LEAF}, {"preferred": LEAF}])
@pytest.mark.parametrize("other", ["aa", "bb"])
def test_a_gang_takes_a_softly_tainted_node_last(cluster, topology, other):
    for name in ("aa", "bb"):
        cluster.add(name, 2, {LEAF: name}, taints=[] if name == other else SOFT_TAINT)

    assert seat(cluster, [CARD] * 2, **topology) == [other] * 2
    assert len(seat(cluster, [CARD] * 4)) == 4


@pytest.mark.parametrize("topology", [{}, {"required": LEAF}])
@pytest.mark.parametrize("liked", ["xb", "yd"])
def test_a_gang_follows_its_preferred_node_affinity(tree, topology, liked):
    term = {"matchExpressions": [{"key": LEAF, "operator": "In", "values": [liked]}]}
    pod = {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": term}]}}}

    assert leaves(seat(tree, [pod] * 2, **topology)) == {liked: 2}


def test_members_that_would_rather_keep_apart_do(tree):
    term = {"labelSelector": {"matchLabels": {"job": "j"}}, "topologyKey": HOST}
    affinity = {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}

    assert len(set(seat(tree, [{"labels": {"job": "j"}, "affinity": affinity}] * 6))) == 6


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
        found = seat(cluster, [{"memory": memory, "cards": count} for memory, count in shapes], required=LEAF)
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
    assert outcomes["missed"] == 0
