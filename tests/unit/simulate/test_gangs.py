"""Gangs in `tonnage simulate`."""

import pytest

from tests.builders import card, gpu, node_json, pod_json, quota_json
from tests.support.gangs import LEAF, SIZE, member_of
from tests.support.simulate_inputs import listed

HOST = "kubernetes.io/hostname"
HEADING = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gang,gang_size,required_topology,preferred_topology\n"


def racks(leaves, key=LEAF):
    """A node of one card for each letter, which names its leaf switch. A dash has none."""
    nodes = [node_json(card("a"), name=f"n{number}") for number in range(len(leaves))]
    for node, leaf in zip(nodes, leaves, strict=True):
        node["metadata"]["labels"] = {HOST: node["metadata"]["name"]} | ({} if leaf == "-" else {key: leaf})
    return listed(Node=nodes)


def gang(name, size, *, count=None, required="", preferred="", **rest):
    marks = member_of(name, size, required=required, preferred=preferred)
    return [pod_json(gpu(16_000), name=f"{name}-{n}", **marks, **rest) for n in range(count or size)]


@pytest.fixture
def play(report):
    def outcome(leaves, pods, *options, key=LEAF, quotas=(), **rest):
        made = report(*options, nodes=racks(leaves, key), pods=listed(Pod=pods, ResourceQuota=quotas), **rest)
        return made["results"][0] | {"notes": "\n".join(made["notes"]), "pods": made["pods"]}

    return outcome


@pytest.mark.parametrize("policy", ["binpack", "spread", "tight"])
@pytest.mark.parametrize("key", [LEAF, "network.topology.nvidia.com/leaf"])
def test_the_preference_keeps_a_gang_under_one_leaf(play, key, policy):
    made = play("abcabcabc", gang("g", 3, preferred=key), key=key, policy=policy)

    tallies = made["gangs"]["with_preference"], made["gangs"]["without_preference"]
    assert [(each["mean_leaves"], each["within_one_leaf"]) for each in tallies] == [(1, 1), (3, 0)]
    assert (made["placed"], made["allocated_gpus"], made["notes"]) == (3, 3, "")


def test_a_gang_that_does_not_fit_leaves_every_card_to_the_next(play):
    made = play("aab", gang("big", 3, required=LEAF) + gang("next", 3))

    assert (made["placed"], made["refused"], made["allocated_percent"]) == (3, 3, 100)
    assert "has room for 2 of 3 members within" in made["gangs"]["each"][0]["with_preference"]["why"]
    assert (made["gangs"]["offered"], made["gangs"]["compared"]) == (2, 1)


def test_a_gang_needs_quota_for_all_and_is_of_one_namespace(play):
    pods = gang("g", 2, namespace="capped") + gang("g", 2)

    made = play("aaaa", pods, quotas=[quota_json(namespace="capped", gpumem=16_000)])

    spans = {each["namespace"]: each["with_preference"]["nodes"] for each in made["gangs"]["each"]}
    assert spans == {"capped": 0, "ml": 2}


def test_a_gang_arrives_with_its_last_member(play):
    first, last = gang("g", 2)

    made = play("aa", [first, pod_json(gpu(16_000)), last])

    assert (made["placed"], made["refused"]) == (1, 2)


def test_members_past_the_size_join_within_the_required_domain(play):
    made = play("aaab", gang("g", 2, count=4, required=LEAF))

    assert (made["placed"], made["refused"], made["gangs"]["with_preference"]["mean_leaves"]) == (3, 1, 1)


@pytest.mark.parametrize(
    ("pods", "placed", "words"),
    [
        (gang("g", 3, count=2), 0, "gang 'ml/g' has 2 of its 3 members, and is left out"),
        (gang("g", 3, count=2, node="n0"), 2, "it has started, so it is placed as a gang of 2"),
        (gang("g", 2, count=1) + gang("g", 3, count=2), 0, "'ml/g' is left out, since its members differ"),
        (gang("g", 2, required="example.com/rack"), 0, "'example.com/rack', and no node with a card has"),
    ],
)
def test_a_gang_that_is_not_as_declared_is_named(play, pods, placed, words):
    made = play("aaaa", [*pods, pod_json(gpu(1000))])

    assert made["placed"] == placed + 1
    assert words in made["notes"]


