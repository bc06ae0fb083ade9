"""The vendors' settings, named as in HAMi's device-config.yaml. docs/reference/vendors.md describes them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tonnage.model import patterns
from tonnage.model.devices import MAX_CARDS, MAX_MEMORY
from tonnage.model.errors import Invalid

# An empty name turns its resource off, and an empty count resource its vendor.
_Resource = Annotated[str, Meta(max_length=253)]
_Key = Annotated[str, patterns.ANNOTATION_KEY]
_VendorName = Annotated[str, patterns.VENDOR_NAME]
_Memory = Annotated[int, Meta(ge=0, le=MAX_MEMORY)]
_Percent = Annotated[int, Meta(ge=0, le=100)]

SectionName = Literal[
    "nvidia", "amd", "awsneuron", "biren", "cambricon", "enflame", "hygon", "iluvatars", "kunlun", "metax",
    "mthreads", "vastai", "vnpus",
]  # fmt: skip


class _Config(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class NvidiaSettings(_Config, frozen=True):
    """The section `nvidia`."""

    resource_count_name: _Resource = "nvidia.com/gpu"
    resource_memory_name: _Resource = "nvidia.com/gpumem"
    resource_memory_percentage_name: _Resource = "nvidia.com/gpumem-percentage"
    resource_core_name: _Resource = "nvidia.com/gpucores"
    resource_priority_name: _Resource = "nvidia.com/priority"
    default_gpu_num: Annotated[int, Meta(ge=0, le=MAX_CARDS)] = field(default=1, name="defaultGPUNum")
    default_memory: _Memory = 0
    default_cores: _Percent = 0
    memory_factor: _Memory = 1
    overwrite_env: bool = False
    gpu_core_policy: Literal["default", "force", "disable", ""] = "default"
    runtime_class_name: str = ""


class AmdSettings(_Config, frozen=True):
    """The section `amd`."""

    resource_count_name: _Resource = "amd.com/gpu"
    resource_memory_name: _Resource = "amd.com/gpumem"
    resource_core_name: _Resource = "amd.com/gpucores"


class NeuronSettings(_Config, frozen=True):
    """The section `awsneuron`."""

    resource_count_name: _Resource = "aws.amazon.com/neuron"
    resource_core_name: _Resource = "aws.amazon.com/neuroncore"


class BirenSettings(_Config, frozen=True):
    """The section `biren`."""

    resource_count_name: _Resource = "birentech.com/gpu"


class CambriconSettings(_Config, frozen=True):
    """The section `cambricon`."""

    resource_count_name: _Resource = "cambricon.com/vmlu"
    resource_memory_name: _Resource = "cambricon.com/mlu.smlu.vmemory"
    resource_core_name: _Resource = "cambricon.com/mlu.smlu.vcore"


class EnflameSettings(_Config, frozen=True):
    """The section `enflame`, for both whole cards (GCU) and divided ones (DRS)."""

    gcu: _Resource = field(default="enflame.com/gcu", name="resourceNameGCU")
    drs: _Resource | None = field(default=None, name="resourceNameDRSGCU")
    former_drs: _Resource = field(default="", name="resourceNameVGCU")
    memory: _Resource = field(default="enflame.com/gcu-memory", name="resourceNameGCUMemory")
    cores: _Resource = field(default="enflame.com/gcu-core", name="resourceNameGCUCore")

    @property
    def slices(self) -> str:
        """The resource that counts DRS slices: by its present key, by HAMi's former key, or the default."""
        return self.drs or self.former_drs or ("enflame.com/drs-gcu" if self.drs is None else "")


class HygonSettings(_Config, frozen=True):
    """The section `hygon`."""

    resource_count_name: _Resource = "hygon.com/dcunum"
    resource_memory_name: _Resource = "hygon.com/dcumem"
    resource_core_name: _Resource = "hygon.com/dcucores"
    memory_factor: _Memory = 1


class IluvatarChip(_Config, frozen=True):
    """One Iluvatar chip, which is a vendor named `common_word`."""

    common_word: _VendorName
    resource_count_name: _Resource
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""


class IluvatarSettings(_Config, frozen=True):
    """The section `iluvatars`."""

    configs: tuple[IluvatarChip, ...] = tuple(
        IluvatarChip(chip, *(f"iluvatar.ai/{chip}{end}" for end in ("-vgpu", ".vMem", ".vCore")))
        for chip in ("MR-V100", "MR-V50", "BI-V150", "BI-V100")
    )


class KunlunSettings(_Config, frozen=True):
    """The section `kunlun`. The names with a `v` are for shared cards."""

    resource_count_name: _Resource = "kunlunxin.com/xpu"
    resource_v_count_name: _Resource = "kunlunxin.com/vxpu"
    resource_v_memory_name: _Resource = "kunlunxin.com/vxpu-memory"


