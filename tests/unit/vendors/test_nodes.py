"""Which cards a node offers, and which node a vendor prefers."""

import json

import pytest

from tests.builders import NODE_POLICY
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench, annotated, asking, edited, plain
from tonnage.placement.fit import fit
from tonnage.scheduling import planner

WHOLE_CARDS = ["metax", "enflame", "kunlun", "neuron"]
both_policies = pytest.mark.parametrize("policy", ["binpack", "spread"])


def best(nodes, app, policy, annotations=None, prepare=lambda bench: None):
    """The chosen node, which must not depend on the order in which the nodes came."""
    chosen = set()
    for order in (nodes, nodes[::-1]):
        prepare(bench := Bench(*order))
        chosen.add(bench.best_node(app, annotations={NODE_POLICY: policy} | (annotations or {})))
    (node,) = chosen
    return node


def with_allocatable(row, count):
    node = row.node()
    node["status"]["allocatable"][row.count] = str(count)
    return node


def granted(bench, row):
    return sum(not bench.run(row.container()).refusal for _ in range(5))


@pytest.mark.parametrize("name", WHOLE_CARDS)
@pytest.mark.parametrize("busy", ["", "0", "3", "23", "013"])
def test_a_node_takes_no_more_pods_than_it_has_working_cards(name, busy):
    row = ROWS[name]
    tenants = Bench(row.node())
    pods = {placed.outcome[0]: placed.pod for placed in (tenants.run(row.container()) for _ in range(4))}
    tenants.nodes, tenants.pods = [with_allocatable(row, 3)], {index: pods[int(index)] for index in busy}
    assert granted(tenants.restarted(), row) == 3 - len(busy)


@pytest.mark.parametrize("name", ["metax", "cambricon", "biren"])
def test_too_many_cards_close_the_node_and_are_reported(name):
    bench = Bench(ROWS[name].node(cards=65))
    assert not bench.accounts.nodes
    assert ["65 cards, and a node may have 64" in text for text in bench.complaints] == [True]


def test_a_node_offers_the_cards_of_every_vendor_and_one_bad_list_costs_only_its_own():
    rows = [row for row in ROWS.values() if row.name != "mig"]
    node = rows[0].node(cards=1)
    for row in rows:
        own = row.node(cards=1)
        notes = {
            key: text.replace("-card-", f"-{row.name}-")
            for key, text in own["metadata"]["annotations"].items()
        }
        node = annotated(node, notes)
        for side in ("capacity", "allocatable"):
            node["status"][side] |= own["status"][side]
    bench = Bench(annotated(node, {ROWS["amd"].register: "[{"}))
    assert [row.name for row in rows if bench.run(row.container()).refusal] == ["amd"]
    assert [text.split()[0] for text in bench.complaints] == [ROWS["amd"].register]


def test_two_vendors_never_share_the_account_of_one_id():
    amd, hygon = ROWS["amd"], ROWS["hygon"]
    bench = Bench(annotated(amd.node(cards=1), hygon.node(cards=2)["metadata"]["annotations"]))
    assert [(card.vendor, card.id) for card in bench.accounts.nodes["n1"].cards] == [("AMD", "n1-card-0")]
    assert bench.complaints == ["DCU cards are not offered: another vendor has the id n1-card-0"]


@pytest.mark.parametrize("name", [name for name in ROWS if name != "kunlun"])
@pytest.mark.parametrize(("policy", "chosen"), [("binpack", "n1"), ("spread", "n2")])
def test_without_a_preference_the_node_policy_decides(name, policy, chosen):
    row = ROWS[name]
    nodes = [row.node("n1"), row.node("n2")]
    assert best(nodes, row.container(), policy, prepare=lambda bench: bench.run(row.container())) == chosen


@both_policies
@pytest.mark.parametrize(
    ("name", "info"),
    [
        ("ascend", lambda group: {"NetworkID": group}),
        ("vastai", lambda group: {"DeviceStrategy": "die", "AIC": f"board{group}"}),
    ],
)
def test_the_node_whose_cards_are_in_fewest_groups_wins(policy, name, info):
    layouts = {"n1": (0, 0, 1, 1), "n2": (0, 0, 0, 1), "n3": (0, 1, 2, 3)}
    nodes = [
        edited(ROWS[name], [{"custominfo": info(g)} for g in groups], n) for n, groups in layouts.items()
    ]
    assert best(nodes, ROWS[name].container(many=True), policy) == "n2"