@pytest.mark.parametrize(("load", "gangs"), [("0.45", 1), ("2", 6)])
def test_load_drops_and_draws_whole_gangs(play, load, gangs):
    made = play("a" * 10, gang("g", 3) + gang("h", 3), "--load", load)

    assert (made["pods"], made["gangs"]["offered"], made["placed"]) == (3 * gangs, gangs, 3 * min(gangs, 3))


def test_a_node_without_a_leaf_label_is_no_switch(play):
    made = play("a--", gang("g", 3, preferred=LEAF))

    span = made["gangs"]["each"][0]["with_preference"]
    assert (span["nodes"], span["leaves"], span["unlabelled_nodes"]) == (3, 1, 2)
    assert (made["gangs"]["compared"], made["gangs"]["with_preference"]["mean_leaves"]) == (0, None)
    assert "no leaf label on 2 GPU nodes" in made["notes"]


def test_added_nodes_are_hosts_of_their_own_under_new_leaves_like_their_models(play):
    pods = gang("host", 2, required=HOST) + gang("wide", 3, required=LEAF)
    pods += [pod for name in "xyz" for pod in gang(name, 2, required=LEAF)]

    made = play("aa", pods, "--add-nodes", "4")

    assert [each["with_preference"]["leaves"] for each in made["gangs"]["each"]] == [0, 0, 1, 1, 1]
    assert "new leaf switches, 2 in all" in made["notes"]


def test_sheets_carry_gangs_and_switches_and_the_tables_show_them(run):
    nodes = "sn,cpu_milli,memory_mib,gpu,leaf\n" + "".join(
        f"n{n},8000,99,4,{'ab'[n % 2]}\n" for n in range(4)
    )
    # Each node has cards for four of these, and CPUs for one.
    pods = HEADING + "p,5000,1,1,1000,train,2,,\n" * 2 + "p,5000,1,1,1000,late,3,leaf,\n" * 3
    pods += "p,1,1,1,1000,lone,2,,\n"

    done = run("--policy", "tight", "--prefer", "leaf", nodes=nodes, pods=pods)

    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert {"tight with 12.50% 1 1 1 1.00", "tight without 12.50% 1 1 0 2.00", "default/train 2 1 2"} <= {
        *lines
    }
    assert lines[-1].startswith("default/late 3 - - has room for 2 of 3 members")
    assert done.stderr == "Note: gang 'default/lone' has 1 of its 2 members, and is left out\n"


def test_names_stay_text(run):
    pods = listed(Pod=gang("g", 1, namespace="[/red]\x1b[2J") + gang("h", 2, count=1, namespace="[/b]\x1b"))

    done = run(nodes=racks("a"), pods=pods)

    assert r"[/red]\x1b[2J/g" in done.stdout
    assert r"[/b]\x1b/h" in done.stderr


@pytest.mark.parametrize(
    ("pods", "options", "words"),
    [
        (listed(Pod=gang("g", "four", count=1)), [], "pod 'ml/g-0': tonnage.io/gang-size must be a whole"),
        (listed(Pod=gang("g", 1, preferred="a b")), [], "pod 'ml/g-0': tonnage.io/preferred-topology must"),
        (listed(Pod=[pod_json(gpu(1), annotations={SIZE: "2"})]), [], "needs the label"),
        (listed(Pod=gang("g", 2, count=1)), [], "could start: gang 'ml/g' has 1 of its 2 members"),
        (listed(Pod=gang("g", 1)), ["--prefer", "rack"], "no node with a card has the label 'rack'"),
        (HEADING + "p,1,1,1,1,,,,\n", ["--prefer", "leaf"], "--prefer needs a whole gang"),
        (HEADING + "p,1,1,1,1,g,,,\n", [], "line 2: gang_size must be a whole number"),
        (HEADING + "p,1,1,1,1,g,0,,\n", [], "line 2: gang_size must be above 0"),
        (HEADING + "p,1,1,1,1,,2,,\n", [], "line 2: gang is empty"),
        (HEADING + "p,1,1,1,1,my job,2,,\n", [], "line 2: gang must be the value of a label"),
    ],
)
def test_a_bad_gang_gets_one_line_that_names_it(run, pods, options, words):
    done = run(*options, nodes=racks("a"), pods=pods)

    assert (done.exit_code, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert words in done.stderr
