"""The order in which cards are chosen."""

import json

import pytest

from tests.builders import GPU_POLICY, MEMORY, card, container, gpu
from tests.unit.placement.fitting import outcome
from tonnage.model.devices import Load

NUMA_BIND = {"nvidia.com/numa-bind": "true"}
TOPOLOGY = {GPU_POLICY: "topology-aware"}

# Two cards on each NUMA node. `a` and `d` tie; `b` is the fullest and `c` the emptiest.
CARDS = [card("a", numa=1), card("b", numa=1), card("c", numa=0), card("d", numa=0)]
LOADS = {"a": Load(1, 4000, 0), "b": Load(1, 8000, 0), "c": Load(1, 1000, 0), "d": Load(1, 4000, 0)}


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ("", "cadb"),
        ("spread", "cadb"),
        ("misspelt", "cadb"),
        ("binpack", "badc"),
        ("numa", "badc"),
        ("numa,spread", "abcd"),
        ("spread, numa", "cadb"),
        ("binpack,spread", "bdac"),
        ("spread,binpack", "cdab"),
    ],
)
def test_order_and_tie_breaks(policy, order):
    assert outcome(CARDS, gpu(1, gpu=4), loads=LOADS, annotations={GPU_POLICY: policy}) == list(order)


@pytest.mark.parametrize(
    ("policy", "order"),
    [("binpack", "dc"), ("spread", "ab"), ("binpack,spread", "ba"), ("spread,numa", "ab")],
)
def test_order_with_numa_bind(policy, order):
    annotations = {GPU_POLICY: policy} | NUMA_BIND
    assert outcome(CARDS, gpu(1, gpu=2), loads=LOADS, annotations=annotations) == list(order)


@pytest.mark.parametrize(
    ("app", "expected"),
    [
        (gpu(9000, gpu=2), ["c", "d"]),
        (gpu(1, gpu=3), "AllocatedCardsInsufficientRequest with only 2 found and NumaNotFit on 2 of 4 cards"),
    ],
)
def test_numa_bind_keeps_a_containers_cards_on_one_numa_node(app, expected):
    assert outcome(CARDS, app, loads=LOADS, annotations=NUMA_BIND) == expected


def test_mutex_takes_idle_cards_on_the_higher_numa_node_first():
    found = outcome(
        CARDS,
        gpu(1, gpu=2),
        loads={"b": Load(1, 1, 0), "d": Load(1, 1, 0)},
        annotations={GPU_POLICY: "mutex"},
    )
    assert found == ["a", "c"]


@pytest.mark.parametrize(
    ("weights", "fullest"),
    [("slot=9,core=1,memory=1", "a"), ("memory=1, slot=0, core=0", "b"), ("slot=1,core=9,memory=1", "c")],
)
def test_weights_decide_which_card_counts_as_fullest(weights, fullest):
    loads = {"a": Load(5, 5, 0), "b": Load(1, 8000, 0), "c": Load(1, 1, 50)}
    annotations = {GPU_POLICY: "binpack", "hami.io/device-scoring-weights": weights}
    assert outcome(CARDS, gpu(1), loads=loads, annotations=annotations) == [fullest]


def test_cards_are_scored_on_their_present_use_alone():
    cards, loads = [card("small", 2000), card("large", 80_000)], {"large": Load(1, 1, 0)}
    assert outcome(cards, gpu(2000), loads=loads, annotations={GPU_POLICY: "binpack"}) == ["large"]


@pytest.mark.parametrize(("policy", "cards"), [("binpack", 1), ("spread", 2)])
def test_a_container_sees_the_slices_of_the_one_before(policy, cards):
    assert len(set(outcome(CARDS, gpu(1), gpu(1, "second"), annotations={GPU_POLICY: policy}))) == cards


def links(pairs):
    scores = {}
    for (one, other), score in pairs.items():
        scores.setdefault(one, {})[other] = scores.setdefault(other, {})[one] = score
    return {"hami.io/node-nvidia-score": json.dumps([{"uuid": u, "score": s} for u, s in scores.items()])}


LINKS = links({"ab": 300, "ac": 400, "ad": 10, "bc": 10, "bd": 10, "cd": 200})


@pytest.mark.parametrize(
    ("count", "context", "chosen"),
    [
        (1, {}, "d"),
        (2, {}, "ac"),
        (3, {}, "abc"),
        (2, {"loads": {"c": Load(10, 0, 0)}}, "ab"),
        (1, {"loads": {"a": Load(10, 0, 0)}}, "b"),
        (2, {"annotations": TOPOLOGY | NUMA_BIND}, "ab"),
        (2, {"free": {MEMORY: 2000}}, "ac"),
    ],
)
def test_topology_aware(count, context, chosen):
    found = outcome(CARDS, gpu(1000, gpu=count), on_node=LINKS, **{"annotations": TOPOLOGY} | context)
    assert sorted(found) == list(chosen)


def test_topology_aware_passes_over_a_set_that_the_quota_cannot_pay_for():
    cards = [card("a", 8000), card("b", 8000), card("c", 9000), card("d", 8000)]
    found = outcome(cards, container(gpu=2), on_node=LINKS, annotations=TOPOLOGY, free={MEMORY: 16_000})
    assert sorted(found) == ["a", "b"]


def test_topology_aware_finds_the_island_on_a_node_too_large_to_search():
    ids = [f"{number:02}" for number in range(32)]
    island = ids[1::4]
    scores = links({(one, other): 100 for one in island for other in island if one < other})
    assert sorted(outcome(map(card, ids), gpu(1, gpu=8), on_node=scores, annotations=TOPOLOGY)) == island
