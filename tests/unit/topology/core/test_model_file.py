import pytest

from tests.unit.topology.builders import refusal
from tonnage_topology.core.graph import Graph, Host
from tonnage_topology.core.hostlist import compact
from tonnage_topology.core.model_file import SAMPLE, read_model
from tonnage_topology.core.yaml_tree import read_document

REGION = "topology.kubernetes.io/region"
DOMAIN = "accelerator.topology.test/domain"
SUB_DOMAIN = "accelerator.topology.test/sub-domain"
CONVERT = "list its nodes under `blocks`, each block with a `switch` and `nodes`"
MODEL = f"""
switches:
  hall:
    switches: [row]
    labels: {{{REGION}: lab, cooling: air, floor: 1}}
  row:
    name: row
    switches: [tor-1, tor-2]
    labels: {{cooling: water}}
    annotations: {{{DOMAIN}: row-wide}}
blocks:
- switch: tor-1
  nodes: ["gpu[01-02]"]
  labels: {{floor: 2}}
  annotations: {{{DOMAIN}: pod, {SUB_DOMAIN}: shelf}}
- {{switch: tor-2, nodes: [gpu07]}}
- nodes: [loose]
"""


def read(text):
    return read_model(text.encode())


def test_nodes_get_their_switches_and_the_nearest_label_and_annotation():
    labels = {REGION: "lab", "cooling": "water", "floor": "1"}
    in_pod = ("tor-1", "row", "hall"), "pod", "shelf", labels | {"floor": "2"}
    assert read_model(MODEL.encode(), "i-") == Graph(
        {
            "gpu01": Host("i-gpu01", *in_pod),
            "gpu02": Host("i-gpu02", *in_pod),
            "gpu07": Host("i-gpu07", ("tor-2", "row", "hall"), "row-wide", "", labels),
            "loose": Host("i-loose", (), "", "", {REGION: "none"}),
        }
    )


@pytest.mark.parametrize(
    "content",
    [
        MODEL.encode("utf-8-sig"),
        MODEL.encode("utf-16"),
        MODEL.replace("\n", "\r\n").encode(),
        f"---{MODEL}---\n".encode(),
        MODEL.replace("switch: tor-1", "switch: ' tor-1 '").encode(),
    ],
    ids=["bom", "utf-16", "crlf", "document-markers", "padded"],
)
def test_the_way_a_file_was_saved_does_not_matter(content):
    assert read_model(content) == read(MODEL)


def test_the_sample_has_six_nodes():
    assert compact(read_model(SAMPLE).hosts) == "Node[201-202,205,304-306]"


def test_names_stay_text():
    hosts = read("switches: {010: {}}\nblocks: [{switch: 010, nodes: [0101, no, 1e3, 1.10, 'null']}]").hosts
    assert {name: host.tiers for name, host in hosts.items()} == dict.fromkeys(
        ["0101", "no", "1e3", "1.10", "null"], ("010",)
    )


def test_aliases_and_merges_are_followed():
    hosts = read("""
        first: &first {a: first, b: first}
        second: &second {b: second, c: second}
        blocks:
        - {nodes: [n1], labels: *first}
        - {nodes: [n2], labels: {a: own, <<: [*first, *second]}}
        - {nodes: [n3], labels: {<<: *second}, switch: ~, annotations: null}
    """).hosts
    assert [host.labels for host in hosts.values()] == [
        {REGION: "none", "a": "first", "b": "first"},
        {REGION: "none", "a": "own", "b": "first", "c": "second"},
        {REGION: "none", "b": "second", "c": "second"},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("switches:\n  a: {}\n  b:", "line 3: switch 'b' is empty; write {} for a switch with nothing under"),
        ("switches:\n  '': {}", "line 2: switch '' is empty"),
        ("switches:\n  a:\n    name: b", "line 3: switch 'a' is given another name"),
        ("switches:\n  a: {switches: [c]}\n  b: {switches: [c]}", "line 3: switch 'c' is under both 'a' and"),
        ("switches:\n  a:\n    switches: ['']", "line 3: a switch's name is empty"),
        ("switches:\n  a:\n    switchs: [b]", "line 3: switch 'a' has the unknown key 'switchs'; it may"),
        ("switches:\n  a: {}\n  a: {}", "line 3: 'a' is set twice"),
        (
            "switches:\n  a: {switches: [b]}\n  b: {switches: [a]}\nblocks: [{switch: a, nodes: [n]}]",
            "line 2: switch 'a' is under itself",
        ),
        ("blocks:\n- nodes: [a]\n- nodes: []", "line 3: this block has no nodes"),
        ("blocks:\n- labels: {}", "line 2: this block has no nodes"),
        ("blocks:\n- nodes: [a]\n  switch: s", "line 3: switch 's' is not under `switches`"),
        ("blocks:\n- nodes: ['a[1-3]']\n- nodes: [a2]", "line 3: node 'a2' is listed twice"),
        ("blocks:\n- node: [a]", "line 2: a block has the unknown key 'node'; it may have switch, nodes"),
        ("blocks:\n- nodes:\n  - a\n  - b[2-1]", "line 4: 'b[2-1]' has '2-1' where"),
        ("blocks:\n- nodes:\n  - [1-2]", "line 3: a node must be text, not a list; put quotes around"),
        ("blocks:\n- nodes:\n  - a: b", "line 3: a node must be text, not a mapping"),
        ("blocks:\n- nodes: a", "line 2: nodes must be a list"),
        ("blocks:\n  nodes: [a]", "line 1: blocks must be a list"),
        ("blocks:\n- nodes: [a]\n  labels: [b]", "line 3: labels must hold `key: value` lines"),
        (f"blocks:\n- nodes: [a]\n  annotations: {{{SUB_DOMAIN}: s}}", "line 2: this block has accelerator"),
        ("just words", "line 1: a model must hold `key: value` lines"),
        ("blocks:\n\t- nodes: [a]", "line 2: while scanning"),
        ("blocks:\n- nodes: *gone", "line 2: the alias 'gone' has no anchor"),
        ("blocks: &self\n- *self", "line 2: the alias 'self' has no anchor"),
        ("blocks: []\n---\nblocks: []", "line 3: a second YAML document begins here"),
        ("blocks: !%C0%80 []", "a tag has % escapes that are not UTF-8"),
    ],
)
def test_a_bad_model_is_refused_with_its_line(text, message):
    assert refusal(read, text)[: len(message)] == message


