"""From a pod's limits and annotations, and a quota's keys, to numbers."""

from fractions import Fraction

import msgspec
import pytest

from tests.builders import CORES, GPU_POLICY, MEMORY, NODE_POLICY, VENDORS, container, demand, gpu, pod, quota
from tonnage.accounts.quota_limits import amounts as stated_limits
from tonnage.model.devices import Demand, Role
from tonnage.model.errors import Invalid
from tonnage.model.policy import Policy
from tonnage.model.quantity import parse_quantity
from tonnage.vendors.config import DeviceConfig, NvidiaSettings
from tonnage.vendors.registry import Vendors

WEIGHTS = "hami.io/device-scoring-weights"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("3000", 3000), (3000, 3000), ("3k", 3000), ("3e3", 3000), ("3E+3", 3000), ("+3.k", 3000)],
        *[("1Ki", 1024), ("1.5Ki", 1536), ("16Gi", 2**34), ("1E", 10**18), ("1Ei", 2**60)],
        *[("500m", Fraction(1, 2)), (".5", Fraction(1, 2)), ("-1", -1)],
    ],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "k", "3K", "1ki", "4GB", "3 k", "3\n", "1_000", "1/2", "\u0663", "1e999999999", "9" * 5000]
)
def test_what_is_not_a_quantity(text):
    with pytest.raises(Invalid, match="is not a quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("settings", "limits", "expected"),
    [
        ({}, {}, (0, 100, 0)),
        ({}, {"gpumem": "3k", "gpucores": 30}, (3000, 100, 30)),
        ({}, {"gpumem": "1Ki", "gpumem_percentage": 50}, (1024, 100, 0)),
        ({}, {"gpumem": 0, "gpumem_percentage": 50}, (0, 50, 0)),
        ({}, {"gpumem": 0, "gpumem_percentage": 0}, (0, 100, 0)),
        ({}, {"gpumem_percentage": 150, "gpucores": 150}, (0, 100, 100)),
        ({"memory_factor": 1024}, {"gpumem": 4}, (4096, 100, 0)),
        ({"default_memory": 2000, "default_cores": 25}, {}, (2000, 100, 25)),
        ({"default_memory": 2000, "default_cores": 25}, {"gpumem_percentage": 50, "gpucores": 0}, (0, 50, 0)),
        ({"default_memory": 2000, "memory_factor": 10}, {"gpumem": 0}, (2000, 100, 0)),
    ],
)
def test_memory_percentage_and_cores(settings, limits, expected):
    (ask,) = Vendors(DeviceConfig(nvidia=NvidiaSettings(**settings))).asks(pod(container(gpu=1, **limits)))
    assert (ask.memory, ask.percent, ask.cores) == expected


def test_limits_come_before_requests():
    resources = {"limits": {MEMORY: "2000"}, "requests": {MEMORY: "1000", "nvidia.com/gpu": "2"}}
    (ask,) = VENDORS.asks(pod({"name": "app", "resources": resources}))
    assert (ask.count, ask.memory) == (2, 2000)


@pytest.mark.parametrize("app", [container(), gpu(1000, gpu=0), container(priority=1)])
def test_no_count_is_no_request(app):
    assert demand(app) is None


def test_positions_count_every_container_with_init_containers_first():
    wanted = demand(container(), gpu(1), inits=[container(), gpu(1, sidecar=True), gpu(1)])
    assert [(ask.container, ask.role) for ask in wanted.asks] == [
        (1, Role.SIDECAR),
        (2, Role.INIT),
        (4, Role.APP),
    ]


@pytest.mark.parametrize("memory", ["16Gi", "4Gi", "2Gi", "1Gi"])
def test_memory_in_bytes_that_got_past_admission_is_never_read_as_no_request(memory):
    with pytest.raises(Invalid, match="the unit is MiB"):
        demand(gpu(memory))


def test_the_memory_factor_names_the_unit_and_lowers_the_ceiling():
    vendors = Vendors(DeviceConfig(nvidia=NvidiaSettings(memory_factor=1024)))
    with pytest.raises(Invalid, match=r"0 to 976; the unit is 1024 MiB, not bytes, so write 16$"):
        vendors.asks(pod(gpu("16Gi")))


def test_a_demand_survives_the_wire():
    annotations = {GPU_POLICY: "numa,binpack", "nvidia.com/use-gputype": "a100", "nvidia.com/numa-bind": "T"}
    wanted = demand(gpu(999_999, gpu=2), inits=[container(gpu=1)], annotations=annotations)
    assert msgspec.json.decode(msgspec.json.encode(wanted), type=Demand) == wanted


def test_a_demand_is_bounded():
    with pytest.raises(Invalid, match="256 cards in all"):
        demand(*[gpu(1, gpu=64)] * 5)
    with pytest.raises(Invalid, match="use-gpuuuid is longer than"):
        demand(gpu(1), annotations={"nvidia.com/use-gpuuuid": "GPU-a," * 5000})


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


@pytest.mark.parametrize(
    ("factor", "amounts", "limits"),
    [
        (1, {"gpumem": "8k", "gpucores": 0}, {MEMORY: 8000, CORES: 0}),
        (1024, {"gpumem": 8, "gpucores": 50}, {MEMORY: 8192, CORES: 50}),
        (1, {"gpu": 1, "gpumem-percentage": 50}, {"nvidia.com/gpu": 1}),
        (1, {"gpumem": "1e30", "gpucores": "1e9999"}, {MEMORY: 2**53, CORES: 2**53}),
    ],
)
def test_quota_limits(factor, amounts, limits):
    quota_charges = Vendors(DeviceConfig(nvidia=NvidiaSettings(memory_factor=factor))).quota_charges
    assert stated_limits(quota(**amounts), quota_charges) == limits
