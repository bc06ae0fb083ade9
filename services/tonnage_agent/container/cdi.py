"""Writes the CDI (Container Device Interface) spec by which the runtime adds single cards to a container.

NVIDIA's tools describe the driver's libraries and hooks in a spec of their own. The GPU Operator's has one
device, which is all cards together. So the agent writes a second spec, with the same libraries and hooks, and
a device for each card.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import structlog

from tonnage.runtime.errors import SettingsError
from tonnage.runtime.yaml_reader import load_yaml
from tonnage.vendors.container_runtimes import NVIDIA
from tonnage_agent.container import device_nodes
from tonnage_agent.errors import ScanFailed
from tonnage_agent.files import write_by_rename

log = structlog.get_logger()

KIND = "tonnage.io/gpu"
# Written by the GPU Operator's toolkit pod in CDI mode, which is its default from 25.10.
OPERATOR_KIND = "management.nvidia.com/gpu"
# Written by `nvidia-ctk cdi generate`.
_TOOLKIT_KIND = "nvidia.com/gpu"
_IMEX_KIND = "nvidia.com/imex-channel"
_FILE = "tonnage.io-gpu.json"
_CARD_NODE = re.compile(r"/dev/nvidia[0-9]+")

# A `containerEdits` object. What the agent does not change in one, it passes on without reading.
_Edits = dict[str, Any]


class _Device(msgspec.Struct, rename="camel"):
    name: str
    container_edits: _Edits


class Spec(msgspec.Struct, rename="camel"):
    """A CDI spec file: the edits that add each of its devices to a container, and those that all need."""

    cdi_version: str
    kind: str
    devices: list[_Device]
    container_edits: _Edits = {}


class _Node(msgspec.Struct):
    path: str


class _ReadEdits(msgspec.Struct, rename="camel"):
    """The parts of a `containerEdits` that the agent reads, to check their shape."""

    env: list[str] | None = None
    device_nodes: list[_Node] | None = None


class SpecFolders:
    """The node's CDI folders. As in a container runtime, a later one overrides an earlier."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._folders = [Path(folder) for folder in folders]
        # By path, size and time of change, because parsing YAML at every scan would be most of its cost.
        self._parsed: dict[tuple[Path, int, int], Spec | None] = {}

    def __str__(self) -> str:
        return " or ".join(map(str, self._folders))

    def read(self) -> dict[str, Spec]:
        """Return other programs' specs, by kind. One that cannot be parsed is left out."""
        parsed = {}
        for path in (path for folder in self._folders for path in sorted(folder.glob("*"))):
            if path.suffix in (".json", ".yaml") and path.name != _FILE and path.is_file():
                status = path.stat()
                key = path, status.st_size, status.st_mtime_ns
                parsed[key] = self._parsed[key] if key in self._parsed else _parse(path)
        self._parsed = parsed
        return {spec.kind: spec for spec in parsed.values() if spec is not None}

    def write(self, spec: Spec) -> None:
        """Write the agent's spec if it has changed. The runtime reads every spec again after any write."""
        path, text = self._folders[-1] / _FILE, json.dumps(msgspec.to_builtins(spec), indent=1)
        if not path.exists() or path.read_bytes() != text.encode():
            write_by_rename(path, text)
            log.info("wrote the CDI spec", path=str(path), cards=len(spec.devices))


def _parse(path: Path) -> Spec | None:
    try:
        spec = msgspec.convert(load_yaml(path), Spec)
        for edits in (spec.container_edits, *(device.container_edits for device in spec.devices)):
            msgspec.convert(edits, _ReadEdits)
    except (SettingsError, msgspec.ValidationError) as error:
        log.warning("a CDI spec cannot be read", path=str(path), error=str(error))
        return None
    return spec


def derive(specs: Mapping[str, Spec], minors: Mapping[str, int], imex_channels: Iterable[int]) -> Spec | None:
    """Return the agent's spec, or None if NVIDIA's is not among `specs`.

    `minors` has each card's minor number, which names its device node. A card that NVIDIA's spec lacks is
    left out, and a missing IMEX channel raises `ScanFailed`.
    """
    source = specs.get(OPERATOR_KIND) or specs.get(_TOOLKIT_KIND)
    if source is None:
        return None
    nodes = _nodes_by_path(source) | (_nodes_by_path(specs[_IMEX_KIND]) if _IMEX_KIND in specs else {})
    channels = [device_nodes.imex_channel(number) for number in imex_channels]
    if missing := [path for path in channels if path not in nodes]:
        raise ScanFailed(
            f"no CDI spec has {missing[0]}, which agent.imexChannels names; create that device node, and "
            "restart the GPU Operator's toolkit pod or describe it with "
            "`nvidia-ctk cdi generate --mode imex --class imex-channel`"
        )
    shared = [*_paths(source.container_edits), *device_nodes.CONTROL, *channels]
    env = [
        entry for entry in source.container_edits.get("env") or () if entry.split("=")[0] != NVIDIA.variable
    ]
    common = source.container_edits | {
        "deviceNodes": [nodes[path] for path in dict.fromkeys(shared) if path in nodes],
        # Otherwise NVIDIA's runtime, if the pod runs under it, would look for the cards a second time.
        "env": [*env, f"{NVIDIA.variable}=void"],
    }
    paths = {card: device_nodes.card(minor) for card, minor in minors.items()}
    devices = [
        _Device(card, _card_edits(source, nodes[path])) for card, path in paths.items() if path in nodes
    ]
    return Spec(source.cdi_version, KIND, devices, common)


def _card_edits(source: Spec, node: Mapping[str, Any]) -> _Edits:
    """Return the edits that add one card: NVIDIA's for that card alone, or else just its device node.

    NVIDIA's edits may add more device nodes, for graphics.
    """
    for device in source.devices:
        cards = [path for path in _paths(device.container_edits) if _CARD_NODE.fullmatch(path)]
        # `all` also has what only a management pod should, and a MIG device has an instance's capabilities.
        is_card = device.name.isdecimal() or device.name.startswith("GPU-")
        if is_card and cards == [node["path"]]:
            return device.container_edits
    return {"deviceNodes": [node]}


def _paths(edits: _Edits) -> list[str]:
    return [node["path"] for node in edits.get("deviceNodes") or ()]


def _nodes_by_path(spec: Spec) -> dict[str, Any]:
    all_edits = spec.container_edits, *(device.container_edits for device in spec.devices)
    return {node["path"]: node for edits in all_edits for node in edits.get("deviceNodes") or ()}
