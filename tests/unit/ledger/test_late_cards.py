"""Pods whose annotations say what they hold only beside their card's registration."""

import json

import msgspec
import pytest

from tests.builders import VENDORS, card, container, node, pod
from tests.support.ledger_driver import Driver, running
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Seen
from tonnage.model.objects import Node

DRS = {"devices": [{"index": "0", "capacity": 6}], "profiles": {"3g.20gb": "1", "6g.40gb": "2"}}
CASES = {
    "Neuron": (
        {"status": {"capacity": {"aws.amazon.com/neuron": "1", "aws.amazon.com/neuroncore": "4"}}},
        {"aws.amazon.com/neuron": "1"},
        {"hami.io/aws-neuron-devices-allocated": "n1-AWSNeuron-0,AWSNeuron,0,3:;"},
    ),
    "Enflame": (
        {"metadata": {"name": "n1", "annotations": {"enflame.com/gcu-drs-capacity": json.dumps(DRS)}}},
        {"enflame.com/gcu-memory": "20"},
        {"hami.io/enflame-vgpu-devices-allocated": "n1-enflame-drs-0,Enflame,20480,50:;"},
    ),
}


def after(*items):
    ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), 10)
    events = [event.event for item in items for event in ledger.apply(Seen(item), 0).events]
    return ledger.accounts.claims, "pod.invalid" in events


@pytest.mark.parametrize("name", CASES)
def test_the_order_in_which_a_pod_and_its_cards_are_seen_makes_no_difference(name):
    registration, limits, annotations = CASES[name]
    full, bare = (msgspec.convert({"metadata": {"name": "n1"}} | more, Node) for more in (registration, {}))
    app = {"name": "app", "resources": {"limits": limits}}
    first, later = (pod(app, node="n1", annotations=annotations, version=version) for version in (1, 2))

    assert after(first, full) == after(full, first)
    assert after(first, later, full) == after(full, first)
    assert after(full, first, bare, later, full) == after(full, first)


def test_a_card_that_grows_under_a_running_pod_is_not_taken_for_an_edit():
    ledger, whole = Driver(), container(gpu=1)
    ledger.see(running("GPU-a,NVIDIA,16000,0:;", whole), node(card("GPU-a", 32_000)))

    ledger.see(running("GPU-a,NVIDIA,16000,0:;", whole, version=3))

    assert (ledger.memory, ledger.events) == ({"GPU-a": 16_000}, [])
