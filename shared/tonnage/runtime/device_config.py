"""Takes HAMi's device-config.yaml as it is, and puts it in the shape of our settings."""

import difflib
import logging
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from tonnage.model.errors import quoted
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings_reader import item_struct
from tonnage.runtime.yaml_reader import load_yaml, parse_yaml
from tonnage.vendors.config import DeviceConfig

_FILE = "device-config.yaml"
MAX_LIST_ITEMS = 64
RETIRED_SECTIONS = ("iluvatar",)  # before HAMi 2.7, with another plugin
# HAMi keeps its plugin's settings under `nvidia`.
AGENT_KEYS = (
    "deviceSplitCount",
    "deviceMemoryScaling",
    "deviceCoreScaling",
    "preConfiguredDeviceMemory",
    "enableNumaTopology",
    "disableCoreLimit",
    "libCudaLogLevel",
)
# For the plugins alone.
_NOT_OURS = {
    "nvidia": ("migProfileAllowlist", "knownMigGeometries"),
    "enflame": ("resourceNameVGCUPercentage",),
    "iluvatars": ("chipName",),
    "vnpus": ("chipName", "aiCore", "aiCPU"),
}


def read_device_config(path: Path) -> dict[str, Any]:
    """Unknown keys are left out with a warning, because later releases of HAMi's plugins share the file."""
    written = _unwrapped(load_yaml(path), path)
    content = from_hami(written)
    known = {info.name: info.type for info in fields(DeviceConfig) if info.name != "devices"}
    if not isinstance(content, dict) or not known.keys() & content.keys():
        raise SettingsError(f"{path}: this is not HAMi's {_FILE}, for it has no section such as nvidia")
    unknown = [str(name) for name in content if name not in (*known, "agent")]
    # A section that is missing turns its vendor off, which a slip of the finger must not do.
    for name in (name for name in unknown if name not in RETIRED_SECTIONS):
        if meant := difflib.get_close_matches(name[:100], list(known.keys() - content.keys()), 1, 0.8):
            raise SettingsError(f"{path}: unknown section {quoted(name)}; did you mean {meant[0]}?")
    # Judged as it was written, because a section may hold nothing but the agent's settings.
    named = [name for name in known if isinstance(written, dict) and written.get(name)]
    sections = {name: _known(known[name], content[name], name, unknown) for name in named}
    if unknown:
        logging.getLogger(__name__).warning("%s: ignoring %s", path, quoted(", ".join(unknown), 400))
    return sections | {"agent": content.get("agent")}


def _unwrapped(content: object, path: Path) -> object:
    """The file inside a ConfigMap, or inside the list that kubectl prints."""
    items = content.get("items", [content]) if isinstance(content, dict) else None
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(data := item.get("data"), dict) and _FILE in data:
            return parse_yaml(str(data[_FILE]), f"{path}, in {_FILE}")
    return content


def from_hami(content: object) -> object:
    """Leaves anything else as it is, for the settings' own checks."""
    if not isinstance(content, dict):
        return content
    shaped = dict(content)
    # `vnpus` was a bare list too, before HAMi 2.9.
    for name in ("iluvatars", "vnpus"):
        if isinstance(shaped.get(name), list):
            shaped[name] = {"configs": shaped[name]}
    if isinstance(nvidia := shaped.get("nvidia"), dict) and isinstance(
        agent := shaped.get("agent") or {}, dict
    ):
        shaped["agent"] = {key: nvidia[key] for key in AGENT_KEYS if key in nvidia} | agent
        shaped["nvidia"] = _without(nvidia, AGENT_KEYS)
    return shaped | {name: _without(shaped[name], keys) for name, keys in _NOT_OURS.items() if name in shaped}


def _without(
    value: object, keys: tuple[str, ...], lists: tuple[str, ...] = ("configs", "templates")
) -> object:
    """Also drops a key with nothing after its colon. `lists` is the way down to the mappings within."""
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if key not in keys and item is not None}
    if lists and isinstance(items := kept.get(lists[0]), list):
        if len(items) > MAX_LIST_ITEMS:
            raise SettingsError(f"{lists[0]} may have {MAX_LIST_ITEMS} entries, not {len(items)}")
        kept[lists[0]] = [_without(item, keys, lists[1:]) for item in items]
    return kept


def _known(schema: type[msgspec.Struct], value: object, where: str, unknown: list[str]) -> object:
    if isinstance(value, list):
        return [_known(schema, item, where, unknown) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    types = {info.encode_name: item_struct(info.type) for info in fields(schema)}
    unknown += [name for key in value if key not in types and (name := f"{where}.{key}") not in unknown]
    return {
        key: _known(inner, item, f"{where}.{key}", unknown) if (inner := types[key]) else item
        for key, item in value.items()
        if key in types
    }