class MetaxSettings(_Config, frozen=True):
    """The section `metax`. The names with a `v` are for shared cards."""

    resource_count_name: _Resource = "metax-tech.com/gpu"
    resource_v_count_name: _Resource = "metax-tech.com/sgpu"
    resource_v_memory_name: _Resource = "metax-tech.com/vmemory"
    resource_v_core_name: _Resource = "metax-tech.com/vcore"
    sgpu_topology_aware: bool = False


class MthreadsSettings(_Config, frozen=True):
    """The section `mthreads`."""

    resource_count_name: _Resource = "mthreads.com/vgpu"
    resource_memory_name: _Resource = "mthreads.com/sgpu-memory"
    resource_core_name: _Resource = "mthreads.com/sgpu-core"


class VastaiSettings(_Config, frozen=True):
    """The section `vastai`."""

    resource_count_name: _Resource = "vastaitech.com/va"


class AscendTemplate(_Config, frozen=True):
    """A fixed size of slice (a vNPU) into which an Ascend card can be divided."""

    name: str
    memory: _Memory


class AscendChip(_Config, frozen=True):
    """One Ascend chip, which is a vendor named `common_word`."""

    common_word: _VendorName
    resource_name: _Resource
    resource_memory_name: _Resource
    memory_allocatable: _Memory
    memory_capacity: _Memory = 0
    resource_core_name: _Resource = ""
    memory_factor: _Memory = 1
    runtime_class_name: str = ""
    overwrite_env: bool = False  # HAMi's file has it. Cards are hidden either way.
    super_pod: bool = False
    templates: tuple[AscendTemplate, ...] = ()


def _ascend(chip: str, allocatable: int, capacity: int = 0, **templates: int) -> AscendChip:
    name = f"huawei.com/Ascend{chip}"
    return AscendChip(
        common_word=f"Ascend{chip}",
        resource_name=name,
        resource_memory_name=f"{name}-memory",
        resource_core_name=f"{name}-core",
        memory_allocatable=allocatable,
        memory_capacity=capacity or allocatable,
        super_pod=chip == "910C",
        templates=tuple(AscendTemplate(*template) for template in templates.items()),
    )


class AscendSettings(_Config, frozen=True):
    """The section `vnpus`, for Huawei Ascend."""

    hami_vnpu_core: bool = False
    configs: tuple[AscendChip, ...] = (
        _ascend("910A", 32768, vir02=2184, vir04=4369, vir08=8738, vir16=17476),
        _ascend("910B2", 65536, vir03_1c_8g=8192, vir06_1c_16g=16384, vir12_3c_32g=32768),
        _ascend("910B3", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _ascend("910B4", 32768, vir05_1c_8g=8192, vir10_3c_16g=16384),
        _ascend("910B4-1", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _ascend("910C", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
        _ascend("310P", 21527, 24576, vir01=3072, vir02=6144, vir04=12288),
    )


class CustomVendor(_Config, frozen=True):
    """A vendor that is defined by settings alone, whose plugin speaks HAMi's protocol."""

    name: _VendorName
    resource_count_name: _Resource
    resource_memory_name: _Resource = ""
    resource_core_name: _Resource = ""
    memory_factor: _Memory = 1
    default_cores: _Percent = 0
    runtime_class_name: str = ""
    visible_devices_env: Annotated[str, patterns.VARIABLE] = ""
    source: Literal["annotation", "capacity"] = "annotation"
    lock: bool = True
    # An empty key is derived from `name`.
    register_key: _Key = ""
    allocated_key: _Key = ""
    to_allocate_key: _Key = ""

    def __post_init__(self) -> None:
        if not self.resource_count_name:
            raise Invalid("resourceCountName cannot be empty")
        if self.source == "capacity" and (self.resource_memory_name or self.resource_core_name):
            raise Invalid("source: capacity gives whole cards, so it takes no memory or core resource")


class DevicesSettings(_Config, frozen=True):
    """The section `devices`: a file to read the other sections from, and vendors to turn off or add."""

    config_file: str = ""
    disabled: tuple[SectionName, ...] = ()
    custom: tuple[CustomVendor, ...] = ()


class DeviceConfig(_Config, frozen=True, kw_only=True):
    """The settings of all vendors."""

    devices: DevicesSettings = field(default_factory=DevicesSettings)
    nvidia: NvidiaSettings = field(default_factory=NvidiaSettings)
    amd: AmdSettings = field(default_factory=AmdSettings)
    awsneuron: NeuronSettings = field(default_factory=NeuronSettings)
    biren: BirenSettings = field(default_factory=BirenSettings)
    cambricon: CambriconSettings = field(default_factory=CambriconSettings)
    enflame: EnflameSettings = field(default_factory=EnflameSettings)
    hygon: HygonSettings = field(default_factory=HygonSettings)
    iluvatars: IluvatarSettings = field(default_factory=IluvatarSettings)
    kunlun: KunlunSettings = field(default_factory=KunlunSettings)
    metax: MetaxSettings = field(default_factory=MetaxSettings)
    mthreads: MthreadsSettings = field(default_factory=MthreadsSettings)
    vastai: VastaiSettings = field(default_factory=VastaiSettings)
    vnpus: AscendSettings = field(default_factory=AscendSettings)
