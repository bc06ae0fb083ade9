"""From a node's annotations to its cards."""

import json

import pytest

from tests.builders import REGISTER, VENDORS, card, inventory, node
from tonnage.deviceplugin.nodes import read_inventory
from tonnage.model.devices import Card, Inventory

SCORES = "hami.io/node-nvidia-score"
A = Card("GPU-a", "NVIDIA", 0, 10, 24_576, 100, "NVIDIA-L4", 0, "hami-core", True, False)
B = Card("GPU-b", "NVIDIA", 1, 4, 8000, 200, "NVIDIA-T4", 1, "mps", False, False)


def read(text):
    return read_inventory(VENDORS, node(annotations={REGISTER: text}))


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        (
            '[{"id":"GPU-b","index":1,"count":4,"devmem":8000,"devcore":200,"type":"NVIDIA-T4","numa":1,'
            '"mode":"mps","custominfo":{"any":[1]}},{"id":"GPU-a","count":10,"devmem":24576,"devcore":100,'
            '"type":"NVIDIA-L4","mode":"hami-core","health":true,"migProfiles":null}]',
            (A, B),
        ),
        ("GPU-b,4,8000,200,NVIDIA-T4,1,false,1,mps:GPU-a,10,24576,100,NVIDIA-L4,0,true,0,hami-core:", (A, B)),
        ("GPU-a,10,24576,100,NVIDIA-L4,0,true:", (A,)),
        ("\n GPU-a,10,24576,100,NVIDIA-L4,0,true:\n", (A,)),
    ],
    ids=["JSON", "nine fields", "seven fields", "padded"],
)
def test_both_forms(text, cards):
    assert read(text) == (Inventory(cards, allocatable={"NVIDIA": 10}), [])


@pytest.mark.parametrize("text", ["", "[]"])
def test_a_node_without_cards_is_no_problem(text):
    assert read(text) == (None, [])


@pytest.mark.parametrize(
    "text",
    [
        '[{"id":"GPU-a"',
        json.dumps(card("GPU-a")),
        json.dumps([card("")]),
        json.dumps([card("GPU;a")]),
        json.dumps([card("GPU-a", -1)]),
        json.dumps([card("GPU-a", 2**63)]),
        json.dumps([card("GPU-a"), card("GPU-a")]),
        json.dumps([card(f"GPU-{number}") for number in range(65)]),
        '[{"id":"GPU-a","custominfo":' + "[" * 100_000,
        "GPU-a,10,24576,100,NVIDIA-L4,0,true,0:",
        "GPU-a,ten,24576,100,NVIDIA-L4,0,true:",
    ],
    ids=lambda text: text[:40],
)
def test_a_malformed_registration_offers_nothing_and_names_the_key(text):
    cards, (problem,) = read(text)
    assert (cards, problem.split()[:3]) == (None, [REGISTER, "is", "malformed,"])


@pytest.mark.parametrize(("allocatable", "healthy"), [(10, True), (0, False)])
def test_cards_are_unusable_once_the_kubelet_has_lost_the_plugin(allocatable, healthy):
    assert inventory(card("GPU-a"), allocatable=allocatable).cards[0].healthy is healthy


@pytest.mark.parametrize(
    ("scores", "links", "problems"),
    [
        ('[{"uuid":"a","score":{"b":420,"gone":1}},{"uuid":"b","score":null}]', {"a": {"b": 420}}, 0),
        ('[{"uuid":"a","score":{"b":"fast"}}]', {}, 1),
    ],
)
def test_bad_pair_scores_cost_the_links_but_not_the_cards(scores, links, problems):
    found, told = read_inventory(VENDORS, node(card("a"), card("b"), annotations={SCORES: scores}))
    assert (len(found.cards), found.links, len(told)) == (2, links, problems)
