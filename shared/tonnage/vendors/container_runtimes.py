"""How each vendor's container runtime can be told to give a container cards, without any device plugin.

Admission closes those ways, since they would bypass the ledger.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContainerRuntime:
    """The variables, mounts and other resources through which a container could reach a vendor's cards."""

    # The environment variable that lists a container's cards. Empty if only the plugin can add a card.
    variable: str = ""
    # The values of the variable that give no card. Admission sets the first.
    no_cards: tuple[str, ...] = ("",)
    # Prefixes of the resources under which other device plugins offer the same cards.
    stock_resources: tuple[str, ...] = ()
    # A volume that is mounted under one of these folders is read as the name of a card.
    mounted_lists: tuple[str, ...] = ()
    # Prefixes of the variables by which a plugin limits a slice, or by which a container could lift a limit.
    limit_variables: tuple[str, ...] = ()
    # What admission sets in a pod that has a RuntimeClass, if only one of `no_cards` is safe there.
    no_cards_under_class: str = ""


# `none` adds the driver's libraries, and `void` adds nothing. The GPU Operator's class rejects `none`.
NVIDIA = ContainerRuntime(
    "NVIDIA_VISIBLE_DEVICES",
    ("void", "none"),
    ("nvidia.com/gpu", "nvidia.com/mig-", "volcano.sh/vgpu-", "aliyun.com/gpu-"),
    ("/var/run/nvidia-container-devices", "/run/nvidia-container-devices"),
    (
        "CUDA_DEVICE_MEMORY_LIMIT",
        "CUDA_DEVICE_SM_LIMIT",
        "CUDA_DEVICE_MEMORY_SHARED_CACHE",
        "CUDA_OVERSUBSCRIBE",
        "CUDA_REDIRECT",
        "ACTIVE_OOM_KILLER",
    ),
    no_cards_under_class="void",
)
AMD = ContainerRuntime(
    "AMD_VISIBLE_DEVICES",
    stock_resources=("amd.com/gpu",),
    limit_variables=("ROCR_VISIBLE_DEVICES", "HSA_CU_MASK", "HIP_DEVICE_MEMORY_LIMIT", "LD_AUDIT"),
)
ASCEND = ContainerRuntime(
    "ASCEND_VISIBLE_DEVICES",
    stock_resources=("huawei.com/Ascend", "huawei.com/npu"),
    limit_variables=("ASCEND_VNPU_SPECS", "NPU_MEM_QUOTA"),
)
BIREN = ContainerRuntime(stock_resources=("birentech.com/",))
CAMBRICON = ContainerRuntime(
    "CAMBRICON_VISIBLE_DEVICES", stock_resources=("cambricon.com/",), limit_variables=("CAMBRICON_SPLIT_",)
)
ENFLAME = ContainerRuntime("ENFLAME_VISIBLE_DEVICES", stock_resources=("enflame.com/",))
HYGON = ContainerRuntime("DCU_VISIBLE_DEVICES", stock_resources=("hygon.com/",))
# If this variable is not set, the runtime gives every card.
ILUVATAR = ContainerRuntime("IX_VISIBLE_DEVICES", ("void",), ("iluvatar.ai/", "iluvatar.com/"))
KUNLUN = ContainerRuntime("CXPU_VISIBLE_DEVICES", stock_resources=("kunlunxin.com/", "baidu.com/xpu"))
METAX = ContainerRuntime(stock_resources=("metax-tech.com/",))
MTHREADS = ContainerRuntime(
    "MTHREADS_VISIBLE_DEVICES", stock_resources=("mthreads.com/",), limit_variables=("MTHREADS_QOS_",)
)
NEURON = ContainerRuntime("AWS_NEURON_VISIBLE_DEVICES", stock_resources=("aws.amazon.com/neuron",))
VASTAI = ContainerRuntime("VASTAI_VISIBLE_DEVICES", stock_resources=("vastaitech.com/",))
