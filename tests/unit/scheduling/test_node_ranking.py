"""The arrays that rule out and rank nodes, against the exact fit and HAMi's node score."""

from fractions import Fraction

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import NODE_POLICY, VENDORS, card, container, demand, gpu, inventory
from tonnage.model.devices import Load
from tonnage.model.refusal import Refusal
from tonnage.placement.fit import fit
from tonnage.placement.search import NodeUsage
from tonnage.scheduling.node_ranking import NodeRanking

NAMES = ["n1", "n2", "n3", "n4"]
# Few distinct amounts, so that exact fits are common.
memory, cores = st.sampled_from([1000, 2000, 4000, 3999]), st.sampled_from([0, 50, 100])
cards = st.fixed_dictionaries(
    {
        "devmem": st.sampled_from([4000, 8000, 0]),
        "devcore": st.sampled_from([100, 200, 0]),
        "count": st.sampled_from([3, 2, 0]),
        "health": st.sampled_from([True, True, True, False]),
    }
)
loads = st.just(Load(0, 0, 0)) | st.builds(Load, st.integers(1, 2), memory, cores)
updates = st.lists(
    st.tuples(st.sampled_from(NAMES), st.lists(st.tuples(cards, loads), max_size=4)), min_size=3
)
apps = st.builds(gpu, memory, gpu=st.integers(1, 2), gpucores=cores) | st.builds(
    container, gpu=st.just(1), gpumem_percentage=st.sampled_from([25, 50, 100])
)


def node_score(entries):
    pairs = [("slots", "count"), ("cores", "devcore"), ("memory", "devmem")]
    sums = [(sum(getattr(load, a) for _, load in entries), sum(c[b] for c, _ in entries)) for a, b in pairs]
    return 10 * sum(Fraction(*pair) for pair in sums if pair[1])


@settings(max_examples=300)
@given(updates, st.lists(apps, min_size=1, max_size=2), st.sampled_from(["binpack", "spread"]))
def test_every_node_that_fits_is_ranked_and_in_order_of_score(updates, apps, policy):
    ranking, usages, scores = NodeRanking(), {}, {}
    for name, entries in updates:
        held = {str(i): load for i, (_, load) in enumerate(entries)}
        usages[name] = NodeUsage(
            inventory(*(card(str(i), **c) for i, (c, _) in enumerate(entries))), held, ()
        )
        scores[name] = node_score(entries) * (-1 if policy == "binpack" else 1)
        ranking.arrays.update(name, usages[name].inventory, held)
    wanted = demand(*apps, annotations={NODE_POLICY: policy})
    offered = [*NAMES[1:], "unknown"]
    ranked = list(ranking.rank(wanted, offered))
    fitting = {name for name, usage in usages.items() if not isinstance(fit(wanted, usage, VENDORS), Refusal)}
    assert fitting & set(offered) <= set(ranked) <= set(offered)
    # A few rows are judged in a loop, and many at once by NumPy.
    few, many = np.zeros((2, len(ranking.arrays.versions)), bool)
    ranking.arrays.mark_possible(wanted.asks, np.arange(len(NAMES) + 1), few)
    ranking.arrays.mark_possible(wanted.asks, np.arange(len(many)), many)
    assert few.tolist() == many.tolist()
    assert [scores[name] for name in ranked] == sorted(scores[name] for name in set(ranked))


def test_nodes_that_plainly_cannot_fit_are_ruled_out():
    ranking, two = NodeRanking(), inventory(card("a"), card("b"))
    ranking.arrays.update("fits", two, {"a": Load(9, 12_000, 50)})
    ranking.arrays.update("slots", two, {"a": Load(10, 0, 0)})
    ranking.arrays.update("memory", two, {"a": Load(1, 12_001, 0)})
    ranking.arrays.update("cores", two, {"a": Load(1, 1, 51)})
    ranking.arrays.update("sick", inventory(card("a"), card("b", health=False)), {})
    for name, later in (("deleted", None), ("lost a card", inventory(card("a")))):
        ranking.arrays.update(name, two, {})
        ranking.arrays.update(name, later, {})
    offered = ["fits", "slots", "memory", "cores", "sick", "deleted", "lost a card"]
    assert list(ranking.rank(demand(gpu(4000, gpu=2, gpucores=50)), offered)) == ["fits"]


def test_asks_that_come_again_see_every_change_since():
    ranking, one, wanted = NodeRanking(), inventory(card("a")), demand(gpu(4000))
    names = ["filled", "freed", "deleted", "other"]
    for name in names:
        ranking.arrays.update(name, one, {"a": Load(1, 13_000 if name == "freed" else len(name), 0)})
    assert list(ranking.rank(wanted, names[:3])) == ["deleted", "filled"]

    ranking.arrays.update("filled", one, {"a": Load(1, 13_000, 0)})
    ranking.arrays.update("freed", one, {})
    ranking.arrays.update("deleted", None, {})

    assert list(ranking.rank(wanted, names)) == ["other", "freed"]


def test_growing_keeps_every_node():
    ranking, names = NodeRanking(), [f"n{number}" for number in range(100)]
    for number, name in enumerate(names):
        ranking.arrays.update(name, inventory(card("a")), {"a": Load(1, number + 1, 0)})
    ranking.arrays.update("wide", inventory(*map(card, "abcdefgh")), {})
    assert list(ranking.rank(demand(gpu(1)), [*names, "wide"])) == [*reversed(names), "wide"]


def test_endless_card_types_are_not_all_kept_and_rule_out_no_node_that_fits():
    ranking, names = NodeRanking(), [f"n{number}" for number in range(1100)]
    for name in names:
        ranking.arrays.update(name, inventory(card("a", type=f"NVIDIA {name}")), {})

    ranked = set(ranking.rank(demand(gpu(1), annotations={"nvidia.com/use-gputype": "n1099"}), names))

    assert len(ranking.arrays.kinds) == 1025
    assert ranked == set(names[1024:])
