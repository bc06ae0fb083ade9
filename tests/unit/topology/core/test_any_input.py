"""Whatever a file or a payload holds, the outcome is a usable value or a message."""

import json
from contextlib import suppress

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.topology.builders import BLOCK, TREE, capture_text, graph
from tonnage.api.topology import Payload
from tonnage.model.errors import Invalid
from tonnage_topology.core import params, slurm
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.infiniband import read_capture, to_graph
from tonnage_topology.core.model_file import read_model
from tonnage_topology.core.node_labels import LabelKeys
from tonnage_topology.core.payload import parse_json, read_payload, request_id

MODEL = b"""switches:
  top: &t {switches: [l1, l2], labels: {a: b}}
blocks:
- switch: l1
  nodes: ["n[1-2]", m]
  annotations: {accelerator.topology.test/domain: d}
"""
PAYLOAD = b'{"engine": {"name": "a", "params": {"b": [1, "c"]}}, "nodes": [{"instances": {"i": "n"}}]}'
PIECES = [*"[]{}\"',:-&*!%|?#\\\n\t 09", "*t", "<<: ", "null", "NaN", "1e999", "9" * 30, "\\ud800", "---\n"]
scraps = st.lists(st.sampled_from(PIECES), max_size=3).map("".join).map(str.encode) | st.binary(max_size=6)

KINDS = [params.SlurmParams, params.K8sParams, params.ModelParams, params.InfinibandParams]
WORDS = [TREE, BLOCK, "", "n[1-2]", "2,4", "-1", "nan", "(", "$1", "a/b", "legacy", "In"]
INNER = [
    "plugin",
    "nodes",
    "blockSizes",
    "blockName",
    "format",
    "nodeNameRegexp",
    "podSelector",
    "matchLabels",
]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner, max_size=3),
    max_leaves=5,
)


@st.composite
def damaged(draw, sample):
    """A valid file with a part replaced, which gets further into a parser than noise does."""
    start = draw(st.integers(0, len(sample)))
    return sample[:start] + draw(scraps) + sample[start + draw(st.sampled_from([0, 1, 4, len(sample)])) :]


@settings(max_examples=400)
@given(damaged(MODEL) | st.binary())
def test_a_model(content):
    with suppress(Invalid):
        fabric = read_model(content)
        assert fabric.hosts
        assert slurm.render(fabric, params.SlurmLayoutParams(), {}).places.keys() == fabric.hosts.keys()


@settings(max_examples=200)
@given(damaged(capture_text({"S": "L1 L2", "L1": "a b", "L2": "b"}).encode()))
def test_a_capture(content):
    with suppress(Invalid):
        fabric = to_graph(read_capture(content.decode(errors="replace")), None)
        assert all(host.tiers for host in fabric.hosts.values())


@settings(max_examples=400)
@given(damaged(PAYLOAD) | values.map(lambda value: json.dumps({"engine": {"params": {"a": value}}}).encode()))
def test_an_accepted_payload_keeps_its_id_when_it_is_stored(body):
    with suppress(Invalid):
        payload = read_payload(parse_json(body))
        assert request_id(msgspec.json.decode(msgspec.json.encode(payload), type=Payload)) == request_id(
            payload
        )


@settings(max_examples=400)
@given(st.data(), st.sampled_from(KINDS))
def test_params(data, kind):
    given = data.draw(st.dictionaries(st.sampled_from(kind.__struct_encode_fields__), values, max_size=2))
    with suppress(Invalid):
        decoded = decode(given, kind, "params", [])
        assert type(decoded) is kind
        if kind is params.K8sParams:
            assert LabelKeys.of(decoded).tiers
        if kind is params.SlurmParams:
            assert slurm.render(graph(("n[1-2]", "l", "d")), decoded, {}).text.endswith("\n")
