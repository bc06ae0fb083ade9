"""Each backend as its plugin and its users see it, in plain JSON and with none of the product's code."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

LOCK = "hami.io/mutex.lock"
MLU_LOCK = "cambricon.com/dsmlu.lock"
# Every wiring allows this many cards in one container.
MANY = 4

# The settings that the `custom` row needs.
CUSTOM_SETTINGS = {
    "devices": {
        "custom": [
            {
                "name": "Acme",
                "resourceCountName": "acme.example/npu",
                "resourceMemoryName": "acme.example/npu-memory",
                "resourceCoreName": "acme.example/npu-cores",
            }
        ]
    }
}


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    word: str
    count: str  # the resource that counts cards
    share: dict[str, int] = field(default_factory=dict)  # the other limits of a container with one card
    many: dict[str, int] | None = None  # the same with MANY cards, where they differ
    quota: str  # the resource that a quota limits
    cost: int  # of one card's container, as the quota is written
    many_cost: int
    unit: int = 1  # what the ledger counts for each unit of the quota
    allocated: str
    to_allocate: str | None
    lock: str | None
    # A plugin lists its cards in an annotation, or only the node's capacity tells of them.
    register: str | None = None
    listing: Callable[[list[str]], str] | None = None  # from the cards' ids
    old_form: bool = False  # whether it may also be written with commas
    each: dict[str, int]  # what one card adds to the node's capacity
    infix: str = "card"

    def card(self, node, index=0):
        return f"{node}-{self.infix}-{index}"

    def node(self, name="n1", cards=MANY, *, old_form=False):
        amounts = {"cpu": "128", "memory": "1Ti", "pods": "250"}
        amounts |= {resource: str(amount * cards) for resource, amount in self.each.items()}
        annotations = {}
        if self.register:
            text = self.listing([self.card(name, index) for index in range(cards)])
            annotations[self.register] = in_old_form(text) if old_form else text
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {}, "annotations": annotations},
            "status": {
                "capacity": amounts,
                "allocatable": dict(amounts),
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }

    def limits(self, *, many=False):
        if many:
            amounts = {self.count: MANY} | (self.share if self.many is None else self.many)
        else:
            amounts = {self.count: 1} | self.share
        return {resource: str(amount) for resource, amount in amounts.items()}

    def container(self, name="app", *, many=False, sidecar=False):
        made = {"name": name, "image": "none", "resources": {"limits": self.limits(many=many)}}
        return made | ({"restartPolicy": "Always"} if sidecar else {})

    def hard(self, amount):
        return {f"limits.{self.quota}": str(amount)}


def listing(count, devmem, devcore, model, **more):
    def write(ids):
        same = {"count": count, "devmem": devmem, "devcore": devcore, "type": model, "health": True} | more
        entries = [{"id": id_, "index": index} | same for index, id_ in enumerate(ids)]
        # The plugins leave out every zero.
        return json.dumps([{key: value for key, value in entry.items() if value} for entry in entries])

    return write


def in_old_form(text):
    return "".join(
        f"{e['id']},{e['count']},{e.get('devmem', 0)},{e.get('devcore', 0)},{e['type']},0,true,"
        f"{e.get('index', 0)},hami-core:"
        for e in json.loads(text)
    )


def _mig(name, memory, core, slices, size, starts):
    places = [{"start": start, "size": size} for start in starts]
    return {"name": name, "memoryMB": memory, "core": core, "sliceCount": slices, "placements": places}


# An A100 of 40 GB has seven compute slices over eight units of memory.
MIG_PROFILES = [
    _mig("1g.5gb", 5120, 15, 1, 1, range(7)),
    _mig("2g.10gb", 10240, 29, 2, 2, (0, 2, 4)),
    _mig("3g.20gb", 20480, 43, 3, 4, (0, 4)),
    _mig("7g.40gb", 40960, 100, 7, 8, (0,)),
]


def _sgpus(ids):
    same = {"model": "C500", "totalDevCount": 16, "totalCompute": 100, "totalVRam": 65536, "healthy": True}
    return json.dumps([{"uuid": id_} | same for id_ in ids])


def _drs(ids):
    devices = [{"index": str(n), "minor": str(n + 10), "capacity": 6} for n in range(len(ids))]
    return json.dumps({"devices": devices, "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}})


def _pair(name):
    return {
        "allocated": f"hami.io/{name}-devices-allocated",
        "to_allocate": f"hami.io/{name}-devices-to-allocate",
    }


def _whole_cards(resource):
    return {"count": resource, "quota": resource, "cost": 1, "many_cost": MANY}


def _shares(count, memory, amount, cores=None):
    share = {memory: amount} | ({cores: 20} if cores else {})
    return {"count": count, "share": share, "quota": memory, "cost": amount, "many_cost": MANY * amount}


_ROWS = [
    Row(
        name="nvidia",
        word="NVIDIA",
        **_shares("nvidia.com/gpu", "nvidia.com/gpumem", 3000, "nvidia.com/gpucores"),
        **_pair("vgpu"),
        lock=LOCK,
        register="hami.io/node-nvidia-register",
        listing=listing(10, 24576, 100, "NVIDIA A30", mode="hami-core"),
        old_form=True,
        each={"nvidia.com/gpu": 10},
    ),
    Row(
        name="mig",
        word="NVIDIA",
        count="nvidia.com/gpu",
        share={"nvidia.com/gpumem": 3000},
        quota="nvidia.com/gpumem",
        cost=5120,
        many_cost=MANY * 5120,
        **_pair("vgpu"),
        lock=LOCK,
        register="hami.io/node-nvidia-register",
        listing=listing(7, 40960, 100, "NVIDIA A100-SXM4-40GB", mode="mig", migProfiles=MIG_PROFILES),
        each={"nvidia.com/gpu": 7},
    ),
    Row(
        name="hygon",
        word="DCU",
        **_shares("hygon.com/dcunum", "hygon.com/dcumem", 2000, "hygon.com/dcucores"),
        **_pair("dcu"),
        lock=LOCK,
        register="hami.io/node-dcu-register",
        listing=listing(4, 32768, 100, "DCU-K100"),
        old_form=True,
        each={"hygon.com/dcunum": 4},
    ),
    Row(
        name="iluvatar",
        word="MR-V100",
        **_shares("iluvatar.ai/MR-V100-vgpu", "iluvatar.ai/MR-V100.vMem", 16, "iluvatar.ai/MR-V100.vCore"),
        unit=256,
        **_pair("MR-V100"),
        lock=LOCK,
        register="hami.io/node-MR-V100-register",
        listing=listing(10, 32768, 100, "MR-V100"),
        old_form=True,
        each={"iluvatar.ai/MR-V100-vgpu": 10},
    ),
    Row(
        name="amd",
        word="AMD",
        **_shares("amd.com/gpu", "amd.com/gpumem", 8000, "amd.com/gpucores"),
        **_pair("amd"),
        lock=LOCK,
        register="hami.io/node-amd-register",
        listing=listing(10, 196608, 304, "AMD_Instinct_MI300X"),
        old_form=True,
        each={"amd.com/gpu": 10},
    ),
    Row(
        name="biren",
        word="Biren",
        **_whole_cards("birentech.com/gpu"),
        **_pair("Biren"),
        lock=LOCK,
        register="hami.io/node-biren-register",
        listing=listing(1, 0, 0, "Biren"),
        old_form=True,
        each={"birentech.com/gpu": 1},
    ),
    Row(
        name="vastai",
        word="Vastai",
        **_whole_cards("vastaitech.com/va"),
        **_pair("Vastai"),
        lock=LOCK,
        register="hami.io/node-va-register",
        listing=listing(1, 0, 0, "Vastai"),
        old_form=True,
        each={"vastaitech.com/va": 1},
    ),
    Row(
        name="cambricon",
        word="MLU",
        **_shares("cambricon.com/vmlu", "cambricon.com/mlu.smlu.vmemory", 20, "cambricon.com/mlu.smlu.vcore"),
        unit=256,
        **_pair("cambricon-mlu"),
        lock=MLU_LOCK,
        each={"cambricon.com/mlu.smlu.vmemory": 96, "cambricon.com/mlu.smlu.vcore": 100},
        infix="cambricon-mlu",
    ),
    Row(
        name="mthreads",
        word="Mthreads",
        count="mthreads.com/vgpu",
        share={"mthreads.com/sgpu-memory": 8, "mthreads.com/sgpu-core": 2},
        many={},
        quota="mthreads.com/sgpu-memory",
        cost=8,
        many_cost=MANY * 96,
        unit=512,
        allocated="hami.io/mthreads-vgpu-devices-allocated",
        to_allocate=None,
        lock=None,
        each={"mthreads.com/sgpu-memory": 96, "mthreads.com/sgpu-core": 16},
        infix="mthreads",
    ),
    Row(
        name="metax",
        word="Metax-GPU",
        **_whole_cards("metax-tech.com/gpu"),
        **_pair("metax-gpu"),
        lock=None,
        each={"metax-tech.com/gpu": 1},
        infix="metax",
    ),
    Row(
        name="metax-sgpu",
        word="Metax-SGPU",
        **_shares("metax-tech.com/sgpu", "metax-tech.com/vmemory", 4, "metax-tech.com/vcore"),
        unit=1024,
        **_pair("metax-sgpu"),
        lock=LOCK,
        register="metax-tech.com/node-gpu-devices",
        listing=_sgpus,
        each={"metax-tech.com/sgpu": 16},
    ),
    Row(
        name="enflame",
        word="GCU",
        **_whole_cards("enflame.com/gcu"),
        **_pair("enflame-gcu"),
        lock=None,
        each={"enflame.com/gcu": 1},
        infix="GCU",
    ),
    Row(
        name="enflame-drs",
        word="Enflame",
        count="enflame.com/drs-gcu",
        # A container has one card at most, so its large request is for more slices.
        many={"enflame.com/drs-gcu": 3},
        quota="enflame.com/drs-gcu",
        cost=1,
        many_cost=3,
        allocated="hami.io/enflame-vgpu-devices-allocated",
        to_allocate=None,
        lock=None,
        register="enflame.com/gcu-drs-capacity",
        listing=_drs,
        each={"enflame.com/drs-gcu": 6},
        infix="enflame-drs",
    ),
    Row(
        name="ascend",
        word="Ascend910B3",
        count="huawei.com/Ascend910B3",
        share={"huawei.com/Ascend910B3-memory": 10000},
        many={},
        quota="huawei.com/Ascend910B3-memory",
        cost=16384,
        many_cost=MANY * 65536,
        **_pair("Ascend910B3"),
        lock=LOCK,
        register="hami.io/node-register-Ascend910B3",
        listing=listing(4, 65536, 20, "Ascend910B3"),
        old_form=True,
        each={"huawei.com/Ascend910B3": 4},
    ),
    Row(
        name="kunlun",
        word="kunlun",
        **_whole_cards("kunlunxin.com/xpu"),
        allocated="hami.io/kunlun-allocated",
        to_allocate=None,
        lock=None,
        each={"kunlunxin.com/xpu": 1},
        infix="kunlun",
    ),
    Row(
        name="kunlun-vxpu",
        word="XPU",
        count="kunlunxin.com/vxpu",
        share={"kunlunxin.com/vxpu-memory": 20000},
        quota="kunlunxin.com/vxpu-memory",
        cost=24576,
        many_cost=MANY * 24576,
        **_pair("xpu"),
        lock=LOCK,
        register="hami.io/node-register-xpu",
        listing=listing(4, 98304, 100, "XPU"),
        old_form=True,
        each={"kunlunxin.com/vxpu": 4},
    ),
    Row(
        name="neuron",
        word="AWSNeuron",
        **_whole_cards("aws.amazon.com/neuron"),
        allocated="hami.io/aws-neuron-devices-allocated",
        to_allocate=None,
        lock=None,
        each={"aws.amazon.com/neuron": 1, "aws.amazon.com/neuroncore": 2},
        infix="AWSNeuron",
    ),
    Row(
        name="custom",
        word="Acme",
        **_shares("acme.example/npu", "acme.example/npu-memory", 1000, "acme.example/npu-cores"),
        **_pair("Acme"),
        lock=LOCK,
        register="hami.io/node-Acme-register",
        listing=listing(8, 16000, 100, "Acme One"),
        old_form=True,
        each={"acme.example/npu": 8},
    ),
]
ROWS = {row.name: row for row in _ROWS}
# Those that a stack with default settings serves.
BUILT_IN = [row for row in _ROWS if row.name != "custom"]
