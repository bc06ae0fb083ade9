"""Exactly what each vendor's plugin finds on a pod, here on a node with one card."""

import json

import pytest

from tests.support.vendors import ROWS
from tests.unit.vendors.bench import NANOSECONDS, SECONDS, Bench, annotated, asking, edited, plain

# By row: what follows the card's id in the device list, and the plugin's other annotations.
WRITTEN = {
    "nvidia": ("NVIDIA,3000,20", {}),
    "mig": (
        "NVIDIA,5120,15",
        {
            "hami.io/vgpu-mig-allocations": '[{"containerIndex":1,"deviceIndex":0,"gpuUUID":"n1-card-0",'
            '"profile":"1g.5gb","placement":{"start":6,"size":1}}]'
        },
    ),
    "hygon": ("DCU,2000,20", {}),
    "iluvatar": ("MR-V100,4096,20", {}),
    "amd": ("AMD_Instinct_MI300X,8000,60", {}),
    "biren": ("Biren,0,0", {}),
    "vastai": ("Vastai,0,0", {}),
    "cambricon": ("MLU,5120,20", {"CAMBRICON_DSMLU_ASSIGNED": "false", "CAMBRICON_DSMLU_PROFILE": "0_20_20"}),
    "mthreads": (
        "Mthreads,4096,2",
        {
            "mthreads.com/gpu-index": "0",
            "mthreads.com/predicate-node": "n1",
            "mthreads.com/predicate-time": NANOSECONDS,
        },
    ),
    "metax": ("Metax-GPU,65536,100", {}),
    "metax-sgpu": (
        "Metax-SGPU,4096,20",
        {
            "metax-tech.com/gpu-devices-allocated": '[[],[{"uuid":"n1-card-0","compute":20,"vRam":4096}]]',
            "metax-tech.com/predicate-time": NANOSECONDS,
        },
    ),
    "enflame": ("GCU,100,100", {}),
    "enflame-drs": (
        "Enflame,6144,17",
        {
            "enflame.com/gcu-assigned": "false",
            "enflame.com/gcu-assigned-id": "0",
            "enflame.com/gcu-assigned-index": "0",
            "enflame.com/gcu-assigned-minor": "10",
            "enflame.com/gcu-assigned-time": NANOSECONDS,
            "enflame.com/gcu-request-size": "1",
            "assigned-containers": '{"app":{"allocated":false,"request":1,'
            '"profileID":"0","profileName":"1g.6gb"}}',
        },
    ),
    "ascend": (
        "Ascend910B3,16384,0",
        {
            "huawei.com/Ascend910B3": '[{"UUID":"n1-card-0","temp":"vir05_1c_16g","memory":16384}]',
            "predicate-time": SECONDS,
        },
    ),
    "kunlun": ("kunlun,98304,100", {"BAIDU_COM_DEVICE_IDX": "0"}),
    "kunlun-vxpu": ("XPU,24576,25", {}),
    "neuron": (
        "AWSNeuron,0,3",
        {
            "AWS_NEURON_IDS": "0",
            "NEURON_ALLOC_TIME": NANOSECONDS,
            "NEURON_ALLOCATED": "false",
            "aws.amazon.com/predicate-node": "n1",
        },
    ),
    "custom": ("Acme,1000,20", {}),
}


@pytest.mark.parametrize("name", ROWS)
def test_one_container_behind_a_plain_init_container(name):
    row, (amounts, others) = ROWS[name], WRITTEN[name]
    lists = dict.fromkeys(filter(None, (row.allocated, row.to_allocate)), f";{row.card('n1')},{amounts}:;")
    assert Bench(row.node(cards=1)).run(row.container(), inits=[plain()]).written == lists | others


