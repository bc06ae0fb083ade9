"""The topology service's files, payloads and parameters."""

from contextlib import suppress

import msgspec
import yaml

from tests.fuzz.target import as_text, check_travels, received, target
from tests.unit.topology.builders import BLOCK, TREE, capture_text, graph, nodes
from tonnage.api.topology import Payload
from tonnage.model.errors import Invalid
from tonnage_topology.core import names, params, slurm
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.graph import MAX_HOSTS, MAX_TIERS
from tonnage_topology.core.hostlist import compact, expand, is_name
from tonnage_topology.core.infiniband import read_capture, to_graph
from tonnage_topology.core.model_file import read_model
from tonnage_topology.core.node_labels import LabelKeys, plan_labels
from tonnage_topology.core.payload import parse_json, read_payload, request_id
from tonnage_topology.handlers import Call

MODEL = """\
switches:
  top: &t {switches: [l1, l2], labels: {a: b}}
  l2: {name: l2}
blocks:
- switch: l1
  nodes: ["n[1-2]", m]
  annotations: &d {accelerator.topology.test/domain: d}
- switch: l2
  nodes: [o]
  annotations: {<<: *d, accelerator.topology.test/sub-domain: s}
"""
CAPTURE = capture_text({"S": "L1 L2", "L1": "a b/mlx5_1", "L2": "b c"})
PAYLOAD = {
    "provider": {"name": "test", "params": {"trimTiers": 1}},
    "engine": {"name": "slurm", "params": {"plugin": TREE, "b": [1.5, "<c>"]}},
    "nodes": [{"region": "r", "instances": {"i-Node201": "n", "i-Node304": "m"}}],
}
FABRIC = graph(("n[1-3]", "l1 s", "d1", "a"), ("n[4-5]", "l2 s", "d2"), ("\u00e91", "l2 s", "d3"), ("m", ""))
NAMING = {"nodeNameRegexp": "^(?P<x>.)([0-9])", "format": "b${x}$2"}
SELECTOR = {
    "matchLabels": {"a/b": "c"},
    "matchExpressions": [{"key": "d", "operator": "In", "values": ["e"]}],
}
SLINKY = {"namespace": "s", "podSelector": SELECTOR, "topologyConfigmapName": "c", "topologyConfigPath": "t"}
PARTITIONS = {
    "a": {"plugin": BLOCK, "nodes": ["n[1-4]"], "blockSizes": [1, 4], "blockName": NAMING},
    "b": {"plugin": TREE, "nodes": "n5,m", "clusterDefault": "true"},
    "c": {"plugin": "topology/flat"},
}


def check_fabric(fabric):
    """Its nodes get legal labels, and each has a place in Slurm's tree unless that is refused."""
    assert len(fabric.hosts) <= MAX_HOSTS
    assert all(len(host.tiers) <= MAX_TIERS for host in fabric.hosts.values())
    some = nodes(**{name: {} for name in list(fabric.hosts)[:8]})
    for changes in plan_labels(fabric, some, {}, LabelKeys.of(params.K8sParams())).changes.values():
        assert all(names.label_value(value) == value for value in changes.values())
    with suppress(Invalid):
        assert slurm.render(fabric, params.SlurmLayoutParams(), {}).places.keys() == fabric.hosts.keys()
    with suppress(Invalid):
        assert (
            slurm.render(fabric, params.SlurmLayoutParams(plugin=BLOCK), {}).places.keys()
            <= fabric.hosts.keys()
        )


@target(MODEL, words="*t *d <<: --- ? ~ !x !%ff %YAML %TAG top l1 capacity_blocks [1-999] \\U0010ffff \\0")
def topology_model(data):
    fabric = read_model(data)
    assert fabric.hosts
    assert all(map(is_name, fabric.hosts))
    check_fabric(fabric)


@target(CAPTURE, words='Switch Ca Rt "S" "L1" "H-0" [ext')
def ibnetdiscover_capture(data):
    fabric = to_graph(read_capture(as_text(data)), None)
    assert all(host.tiers for host in fabric.hosts.values())
    check_fabric(fabric)


