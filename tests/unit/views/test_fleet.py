"""The console's overview, map and node details."""

import re
from collections import Counter

import msgspec
import pytest

from tests.benchmarks.console.large_fleet import LargeFleet, node_name
from tests.builders import VENDORS, card, gpu, node_json, pod_json
from tests.support.filled_ledger import ledger_of, page_of, reserve, tenant
from tests.support.gangs import member_of
from tonnage.accounts.accounts import Accounts
from tonnage.model import keys
from tonnage.model.steps import complete
from tonnage.model.use import LatestUse, SliceUse, UseReport
from tonnage.scheduling.domains import Topology
from tonnage.views.audience import OPERATOR, Audience
from tonnage.views.cards import CardFilter, card_report
from tonnage.views.fleet import FleetQuery, Named, fleet_map
from tonnage.views.node_details import node_details
from tonnage.views.overview import MAX_HOLDERS, fleet_totals, overview
from tonnage.views.survey import survey
from tonnage.views.switches import MAX_DETAILED, group_nodes

ML = Audience("ml", sees_all=False)
LEAF, SPINE = keys.LEAF_SWITCH, "fabric.topograph.run/tier-1"


def measured(*idle_seconds_by_slice):
    use = LatestUse()
    slices = (
        SliceUse(pod, "app", on, 900, 7.0, 900, 7.0, 60, idle) for pod, on, idle in idle_seconds_by_slice
    )
    use.add(UseReport(1, "n1", 30, tuple(slices)), now=0)
    return use


@pytest.fixture
def ledger():
    nodes = [
        node_json(card("a0"), card("a1"), card("a2"), card("a3", health=False)),
        node_json(card("b0", type="NVIDIA L4"), name="n2"),
    ]
    gang = member_of("secret-gang", 2)
    rival = tenant("secret-pod", "a0", 2000, 10, namespace="secret-team", labels=gang["labels"])
    rival["metadata"]["annotations"] |= gang["annotations"]
    pods = [tenant("p", "a0", 4000, 30), rival, tenant("q", "a1", 4000, 100), tenant("r", "a3", 16_000)]
    ledger = ledger_of(nodes, pods)
    assert reserve(ledger, pod_json(gpu(8000), name="pp"), "n2")
    return ledger


@pytest.fixture
def use():
    return measured(("p", "a0", 0), ("q", "a1", 900), ("secret-pod", "a0", 900))


@pytest.fixture
def nodes(ledger, use):
    return complete(survey(ledger.accounts, use, {}))


@pytest.fixture(scope="module")
def large():
    fleet = LargeFleet(Accounts(), 200, 2000)
    return complete(survey(fleet.accounts, fleet.use, {})), fleet.labels


def mapped(nodes, audience=OPERATOR, labels=None, **query):
    groups = complete(group_nodes(list(nodes), Topology(labels or {})))
    return complete(fleet_map(nodes, groups, audience, FleetQuery(**query)))


def pictures(answer):
    return {node.name: node.cards for group in answer.groups for node in group.nodes}


def overview_of(nodes, audience=OPERATOR):
    return complete(overview(nodes, complete(fleet_totals(nodes)), VENDORS, audience))


def test_each_slice_is_drawn_to_scale_and_so_is_what_cannot_be_used(nodes):
    answer = mapped(nodes)

    assert pictures(answer) == {"n1": "g250i125,i250s750,,g1000x0", "n2": "h500"}
    first, second = answer.groups[0].nodes
    assert first.names == ["ml/p", "secret-team/secret-gang", "ml/q", "ml/r"]
    assert (first.state, second.state, answer.models[second.model]) == ("unhealthy", "ok", "NVIDIA L4")
    assert answer.gangs == [Named("secret-team/gang/secret-gang", 1)]


@pytest.mark.parametrize(
    ("sizes", "picture"), [([5333, 5333, 5334], "g333g334g333"), ([16_000, 16_000], "g500g500x0")]
)
def test_a_full_or_overbooked_card_is_drawn_exactly_full(sizes, picture):
    pods = [tenant(f"p{number}", "a0", size) for number, size in enumerate(sizes)]
    accounts = ledger_of([node_json(card("a0"))], pods).accounts

    assert pictures(mapped(complete(survey(accounts, LatestUse(), {})))) == {"n1": picture}


def test_pods_on_a_node_that_lists_no_cards_are_still_shown():
    nodes = complete(survey(ledger_of([], [tenant("p", "gone", 1000)]).accounts, LatestUse(), {}))

    ((node,),) = (group.nodes for group in mapped(nodes).groups)
    assert (node.state, node.names) == ("missing", ["ml/p"])
    assert [(each.state, each.nodes) for each in overview_of(nodes).closed] == [("missing", ["n1"])]


def test_the_overview_and_the_map_add_up_to_what_top_shows(ledger, use, nodes, large):
    top = card_report(page_of(ledger), CardFilter(), use).capacity
    answer = overview_of(nodes)

    assert (answer.total.capacity, [each.capacity for each in answer.models]) == (top.total, top.models)
    assert answer.namespaces == top.namespaces
    drawn, total = Counter(), overview_of(large[0]).total.capacity
    for letter, size in re.findall(r"([a-z])(\d+)", "".join(pictures(mapped(large[0])).values())):
        drawn[letter] += int(size) / 1000
    assert [drawn["g"] + drawn["i"], drawn["i"], drawn["s"], drawn["x"]] == pytest.approx(
        [total.granted, total.idle, total.stranded, total.closed], abs=0.01
    )


