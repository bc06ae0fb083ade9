"""Topograph's own inputs give the results that it documents for them."""

import re

import pytest
import yaml

from tests.support.data import topograph_data
from tests.unit.topology.builders import BLOCK, CLIQUE, DOMAIN, TIER, TREE, lines, nodes, params, render
from tonnage_topology.core import slurm
from tonnage_topology.core.from_labels import SourceLabels, graph_from_labels
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.hostlist import expand
from tonnage_topology.core.infiniband import read_capture, to_graph
from tonnage_topology.core.model_file import read_model
from tonnage_topology.core.node_labels import LabelKeys, plan_labels
from tonnage_topology.core.params import DraParams, K8sParams, SlinkyParams, SlurmParams
from tonnage_topology.core.payload import parse_json, read_payload


def model(name):
    return read_model(topograph_data(f"models/{name}.yaml").read_bytes())


def discover(file, hosts):
    capture = read_capture(topograph_data(f"output/ibnetdiscover/{file}").read_text())
    return to_graph(capture, {name: name for name in expand(hosts)})


def slinky_case(name):
    values = read_payload(yaml.safe_load(topograph_data(f"ci/values.{name}.yaml").read_bytes()))
    expected = topograph_data(f"ci/expected.{name}.conf").read_text()
    return values.provider.params, params(SlinkyParams, **values.engine.params), expected


def block_sizes(fabric, sizes):
    text = render(fabric, plugin=BLOCK, blockSizes=sizes).text
    return {
        name: len(expand(listed)) for name, listed in re.findall(r"BlockName=(\w+)(?: Nodes=(.*))?", text)
    }


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("small-tree", 6),
        ("medium", 8),
        ("nvl72", 72),
        ("large", 96),
        ("dual-xclr-regular", 96),
        ("dual-xclr-irregular", 255),
    ],
)
def test_every_model_loads(name, count):
    assert len(model(name).hosts) == count


def test_the_expected_tree_file():
    _, engine, expected = slinky_case("slinky-oci-sim-tree")
    assert slurm.render(model("large").with_numbered_switches(), engine, {}).text == expected


def test_the_expected_block_file():
    provider, engine, expected = slinky_case("slinky-dra-block")
    cluster = nodes(**{name: {CLIQUE: host.domain} for name, host in model("large").hosts.items()})
    source = SourceLabels(domain=params(DraParams, **provider).accelerator.kubernetes_label.key)
    assert slurm.render(graph_from_labels(cluster.values(), source), engine, {}).text == expected


def test_the_large_model_has_twelve_full_blocks():
    assert block_sizes(model("large"), [8, 16, 32]) == {f"block{n:03}": 8 for n in range(1, 13)}


def test_the_irregular_model_has_32_blocks_of_which_three_are_empty():
    sizes = block_sizes(model("dual-xclr-irregular"), [9, 144])
    assert (len(sizes), sum(sizes.values())) == (32, 255)
    assert [name for name, size in sizes.items() if not size] == ["block015", "block016", "block032"]


def test_the_regular_model_has_sub_domains():
    host = model("dual-xclr-regular").hosts["srv1101"]
    assert (host.domain, host.sub_domain) == ("nvl-1", "rack01")


def test_the_labels_of_a_node_in_the_medium_model():
    assert plan_labels(model("medium"), nodes(**{"1202": {}}), {}, LabelKeys.of(K8sParams())).changes == {
        "1202": {TIER(0): "sw12", TIER(1): "sw21", TIER(2): "sw3", DOMAIN: "nvl2"}
    }


def test_the_medium_model_trimmed_with_an_unknown_node():
    fabric = model("medium").for_instances({"1101": "a1", "1102": "a2", "1401": "b", "9": "cpu"}).trimmed(1)
    assert lines(fabric) == [
        "SwitchName=no-topology Nodes=cpu",
        "SwitchName=sw21 Switches=sw11",
        "SwitchName=sw22 Switches=sw14",
        "SwitchName=sw11 Nodes=a[1-2]",
        "SwitchName=sw14 Nodes=b",
    ]


@pytest.mark.parametrize(("skeleton", "listed"), [(False, {"nodes": "[1201-1202]"}), (True, {})])
def test_a_partition_of_the_medium_model(skeleton, listed):
    config = render(
        model("medium"), topologies={"p": {"plugin": TREE, "nodes": "120[1-2]"}}, skeleton=skeleton
    )
    assert yaml.safe_load(config.text)[0]["tree"]["switches"] == [
        {"switch": "sw3", "children": "sw21"},
        {"switch": "sw21", "children": "sw12"},
        {"switch": "sw12"} | listed,
    ]


def test_the_small_tree():
    assert lines(model("small-tree")) == [
        "SwitchName=S1 Switches=S[2-3]",
        "SwitchName=S2 Nodes=I[21-22,25]",
        "SwitchName=S3 Nodes=I[34-36]",
    ]


def test_the_tiers_of_one_rack_in_the_capture():
    fabric = discover("example.out", "b07-p1-dgx-07-c[01-04]")
    tiers = ("S-2c5eab0300c26140", "S-2c5eab0300c25f00", "S-2c5eab0300b879c0")
    assert [host.tiers for host in fabric.hosts.values()] == [tiers] * 4


def test_the_tree_of_three_racks_in_the_capture():
    fabric = discover("example.out", "a05-p1-dgx-01-c[03-04],a06-p1-dgx-02-c[01-18],b05-p1-dgx-05-c[01-18]")
    roots = {host.tiers[-1] for host in fabric.hosts.values()}
    assert (len(fabric.hosts), len(lines(fabric)), roots) == (31, 5, {"S-2c5eab0300b87b40"})


def test_a_capture_with_no_switch_is_an_empty_forest():
    assert discover("example-bad.out", "dgx-gb200-n01-c1") == Graph({})


def test_every_payload_is_accepted():
    payloads = [read_payload(parse_json(path.read_bytes())) for path in topograph_data("payloads").iterdir()]
    plugins = [params(SlurmParams, **payload.engine.params or {}).plugin or TREE for payload in payloads]
    assert (len(plugins), set(plugins)) == (17, {TREE, BLOCK})
