import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.topology.builders import CLIQUE, DOMAIN, SUB_DOMAIN, TIER, graph, nodes, params, refusal
from tonnage_topology.core.node_labels import LabelKeys, LabelPlan, plan_labels
from tonnage_topology.core.params import K8sParams
from tonnage_topology.core.report import Tally

LEAF, SPINE, CORE, ACCELERATOR = (
    f"network.topology.nvidia.com/{name}" for name in ("leaf", "spine", "core", "accelerator")
)
PLACE = ("l s", "d", "sd")
TIERS = {TIER(0): "l", TIER(1): "s"}
LABELS = TIERS | {DOMAIN: "d", SUB_DOMAIN: "sd"}


def plan(fabric, cluster, **given):
    decoded = params(K8sParams, **given)
    return plan_labels(fabric, cluster, decoded.node_selector, LabelKeys.of(decoded))


def changes(place, labels, **given):
    return plan(graph(("n", *place)), nodes(n=labels), **given).changes.get("n", {})


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ({}, {TIER(0): "a", TIER(1): "b", TIER(2): "c", TIER(3): "e", DOMAIN: "d"}),
        ({"preset": "legacy"}, {LEAF: "a", SPINE: "b", CORE: "c", ACCELERATOR: "d"}),
        ({"fabricLabels": ["rack", "row"], "acceleratorLabel": "pod"}, {"rack": "a", "row": "b", "pod": "d"}),
    ],
)
def test_keys(given, labels):
    assert changes(("a b c e", "d"), {}, **given) == labels


def test_values_are_switch_ids_made_legal():
    fabric = graph(("n", f"{'a' * 64} top", "a/b"), switch_names={"top": "switch.2.1"})
    assert plan(fabric, nodes(n={})).changes == {
        "n": {TIER(0): "xdb007849f35ebbe5", TIER(1): "top", DOMAIN: "a-b-c14cddc0"}
    }


def test_only_keys_that_differ_are_changed():
    assert changes(PLACE, LABELS | {TIER(1): "edited"}) == {TIER(1): "s"}


def test_stale_labels_go_and_no_other_is_touched():
    stale = dict.fromkeys([TIER(2), TIER(99), DOMAIN, SUB_DOMAIN], "old")
    others = dict.fromkeys([TIER("x"), TIER("1-note"), f"my.{TIER(1)}", LEAF, CLIQUE, "team"], "kept")
    assert changes(("l s",), TIERS | stale | others) == dict.fromkeys(stale)


def test_custom_keys_replace_the_default_ones_and_go_when_stale():
    before = TIERS | {DOMAIN: "d", "row": "old", "pod": "old"}
    given = {"fabricLabels": ["rack", "row"], "acceleratorLabel": "pod"}
    assert changes(("l",), before, **given) == dict.fromkeys(before) | {"rack": "l"}


def test_tiers_that_discovery_did_not_see_are_kept():
    assert changes((None, "new"), LABELS) == {DOMAIN: "new", SUB_DOMAIN: None}


@pytest.mark.parametrize(
    "given",
    [{"acceleratorDomainSourceLabel": f" {CLIQUE} "}, {"useGpuCliqueLabel": True}],
    ids=["named", "old"],
)
def test_an_authoritative_label_removes_our_domains_only_where_it_has_a_value(given):
    cluster = nodes(a=LABELS | {CLIQUE: "c"}, b=TIERS | {CLIQUE: ""}, c=TIERS)
    domains = {DOMAIN: "d", SUB_DOMAIN: "sd"}
    assert plan(graph(("a,b,c", *PLACE)), cluster, **given) == LabelPlan(
        Tally(), {"a": dict.fromkeys(domains), "b": domains, "c": domains}, labelled=3, losing=0
    )


def test_the_clique_label_is_authoritative_by_itself_only_in_the_legacy_preset():
    labels = {CLIQUE: "c", ACCELERATOR: "d"}
    assert changes(("", "d"), labels) == {DOMAIN: "d"}
    assert changes(("", "d"), labels, preset="legacy") == {ACCELERATOR: None}
    assert changes(("", "d"), labels, preset="legacy", useGpuCliqueLabel=False) == {}