def test_a_tenant_sees_its_own_work_and_others_as_amounts(nodes):
    answer, details = overview_of(nodes, ML), node_details(nodes["n1"], (), ML)

    assert pictures(mapped(nodes, ML))["n1"] == "g250o125,i250s750,,g1000x0"
    assert pictures(mapped(nodes, Audience("empty", False))) == {
        "n1": "o250o125,o250s750,,o1000x0",
        "n2": "o500",
    }
    assert (answer.total.own, answer.total.own_idle, answer.total.capacity.granted) == (2, 0.25, 2.125)
    assert [(each.name, each.granted, each.measured) for each in answer.workloads] == [
        ("ml/r", 1, 0),
        ("ml/pp", 0.5, 0),
        ("ml/p", 0.25, 0.25),
        ("ml/q", 0.25, 0.25),
    ]
    own, other = details.cards[0].slices
    assert (own.pod, own.used_memory, own.used_cores) == ("p", 900, 7)
    assert (other.kind, other.memory, other.used_memory, other.idle_seconds) == ("other", 2000, None, 0)


@pytest.mark.parametrize("find", ["", "e", "secret", "secret-team", "secret-team/gang/secret-gang"])
def test_no_answer_to_a_tenant_names_or_finds_another(nodes, find):
    def text(audience):
        answers = [mapped(nodes, audience, find=find), overview_of(nodes, audience)]
        return msgspec.json.encode([*answers, node_details(nodes["n1"], (), audience)])

    assert b"secret" in text(OPERATOR)
    assert b"secret" not in text(ML)
    assert mapped(nodes, ML, find=find) == mapped(nodes, ML, find=find and "nobody")


@pytest.mark.parametrize(
    ("find", "first", "second", "names"),
    [
        ("ml/p", "G250i125,i250s750,,g1000x0", "h500", ["ml/p"]),
        ("ML", "G250i125,I250s750,,G1000x0", "H500", ["ml"]),
        ("l/p", "G250i125,i250s750,,g1000x0", "H500", ["ml/p", "ml/pp"]),
        ("-gang", "g250I125,i250s750,,g1000x0", "h500", ["secret-team/gang/secret-gang"]),
        ("team/secret-g", "g250I125,i250s750,,g1000x0", "h500", ["secret-team/gang/secret-gang"]),
        ("n2", "g250i125,i250s750,,g1000x0", "h500", []),
    ],
)
def test_a_search_marks_the_exact_name_or_else_all_that_contain_it(nodes, find, first, second, names):
    answer = mapped(nodes, find=find)

    assert pictures(answer) == {"n1": first, "n2": second}
    assert [each.name for each in answer.found.matches] == names
    assert [node.is_named for node in answer.groups[0].nodes] == [False, find == "n2"]


def test_a_model_leaves_out_the_other_nodes(nodes):
    assert list(pictures(mapped(nodes, model="NVIDIA L4"))) == ["n2"]


def test_a_large_fleet_has_names_only_once_it_is_narrowed(large):
    nodes, labels = large
    whole = mapped(nodes, labels=labels)
    gang = mapped(nodes, labels=labels, find=whole.gangs[0].name)
    switch, closed = mapped(nodes, labels=labels, group=whole.groups[1].id), mapped(nodes, show="closed")

    assert (whole.detailed, len(pictures(whole))) == (False, 200)
    assert not any(node.names for group in whole.groups for node in group.nodes)
    assert (gang.detailed, gang.found.switches, gang.found.pods) == (True, 1, whole.gangs[0].pods)
    assert len(pictures(gang)) == gang.found.nodes
    assert list(pictures(switch)) == [node_name(number) for number in range(32, 64)]
    assert closed.detailed
    assert all("x" in cards for cards in pictures(closed).values())
    assert len(pictures(mapped(nodes, show="free"))) == len(pictures(mapped(nodes, find="nobody"))) == 200
    assert (len(overview_of(nodes).namespaces), overview_of(nodes).omitted) == (
        MAX_HOLDERS,
        200 - MAX_HOLDERS,
    )


def test_nodes_are_grouped_by_switch_in_natural_order_with_the_unlabelled_last():
    labels = {
        f"n{number}": {LEAF: f"leaf-{9 + number % 2}", SPINE: "spine", "nvidia.com/gpu.clique": str(number)}
        for number in range(7, 13)
    }
    names = [*labels, *(f"bare-{number}" for number in range(MAX_DETAILED + 1))]

    groups = complete(group_nodes(sorted(names), Topology(labels)))

    assert [(group.id, list(group.nodes[:3])) for group in groups] == [
        ("spine/leaf-9", ["n8", "n10", "n12"]),
        ("spine/leaf-10", ["n7", "n9", "n11"]),
        ("#1", ["bare-0", "bare-1", "bare-2"]),
        ("#2", [f"bare-{MAX_DETAILED}"]),
    ]


def test_a_survey_works_again_only_on_nodes_whose_claims_or_use_have_changed(ledger, use, nodes):
    mapped(nodes)
    use.add(UseReport(1, "n1", 30, ()), now=0)
    unmeasured = complete(survey(ledger.accounts, use, nodes))
    assert reserve(ledger, pod_json(gpu(4000), name="qq"), "n2")
    fuller = complete(survey(ledger.accounts, use, unmeasured))

    assert unmeasured["n2"] is nodes["n2"]
    assert fuller["n1"] is unmeasured["n1"]
    assert pictures(mapped(fuller)) == {"n1": "g250g125,g250s750,,g1000x0", "n2": "h500h250"}
