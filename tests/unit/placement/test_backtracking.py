"""Pods that fit only if their containers are not placed greedily, and the bound on that search."""

import json
from collections import Counter
from random import Random

import pytest

from tests.builders import GPU_POLICY, MEMORY, VENDORS, card, demand, gpu, inventory
from tests.unit.placement.fitting import attempt, outcome
from tonnage.accounts.changes import NodeChange
from tonnage.model.refusal import Refusal
from tonnage.model.refusal_messages import summarize
from tonnage.placement import rules
from tonnage.placement.backtrack import SearchBudget
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling import planner
from tonnage.vendors.builtin import nvidia

AB = [card("a", 16_000), card("b", 8000)]


def apps(*sizes):
    return [gpu(size, f"c{number}") for number, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("cards", "containers", "context", "chosen"),
    [
        (AB[::-1], apps(6000, 16_000), {}, "ba"),
        (AB[::-1], [gpu(6000, gpucores=10), gpu(9000, "second", gpucores=100)], {}, "ba"),
        (AB[::-1], apps(16_000), {"inits": [gpu(6000, "sidecar", sidecar=True)]}, "ba"),
        (AB[::-1], apps(1000, 9000), {"annotations": {GPU_POLICY: "mutex"}}, "ba"),
        # Only an init container that shares its app's card costs the quota nothing more.
        (AB, apps(9000), {"inits": [gpu(8000, "init")], "free": {MEMORY: 9000}}, "aa"),
    ],
)
def test_the_first_container_gives_way(cards, containers, context, chosen):
    assert outcome(cards, *containers, **context) == list(chosen)


def test_equal_cards_differ_by_their_numa_node_under_numa_bind():
    cards = [card("a", numa=1), card("b", numa=1), card("c")]
    containers = gpu(16_000), gpu(15_000, "pair", gpu=2)
    assert outcome(cards, *containers, annotations={"nvidia.com/numa-bind": "true"}) == ["c", "b", "a"]


def test_equal_cards_differ_by_the_sidecars_on_them():
    cards, sidecar = [card("a", 10), card("b", 10)], gpu(5, "sidecar", sidecar=True)
    found = attempt(cards, *apps(4, 4, 3, 2, 2), inits=[sidecar], annotations={GPU_POLICY: "binpack"})
    assert sorted(grant.memory for grant in found if grant.card == found[0].card) == [2, 3, 5]


def test_a_pod_that_fits_in_order_keeps_the_policys_cards():
    assert outcome([card("a"), card("b")], *apps(1000, 9000)) == ["b", "a"]


def test_a_pod_that_no_arrangement_fits_is_told_of_the_container_that_failed_in_order():
    refusal = attempt(AB, *apps(9000, 9000))
    assert (summarize(refusal), refusal.ask.name) == ("CardInsufficientMemory on 2 of 2 cards", "c1")


@pytest.mark.parametrize("policy", ["spread", "binpack", "topology-aware"])
@pytest.mark.parametrize(("cards", "containers"), [(4, 8), (4, 12), (6, 12), (8, 12), (4, 16)])
def test_perfect_packings_are_found(cards, containers, policy):
    for seed in range(8):
        random = Random(seed)
        owners = [*range(cards), *random.choices(range(cards), k=containers - cards)]
        sizes = [random.randint(1000, 12_000) for _ in owners]
        totals = Counter()
        for owner, size in zip(owners, sizes, strict=True):
            totals[str(owner)] += size
        random.shuffle(sizes)
        node = [card(id_, total) for id_, total in totals.items()]
        found = attempt(node, *apps(*sizes), annotations={GPU_POLICY: policy})
        assert not isinstance(found, Refusal), seed
        assert {id_: sum(g.memory for g in found if g.card == id_) for id_ in totals} == totals


def count_calls(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **more: calls.append(None) or real(*args, **more))
    return calls


