"""Instances of an A100 in MIG mode: which profile, where on the card, and what a restart reads back."""

import json

import pytest

from tests.builders import ALLOCATED, container, gpu
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench, annotated, edited, plain

KEY = "hami.io/vgpu-mig-allocations"
ROW = ROWS["mig"]
NO_PLACE = "CardMigTopologyInfeasible on 1 of 1 card"


@pytest.fixture
def bench():
    return Bench(ROW.node(cards=1))


def instances(placed):
    """As `1g@6`, or the refusal."""
    if placed.refusal:
        return placed.outcome
    return " ".join(f"{i['profile'][:2]}@{i['placement']['start']}" for i in json.loads(placed.written[KEY]))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([5120, 5121], ["1g@6", "2g@0"]),
        ([10240, 10240, 10240, 1], ["2g@0", "2g@2", "2g@4", "1g@6"]),
        ([10241, 20480, 1], ["3g@4", "3g@0", NO_PLACE]),
        ([1, 20480, 20480], ["1g@6", "3g@0", NO_PLACE]),
        ([20481, 1], ["7g@0", NO_PLACE]),
        ([40961], [NO_PLACE]),
        # Each has 15 cores, which is a seventh rounded up.
        (
            8 * [1],
            [*(f"1g@{start}" for start in range(6, -1, -1)), "CardTimeSlicingExhausted on 1 of 1 card"],
        ),
    ],
)
def test_pods_in_turn_with_a_restart_after_each(bench, sizes, expected):
    found = []
    for size in sizes:
        found.append(instances(bench.run(gpu(size))))
        bench = bench.restarted()
    assert (found, bench.complaints) == (expected, [])


@pytest.mark.parametrize(
    ("inits", "apps", "expected"),
    [
        ([], [gpu(4000, gpu=2)], "1g@6 1g@5"),
        ([], [gpu(4000, gpu=7)], "1g@6 1g@5 1g@4 1g@3 1g@2 1g@1 1g@0"),
        ([], [gpu(20000, gpu=3)], "AllocatedCardsInsufficientRequest with only 2 found"),
        ([], [container(gpu=1)], "7g@0"),
        ([], [container(gpu=1, gpumem_percentage=25)], "2g@0"),
        ([gpu(1, "init")], [gpu(1)], "1g@6 1g@6"),
        ([gpu(1, "sidecar", sidecar=True)], [gpu(1)], "1g@6 1g@5"),
        ([gpu(20000, "init")], [gpu(1)], "3g@4 1g@3"),
        ([gpu(40000, "init")], [gpu(1)], "7g@0 7g@0"),
        # In order, the first two would leave the third no place.
        ([], [gpu(1, "a"), gpu(10000, "b"), gpu(20000, "c")], "1g@3 2g@0 3g@4"),
        (
            [],
            [gpu(1, "a", gpucores=28), gpu(10000, "b", gpucores=50), gpu(20000, "c", gpucores=100)],
            "1g@3 2g@0 3g@4",
        ),
    ],
)
def test_one_pod(bench, inits, apps, expected):
    assert instances(bench.run(*apps, inits=inits)) == expected


def test_the_profile_is_charged_whatever_cores_were_asked_for(bench):
    placed = bench.run(gpu(100, gpucores=60))
    assert placed.claim.quota == {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 5120, "nvidia.com/gpucores": 15}
    assert bench.restarted().accounts.claims == bench.accounts.claims
    assert bench.run(gpu(100, gpucores=86)).outcome == "CardInsufficientCore on 1 of 1 card"


def test_an_init_containers_instance_keeps_its_place_until_the_pod_ends(bench):
    bench.finish_inits(placed := bench.run(plain(), inits=[gpu(40000, "init")]))
    assert instances(bench.restarted().run(gpu(1))) == NO_PLACE
    bench.delete(placed)
    assert instances(bench.run(gpu(1))) == "1g@6"


