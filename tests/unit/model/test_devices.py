"""A pod's demand as a message: its encoding and its bounds."""

import msgspec
import pytest

from tests.builders import GPU_POLICY, container, demand, gpu
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid


def test_a_demand_survives_the_wire():
    annotations = {GPU_POLICY: "numa,binpack", "nvidia.com/use-gputype": "a100", "nvidia.com/numa-bind": "T"}
    wanted = demand(gpu(999_999, gpu=2), inits=[container(gpu=1)], annotations=annotations)
    assert msgspec.json.decode(msgspec.json.encode(wanted), type=Demand) == wanted


def test_a_demand_is_bounded():
    with pytest.raises(Invalid, match="256 cards in all"):
        demand(*[gpu(1, gpu=64)] * 5)
    with pytest.raises(Invalid, match="use-gpuuuid is longer than"):
        demand(gpu(1), annotations={"nvidia.com/use-gpuuuid": "GPU-a," * 5000})
