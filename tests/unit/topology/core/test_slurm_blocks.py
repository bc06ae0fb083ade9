import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.topology.builders import BLOCK, graph, lines, refusal, render
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.hostlist import expand
from tonnage_topology.core.slurm import SlurmConfig


def domains(*sizes):
    """Domains a, b, ... of these sizes. A list gives the sizes of a domain's sub-domains."""
    groups = []
    for name, size in zip("abcdefgh", sizes, strict=False):
        if isinstance(size, int):
            groups.append((f"{name}[1-{size}]", "", name))
        else:
            groups += [(f"{name}{sub}[1-{n}]", "", name, sub) for sub, n in zip("pqrstu", size, strict=False)]
    return graph(*groups)


def layout(fabric, sizes=(), **given):
    """Each block's nodes, `-` for a filler, and the sizes."""
    *blocks, last = (
        line for line in lines(fabric, plugin=BLOCK, blockSizes=list(sizes), **given) if line[0] != "#"
    )
    return " ".join(
        [*(line.partition("Nodes=")[2] or "-" for line in blocks), last.removeprefix("BlockSizes")]
    )


def test_text_and_places():
    fabric = graph(("n[1-3]", "", "pod"), ("cpu", "leaf"), unreported=("x",))
    places = {"n1": "default:block001", "n2": "default:block001", "n3": "default:block002"}
    assert render(fabric, plugin=BLOCK, blockSizes=[2, 8]) == SlurmConfig(
        "# block001=pod\nBlockName=block001 Nodes=n[1-2]\n# block002=pod\nBlockName=block002 Nodes=n3\n"
        "BlockName=block003\nBlockName=block004\nBlockSizes=2,8\n",
        places,
    )
    assert render(fabric, plugin=BLOCK, blockSizes=[2], skeleton=True) == SlurmConfig(
        "# block001=pod\nBlockName=block001\n# block002=pod\nBlockName=block002\nBlockSizes=2\n", places
    )


@pytest.mark.parametrize(
    ("fabric", "sizes", "expected"),
    [
        (domains(4), [], "a[1-4] =4"),
        (domains(4, 3, 5), [], "a[1-4] b[1-3] c[1-5] =3,6"),
        (domains(1, 1, 1, 1), [], "a1 b1 c1 d1 =1,2,4"),
        (domains(5, 1), [2], "a[1-2] a[3-4] a5 b1 =2"),
        (domains(5, 1), [2, 4], "a[1-2] a[3-4] a5 - b1 - - - =2,4"),
        (domains(2, 2, 2), [2, 4, 8], "a[1-2] b[1-2] c[1-2] - =2,4,8"),
        (domains([2, 1]), [], "ap[1-2] aq1 =2,4"),
        (domains([2], [1]), [], "ap[1-2] bp1 =2"),
        (domains([2, 2, 1], [1]), [], "ap[1-2] aq[1-2] ar1 - bp1 - - - =2,8"),
        (domains([2], 3), [], "ap[1-2] - b[1-2] b3 =2,4"),
        (domains([1, 3]), [2, 8], "ap1 - aq[1-2] aq3 =2,8"),
        (domains([1, 4]), [2, 4], "ap1 - aq[1-2] aq[3-4] =2,4"),
        (domains([2, 2], [2]), [2, 8], "ap[1-2] aq[1-2] bp[1-2] - =2,8"),
        (domains([1, 3]), [2], "ap1 aq[1-2] aq3 =2"),
        (domains([1, 1, 1], [1]), [2, 4, 16], "ap1 aq1 ar1 - - - - - bp1 - - - - - - - =2,4,16"),
        (domains([2, 2, 2], [1]), [2, 4], "ap[1-2] aq[1-2] ar[1-2] - bp1 - =2,4"),
    ],
)
def test_sizes_and_padding(fabric, sizes, expected):
    assert layout(fabric, sizes) == expected


def test_nodes_with_no_sub_domain_sort_under_the_name_of_their_domain():
    assert layout(graph(("x", "", "m", "z"), ("y", "", "m"), ("z", "", "m", "a")), [1]) == "z y x =1"


