"""The annotations that set a pod's scheduling policy."""

import pytest

from tests.builders import GPU_POLICY, NODE_POLICY, VENDORS, demand, gpu, pod
from tonnage.model.errors import Invalid
from tonnage.model.policy import Policy

WEIGHTS = "hami.io/device-scoring-weights"


@pytest.mark.parametrize(
    ("annotations", "policy"),
    [
        ({}, Policy("spread", ("binpack",))),
        ({NODE_POLICY: "binpack", GPU_POLICY: "numa, mutex"}, Policy("binpack", ("numa", "mutex"))),
        ({NODE_POLICY: "misspelt", GPU_POLICY: "misspelt"}, Policy("binpack", ("spread",))),
        ({WEIGHTS: "memory=3,slot=1,core=0"}, Policy("spread", ("binpack",), (1, 0, 3))),
    ],
)
def test_annotations_override_the_default_policy(annotations, policy):
    found = VENDORS.demand(pod(gpu(1), annotations=annotations), Policy("spread", ("binpack",)))
    assert found.policy == policy


@pytest.mark.parametrize(
    "weights",
    [
        "slot=1,core=1",
        "slot=0,core=0,memory=0",
        "slot=-1,core=1,memory=1",
        "slot=1.5,core=1,memory=1",
        "slot=1,slot=1,memory=1",
        "slot=1,core=1,memory=1,disk=1",
    ],
)
def test_bad_weights_are_an_error(weights):
    with pytest.raises(Invalid, match=WEIGHTS):
        demand(gpu(1), annotations={WEIGHTS: weights})