def test_each_node_is_counted_once_and_unknown_nodes_are_left_alone():
    pool = {"pool": "gpu"}
    cluster = nodes(
        new=pool, same=pool | TIERS, other={"pool": "cpu"} | LABELS, absent=pool | LABELS, cpu=pool
    )
    fabric = graph(("typo,other,new,same", "l s"), unreported=("cpu", "ghost"))
    assert plan(fabric, cluster, nodeSelector=pool) == LabelPlan(
        Tally(unchanged=1, skipped=["other"], missing=["typo", "ghost"]), {"new": TIERS}, labelled=1
    )


@pytest.mark.parametrize(
    ("place", "given", "losing"),
    [
        (("l", "d", "sd"), {}, 1),
        (("l s", "d"), {}, 1),
        (("l s top",), {}, 1),
        (("",), {}, 1),
        (("x y", "e", "se"), {}, 0),
        ((None, "d", "sd"), {}, 0),
        (PLACE, {"preset": "legacy"}, 0),
        (PLACE, {"acceleratorLabel": "pod"}, 0),
        (("l",), {"acceleratorDomainSourceLabel": "own"}, 1),
    ],
)
def test_a_node_is_losing_when_it_ends_with_less_and_not_when_it_moves(place, given, losing):
    assert plan(graph(("n", *place)), nodes(n=LABELS | {"own": "x"}), **given).losing == losing


def test_a_domain_under_a_tier_key_is_not_kept_as_a_tier():
    assert changes((None,), {TIER(0): "l", TIER(7): "d"}, fabricLabels=["a"], acceleratorLabel=TIER(7)) == {
        TIER(7): None
    }


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"preset": "v1"}, ".preset must be current or legacy, not 'v1'"),
        ({"fabricLabels": ["a b"]}, ".fabricLabels: 'a b' is not a valid label key"),
        ({"acceleratorLabel": "a/"}, ".acceleratorLabel: 'a/' is not a valid label key"),
        (
            {"acceleratorDomainSourceLabel": "-"},
            ".acceleratorDomainSourceLabel: '-' is not a valid label key",
        ),
        ({"fabricLabels": ["a", "a"]}, ".fabricLabels: a is used twice"),
        ({"fabricLabels": ["a"], "acceleratorLabel": "a"}, ".fabricLabels: a is used twice"),
        ({"acceleratorLabel": SUB_DOMAIN}, f".acceleratorLabel: {SUB_DOMAIN} is used twice"),
        (
            {"acceleratorLabel": "a", "acceleratorDomainSourceLabel": "b"},
            ": acceleratorLabel and acceleratorDomainSourceLabel exclude each other",
        ),
        (
            {"nodeSelector": {TIER(0): "l"}},
            f": {TIER(0)} is written by this engine, so it cannot also be read",
        ),
        (
            {"acceleratorDomainSourceLabel": DOMAIN},
            f": {DOMAIN} is written by this engine, so it cannot also be read",
        ),
    ],
)
def test_bad_keys_are_refused(given, problem):
    assert refusal(LabelKeys.of, params(K8sParams, **given)) == f"engine.params{problem}"


@pytest.mark.parametrize(
    "prefix", ["", "beta.", "node.", "node-role.", "node-restriction.", "a.node-restriction."]
)
def test_kubernetes_own_keys_cannot_be_written(prefix):
    key = f"{prefix}kubernetes.io/x"
    assert refusal(changes, PLACE, {}, fabricLabels=[key]).endswith("or to another component")


def test_the_earliest_topograph_keys_can_be_written():
    keys = ["network.topology.kubernetes.io/block", "topology.kubernetes.io/network-level-2"]
    assert changes(("l s",), {}, fabricLabels=keys) == {keys[0]: "l", keys[1]: "s"}


words = st.sampled_from(["", "a", "b/c", "z" * 70])
settings = [{}, {"preset": "legacy"}, {"useGpuCliqueLabel": True}, {"fabricLabels": ["rack"]}]


@given(
    st.tuples(st.none() | st.lists(words, max_size=4).map(" ".join), words, words),
    st.dictionaries(st.sampled_from([*LABELS, TIER(5), LEAF, ACCELERATOR, CLIQUE, "rack", "team"]), words),
    st.sampled_from(settings),
)
def test_a_second_pass_changes_nothing(place, before, given):
    patch = changes(place, before, **given)
    after = {key: value for key, value in (before | patch).items() if value is not None}
    assert changes(place, after, **given) == {}
    assert [key for key in patch if before.get(key) == patch[key] or key in (CLIQUE, "team")] == []