def hopeless(cards, count=1, **pod):
    """Any two slices fit a card and no three do, and there is one too many. No total gives that away."""
    ids = [str(number) for number in range(cards)]
    scores = json.dumps([{"uuid": a, "score": {b: int(a) * int(b) for b in ids}} for a in ids])
    node = inventory(*(card(id_, 29_000 + int(id_)) for id_ in ids), annotations={nvidia.SCORE_KEY: scores})
    containers = [gpu(100 + n, f"c{n}", gpu=count, gpucores=34) for n in range(2 * cards // count + 1)]
    return demand(*containers, **pod), NodeUsage(node, {}, ())


@pytest.mark.parametrize(("cards", "count"), [(8, 1), (16, 8), (64, 32)])
def test_the_search_of_one_node_is_bounded(monkeypatch, cards, count):
    wanted, usage = hopeless(cards, count)
    looks = count_calls(monkeypatch, rules, "occupied")
    assert isinstance(fit(wanted, usage, VENDORS), Refusal)
    # Beside the search: each container in order, alone, and on the first way down.
    assert 1000 < len(looks) <= 10_000 + 3 * len(wanted.asks) * cards


def test_the_search_does_not_rank_every_set_of_cards_at_every_step(monkeypatch):
    wanted, usage = hopeless(8, 4, annotations={GPU_POLICY: "topology-aware"})
    rankings = count_calls(monkeypatch, nvidia, "best_connected")
    assert isinstance(fit(wanted, usage, VENDORS), Refusal)
    assert len(rankings) <= 3 * len(wanted.asks)


def test_a_pods_search_budget_is_shared_by_all_nodes_and_an_easy_node_still_fits_once_it_is_spent(
    monkeypatch,
):
    (wanted, usage), budget = hopeless(8), SearchBudget()
    looks = count_calls(monkeypatch, rules, "occupied")
    assert all(isinstance(fit(wanted, usage, VENDORS, budget), Refusal) for _ in range(20))
    assert budget.looks <= 0
    assert len(looks) <= 30_000 + 20 * 3 * len(wanted.asks) * 8
    easy = fit(demand(*apps(6000, 16_000)), NodeUsage(inventory(*AB[::-1]), {}, ()), VENDORS, budget)
    assert [grant.card for grant in easy] == ["b", "a"]


@pytest.mark.parametrize(
    ("differ", "limits"),
    [
        pytest.param(0, {"gpucores": 34}, id="equal cards count once"),
        pytest.param(1, {"gpucores": 47}, id="too many cores in all"),
        pytest.param(1, {"gpumem": 10_000}, id="gaps that nothing can fill"),
    ],
)
def test_a_plainly_hopeless_node_costs_little_search_budget(differ, limits):
    budget, usage = (
        SearchBudget(),
        NodeUsage(inventory(*(card(str(n), 29_000 + n * differ) for n in range(6))), {}, ()),
    )
    wanted = demand(*(gpu(1, f"c{n}", **limits) for n in range(13)))
    assert isinstance(fit(wanted, usage, VENDORS, budget), Refusal)
    assert budget.looks > SearchBudget().looks - 1000


def test_a_search_that_the_pods_search_budget_cut_short_goes_on_at_the_next_filter(monkeypatch):
    monkeypatch.setattr(
        planner, "SearchBudget", lambda looks=0, first_looks=1: SearchBudget(looks, first_looks)
    )
    accounts = (planning := planner.Planner(VENDORS)).accounts
    accounts.apply(NodeChange("hopeless", inventory(card("a", 16_000), card("b", 5999))))
    accounts.apply(NodeChange("needs a search", inventory(*AB[::-1])))
    wanted, nodes = demand(*apps(6000, 16_000)), ["hopeless", "needs a search"]

    assert planning.plan("p", "ml", wanted, nodes) is None
    assert list(planning.refusals("p", "ml", wanted, nodes)) == nodes
    assert planning.plan("p", "ml", wanted, nodes).node == "needs a search"
