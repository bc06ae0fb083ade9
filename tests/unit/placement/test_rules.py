"""Which cards can take a slice, and the reason given for those that cannot."""

import pytest

from tests.builders import GPU_POLICY, MEMORY, card, container, gpu
from tests.unit.placement.fitting import attempt, outcome
from tonnage.model.devices import Load

FITS = ["a"]


@pytest.mark.parametrize(
    ("fields", "load", "app", "expected"),
    [
        ({"health": False}, Load(0, 0, 0), gpu(1), "CardNotHealth on 1 of 1 card"),
        ({}, Load(9, 0, 0), gpu(1), FITS),
        ({}, Load(10, 0, 0), gpu(1), "CardTimeSlicingExhausted on 1 of 1 card"),
        ({}, Load(1, 12_000, 0), gpu(4000), FITS),
        ({}, Load(1, 12_000, 0), gpu(4001), "CardInsufficientMemory on 1 of 1 card"),
        ({}, Load(1, 1, 0), container(gpu=1), "CardInsufficientMemory on 1 of 1 card"),
        ({}, Load(1, 1, 70), gpu(1, gpucores=30), FITS),
        ({}, Load(1, 1, 70), gpu(1, gpucores=31), "CardInsufficientCore on 1 of 1 card"),
        ({}, Load(0, 0, 0), gpu(1, gpucores=100), FITS),
        ({}, Load(1, 1, 0), gpu(1, gpucores=99), FITS),
        ({}, Load(1, 1, 0), gpu(1, gpucores=100), "ExclusiveDeviceAllocateConflict on 1 of 1 card"),
        ({"devcore": 200}, Load(1, 1, 0), gpu(1, gpucores=100), FITS),
        ({"devcore": 50}, Load(1, 1, 0), gpu(1, gpucores=50), FITS),
        ({}, Load(1, 1, 99), gpu(1), FITS),
        ({}, Load(1, 1, 100), gpu(1), "CardComputeUnitsExhausted on 1 of 1 card"),
        ({"devcore": 0}, Load(1, 1, 0), gpu(1), FITS),
        ({"mode": "mig"}, Load(0, 0, 0), gpu(1), "CardMigTopologyInfeasible on 1 of 1 card"),
        ({}, Load(0, 0, 0), gpu(1, gpu=2), "NodeInsufficientDevice"),
    ],
)
def test_capacity(fields, load, app, expected):
    assert outcome([card("a", **fields)], app, loads={"a": load}) == expected


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ({"use-gputype": "h100, geforce "}, FITS),
        ({"use-gputype": "409"}, FITS),
        ({"use-gputype": " , "}, FITS),
        ({"use-gputype": "H100"}, "CardTypeMismatch on 1 of 1 card"),
        ({"nouse-gputype": "H100,"}, FITS),
        ({"nouse-gputype": "H100,geforce"}, "CardTypeMismatch on 1 of 1 card"),
        ({"use-gputype": "GeForce", "nouse-gputype": "4090"}, "CardTypeMismatch on 1 of 1 card"),
        ({"vgpu-mode": "mps,hami-core"}, FITS),
        ({"vgpu-mode": "mig"}, "CardTypeMismatch on 1 of 1 card"),
        ({"use-gpuuuid": "b, a"}, FITS),
        ({"use-gpuuuid": "A,aa"}, "CardUuidMismatch on 1 of 1 card"),
        ({"nouse-gpuuuid": "aa"}, FITS),
        ({"use-gpuuuid": "a", "nouse-gpuuuid": "a"}, "CardUuidMismatch on 1 of 1 card"),
    ],
)
def test_selectors(selectors, expected):
    annotations = {f"nvidia.com/{key}": value for key, value in selectors.items()}
    assert outcome([card("a", type="NVIDIA GeForce 4090")], gpu(1), annotations=annotations) == expected


@pytest.mark.parametrize(
    ("load", "expected"),
    [(Load(0, 0, 0), FITS), (Load(1, 1, 0), "ExclusiveDeviceAllocateConflict on 1 of 1 card")],
)
def test_mutex_takes_only_an_idle_card(load, expected):
    assert outcome([card("a")], gpu(1), loads={"a": load}, annotations={GPU_POLICY: "mutex"}) == expected


def test_the_first_failing_rule_is_the_one_reported():
    faults = {
        "CardNotHealth": {"health": False},
        "CardCordoned": {"cordon": "b, a"},
        "CardTypeMismatch": {"nvidia.com/use-gputype": "H100"},
        "CardUuidMismatch": {"nvidia.com/nouse-gpuuuid": "a"},
        "CardTimeSlicingExhausted": {"count": 1},
        "ExclusiveDeviceAllocateConflict": {GPU_POLICY: "binpack,mutex"},
        "ResourceQuotaNotFit": {"free": {MEMORY: 1}},
        "CardInsufficientMemory": {"devmem": 10},
        "CardInsufficientCore": {"devcore": 10},
    }
    for reason in list(faults):
        active = {key: value for fault in faults.values() for key, value in fault.items()}
        cards = [card("a", **{k: active[k] for k in ("health", "count", "devmem", "devcore") if k in active})]
        found = outcome(
            cards,
            gpu(1000, gpucores=50),
            loads={"a": Load(1, 1, 0)},
            free=active.get("free"),
            on_node={"hami.io/device-cordon": active.get("cordon", "")},
            annotations={key: value for key, value in active.items() if "/" in key},
        )
        assert found == f"{reason} on 1 of 1 card"
        del faults[reason]


@pytest.mark.parametrize(
    ("percent", "size", "memory"), [(33, 24_576, 8110), (100, 24_576, 24_576), (1, 50, 1)]
)
def test_a_percentage_rounds_down_but_never_to_zero(percent, size, memory):
    (grant,) = attempt([card("a", size)], container(gpu=1, gpumem_percentage=percent))
    assert grant.memory == memory


@pytest.mark.parametrize(
    ("inits", "apps", "fits"),
    [
        ([], [gpu(8000), gpu(8000)], True),
        ([], [gpu(8000), gpu(8001)], False),
        ([gpu(16_000), gpu(16_000)], [gpu(16_000)], True),
        ([gpu(16_001)], [container()], False),
        ([gpu(6000, sidecar=True)], [gpu(10_001)], False),
        ([gpu(6000, sidecar=True), gpu(10_001)], [gpu(1)], False),
        ([gpu(16_000), gpu(6000, sidecar=True)], [gpu(10_000)], True),
    ],
)
def test_containers_add_up_only_if_they_run_together(inits, apps, fits):
    expected = ["a"] * (len(inits) + len(apps)) if fits else "CardInsufficientMemory on 1 of 1 card"
    assert outcome([card("a")], *apps, inits=inits) == expected
