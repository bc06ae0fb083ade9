"""Tells the container runtime which cards a container gets, in the way that this node's runtime understands.

NVIDIA_VISIBLE_DEVICES always names the cards. The other ways are added to it, and a runtime that knows one of
them prefers it to the variable. Every way names the same cards, so it does not matter which is taken.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from tonnage.model.agent_report import DeviceListStrategy
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.container_runtimes import NVIDIA
from tonnage_agent.cards.scan import Gpu
from tonnage_agent.container import cdi, device_nodes
from tonnage_agent.container.setup import ContainerSetup, DeviceNode, Mount
from tonnage_agent.errors import ScanFailed, Unservable

log = structlog.get_logger()

# NVIDIA's runtime reads each mount of /dev/null in this folder as the name of a device.
MOUNTED_LIST = NVIDIA.mounted_lists[0]


class DeviceInjector:
    """Gives cards to containers by the node's device list strategy: a variable, CDI or volume mounts.

    Its methods touch the disk, so call them off the event loop.
    """

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._folders = cdi.SpecFolders(settings.cdi_spec_dirs)
        self._minors: dict[str, int] = {}
        chosen = settings.device_list_strategy
        self.strategy: DeviceListStrategy = "envvar" if chosen == "auto" else chosen

    def operator_uses_cdi(self) -> bool:
        """Return whether the GPU Operator has set this node up for CDI. Its runtime then takes no UUID."""
        return cdi.OPERATOR_KIND in self._folders.read()

    def prepare(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Make a scan's cards ready for the runtime, and return them with the unusable ones unhealthy.

        Raises `ScanFailed` if no card can be made ready. It runs at each scan, because the Operator may
        arrive, or replace the driver, while the agent runs.
        """
        # A card that misses a scan keeps its device, so that its containers can still restart.
        self._minors = self._minors | {gpu.id: gpu.minor for gpu in gpus if gpu.minor is not None}
        try:
            automatic = self._settings.device_list_strategy == "auto"
            if automatic and self.strategy != "cdi" and self.operator_uses_cdi():
                log.info("the GPU Operator is in CDI mode, so cards are given by CDI")
                self.strategy = "cdi"
            if self.strategy == "cdi":
                return _keep_usable(gpus, self._write_spec(), "NVIDIA's CDI spec lacks its device node")
            if self._settings.pass_device_specs:
                minors = self._minors.items()
                present = {card for card, minor in minors if self._on_host(device_nodes.card(minor)).exists()}
                return _keep_usable(gpus, present, f"its device node is not in {self._settings.dev_dir}")
        except OSError as error:
            raise ScanFailed(f"the cards cannot be made ready for the container runtime: {error}") from error
        return list(gpus)

    def setup(self, cards: Sequence[str]) -> ContainerSetup:
        """Return what gives a container these cards, and the optional devices that the settings ask for."""
        settings = self._settings
        channels = [str(number) for number in settings.imex_channels]
        env = {NVIDIA.variable: ",".join(cards)}
        env |= {f"NVIDIA_{feature.upper()}": "enabled" for feature in settings.driver_features}
        if channels:
            env["NVIDIA_IMEX_CHANNELS"] = ",".join(channels)
        if self.strategy == "cdi":
            features = [f"{_feature_kind(feature)}=all" for feature in settings.driver_features]
            return ContainerSetup(env, cdi_devices=[*(f"{cdi.KIND}={card}" for card in cards), *features])
        mounts = []
        if self.strategy == "volume-mounts":
            names = [*cards, *(f"imex/{channel}" for channel in channels)]
            mounts += [Mount(f"{MOUNTED_LIST}/{name}", Path("/dev/null")) for name in names]
        if settings.driver_dir:
            # CUDA images look for the driver's libraries and programs there.
            mounts.append(Mount("/usr/local/nvidia", Path(settings.driver_dir)))
        return ContainerSetup(env, mounts, self._device_nodes(cards) if settings.pass_device_specs else [])

    def _write_spec(self) -> set[str]:
        """Write the agent's CDI spec, and return the ids of the cards that it describes."""
        specs = self._folders.read()
        spec = cdi.derive(specs, self._minors, self._settings.imex_channels)
        if spec is None:
            raise ScanFailed(
                f"cards are to be given by CDI, and NVIDIA's spec is not in {self._folders}; wait for the "
                "GPU Operator's toolkit pod, or run "
                "`nvidia-ctk cdi generate --output /var/run/cdi/nvidia.yaml`"
            )
        for feature in self._settings.driver_features:
            if _feature_kind(feature) not in specs:
                raise ScanFailed(
                    f"agent.driverFeatures names {feature}, which has no CDI spec in {self._folders}; run "
                    f"`nvidia-ctk cdi generate --mode {feature} --class {feature} "
                    f"--output /etc/cdi/nvidia-{feature}.yaml`"
                )
        # A runtime rejects a spec with no device.
        if spec.devices:
            self._folders.write(spec)
        return {device.name for device in spec.devices}

    def _device_nodes(self, cards: Sequence[str]) -> list[DeviceNode]:
        if unknown := [card for card in cards if card not in self._minors]:
            raise Unservable(f"the device node of card {unknown[0]} is not known")
        paths = [device_nodes.card(self._minors[card]) for card in cards]
        paths += [path for path in device_nodes.CONTROL if self._on_host(path).exists()]
        paths += map(device_nodes.imex_channel, self._settings.imex_channels)
        return [DeviceNode(path, self._on_host(path)) for path in paths]

    def _on_host(self, path: str) -> Path:
        return Path(self._settings.dev_dir, path.removeprefix("/dev/"))


def _feature_kind(feature: str) -> str:
    return f"nvidia.com/{feature}"


def _keep_usable(gpus: Sequence[Gpu], usable: set[str], problem: str) -> list[Gpu]:
    return [gpu if gpu.id in usable else replace(gpu, healthy=False, problem=problem) for gpu in gpus]
