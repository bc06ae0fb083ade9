"""The names that each vendor's manifests and device plugins use, under HAMi's default configuration."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vendor:
    backend: str
    word: str
    allocated: str  # the pod annotation that lists its cards
    count: str
    memory: str = ""
    cores: str = ""
    unit: int = 1  # MiB in one of `memory`
    use_ids: str = ""
    avoid_ids: str = ""
    use_types: str = ""
    avoid_types: str = ""
    handshake: str = ""

    @property
    def resources(self) -> tuple[str, ...]:
        share = (PERCENT,) if self.backend == "nvidia" else ()
        return tuple(name for name in (self.count, self.memory, self.cores, *share) if name)


PERCENT = "nvidia.com/gpumem-percentage"
GPU_POLICY = "hami.io/gpu-scheduler-policy"
NODE_POLICY = "hami.io/node-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"
MIG = "hami.io/vgpu-mig-allocations"
QOS = "metax-tech.com/sgpu-qos-policy"
APP_CLASS = "metax-tech.com/sgpu-app-class"
VNPU_MODE = "huawei.com/vnpu-mode"
SCHEDULER_NAMES = ("hami-scheduler", "tonnage-scheduler")
LOCKS = ("hami.io/mutex.lock", "cambricon.com/dsmlu.lock")

# By chip: usable MiB and AI cores.
ASCEND_CHIPS = {
    "Ascend910A": (32768, 30),
    "Ascend910B2": (65536, 24),
    "Ascend910B3": (65536, 20),
    "Ascend910B4": (32768, 20),
    "Ascend910B4-1": (65536, 20),
    "Ascend910C": (65536, 20),
    "Ascend310P": (21527, 8),
}


def _vendor(
    backend: str,
    word: str,
    pair: str,
    domain: str,
    names: str,
    *,
    unit: int = 1,
    ids: tuple[str, str] | None = None,
    types: str = "",
    handshake: str = "",
) -> Vendor:
    count, memory, cores = (name and f"{domain}/{name}" for name in f"{names},,".split(",")[:3])
    use, avoid = ids or (f"{domain}/use-gpuuuid", f"{domain}/nouse-gpuuuid")
    allocated = "hami.io/kunlun-allocated" if backend == "kunlun" else f"hami.io/{pair}-devices-allocated"
    by_type = (types and f"{domain}/use-{types}", types and f"{domain}/nouse-{types}")
    greeting = handshake and f"hami.io/node-{handshake}"
    return Vendor(backend, word, allocated, count, memory, cores, unit, use, avoid, *by_type, greeting)


def _chip(backend: str, word: str, domain: str, names: str, unit: int = 1) -> Vendor:
    ids = f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"
    return _vendor(backend, word, word, domain, names, unit=unit, ids=ids, handshake=f"handshake-{word}")


_NO_IDS = ("", "")
_MTHREADS_IDS = ("mthreads.ai/use-gpuuuid", "mthreads.ai/nouse-gpuuuid")
_AMD_IDS = ("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid")
_KUNLUN_IDS = ("baidu.com/use-gpuuuid", "baidu.com/nouse-gpuuuid")
_XPU_IDS = ("hami.io/use-xpu-uuid", "hami.io/no-use-xpu-uuid")
_NEURON_IDS = ("aws.amazon.com/use-neuron-uuid", "aws.amazon.com/nouse-neuron-uuid")

# fmt: off
_ALL = (
    _vendor("nvidia", "NVIDIA", "vgpu", "nvidia.com", "gpu,gpumem,gpucores",
            types="gputype", handshake="handshake"),
    _vendor("hygon", "DCU", "dcu", "hygon.com", "dcunum,dcumem,dcucores",
            types="dcutype", handshake="handshake-dcu"),
    *(_chip("iluvatar", word, "iluvatar.ai", f"{word}-vgpu,{word}.vMem,{word}.vCore", 256)
      for word in ("MR-V100", "MR-V50", "BI-V150", "BI-V100")),
    _vendor("amd", "AMD", "amd", "amd.com", "gpu,gpumem,gpucores", ids=_AMD_IDS, types="gputype"),
    _vendor("biren", "Biren", "Biren", "birentech.com", "gpu", handshake="handshake-biren"),
    _vendor("vastai", "Vastai", "Vastai", "vastaitech.com", "va", handshake="handshake-va"),
    _vendor("cambricon", "MLU", "cambricon-mlu", "cambricon.com", "vmlu,mlu.smlu.vmemory,mlu.smlu.vcore",
            unit=256),
    _vendor("mthreads", "Mthreads", "mthreads-vgpu", "mthreads.com", "vgpu,sgpu-memory,sgpu-core",
            unit=512, ids=_MTHREADS_IDS),
    _vendor("metax-gpu", "Metax-GPU", "metax-gpu", "metax-tech.com", "gpu", ids=_NO_IDS),
    _vendor("metax-sgpu", "Metax-SGPU", "metax-sgpu", "metax-tech.com", "sgpu,vmemory,vcore", unit=1024),
    _vendor("enflame-gcu", "GCU", "enflame-gcu", "enflame.com", "gcu", ids=_NO_IDS),
    _vendor("enflame-drs", "Enflame", "enflame-vgpu", "enflame.com", "drs-gcu,gcu-memory,gcu-core"),
    *(_chip("ascend", word, "huawei.com", f"{word},{word}-memory,{word}-core") for word in ASCEND_CHIPS),
    _vendor("kunlun", "kunlun", "kunlun", "kunlunxin.com", "xpu", ids=_KUNLUN_IDS),
    _vendor("kunlun-vxpu", "XPU", "xpu", "kunlunxin.com", "vxpu,vxpu-memory",
            ids=_XPU_IDS, handshake="handshake-xpu"),
    _vendor("neuron", "AWSNeuron", "aws-neuron", "aws.amazon.com", "neuron,,neuroncore", ids=_NEURON_IDS),
)
# fmt: on

VENDORS = {vendor.word: vendor for vendor in _ALL}
BACKENDS = {vendor.backend: [kin for kin in _ALL if kin.backend == vendor.backend] for vendor in _ALL}