@target("gpu[01-03,07],cpu1, r[1-2]n[8-10]", words="[0-0] [00-10] -999 000000000000000001 [1-2]")
def host_list(data):
    found = expand(as_text(data), 2000)
    assert len(found) <= 2000
    assert all(map(is_name, found))
    assert sorted(expand(compact(found))) == sorted(set(found))


@target(PAYLOAD, words="Name PARAMS creds")
def topology_payload(data):
    """It keeps its id when it is stored or relayed."""
    payload = read_payload(parse_json(data))
    assert all(map(is_name, payload.instances.values()))
    assert request_id(msgspec.json.decode(msgspec.json.encode(payload), type=Payload)) == request_id(payload)


@target({"route": "generate", "payload": PAYLOAD})
def relayed_payload(data):
    """A standby's relay and the stored request let nothing in that the routes refuse."""
    payload = received(data, Call).payload
    try:
        read_payload(parse_json(msgspec.json.encode(payload)))
    except Invalid as error:
        raise AssertionError(error) from error
    assert request_id(payload)


def _params(data, kind):
    given = read_payload({"engine": {"params": parse_json(data)}}).engine.params or {}
    decoded = decode(given, kind, "params", [])
    check_travels(decoded, kind, 6 << 20)
    return decoded


@target(
    {"plugin": BLOCK, "block_sizes": "1, 2,8", "blockName": NAMING},
    {"plugin": TREE, "reconfigure": "false"},
    {"topologies": PARTITIONS},
    words=f"{TREE} {BLOCK} 65536 $$ $0 ${{9}} \\\\C (a*)*b (?i) no-topology",
)
def slurm_params(data):
    layouts = _params(data, params.SlurmParams)
    config = slurm.render(FABRIC, layouts, {})
    assert config.places.keys() <= FABRIC.hosts.keys()
    assert slurm.losses(config.text, config.text)[0] == 0
    if layouts.topologies:
        written = yaml.load(config.text, yaml.CSafeLoader) if len(config.text) < 10_000 else None
        assert written is None or [each["topology"] for each in written] == sorted(layouts.topologies)
    else:
        assert all(line.startswith(("# ", "SwitchName=", "Block")) for line in config.text.splitlines())


@target(
    slurm.render(FABRIC, params.SlurmLayoutParams(), {}).text,
    slurm.render(FABRIC, decode({"topologies": PARTITIONS}, params.SlurmLayoutParams, "", []), {}).text,
    words="Nodes= no-topology #",
)
def slurm_file(data):
    """The file that is about to be replaced, which anyone may have edited."""
    lost, placed = slurm.losses(as_text(data), "")
    assert 0 <= lost == placed <= 4 * MAX_HOSTS


@target(
    {"preset": "legacy", "nodeSelector": {"a": "b"}, "kubeQPS": 2.5, "kubeBurst": "3"},
    {"fabricLabels": ["a.b/c", "d"], "acceleratorLabel": "e/f", "useGpuCliqueLabel": True},
    {
        "modelFileName": "m",
        "trimTiers": 1,
        "accelerator": {"source": "none", "kubernetesLabel": {"key": "a/b"}},
    },
    {"tierLabels": "a", "adapters": ["mlx5_0"], "cleanup": False},
    SLINKY,
    words="kubernetes.io/a nvidia.com/gpu.clique fabric.topograph.run/tier-1 NotIn Exists",
)
def other_params(data):
    for kind in (params.ModelParams, params.InfinibandParams, params.LabelsParams, params.NfdParams):
        _params(data, kind)
    with suppress(Invalid):
        assert _params(data, params.SlinkyParams).pod_selector.query().isascii()
    keys = LabelKeys.of(_params(data, params.K8sParams))
    assert all(names.check_label_key(key, "") for key in (*keys.tiers, keys.domain))
