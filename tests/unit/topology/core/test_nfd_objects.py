from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.topology.builders import CLIQUE, DOMAIN, SUB_DOMAIN, TIER, nodes
from tonnage_topology.core.graph import Host
from tonnage_topology.core.nfd_objects import (
    elements_for,
    elements_in,
    feature_groups,
    node_feature,
    patch_for,
)

OWNED = {"app.kubernetes.io/managed-by": "topograph", "topograph.run/engine": "nfd"}
LEAF, SPINE, XCLR, SUB_XCLR = "fabric-tier-0", "fabric-tier-1", "accelerator-domain", "accelerator-sub-domain"


def digest(text):
    return sha256(text.encode()).hexdigest()[:8]


@pytest.mark.parametrize(
    ("host", "labels", "elements"),
    [
        (Host("i", ("l/1", "s"), "d", "sd"), {}, {LEAF: "l/1", SPINE: "s", XCLR: "d", SUB_XCLR: "sd"}),
        (Host("i", ("l",), "d", "sd"), {CLIQUE: "c"}, {LEAF: "l", XCLR: "c"}),
        (Host("i", (), "d"), {CLIQUE: ""}, {XCLR: "d"}),
        (Host("i", None), {}, {LEAF: "old"}),
    ],
)
def test_elements(host, labels, elements):
    assert elements_for(host, nodes(n=labels)["n"], CLIQUE, {LEAF: "old", XCLR: "old", "x": "y"}) == elements


def test_a_node_feature():
    attributes = {
        "system.name": {"elements": {"nodename": "gpu.lab"}},
        "topograph.network": {"elements": {LEAF: "l"}},
    }
    own = {"topograph.run/resource": "nodefeature", "nfd.node.kubernetes.io/node-name": "gpu.lab"}
    assert node_feature("gpu.lab", {LEAF: "l"}) == {
        "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
        "kind": "NodeFeature",
        "metadata": {
            "name": f"topograph-node-gpu-lab-{digest('gpu.lab')}",
            "labels": OWNED | own,
            "annotations": {"topograph.run/node-name": "gpu.lab"},
        },
        "spec": {"features": {"attributes": attributes}},
    }


def test_a_long_node_name_is_hashed_in_the_label():
    assert node_feature("a" * 64, {})["metadata"]["labels"]["nfd.node.kubernetes.io/node-name"] == (
        "xdb007849f35ebbe5"
    )


def test_nodes_that_share_a_value_share_a_group():
    match = {"feature": "topograph.network", "matchExpressions": {LEAF: {"op": "In", "value": ["L/1"]}}}
    assert feature_groups([{LEAF: "L/1"}, {LEAF: "L/1"}], "", set()) == [
        {
            "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
            "kind": "NodeFeatureGroup",
            "metadata": {
                "name": f"topograph-fabric-tier-0-l-1-{digest('L/1')}",
                "labels": OWNED
                | {"topograph.run/resource": "nodefeaturegroup", "topograph.run/group-type": LEAF},
                "annotations": {"topograph.run/label-key": TIER(0), "topograph.run/label-value": "L/1"},
            },
            "spec": {"featureGroupRules": [{"name": "fabric-tier-0 equals L/1", "matchFeatures": [match]}]},
        }
    ]


def test_a_group_names_the_label_that_its_value_came_from():
    groups = feature_groups([{XCLR: "c", SPINE: "c"}, {XCLR: "d", SUB_XCLR: "e"}], CLIQUE, {"c"})
    assert [tuple(group["metadata"]["annotations"].values()) for group in groups] == [
        (CLIQUE, "c"),
        (DOMAIN, "d"),
        (SUB_DOMAIN, "e"),
        (TIER(1), "c"),
    ]


def test_a_patch_holds_only_what_differs():
    patch = patch_for(
        node_feature("n", {LEAF: "l", SPINE: "s", XCLR: "d"}), node_feature("n", {LEAF: "l", XCLR: "e"})
    )
    assert patch == {
        "spec": {"features": {"attributes": {"topograph.network": {"elements": {SPINE: None, XCLR: "e"}}}}}
    }


def test_what_the_server_or_others_add_costs_no_patch():
    stored = node_feature("n", {LEAF: "l"})
    stored["metadata"]["labels"]["team"] = "a"
    stored["metadata"]["uid"] = "1"
    stored["spec"]["features"] |= {"flags": {}, "instances": {}}
    assert patch_for(stored, node_feature("n", {LEAF: "l"})) == {}


def test_an_emptied_object_is_restored():
    bare, wanted = {"metadata": {"labels": None}}, node_feature("n", {LEAF: "l"})
    marks = {key: wanted["metadata"][key] for key in ("labels", "annotations")}
    assert (elements_in(bare), patch_for(bare, wanted)) == ({}, {"metadata": marks, "spec": wanted["spec"]})


def merged(target, patch):
    if not isinstance(patch, dict):
        return patch
    both = target | {key: merged(target.get(key, {}), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


elements = st.dictionaries(st.sampled_from([LEAF, SPINE, XCLR]), st.sampled_from("ab"))


@given(elements, elements)
def test_a_patch_turns_any_feature_into_the_wanted_one(old, new):
    stored, wanted = node_feature("n", old), node_feature("n", new)
    patched = merged(stored, patch_for(stored, wanted))
    assert (patched, elements_in(patched), patch_for(patched, wanted)) == (wanted, new, {})
