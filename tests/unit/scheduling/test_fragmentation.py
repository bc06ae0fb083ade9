"""The node policy `tight`, on a planner whose accounts the test writes."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.builders import GPU_POLICY, NODE_POLICY, VENDORS, card, container, demand, gpu, inventory
from tonnage.accounts.changes import ClaimChange, HostChange, NodeChange, SampleChange
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Load, PodShape
from tonnage.model.host import HostResources
from tonnage.scheduling.planner import Planner

TIGHT = {NODE_POLICY: "tight"}


def wants(memory, cpu=1, count=1, **annotations):
    return replace(
        demand(gpu(memory, gpu=count), annotations=TIGHT | annotations), host=HostResources(cpu * 1000)
    )


def cluster(workload, **nodes):
    """Each node is its free CPUs, and the MiB that are free on each of its 16,000 MiB cards."""
    planner = Planner(VENDORS)
    for name, (cpus, *frees) in nodes.items():
        set_node(planner, name, cpus, frees)
    sample(planner, workload)
    return planner


def set_node(planner, name, cpus, frees):
    model = "NVIDIA T4" if name.startswith("t4") else "NVIDIA A100"
    loads = {str(index): Load(1, 16_000 - free, 0) for index, free in enumerate(frees) if free < 16_000}
    planner.accounts.apply(
        NodeChange(name, inventory(*(card(str(n), type=model) for n in range(len(frees)))))
    )
    planner.accounts.apply(HostChange(name, HostResources(cpus * 1000, 1000)))
    planner.accounts.apply(ClaimChange(name, Claim(name, "ml", name, name, State.BOUND, (), loads, {})))


def sample(planner, workload):
    for slot, each in enumerate(workload):
        planner.accounts.apply(SampleChange(slot, PodShape(each.asks[0], each.host)))


def best(planner, pod):
    return planner.plan("p", "ml", pod, list(planner.accounts.nodes)).node


@pytest.mark.parametrize(("usual", "expected"), [(6000, "b"), (2000, "a")])
def test_it_leaves_room_that_the_workload_can_use(usual, expected):
    planner = cluster([wants(usual)], a=(64, 6000), b=(64, 10_000))

    assert best(planner, wants(4000)) == expected


def test_it_keeps_a_node_whole_for_pods_of_several_cards():
    planner = cluster([wants(16_000, count=2)], pair=(64, 16_000, 16_000), three=(64, *[16_000] * 3))

    assert best(planner, wants(16_000)) == "three"


def test_it_does_not_take_the_last_cpus_of_a_node_with_free_cards():
    planner = cluster([wants(16_000, cpu=8)], poor=(20, 16_000, 16_000), rich=(64, *[16_000] * 3))

    assert best(planner, wants(16_000, cpu=16)) == "rich"


def test_it_minds_cards_that_the_cpus_could_not_feed_even_while_one_more_pod_fits():
    planner = cluster([wants(16_000, cpu=8)], poor=(24, *[16_000] * 3), rich=(64, *[16_000] * 4))

    assert best(planner, wants(16_000, cpu=16)) == "rich"


def test_it_spares_the_model_that_other_pods_insist_on():
    picky = wants(16_000, **{"nvidia.com/use-gputype": "A100"})
    planner = cluster([picky], a100=(64, 16_000), t4=(64, 16_000, 16_000))

    assert (best(planner, wants(16_000)), best(planner, picky)) == ("t4", "a100")


def test_it_follows_a_workload_that_changes():
    planner = cluster([wants(6000)] * 8, a=(64, 6000), b=(64, 10_000))
    assert best(planner, wants(4000)) == "b"

    sample(planner, [wants(2000)] * 8)

    assert best(planner, wants(4000)) == "a"


def test_it_learns_in_time_of_a_change_that_few_samples_show():
    planner = cluster([wants(6000)] * 8, a=(64, 6000), b=(64, 10_000))
    assert best(planner, wants(4000)) == "b"

    sample(planner, [wants(2000)] * 7)
    planner.accounts.sample.pop(7)

    choices = [best(planner, wants(4000)) for _ in range(1100)]
    assert (choices[0], choices[-1]) == ("b", "a")


def test_with_no_workload_yet_it_takes_the_node_with_least_free():
    assert best(cluster([], a=(64, 16_000), b=(64, 9000)), wants(4000)) == "b"


@pytest.mark.parametrize(("annotations", "expected"), [({}, "1"), ({GPU_POLICY: "spread"}, "0")])
def test_it_takes_the_tightest_card_unless_the_pod_says_otherwise(annotations, expected):
    planner = cluster([], a=(64, 16_000, 5000, 9000))

    assert planner.plan("p", "ml", wants(4000, **annotations), ["a"]).grants[0].card == expected


def test_a_pod_without_cards_is_steered_away_from_the_cpus_that_cards_need():
    planner = cluster([wants(16_000, cpu=8)], needed=(16, 16_000, 16_000), spare=(64, 16_000))

    needed, spare, no_cards = planner.tight_scores(HostResources(12_000), ["needed", "spare", "other"])

    assert no_cards > spare > needed


names = st.sampled_from(["a", "b", "t4"])
frees = st.lists(st.sampled_from([0, 4000, 7000, 16_000]), min_size=1, max_size=4)
pods = st.builds(wants, st.sampled_from([4000, 7000, 16_000]), st.sampled_from([0, 4]), st.integers(1, 2))
shares = st.builds(container, gpu=st.just(1), gpumem_percentage=st.sampled_from([25, 100]))
several = st.lists(shares, min_size=1, max_size=3).map(lambda apps: demand(*apps, annotations=TIGHT))


@settings(max_examples=150)
@given(st.lists(pods), st.lists(st.tuples(names, st.integers(0, 9), frees, pods | several), min_size=1))
def test_cached_prices_equal_fresh_ones_and_every_node_that_fits_is_offered(workload, steps):
    planner, nodes = cluster(workload), {}
    for name, cpus, free, pod in steps:
        set_node(planner, name, cpus, free)
        nodes[name] = cpus, *free

        plans = planner.plans("p", "ml", pod, list(nodes))

        fresh = cluster(workload, **nodes).plans("p", "ml", pod, list(nodes))
        assert {p.node: p.policy_score for p in plans} == pytest.approx(
            {p.node: p.policy_score for p in fresh}, abs=0.01
        )
        binpack = replace(pod, policy=replace(pod.policy, node="binpack"))
        assert Counter(p.node for p in plans) == Counter(
            p.node for p in planner.plans("p", "ml", binpack, nodes)
        )
