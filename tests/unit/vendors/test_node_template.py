"""The cards that are read from an autoscaler's template for a node group."""

import msgspec
import pytest

from tonnage.accounts.changes import NodeChange
from tonnage.deviceplugin.nodes import read_inventory
from tonnage.model import keys
from tonnage.model.devices import Policy
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata, Node, NodeStatus, Pod
from tonnage.runtime.settings import Settings
from tonnage.scheduling.planner import Planner
from tonnage.vendors.node_template import (
    CardSharing,
    demand_on_new_node,
    inventory_of_new_node,
    template_cards,
)
from tonnage.vendors.registry import Vendors
from tonnage_cli.simulation.nodes import REGISTER, card_id, simulated_node

VENDORS = Vendors(Settings())
SPEC = VENDORS["NVIDIA"].spec
GKE, EKS = "cloud.google.com/gke-accelerator", "k8s.amazonaws.com/accelerator"
COUNT, MEMORY, PRODUCT = (f"nvidia.com/gpu.{name}" for name in ("count", "memory", "product"))
PLAIN = CardSharing(10, 1, 1)


def read(labels, sharing=PLAIN, **capacity):
    amounts = {f"nvidia.com/{name}": str(amount) for name, amount in capacity.items()}
    return template_cards(Node(Metadata("new", labels=labels), NodeStatus(capacity=amounts)), SPEC, sharing)


@pytest.mark.parametrize(
    ("labels", "capacity", "expected"),
    [
        ({COUNT: "2", MEMORY: "24576", PRODUCT: "NVIDIA-A30"}, {"gpu": 20}, (2, 24_576, "NVIDIA-A30")),
        ({PRODUCT: "Tesla-T4-SHARED"}, {"gpu": 1}, (1, 15_360, "NVIDIA-Tesla-T4")),
        ({PRODUCT: "NVIDIA-A100-SXM4-80GB"}, {"gpu": 8}, (8, 81_920, "NVIDIA-A100-SXM4-80GB")),
        ({GKE: "nvidia-tesla-a100"}, {"gpu": 4}, (4, 40_960, "NVIDIA-A100-SXM4-40GB")),
        ({GKE: "nvidia-h100-mega-80gb"}, {"gpu": 8}, (8, 81_559, "NVIDIA-H100-80GB-HBM3")),
        ({EKS: "nvidia-tesla-v100", MEMORY: "32768"}, {"gpu": 8}, (8, 32_768, "NVIDIA-Tesla-V100")),
        ({}, {"gpu": 2, "gpumem": "48k"}, (2, 24_000, "NVIDIA-")),
    ],
)
def test_count_size_and_model(labels, capacity, expected):
    found = read(labels, **capacity)

    assert found.sized
    assert {(len(found.cards), card.memory, card.type) for card in found.cards} == {expected}
    assert len({card.id for card in found.cards}) == expected[0]


def test_cards_are_shared_as_the_agent_will_share_them():
    [card] = read({MEMORY: "10000"}, CardSharing(4, 1.5, 2), gpu=1).cards

    assert (card.slots, card.memory, card.cores) == (4, 15_000, 200)


def test_an_unknown_model_has_no_size_and_a_node_without_a_count_has_no_cards():
    assert not read({EKS: "nvidia-gpu"}, gpu=1).sized
    assert read({PRODUCT: "Tesla-T4"}).cards == ()


@pytest.mark.parametrize(
    ("labels", "count", "named"), [({MEMORY: "24Gi"}, 1, MEMORY), ({COUNT: "65"}, 1, COUNT), ({}, 80, COUNT)]
)
def test_a_number_that_cannot_be_right_names_the_label(labels, count, named):
    with pytest.raises(Invalid, match=named):
        read(labels, gpu=count)


def fits_a_copy_of(node, annotations=None):
    """Whether a pod that asks for one card fits a template that was copied from the node."""
    container = {"name": "app", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    pod = {"metadata": {"annotations": annotations or {}}, "spec": {"containers": [container]}}
    demand = demand_on_new_node(VENDORS.demand(msgspec.convert(pod, Pod), Policy()))
    planner = Planner(VENDORS)
    planner.accounts.apply(
        NodeChange("new", inventory_of_new_node(read_inventory(VENDORS, msgspec.convert(node, Node))[0]))
    )
    return bool(planner.plans("", "default", demand, ["new"]))


def test_a_new_node_has_none_of_the_cards_that_a_pod_names_by_id():
    node, card = simulated_node("real", cards=1), card_id("real", 0)

    assert not fits_a_copy_of(node, {"nvidia.com/use-gpuuuid": card})
    assert fits_a_copy_of(node, {"nvidia.com/nouse-gpuuuid": card})


def test_a_new_node_has_no_cordon_and_no_failed_card_but_needs_a_plugin():
    node = simulated_node("real", cards=1)
    annotations = node["metadata"]["annotations"]
    annotations[keys.CORDON] = "0"
    assert fits_a_copy_of(node)

    node["status"]["allocatable"]["nvidia.com/gpu"] = "0"
    assert not fits_a_copy_of(node)

    annotations[REGISTER] = annotations[REGISTER].replace('"health":true', '"health":false')
    assert fits_a_copy_of(node)
