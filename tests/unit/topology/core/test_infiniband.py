from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.topology.builders import capture_text, graph, refusal
from tonnage.model.errors import Invalid
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.infiniband import read_capture, to_graph

CLOS = {"S1": "L1 L2", "S2": "L1 L2", "L1": "a b", "L2": "c d"}


def read(text, wanted=None, adapters=()):
    return to_graph(read_capture(text), wanted, adapters)


def discover(switches, *args, **kwargs):
    return read(capture_text(switches), *args, **kwargs)


@given(st.permutations(list(CLOS.items())))
def test_spines_over_the_same_leaves_become_one_in_any_order_of_records(records):
    assert discover(dict(records)) == graph(("a,b", "L1 S1"), ("c,d", "L2 S1"))


def test_rails_merge_from_the_bottom_up_into_the_first_switch_met_from_the_top():
    rails = {"S1": "L3 L4", "S2": "L1 L2", "L1": "a b", "L2": "c", "L3": "a b", "L4": "c"}
    assert discover(rails) == graph(("a,b", "L3 S1"), ("c", "L4 S1"))


def test_three_tiers():
    pods = {"C1": "S1 S2 S3", "C2": "S1 S2 S3", "S3": "L3", "L3": "e"} | CLOS
    assert discover(pods) == graph(("a,b", "L1 S1 C1"), ("c,d", "L2 S1 C1"), ("e", "L3 S3 C1"))


def test_partly_overlapping_leaves_stay_apart_and_the_fuller_one_wins():
    assert discover({"S": "L1 L2", "L1": "a b", "L2": "b c d"}) == graph(
        ("a", "L1 S"), ("b,c,d", "L2 S"), multi_homed=("b",)
    )


def test_one_dead_uplink_does_not_split_a_fabric():
    assert discover(CLOS | {"S1": "L1"}) == graph(("a,b", "L1 S2"), ("c,d", "L2 S2"), multi_homed=("L1",))


def test_separate_fabrics_of_different_depths_are_all_kept():
    assert discover({"S": "L1", "L1": "a", "L9": "z"}) == graph(("a", "L1 S"), ("z", "L9"))


def test_only_wanted_hosts_are_placed_under_their_node_names():
    assert discover(CLOS, {"a": "a.lab", "c": "c.lab", "absent": "x"}) == Graph(
        {"a.lab": Host("a.lab", ("L1", "S1")), "c.lab": Host("c.lab", ("L2", "S1"))}
    )
    assert discover(CLOS, {}) == Graph({})


def test_naming_the_adapters_keeps_the_storage_fabric_out():
    both = CLOS | {"Storage": "a/st0 b/st0 c/st0 d/st0 filer/st0"}
    assert discover(both).multi_homed == ("a", "b", "c", "d")
    assert discover(both, adapters=["mlx5_0"]) == discover(CLOS)


@pytest.mark.parametrize("description", ["Some Vendor Adapter", "b", ""])
def test_an_adapter_names_a_host_only_in_exactly_two_words(description):
    assert read(capture_text({"L": "a b"}).replace("b mlx5_0", description)) == graph(("a", "L"))


def test_a_router_is_neither_host_nor_switch():
    text = capture_text({"L": "a b"}).replace('Ca\t1 "H-1"', 'Rt\t1 "H-1"')
    assert read(text) == graph(("a", "L"))


@pytest.mark.parametrize(
    ("old", "new"), [("\n", "\r\n"), ("\n", "\n  "), ("\n\n", "\n"), ("]\t", "][ext 2]\t"), ("(f0)", "")]
)
def test_layout_does_not_matter(old, new):
    assert read(capture_text(CLOS).replace(old, new)) == discover(CLOS)


def test_a_capture_cut_anywhere_is_refused_or_gives_the_whole_fabric():
    text, whole = capture_text(CLOS), discover(CLOS)
    for length in range(len(text)):
        with suppress(Invalid):
            assert read(text[:length]) == whole, text[:length]


def test_refusals_say_what_is_wrong():
    assert refusal(read, "ibwarn: can't open UMAD port") == (
        "it is not ibnetdiscover's output, which begins with `Topology file:`"
    )
    assert refusal(read, capture_text(CLOS).partition('Ca\t1 "H-2"')[0]) == (
        "it is incomplete: 2 linked devices have no record, such as 'H-2'"
    )


def test_a_chain_of_switches_ends_at_the_tier_limit():
    chain = {"S0": "a"} | {f"S{n}": f"S{n - 1}" for n in range(1, 40)}
    assert discover(chain).hosts["a"].tiers == tuple(f"S{n}" for n in range(32))
