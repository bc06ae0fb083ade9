"""Whatever people write in limits and annotations, the outcome is a usable value or a message."""

import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builders import (
    ALLOCATED,
    GPU_POLICY,
    NODE_POLICY,
    REGISTER,
    VENDORS,
    card,
    container,
    gpu,
    node,
    pod,
)
from tonnage.accounts.changes import Change
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Seen
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.policy import Policy

PIECES = [*'[]{}",:;=.-+ 019ek', "Gi", "1e400", "nan", "null", "true", "9" * 30, "\u00b2", "GPU-a", "numa"]
scraps = st.lists(st.sampled_from(PIECES), max_size=4).map("".join) | st.text(max_size=8)


@st.composite
def damaged(draw, *samples):
    """A valid text with a part replaced, which gets further into a parser than noise does."""
    text = draw(st.sampled_from(samples))
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(scraps) + text[start + draw(st.sampled_from([0, 1, 2, 5, len(text)])) :]


def over_the_wire(value, kind):
    return msgspec.json.decode(msgspec.json.encode(value), type=kind)


limits = st.dictionaries(
    st.sampled_from(["gpu", "gpumem", "gpumem_percentage", "gpucores"]), damaged("2", "50", "3k"), max_size=2
)
annotations = st.dictionaries(
    st.sampled_from(
        [
            GPU_POLICY,
            NODE_POLICY,
            "hami.io/device-scoring-weights",
            "nvidia.com/numa-bind",
            "nvidia.com/use-gputype",
        ]
    ),
    damaged("numa,binpack", "slot=1,core=2,memory=3", "true"),
    max_size=2,
)


@settings(max_examples=300)
@given(limits, annotations, st.booleans())
def test_a_pod_is_invalid_or_has_a_demand_that_accounting_accepts(limits, annotations, strict):
    given_pod = pod(container(**{"gpu": 1} | limits), gpu(1, "second"), annotations=annotations)
    try:
        wanted = VENDORS.demand(given_pod, Policy(), strict=strict)
    except Invalid:
        return
    assert over_the_wire(wanted, Demand) == wanted


@settings(max_examples=300)
@given(
    damaged(json.dumps([card("GPU-a")]), "GPU-a,10,24576,100,NVIDIA-L4,0,true,0,hami-core:"),
    damaged('[{"uuid":"GPU-a","score":{"GPU-a":420}}]'),
)
def test_any_node_is_taken_in_and_can_be_journalled(registration, scores):
    view = node(annotations={REGISTER: registration, "hami.io/node-nvidia-score": scores})
    changes = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10).apply(Seen(view), 0).changes
    assert over_the_wire(changes, list[Change]) == changes


@settings(max_examples=300)
@given(limits, damaged("GPU-a,NVIDIA,4096,30:;GPU-a,NVIDIA,1000,0:;"))
def test_any_bound_pod_is_charged_at_least_its_request(limits, devices):
    ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10)
    ledger.apply(Seen(node(card("GPU-a"))), 0)
    apps = container(**{"gpu": 1} | limits), gpu(1000, "second")
    changes = ledger.apply(Seen(pod(*apps, node="n1", annotations={ALLOCATED: devices})), 0).changes
    assert sum(load.memory for load in ledger.accounts.loads["n1"].values()) >= 1000
    assert over_the_wire(changes, list[Change]) == changes
