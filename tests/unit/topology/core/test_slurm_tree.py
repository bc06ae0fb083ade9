import pytest

from tests.unit.topology.builders import BLOCK, FLAT, TREE, graph, lines, refusal, render
from tonnage_topology.core.slurm import SlurmConfig

FABRIC = graph(("c[1-2]", "leaf3 b top"), ("a[01-03]", "leaf9 a top"), ("b7", "leaf1 b top"))


@pytest.mark.parametrize("given", [{}, {"plugin": TREE}])
def test_switches_come_breadth_first_in_order_of_id(given):
    assert lines(FABRIC, **given) == [
        "SwitchName=top Switches=a,b",
        "SwitchName=a Switches=leaf9",
        "SwitchName=b Switches=leaf[1,3]",
        "SwitchName=leaf9 Nodes=a[01-03]",
        "SwitchName=leaf1 Nodes=b7",
        "SwitchName=leaf3 Nodes=c[1-2]",
    ]


def test_a_skeleton_has_no_nodes_and_the_same_places():
    skeleton = render(FABRIC, skeleton=True)
    assert (skeleton.text.splitlines(), skeleton.places) == (lines(FABRIC)[:3], render(FABRIC).places)


def test_a_named_switch_is_written_by_name_and_placed_by_id():
    assert render(graph(("n", "l s")).with_numbered_switches()) == SlurmConfig(
        "# switch.2.1=s\nSwitchName=switch.2.1 Switches=switch.1.1\n"
        "# switch.1.1=l\nSwitchName=switch.1.1 Nodes=n\n",
        {"n": "default:s:l"},
    )


def test_nodes_with_no_switch_go_under_a_root_of_their_own():
    fabric = graph(("a", "leaf top"), ("b", "edge"), ("x1", ""), ("x2", None), unreported=("x3",))
    assert lines(fabric) == [
        "SwitchName=edge Nodes=b",
        "SwitchName=no-topology Nodes=x[1-3]",
        "SwitchName=top Switches=leaf",
        "SwitchName=leaf Nodes=a",
    ]


def test_a_list_of_only_unknown_nodes_is_still_a_tree():
    assert lines(graph(unreported=("x",))) == ["SwitchName=no-topology Nodes=x"]


def test_a_switch_over_both_switches_and_nodes_gets_a_line_for_each():
    assert lines(graph(("a", "l s"), ("b", "s"))) == [
        "SwitchName=s Switches=l",
        "SwitchName=s Nodes=b",
        "SwitchName=l Nodes=a",
    ]


@pytest.mark.parametrize(
    ("fabric", "message"),
    [
        (graph(("a", "l"), multi_homed=("a",)), "the fabric is not a tree: 'a' is under several switches"),
        (graph(("a", "l s1"), ("b", "l s2")), "the fabric is not a tree: switch 'l' is in two places"),
        (graph(("a", "l s"), ("b", "l")), "the fabric is not a tree: switch 'l' is in two places"),
        (graph(("a", "x x")), "the fabric is not a tree: switch 'x' is in two places"),
        (graph(("a", "", "d")), f"the provider reports no switches, which {TREE} needs; try {BLOCK}"),
    ],
)
def test_what_is_no_tree_is_refused(fabric, message):
    assert refusal(render, fabric) == message


def test_flat_is_only_for_partitions():
    assert refusal(render, FABRIC, plugin=FLAT) == (
        "engine.params.plugin: topology/flat is only for an entry of topologies"
    )