@pytest.mark.parametrize(
    "damage",
    [
        {KEY: None},
        {KEY: "[]"},
        {KEY: '[{"containerIndex":0,"deviceIndex":0,"gpuUUID":"n1-card-0","profile":"1g","placement":{}}]'},
        {KEY: '[{"containerIndex":0,"deviceIn'},
        {KEY: None, ALLOCATED: "n1-card-0[1-3],NVIDIA,5120,0:;"},
    ],
)
def test_a_card_with_a_tenant_whose_place_is_unknown_takes_no_more(damage):
    bench = Bench(ROW.node(cards=2))
    first = {"nvidia.com/use-gpuuuid": "n1-card-0"}
    fresh = bench.restarted(annotated(bench.run(gpu(1), annotations=first).pod, damage))
    assert "CardMigTopologyInfeasible on 1 of 2 cards" in fresh.run(gpu(1), annotations=first).refusal
    assert fresh.run(gpu(1)).outcome == [1]


def test_hamis_unpadded_indexes_and_the_plugins_additions_are_read(bench):
    placed = bench.run(plain(), gpu(20000, "a"), gpu(1, "b"), inits=[plain("init")])
    listed = json.loads(placed.written[KEY])
    assert [entry["containerIndex"] for entry in listed] == [2, 3]
    made = {"migUUID": "MIG-1", "gpuInstanceID": 1, "computeInstanceID": 0}
    theirs = [entry | made | {"containerIndex": index} for index, entry in enumerate(listed)]
    notes = {KEY: json.dumps(theirs[::-1]), ALLOCATED: placed.written[ALLOCATED].lstrip(";")}
    fresh = bench.restarted(annotated(placed.pod, notes))
    assert (fresh.accounts.claims, fresh.complaints) == (bench.accounts.claims, [])


def test_a_card_that_left_mig_mode_is_closed_while_it_has_instances(bench):
    bench.run(gpu(1))
    bench.nodes = [edited(ROW, [{"mode": "hami-core"}])]
    assert bench.restarted().run(gpu(1)).outcome == NO_PLACE


@pytest.mark.parametrize(("mode", "card", "memory"), [("mig", 0, 5120), ("hami-core", 1, 100)])
def test_the_mode_selector_on_a_node_with_both_kinds(mode, card, memory):
    bench = Bench(edited(ROW, [{}, {"mode": "hami-core"}]))
    placed = bench.run(gpu(100), annotations={"nvidia.com/vgpu-mode": mode})
    assert (placed.outcome, placed.claim.grants[0].memory, KEY in placed.written) == (
        [card],
        memory,
        not card,
    )


def test_a_containers_instances_are_split_over_equal_cards_if_only_that_fits():
    placed = Bench(ROW.node(cards=2)).run(gpu(20480, gpu=2), gpu(5120, "second", gpu=8))
    assert placed.outcome == [0, 1, 0, 0, 0, 0, 1, 1, 1, 1]


def test_no_node_is_proposed_whose_profile_passes_the_quota_though_the_request_does_not():
    bench = Bench(
        edited(ROW, [{"mode": "hami-core", "migProfiles": None, "health": False}, {}]), hard=ROW.hard(5119)
    )
    assert bench.best_node(gpu(3000)) is None


def test_asked_cores_are_weighed_once_for_all_of_a_containers_instances(bench):
    assert instances(bench.run(gpu(1, gpu=4, gpucores=90))) == "1g@6 1g@5 1g@4 1g@3"


def test_an_init_instance_that_no_app_reuses_costs_quota_beside_theirs():
    shapes = {"inits": [gpu(20000, "init")]}
    assert (
        "ResourceQuotaNotFit"
        in Bench(ROW.node(cards=1), hard=ROW.hard(30_719)).run(gpu(10000), **shapes).refusal
    )
    assert instances(Bench(ROW.node(cards=1), hard=ROW.hard(30_720)).run(gpu(10000), **shapes)) == "3g@4 2g@0"


def test_an_init_instance_takes_a_slot_beside_the_apps():
    assert (
        Bench(edited(ROW, [{"count": 1}]))
        .run(gpu(10000), inits=[gpu(20000, "init")])
        .claim.cards["n1-card-0"]
        .slots
        == 1
    )


def test_a_placement_that_its_profile_cannot_have_closes_the_card_and_is_reported(bench):
    placed = bench.run(gpu(20000))
    fresh = bench.restarted(annotated(placed.pod, {KEY: placed.written[KEY].replace('"size":4', '"size":1')}))
    assert instances(fresh.run(gpu(1))) == NO_PLACE
    assert ["at a place that its card lacks" in text for text in fresh.complaints] == [True]
