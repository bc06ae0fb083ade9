"""From a pod's limits and annotations, and a quota's keys, to numbers."""

import pytest

from tests.builders import CORES, MEMORY, VENDORS, container, demand, gpu, pod, quota
from tonnage.accounts.quota_limits import amounts as stated_limits
from tonnage.model.devices import Role
from tonnage.model.errors import Invalid
from tonnage.vendors.config import DeviceConfig, NvidiaSettings
from tonnage.vendors.registry import Vendors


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
