"""How each vendor's container runtime can be told to give a container cards, without any device plugin."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ContainerRuntime:
    # The environment variable that lists a container's cards. Empty if only the plugin can add a card.
    variable: str = ""
    # The values of it that give no card. Admission sets the first.
    no_cards: tuple[str, ...] = ("",)
    # How the resources start under which other device plugins offer the same cards.
    stock_resources: tuple[str, ...] = ()
    # A volume that is mounted under this folder is read as the name of a card.
    mounted_list: str = ""


# `none` adds the driver's libraries, and `void` adds nothing.
NVIDIA = ContainerRuntime(
    "NVIDIA_VISIBLE_DEVICES",
    ("void", "none"),
    ("nvidia.com/gpu", "nvidia.com/mig-", "volcano.sh/vgpu-", "aliyun.com/gpu-"),
    "/var/run/nvidia-container-devices",
)
AMD = ContainerRuntime("AMD_VISIBLE_DEVICES", stock_resources=("amd.com/gpu",))
ASCEND = ContainerRuntime("ASCEND_VISIBLE_DEVICES", stock_resources=("huawei.com/Ascend", "huawei.com/npu"))
BIREN = ContainerRuntime(stock_resources=("birentech.com/",))
CAMBRICON = ContainerRuntime("CAMBRICON_VISIBLE_DEVICES", stock_resources=("cambricon.com/",))
ENFLAME = ContainerRuntime("ENFLAME_VISIBLE_DEVICES", stock_resources=("enflame.com/",))
HYGON = ContainerRuntime("DCU_VISIBLE_DEVICES", stock_resources=("hygon.com/",))
# Unset, it means every card.
ILUVATAR = ContainerRuntime("IX_VISIBLE_DEVICES", ("void",), ("iluvatar.ai/", "iluvatar.com/"))
KUNLUN = ContainerRuntime("CXPU_VISIBLE_DEVICES", stock_resources=("kunlunxin.com/", "baidu.com/xpu"))
METAX = ContainerRuntime(stock_resources=("metax-tech.com/",))
MTHREADS = ContainerRuntime("MTHREADS_VISIBLE_DEVICES", stock_resources=("mthreads.com/",))
NEURON = ContainerRuntime("AWS_NEURON_VISIBLE_DEVICES", stock_resources=("aws.amazon.com/neuron",))
VASTAI = ContainerRuntime("VASTAI_VISIBLE_DEVICES", stock_resources=("vastaitech.com/",))
