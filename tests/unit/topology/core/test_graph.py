"""Narrowing a graph, and making one from the labels that nodes have."""

import pytest

from tests.unit.topology.builders import CLIQUE, graph, nodes
from tonnage.model.objects import Metadata
from tonnage_topology.core.from_labels import PRESETS, SourceLabels, graph_from_labels, instance_of
from tonnage_topology.core.graph import Graph, Host

LAYER = "topology.k8s.aws/network-node-layer-{}".format
GCE = "cloud.google.com/gce-topology-{}".format


def test_a_callers_list_picks_hosts_by_instance_or_name_and_renames_them():
    fabric = Graph({name: Host(f"i-{name}", (f"s-{name}",)) for name in "abc"}, from_cluster=True)
    assert fabric.for_instances({"i-a": "one", "b": "two", "i-y": "zed", "i-z": "cpu"}) == Graph(
        {"one": Host("i-a", ("s-a",)), "two": Host("b", ("s-b",))}, unreported=("cpu", "zed")
    )


def test_renaming_drops_hosts_without_a_new_name():
    assert graph(("a,b", "s")).renamed({"a": "x", "c": "y"}) == Graph({"x": Host("a", ("s",))})


@pytest.mark.parametrize(("count", "deep"), [(0, "leaf spine core"), (1, "leaf spine"), (2, "leaf")])
def test_trimming_drops_outer_tiers_but_never_the_nearest(count, deep):
    others = ("b", "lone"), ("c", ""), ("d", None)
    assert graph(("a", "leaf spine core"), *others).trimmed(count) == graph(("a", deep), *others)


def test_switches_are_numbered_in_each_tier_from_the_root_down():
    assert graph(
        ("n1", "a y"), ("n2", "c x"), ("n3", "b x"), ("n4", None)
    ).with_numbered_switches().switch_names == {
        "x": "switch.2.1",
        "y": "switch.2.2",
        "b": "switch.1.1",
        "c": "switch.1.2",
        "a": "switch.1.3",
    }


def test_an_empty_tier_is_skipped_and_a_node_with_no_labels_is_left_out():
    cluster = nodes(a={"rack": "r", "row": "w"}, b={"rack": "", "row": "w"}, c={"pod": "p"}, d={"os": "x"})
    assert graph_from_labels(cluster.values(), SourceLabels(["rack", "row"], "pod")) == graph(
        ("a", "r w"), ("b", "w"), ("c", "", "p"), from_cluster=True
    )


@pytest.mark.parametrize(
    ("preset", "labels", "place"),
    [
        ("eks", {LAYER(1): "top", LAYER(2): "mid", LAYER(3): "low"}, ["low mid top"]),
        ("eks", {LAYER(3): "low", LAYER(4): "own", "topology.k8s.aws/ultraserver-id": "u"}, ["own low", "u"]),
        ("gke", {GCE("block"): "b", GCE("subblock"): "s", GCE("host"): "h", CLIQUE: "c"}, ["s b", "c"]),
    ],
)
def test_cloud_presets_put_the_nearest_tier_first(preset, labels, place):
    assert graph_from_labels(nodes(n=labels).values(), PRESETS[preset]).hosts == graph(("n", *place)).hosts


@pytest.mark.parametrize(
    ("annotations", "instance"),
    [
        ({"topograph.run/instance": "new", "topograph.nvidia.com/instance": "old"}, "new"),
        ({"topograph.run/instance": " ", "topograph.nvidia.com/instance": "old"}, "old"),
        ({}, "node"),
    ],
)
def test_an_instance_comes_from_either_annotation_or_the_name(annotations, instance):
    assert instance_of(Metadata(name="node", annotations=annotations)) == instance