@pytest.mark.parametrize(
    ("name", "limits", "amounts"),
    [
        ("hygon", {"dcunum": 1}, "32768,100"),
        ("iluvatar", {"MR-V100-vgpu": 1}, "32768,0"),
        ("iluvatar", {"MR-V100-vgpu": 2, "MR-V100.vMem": 1}, "256,100"),
        ("amd", {"gpu": 1}, "196608,304"),
        ("amd", {"gpu": 1, "gpumem": 1, "gpucores": 1}, "1,3"),
        ("cambricon", {"vmlu": 1}, "24576,100"),
        ("mthreads", {"vgpu": 2}, "49152,16"),
        ("metax-sgpu", {"sgpu": 1}, "65536,100"),
        ("metax-sgpu", {"sgpu": 1, "vmemory": "1536Mi", "vcore": 5}, "1536,5"),
        ("kunlun-vxpu", {"vxpu": 1}, "98304,100"),
        ("ascend", {"Ascend910B3": 1}, "65536,0"),
        ("enflame-drs", {"drs_gcu": 3}, "20480,50"),
        ("enflame-drs", {"gcu_memory": 6}, "6144,17"),
        ("enflame-drs", {"gcu_memory": 7}, "20480,50"),
        ("enflame-drs", {"gcu_memory": 81}, "6144,17"),
        ("enflame-drs", {"gcu_memory": 6145}, "20480,50"),
        ("enflame-drs", {"gcu_memory": 6, "gcu_core": 51}, "40960,100"),
    ],
)
def test_defaults_and_units(name, limits, amounts):
    row = ROWS[name]
    written = Bench(row.node()).run(asking(row.count.partition("/")[0], **limits)).written
    assert {item.split(",", 2)[2] for item in written[row.allocated].split(":")[:-1]} == {amounts}


@pytest.mark.parametrize(
    ("name", "limits", "amounts"),
    [
        ("ascend", {"Ascend910B3": 1, "Ascend910B3_memory": 16385}, "32768,0"),
        ("ascend", {"Ascend910B3": 1, "Ascend910B3_memory": 32769}, "65536,0"),
        ("kunlun-vxpu", {"vxpu": 1, "vxpu_memory": 24577}, "49152,50"),
    ],
)
def test_a_pod_that_missed_the_webhook_is_charged_the_size_that_the_plugin_hands_out(name, limits, amounts):
    row = ROWS[name]
    placed = Bench(row.node()).run(asking(row.count.partition("/")[0], **limits), webhook=False)
    assert placed.written[row.allocated].endswith(f",{amounts}:;")


def test_an_amd_share_is_at_least_one_compute_unit_and_is_charged_as_that():
    bench = Bench(edited(ROWS["amd"], [{"devcore": 4, "type": "Radeon; 4:3, small"}]))
    *granted, refused = (bench.run(asking("amd.com", gpu=1, gpumem=1, gpucores=1)) for _ in range(5))
    lists = {placed.written[ROWS["amd"].allocated] for placed in granted}
    assert lists == {"n1-card-0,Radeon  4 3  small,1,1:;"}
    assert refused.outcome == "CardInsufficientCore on 1 of 1 card"


def test_soft_mode_lists_amounts_and_no_template():
    bench = Bench(annotated(ROWS["ascend"].node(cards=1), {"hami-vnpu-core": "true"}))
    app = asking("huawei.com", Ascend910B3=1, Ascend910B3_memory=1234, Ascend910B3_core=60)
    written = bench.run(app, annotations={"huawei.com/vnpu-mode": "hami-core"}).written
    assert json.loads(written["huawei.com/Ascend910B3"]) == [
        {"UUID": "n1-card-0", "memory": 1234, "core": 60}
    ]


def test_neuron_cores_are_numbered_across_the_node_and_listed_as_a_mask():
    row = ROWS["neuron"]
    bench, third = Bench(row.node()), {"aws.amazon.com/use-neuron-uuid": row.card("n1", 2)}

    def one_core(bench):
        placed = bench.run(asking("aws.amazon.com", neuroncore=1), annotations=third)
        assert placed.written["NEURON_RESOURCE_TYPE"] == "aws.amazon.com/neuroncore"
        return placed, placed.written["AWS_NEURON_IDS"], placed.written[row.allocated][-4:]

    first, second = one_core(bench), one_core(bench)
    assert (first[1:], second[1:]) == (("4", ",1:;"), ("5", ",2:;"))
    assert one_core(bench.restarted(second[0].pod))[1:] == first[1:]


def test_a_binding_empties_what_another_scheduler_left_and_it_does_not_write():
    stale = {"hami.io/vgpu-mig-allocations": "[{}]"}
    row = ROWS["nvidia"]
    placed = Bench(row.node()).run(row.container(), annotations=stale, webhook=False)
    assert placed.written["hami.io/vgpu-mig-allocations"] == ""


def test_amds_listed_compute_units_are_charged_where_they_are_more_than_was_asked():
    row = ROWS["amd"]
    bench = Bench(row.node(cards=1))
    pod = annotated(bench.run(row.container()).pod, {row.allocated: "n1-card-0,MI300X,8000,152:;"})
    assert bench.restarted(pod).accounts.used["ml"]["amd.com/gpucores"] == 50