def test_bytes_that_are_not_text_are_refused_with_their_line():
    assert refusal(read_model, b"blocks:\n- nodes: [caf\xe9 ]\n").startswith("line 2: it is not UTF-8 text")


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("switches:\n- name: a", "line 1: a list of switches is the layout of Topograph v0.3 and older"),
        ("switches:\n  a:\n    nodes: [n]", "line 3: `nodes` here is the layout of Topograph v0.4 and v0.5"),
        ("switches: {}\nnodes:\n  n: {}", "line 2: `nodes` here is the layout of Topograph v0.4 and v0.5"),
        ("capacity_blocks: {}", "line 1: `capacity_blocks` here is the layout of Topograph v0.4 and v0.5"),
    ],
)
def test_older_layouts_are_refused_by_name(text, layout):
    assert refusal(read, text) == f"{layout}; {CONVERT}"


@pytest.mark.parametrize("text", ["", "# nothing", "switches: {a: {}}", "blocks:", "block: [{nodes: [a]}]"])
def test_a_model_never_loads_as_zero_nodes(text):
    assert refusal(read, text) == f"it has no nodes; {CONVERT}"


@pytest.mark.parametrize("between", ["\n- nodes: ", "\n  "], ids=["blocks", "entries"])
def test_the_node_limit_covers_the_whole_file(between):
    last = "[c]" if "nodes" in between else "- c"
    text = f"blocks:\n- nodes:\n  - a[1-99999]\n  - b{between}{last}"
    assert refusal(read, text) == "line 5: 'c' passes the limit of 100000 nodes"


def test_tiers_are_limited():
    def chain(depth):
        switches = ", ".join(f"s{n}: {{switches: [s{n - 1}]}}" for n in range(1, depth))
        return read(f"switches: {{{switches}}}\nblocks: [{{switch: s0, nodes: [a]}}]")

    assert len(chain(32).hosts["a"].tiers) == 32
    assert refusal(chain, 33) == "line 2: this block has more than 32 tiers above it"


def test_labels_are_limited():
    def labelled(count, length):
        labels = ", ".join(f"k{n}: {'v' * length}" for n in range(count))
        return read(f"blocks:\n- nodes: [a]\n  labels: {{{labels}}}")

    assert labelled(64, 1024).hosts["a"].labels["k63"] == "v" * 1024
    message = "line 3: there may be 64 labels here, of 1024 characters each"
    assert [refusal(labelled, 65, 1), refusal(labelled, 1, 1025)] == [message, message]


def test_aliases_count_for_all_that_they_stand_for():
    text = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12))
    assert refusal(read, text).endswith("it passes the limit of 500000 values")


def test_plain_values_count_too():
    assert len(read_document(b"[a, b]", 3).items("it")) == 2
    assert refusal(read_document, b"[a, b, c]", 3) == "line 1: it passes the limit of 3 values"


def test_depth_is_limited():
    assert refusal(read, "[" * 16 + "]" * 16) == "line 1: a model must hold `key: value` lines"
    assert refusal(read, "[" * 17 + "]" * 17) == "line 1: it is nested more than 16 deep"


def test_a_no_break_space_is_named():
    content = "blocks:\n- switch:\u00a0l1\n  nodes: [n1]\n".encode()
    assert refusal(read_model, content).endswith("line 2 has a no-break space after a colon")
