"""No name can add to Slurm's configuration, and nodes that would drop out of it are counted."""

import pytest

from tests.unit.topology.builders import BLOCK, FLAT, TREE, graph, lines, refusal, render
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.slurm import losses

HARMFUL = [
    "a\nInclude x",
    "a\rb",
    "a b",
    "a,b",
    "a=b",
    "a#b",
    "a[1-9]",
    "a\\",
    'a"',
    "a\0",
    "a\u2028",
    "a" * 254,
]
LAYOUTS = [
    {"plugin": TREE},
    {"plugin": BLOCK},
    {"topologies": {"p": {"plugin": TREE}}},
    {"topologies": {"p": {"plugin": BLOCK}}},
]


@pytest.mark.parametrize("name", HARMFUL, ids=lambda name: ascii(name[:8]))
def test_a_name_that_slurm_would_read_as_more_is_refused(name):
    node, switch = Graph({name: Host("i", ("l",), "d")}), Graph({"n": Host("i", (name,))})
    messages = [
        *(refusal(render, node, {"p": [name]}, **layout) for layout in LAYOUTS),
        *(refusal(render, switch, {"p": ["n"]}, **layout) for layout in LAYOUTS[::2]),
        refusal(render, switch, topologies={name: {"plugin": FLAT}}),
    ]
    assert [text for text in messages if not text.endswith("cannot be a name in Slurm's configuration")] == []


@pytest.mark.parametrize(
    ("text", "comment"),
    [("a b#\u00e9", "a b#\u00e9"), ("a\nInclude x", r"'a\nInclude x'"), ("a\\", r"'a\\'")],
)
def test_a_comment_stays_one_line(text, comment):
    fabric = Graph({"n": Host("i", (text,), text)}).with_numbered_switches()
    assert lines(fabric) == [f"# switch.1.1={comment}", "SwitchName=switch.1.1 Nodes=n"]
    assert lines(fabric, plugin=BLOCK) == [
        f"# block001={comment}",
        "BlockName=block001 Nodes=n",
        "BlockSizes=1",
    ]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stem", ["n", ""])
def test_a_node_that_goes_or_loses_its_switch_is_lost_and_one_that_moves_is_not(layout, stem):
    members = {"p": [f"{stem}{n}" for n in range(1, 10)]}
    old = graph((f"{stem}[1-4]", "l1", "a"), (f"{stem}5", "l2", "b"), (f"{stem}6", ""))
    new = graph((f"{stem}[1-2]", "l2", "b"), (f"{stem}3", ""), (f"{stem}[5,9]", "l1", "a"))
    assert losses(*(render(fabric, members, **layout).text for fabric in (old, new))) == (2, 5)


@pytest.mark.parametrize(
    ("old", "counts"),
    [
        ("", (0, 0)),
        ("# SwitchName=l Nodes=gone\nSwitchName=l Nodes=7 # Nodes=gone\n", (0, 1)),
        ('        - switch: l\n          nodes: "7"\n', (0, 1)),
        ("SwitchName=l Nodes=7,8\r\n", (1, 2)),
        ("SwitchName=has-no-topology Nodes=8\n", (1, 1)),
        ("SwitchName=l Nodes=n[1-\n", (0, 0)),
        ("SwitchName=l Nodes=n[1-999999999999]\n", (0, 0)),
    ],
)
def test_text_that_someone_else_wrote(old, counts):
    assert losses(old, "SwitchName=l Nodes=7\n") == counts
