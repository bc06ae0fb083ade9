import pytest
import yaml

from tests.unit.topology.builders import BLOCK, FLAT, TREE, graph, refusal, render

FABRIC = graph(("a[1-2]", "l1 top", "z"), ("a3", "l1 top", "y"), ("b[1-2]", "l2 top", "x"), ("cpu", "l2 top"))
PARTITIONS = {
    "tree": {"plugin": TREE, "nodes": ["a[1-2]", "ghost"]},
    "rest": {"plugin": FLAT, "clusterDefault": True},
    "block": {"plugin": BLOCK, "nodes": ["a1,b[1-2],cpu"], "blockSizes": [2, 8]},
}
TEXT = """\
- topology: block
  cluster_default: false
  block:
    block_sizes:
        - 2
        - 8
    blocks:
        - block: block1
          nodes: b[1-2]
        - block: block2
          nodes: a1
        - block: block3
        - block: block4
- topology: rest
  cluster_default: true
  flat: true
- topology: tree
  cluster_default: false
  tree:
    switches:
        - switch: top
          children: l1
        - switch: l1
          nodes: a[1-2]
"""


def one(fabric=FABRIC, members=None, **partition):
    (entry,) = yaml.safe_load(render(fabric, members, topologies={"p": partition}).text)
    return {key: value for key, value in entry.items() if key not in ("topology", "cluster_default")}


@pytest.mark.parametrize("skeleton", [False, True])
def test_text_and_places(skeleton):
    config = render(FABRIC, topologies=PARTITIONS, skeleton=skeleton)
    assert config.text.splitlines() == [
        line for line in TEXT.splitlines() if not skeleton or "nodes" not in line
    ]
    assert config.places == {
        "a1": "block:block2,tree:top:l1",
        "a2": "tree:top:l1",
        "b1": "block:block1",
        "b2": "block:block1",
    }


def test_without_sizes_blocks_are_numbered_in_the_order_of_the_whole_tree():
    fabric = graph(("a", "l1", "z"), ("b", "l2", "y"), ("c", "l3", "z"), ("d", "l4", "x"))
    assert one(fabric, plugin=BLOCK, nodes="b,c") == {
        "block": {
            "block_sizes": [1, 2],
            "blocks": [{"block": "block1", "nodes": "c"}, {"block": "block2", "nodes": "b"}],
        }
    }


@pytest.mark.parametrize("plugin", [TREE, BLOCK])
def test_members_found_by_a_selector_stand_in_for_a_list(plugin):
    assert one(members={"p": ["b1", "a3"]}, plugin=plugin) == one(plugin=plugin, nodes=["a3", "b1"])


@pytest.mark.parametrize("plugin", [TREE, BLOCK])
def test_a_partition_with_no_placed_node_is_flat(plugin):
    assert [one(plugin=plugin, nodes=["ghost"]), one(members={"p": []}, plugin=plugin)] == [
        {"flat": True}
    ] * 2


@pytest.mark.parametrize("nodes", ["[1101-1102]", "1101", "no", "*a"])
def test_names_that_yaml_would_misread_are_quoted(nodes):
    assert one(graph((nodes, "null")), plugin=TREE, nodes=nodes) == {
        "tree": {"switches": [{"switch": "null", "nodes": nodes}]}
    }


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"nodes": "a1"}, "it needs a plugin"),
        (
            {"plugin": TREE, "partition": "p"},
            "it needs either nodes or, with the slinky engine, a podSelector",
        ),
        ({"plugin": TREE, "nodes": "a1", "members": {"p": []}}, "it needs either nodes or"),
        ({"plugin": TREE, "nodes": "a[1-999999]"}, "'a[1-999999]' passes the limit of 100000 nodes"),
        ({"plugin": BLOCK, "nodes": "a1", "blockSizes": [2, 3]}, "blockSizes must rise by powers of two"),
        ({"plugin": BLOCK, "nodes": "n", "fabric": graph(("n", "l"))}, "the provider reports no accelerator"),
    ],
)
def test_a_bad_partition_is_named(given, problem):
    assert refusal(one, **given).startswith(f"engine.params.topologies: 'p': {problem}")


def test_partitions_exclude_a_plugin_for_the_cluster():
    assert refusal(render, FABRIC, plugin=TREE, topologies=PARTITIONS) == (
        "engine.params: plugin and topologies exclude each other"
    )