def test_without_sizes_blocks_are_numbered_by_name_and_printed_in_tree_order():
    fabric = graph(
        ("n5", "", "a"), ("n4", "l1 s2", "b"), ("n3", "l2 s1", "c"), ("n2", "l2 s1", "d"), ("n1", "z", "e")
    )
    assert re.findall("# (.*)", render(fabric, plugin=BLOCK).text) == [
        "block005=e",
        "block004=d",
        "block003=c",
        "block002=b",
        "block001=a",
    ]
    assert layout(fabric, [1]) == "n5 n4 n3 n2 n1 =1"


@pytest.mark.parametrize("fabric", [Graph({}), graph(("n", "leaf"))])
@pytest.mark.parametrize("sizes", [[], [4]])
def test_no_domains_is_a_refusal_and_never_a_size_of_minus_one(fabric, sizes):
    assert (
        refusal(layout, fabric, sizes) == f"the provider reports no accelerator domains, which {BLOCK} needs"
    )


@pytest.mark.parametrize("sizes", [[2, 2], [4, 2], [2, 6], [2, 5], [1, 2, 3]])
def test_sizes_must_rise_by_powers_of_two(sizes):
    assert refusal(layout, domains(2), sizes) == (
        f"blockSizes must rise by powers of two, and {sizes[-1]} follows {sizes[-2]}"
    )


def test_padding_is_limited():
    fabric = graph(("big[1-512]", "", "big"), *((f"n{n}", "", f"d{n}") for n in range(400)))
    assert refusal(layout, fabric, [1, 2]) == "these blockSizes would need more than 200000 blocks"


@given(st.lists(st.integers(1, 8), min_size=3, max_size=3))
def test_domains_keep_their_positions_while_others_lose_nodes(left):
    full, shrunk = (render(domains(*n, 8), plugin=BLOCK, blockSizes=[2, 8]).places for n in ([8] * 3, left))
    assert shrunk.items() <= full.items()


shapes = st.lists(
    st.integers(1, 9) | st.lists(st.integers(1, 9), min_size=1, max_size=4), min_size=1, max_size=5
)


@given(shapes, st.integers(1, 5), st.sets(st.sampled_from([2, 4, 16])))
def test_every_node_is_in_one_block_of_its_own_sub_domain(shape, base, factors):
    fabric, sizes = domains(*shape), [base * factor for factor in sorted({1, *factors})]
    blocks = [expand(text.strip("-")) for text in layout(fabric, sizes).split()[:-1]]
    assert sorted(node for block in blocks for node in block) == sorted(fabric.hosts)
    assert [b for b in blocks if len(b) > base or len({node[:-1] for node in b}) > 1] == []
    assert len(blocks) * base % sizes[-1] == 0


RACKS = graph(("r1n[1-2]", "", "a"), ("r2n1", "", "b"))


def names(pattern, form, sizes=()):
    rule = {"nodeNameRegexp": pattern, "format": form}
    return re.findall(
        r"BlockName=(\S+)", render(RACKS, plugin=BLOCK, blockName=rule, blockSizes=list(sizes)).text
    )


@pytest.mark.parametrize(
    ("pattern", "form", "first"),
    [
        (r"^r(\d)", "rack${1}x", "rack1x"),
        (r"(\d)n", "rack$1", "rack1"),
        (r"r(?P<id>\d)(z)?", "${id}${2}${9}$$", "1$"),
        (r"r\d", "$0-$1x", "r1-"),
    ],
)
def test_block_names_use_gos_templates(pattern, form, first):
    assert names(pattern, form) == [first, first.replace("1", "2")]


def test_fillers_keep_their_numbers():
    assert names(r"r\d", "$0", [2, 8]) == ["r1", "r2", "block003", "block004"]


@pytest.mark.parametrize(
    ("pattern", "form", "message"),
    [
        ("(", "x", "blockName.nodeNameRegexp '(' is not valid"),
        ("r1", "$0", "blockName.nodeNameRegexp does not match node 'r2n1'"),
        (".*", "$0", "blockName gives the nodes of one block both 'r1n1' and 'r1n2'"),
        ("r", "$0", "blockName gives two blocks the name 'r'"),
        ("r(?:1|(2))", "$1", "'' cannot be a name in Slurm's configuration"),
        (r"r\d", "$0 Nodes=x", "'r1 Nodes=x' cannot be a name in Slurm's configuration"),
    ],
)
def test_bad_block_names_are_refused(pattern, form, message, capfd):
    assert (refusal(names, pattern, form), capfd.readouterr().err) == (message, "")