@pytest.mark.parametrize(
    ("policy", "count", "chosen"),
    [("binpack", 2, "n1"), ("binpack", 4, "n2"), ("spread", 2, "n2"), ("spread", 4, "n1")],
)
def test_metax_nodes_rate_themselves_for_each_number_of_cards(policy, count, chosen):
    def node(name, ratings):
        keys = (f"metax-tech.com/gpu.topology.{kind}" for kind in ("losses", "scores"))
        return annotated(ROWS["metax"].node(name), dict.fromkeys(keys, json.dumps(ratings)))

    nodes = [node("n1", {2: 10, 4: 90}), node("n2", {2: 20, 4: 80}), ROWS["metax"].node("n3")]
    assert best(nodes, asking("metax-tech.com", gpu=count), policy) == chosen


@both_policies
def test_linked_sgpu_cards_go_where_they_cut_the_fewest_links(policy):
    layouts = {"n1": (1, 1, 1, 1), "n2": (1, 1, 2, 2), "n3": (1, 2, 3, 0)}
    nodes = [edited(ROWS["metax-sgpu"], [{"linkZone": z} for z in each], n) for n, each in layouts.items()]
    app = asking("metax-tech.com", sgpu=2)
    assert best(nodes, app, policy, {"metax-tech.com/sgpu-topology-aware": "true"}) == "n2"


@both_policies
def test_an_online_pod_keeps_away_from_offline_ones(policy):
    row, key = ROWS["metax-sgpu"], "metax-tech.com/sgpu-app-class"

    def prepare(bench):
        for node, kinds in {"n1": ["offline"], "n2": 2 * ["online"], "n3": 3 * ["online"]}.items():
            for kind in kinds:
                bench.run(row.container(), on=node, annotations={key: kind})

    nodes = [row.node(name, 1) for name in ("n1", "n2", "n3")]
    assert best(nodes, row.container(), policy, {key: "online"}, prepare) == "n2"


@both_policies
def test_a_lone_kunlun_card_goes_beside_another_and_leaves_whole_boards_whole(policy):
    row = ROWS["kunlun"]
    nodes = [row.node(name, 8) for name in ("n1", "n2")]
    assert (
        best(nodes, row.container(), policy, prepare=lambda bench: bench.run(row.container(), on="n2"))
        == "n2"
    )


def test_a_neuron_device_with_more_cores_than_a_mask_can_hold_is_reported():
    node = ROWS["neuron"].node(cards=1)
    node["status"]["capacity"]["aws.amazon.com/neuroncore"] = "32"
    bench = Bench(node)
    assert (bench.accounts.nodes, ["32 cores" in text for text in bench.complaints]) == ({}, [True])


@pytest.mark.parametrize("name", WHOLE_CARDS)
def test_a_card_that_drops_out_of_the_capacity_under_its_pod_is_still_owed(name):
    row = ROWS[name]
    bench = Bench(row.node())
    pods = {placed.outcome[0]: placed.pod for placed in (bench.run(row.container()) for _ in range(4))}
    bench.nodes = [row.node(cards=3)]
    assert granted(bench.restarted(pods[3]), row) == 2


@pytest.mark.parametrize(("name", "cores"), [("cambricon", 100), ("mthreads", 16)])
def test_shared_cards_are_offered_only_as_far_as_their_cores_are_allocatable(name, cores):
    bench = Bench(node := ROWS[name].node())
    resource = bench.vendors[bench.accounts.nodes["n1"].cards[0].vendor].spec.cores_resource
    node["status"]["allocatable"] = node["status"]["allocatable"] | {resource: str(3 * cores)}
    assert [card.healthy for card in Bench(node).accounts.nodes["n1"].cards] == [True, True, True, False]


@pytest.mark.parametrize("name", WHOLE_CARDS)
def test_an_init_containers_whole_card_stays_taken_as_the_kubelet_counts_it(name):
    row = ROWS[name]
    bench = Bench(row.node())
    bench.finish_inits(bench.run(plain(), inits=[row.container() | {"name": "init"}]))
    assert granted(bench.restarted(), row) == 3


@pytest.mark.parametrize("name", ["ascend", "metax-sgpu", "vastai"])
def test_nodes_are_fitted_only_while_one_could_still_win(name, monkeypatch):
    row, fitted = ROWS[name], []
    info = {"NetworkID": 0} if name == "ascend" else {"DeviceStrategy": "die", "AIC": "a"}
    bench = Bench(*(edited(row, [{"custominfo": info}], f"n{n}") for n in range(20)))
    monkeypatch.setattr(planner, "fit", lambda *arguments: fitted.append(1) or fit(*arguments))
    assert bench.best_node(row.container())
    assert len(fitted) == 1
